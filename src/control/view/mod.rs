//! What the admin listener may ask of the gateway, and the answers as its API shows them.

mod leases;

use std::sync::Arc;

use serde::Serialize;
use tokio::sync::oneshot;

use crate::link::Living;
use crate::model::{FunctionName, InstanceId, Route};
pub use leases::{LeaseCounts, LeasePage, LeaseView};

pub type RestartReply = oneshot::Sender<Result<(), Fault>>;

pub enum Query {
    Status(oneshot::Sender<Status>),
    Routes(oneshot::Sender<Vec<Arc<Route>>>),
    /// Adds their instances to these leases.
    Describe(Vec<Living>, oneshot::Sender<Vec<LeaseView>>),
    /// The first reply comes at once. If it is `Ok`, the second follows.
    Restart(FunctionName, oneshot::Sender<Result<(), Refusal>>, RestartReply),
}

#[derive(Debug)]
pub enum Refusal {
    UnknownFunction,
    NotLocal,
    Leased,
    Draining,
}

/// What went wrong with an instance, for people.
#[derive(Clone, Debug, Default)]
pub struct Fault {
    pub cause: String,
    pub output: String,
}

#[derive(Debug)]
pub struct Status {
    pub functions: Vec<FunctionView>,
    pub reloads: ReloadCounts,
    pub leases: LeaseCounts,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ReloadCounts {
    pub applied: u64,
    pub rejected: u64,
    /// The files on disk are broken, so an older config runs.
    pub stale: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionView {
    pub name: FunctionName,
    /// The config key that provides its instances: `run` or `upstream`.
    pub kind: &'static str,
    pub instances: Vec<InstanceView>,
    #[serde(flatten)]
    pub counts: Option<ProcessCounts>,
    #[serde(flatten)]
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trouble {
    /// Why an instance last failed to start, or was lost.
    pub last_fault: String,
    /// None has become ready since.
    pub failing: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessCounts {
    pub starts: u64,
    pub start_failures: u64,
    pub crashes: u64,
}

#[derive(Debug, Serialize)]
pub struct InstanceView {
    pub id: InstanceId,
    /// The lease that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
    pub state: InstanceState,
    pub address: Option<String>,
    pub pid: Option<i32>,
    pub log: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum InstanceState {
    Starting,
    Ready,
    Draining,
    Stopping,
}

impl InstanceState {
    pub const ALL: [Self; 4] = [Self::Starting, Self::Ready, Self::Draining, Self::Stopping];
}

impl From<InstanceState> for &str {
    fn from(state: InstanceState) -> Self {
        match state {
            InstanceState::Starting => "starting",
            InstanceState::Ready => "ready",
            InstanceState::Draining => "draining",
            InstanceState::Stopping => "stopping",
        }
    }
}
