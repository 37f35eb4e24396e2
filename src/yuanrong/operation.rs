//! The manager's operations and replies, in upstream's words.

use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::ledger::Outcome;
use super::{ClientId, MAX_ID_BYTES, Verb};

pub const SUCCEEDED: i32 = 6030;
const REFUSED: i32 = 6031;
const PAT_FAILED: i32 = 6040;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    pub task: Task,
    /// For logs only.
    pub trace_id: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    Lease(Verb, ClientId),
    /// With its request, which is not read yet.
    CreatePat(String),
}

impl Operation {
    /// Takes `[op, data, traceId]`, with or without libruntime's metadata before it.
    pub fn read(arguments: &[String]) -> Result<Self, Reply> {
        let unsupported = || Reply::new(REFUSED, "operation not supported");
        let ([name, data, trace_id] | [_, name, data, trace_id]) = arguments else {
            return Err(unsupported());
        };
        let lease = |verb| Task::Lease(verb, data.as_str().into());
        let task = match name.as_str() {
            "NewLease" => lease(Verb::NewLease),
            "KeepAlive" => lease(Verb::KeepAlive),
            "DelLease" => lease(Verb::DelLease),
            "CreatePATService" => Task::CreatePat(data.clone()),
            _ => return Err(unsupported()),
        };
        let trace_id = trace_id.clone();
        Ok(Self { task, trace_id })
    }

    pub fn arguments(&self) -> [&str; 3] {
        let (name, data): (_, &str) = match &self.task {
            Task::Lease(Verb::NewLease, id) => ("NewLease", id),
            Task::Lease(Verb::KeepAlive, id) => ("KeepAlive", id),
            Task::Lease(Verb::DelLease, id) => ("DelLease", id),
            Task::CreatePat(request) => ("CreatePATService", request),
        };
        [name, data, &self.trace_id]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    /// 200 for every reply that upstream has.
    #[serde(skip)]
    pub status: StatusCode,
    pub code: i32,
    pub message: String,
}

impl Reply {
    fn new(code: i32, message: impl Into<String>) -> Self {
        Self { status: StatusCode::OK, code, message: message.into() }
    }

    pub fn refusal(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, ..Self::new(REFUSED, message) }
    }

    /// The caller may try again.
    pub fn unavailable(why: impl Into<String>) -> Self {
        Self::refusal(StatusCode::SERVICE_UNAVAILABLE, why)
    }

    pub fn about_lease(outcome: Outcome, id: &str) -> Self {
        match outcome {
            Outcome::Created => Self::new(SUCCEEDED, "Succeed to create lease"),
            Outcome::Existed => Self::new(SUCCEEDED, "lease existed"),
            Outcome::Renewed => Self::new(SUCCEEDED, "Succeed to renew lease"),
            Outcome::Deleted => Self::new(SUCCEEDED, "Succeed to delete lease"),
            Outcome::Unknown => Self::new(REFUSED, format!("{id} remote client id not exist")),
            Outcome::IdTooLong => Self::refusal(
                StatusCode::BAD_REQUEST,
                format!("the id is longer than {MAX_ID_BYTES} bytes"),
            ),
            Outcome::Foreign => {
                Self::refusal(StatusCode::FORBIDDEN, "the lease was created with another key")
            }
            Outcome::Full => Self::unavailable("there are as many leases as `maxLeases` allows"),
            Outcome::StoreDown => Self::unavailable("etcd is unavailable"),
            Outcome::KillPending => {
                Self::unavailable("the job that had this id before has not been killed yet")
            }
        }
    }

    pub fn about_pat(outcome: Result<String, super::pat::Failure>) -> Self {
        match outcome {
            Ok(pods) => Self::new(SUCCEEDED, pods),
            Err(failure) => Self::new(PAT_FAILED, failure.to_string()),
        }
    }
}
