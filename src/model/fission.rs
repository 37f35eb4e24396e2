//! What Fission's triggers, functions and settings add to the model.

use std::sync::Arc;
use std::time::Duration;

use super::{PackedObject, Secret};

/// What makes a route one of Fission's.
#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    pub listener: Listener,
    /// The `path` label of the function metrics: the trigger's `prefix` or `relativeurl`, verbatim.
    /// Empty on the internal listener.
    pub label: Arc<str>,
    pub rewrite: Rewrite,
    /// The trigger has `invocationMode: async`.
    pub is_async: bool,
    /// For an alias with a weight, where its sticky key comes from. The route then has two targets,
    /// the primary first, whose weights add up to 100.
    pub split_by: Option<Sticky>,
}

/// A listener that workers serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Listener {
    Public,
    /// Fission's, for signed calls by function name.
    Internal,
    /// For requests that another replica passes on.
    Peer,
}

/// The path that a trigger's function sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    /// Always `/`.
    Root,
    Keep,
    /// What follows this many bytes of the path as it was matched.
    Cut(usize),
}

/// A Function object, or one version of it, as far as the request path reads it.
#[derive(Clone, Debug, PartialEq)]
pub struct Callee {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    /// The FunctionVersion's name, or empty.
    pub version: Box<str>,
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    pub time_limit: TimeLimit,
    /// Where the key that picks a pod comes from.
    pub sticky: Option<Sticky>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeLimit {
    /// For each attempt, until the reply's last byte. It ends at an upgrade.
    Whole(Duration),
    /// For silence, and for everything together.
    Stream { idle: Duration, max: Option<Duration> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sticky {
    Header(Box<str>),
    QueryParameter(Box<str>),
}

/// A function whose instances come from Fission's executor.
#[derive(Clone, Debug, PartialEq)]
pub struct Executed {
    pub kind: ExecutorKind,
    /// The whole Function object, as the executor is to get it.
    pub object: PackedObject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutorKind {
    /// `poolmgr`. Its pods may be admitted from the slice index.
    Pool,
    /// `poolmgr` that is strict or `onceOnly`: the executor is asked for every request.
    StrictPool,
    /// Any other type: a Service in front of a Deployment.
    Deployment,
}

/// The Fission router's settings, as far as the request path reads them. Workers speak Fission's
/// dialect only while they have one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Router {
    pub readiness: Readiness,
    /// `USE_ENCODED_PATH`
    pub matches_encoded_path: bool,
    /// `ROUTER_STRUCTURED_ERRORS=false`
    pub plain_errors: bool,
    /// `DEBUG_ENV`
    pub debug: bool,
    pub ladder: Ladder,
    /// `ROUTER_ROUND_TRIP_KEEP_ALIVE_TIME`
    pub tcp_keepalive: Option<Duration>,
    /// The internal listener's master secrets, the current one first. With none, it checks nothing.
    pub internal_secrets: Vec<Secret>,
    /// With this, public requests need a token.
    pub login: Option<Login>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    LoadingRoutes,
    LoadingEndpoints,
    #[default]
    Ready,
}

/// How connecting is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ladder {
    /// The first connect timeout, and the first pause.
    pub first_step: Duration,
    pub exponent: u32,
    pub attempts: u32,
    /// After this many connect timeouts the address is given up.
    pub timeouts_per_address: u32,
}

impl Default for Ladder {
    fn default() -> Self {
        let first_step = Duration::from_millis(50);
        Self { first_step, exponent: 2, attempts: 10, timeouts_per_address: 5 }
    }
}

impl Ladder {
    /// The connect timeout of an attempt, counted from 0, and the pause after it.
    pub fn step(&self, attempt: u32) -> Duration {
        const LONGEST: Duration = Duration::from_secs(3600);
        self.first_step.saturating_mul(self.exponent.saturating_pow(attempt)).min(LONGEST)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub path: String,
    /// Never empty.
    pub signing_key: Secret,
    pub issuer: String,
    pub token_lifetime: Duration,
    pub username: String,
    pub password: Secret,
}
