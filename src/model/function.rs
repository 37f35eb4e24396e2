//! A function: where its instances come from, and the limits on calling them.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Address, Executed, Recording, Scope};

/// Identifies a function across all sources.
pub type FunctionName = Arc<str>;

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: FunctionName,
    pub provider: Provider,
    /// Requests that one instance takes at once, across all workers.
    pub concurrency: Option<NonZeroU32>,
    /// Requests that may wait, beyond those that instances yet to start will take.
    pub queue: u32,
    /// The longest wait for a slot, for the reply's head, and between pieces of a body.
    pub timeout: Duration,
    /// How long an unused connection to an instance is kept.
    pub upstream_idle: Duration,
    /// For the routes that say nothing themselves.
    pub record: Option<Arc<Recording>>,
}

impl Function {
    /// Whether its requests go to each lease's own [`Seat`](super::Seat), and none to itself.
    #[inline]
    pub fn has_seats(&self) -> bool {
        matches!(&self.provider, Provider::Process(process) if process.scope == Scope::Lease)
    }

    /// How many more instances control could provide, beside those `running`.
    pub fn room_to_start(&self, running: usize) -> usize {
        let most = match &self.provider {
            Provider::Process(process) => process.max as usize,
            // The first may still be waiting for its name to resolve.
            Provider::Fixed(_) => 1,
            Provider::Executor(_) => 0,
        };
        most.saturating_sub(running)
    }
}

/// Where a function's instances come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Provider {
    /// Child processes, started on demand.
    Process(Box<Process>),
    /// Servers that someone else runs.
    Fixed(Vec<Upstream>),
    /// Pods of a Fission cluster. Requests do not queue; each that finds no room asks control.
    Executor(Executed),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub launch: Launch,
    pub scope: Scope,
    pub min: u32,
    pub max: u32,
    pub idle: Duration,
    pub start_timeout: Duration,
    pub stop_grace: Duration,
    /// Members of one group run one at a time.
    pub group: Option<Arc<str>>,
}

/// All that a running process was started with, so a change here replaces it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// The program and its arguments. Never empty.
    pub command: Vec<String>,
    /// Absolute.
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    /// Absolute. Read at each start; `env` wins over it.
    pub env_file: Option<PathBuf>,
    pub inherit_env: bool,
    /// The gateway's variables that hold its secrets, and so are never inherited.
    pub withheld: BTreeSet<String>,
    pub socket: Transport,
    /// A path that must answer with a status below 500 before the instance gets requests.
    pub ready: Option<String>,
    /// A program and its arguments that stop the instance, in place of SIGTERM.
    pub stop: Option<Vec<String>>,
}

/// How a child process listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    FreePort,
    FixedPort(u16),
    Unix,
}

/// One entry of a function's fixed addresses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Upstream {
    Address(Address),
    /// Control resolves it; each address found becomes an instance.
    Name {
        host: String,
        port: u16,
    },
}
