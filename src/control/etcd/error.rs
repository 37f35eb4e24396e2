//! Why a call to etcd failed, sorted by what the caller can do about it.

use std::path::PathBuf;
use std::time::Duration;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A refusal lasts until an operator acts, and each login costs etcd a slow hash.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum EtcdError {
    /// Another member may do better. A write may have been applied all the same, or may still be.
    #[error("etcd at {endpoint} failed: {cause}")]
    Failed { endpoint: String, cause: String },
    /// Every member would say the same. Even so, the write that fills etcd is applied.
    #[error("etcd refuses: {cause}; {}", kind.advice())]
    Refused { kind: Refusal, cause: String },
    #[error("cannot read {}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: std::io::Error },
    /// It has been compacted, or etcd has been restored from an earlier backup.
    #[error("etcd no longer has the revision that was being read")]
    Compacted,
    /// Final: the session has expired, or the fence's key is no longer ours.
    #[error("this replica has lost its place in etcd")]
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Access,
    Full,
    TooLarge,
}

impl EtcdError {
    /// etcd tells its errors apart by their text alone, as its Go client does.
    pub(super) fn from_words(endpoint: &str, cause: String) -> Self {
        let says = |words: &[&str]| words.iter().any(|it| cause.contains(it));
        let kind = if says(&["lease not found"]) {
            return Self::Lost;
        } else if says(&["has been compacted", "is a future revision"]) {
            return Self::Compacted;
        } else if says(&["authentication failed", "permission denied", "user name is empty"]) {
            Refusal::Access
        } else if says(&["database space exceeded"]) {
            Refusal::Full
        } else if says(&["too many operations", "request is too large", "larger than max"]) {
            Refusal::TooLarge
        } else {
            return Self::Failed { endpoint: endpoint.to_owned(), cause };
        };
        Self::Refused { kind, cause }
    }

    /// How long to wait before the call is made again.
    pub fn pause(&self) -> Duration {
        match self {
            Self::Refused { .. } => REFUSAL_PAUSE,
            _ => RETRY_PAUSE,
        }
    }
}

impl Refusal {
    fn advice(self) -> &'static str {
        match self {
            Self::Access => "check the user, its password and the keys that its role may use",
            Self::Full => "compact and defragment it, then run `etcdctl alarm disarm`",
            Self::TooLarge => "see its --max-request-bytes and --max-txn-ops",
        }
    }
}

/// The innermost cause, since the outer ones say little more than "transport error".
pub(super) fn words_of(error: &etcd_client::Error) -> String {
    use etcd_client::Error::{GRpcStatus, LeaseKeepAliveError, TransportError};
    let (said, cause): (&str, Option<&dyn std::error::Error>) = match error {
        GRpcStatus(status) => (status.message(), std::error::Error::source(status)),
        LeaseKeepAliveError(said) => (said, None),
        TransportError(cause) => ("", Some(cause)),
        other => ("", Some(other)),
    };
    let root = std::iter::successors(cause, |cause| cause.source()).last();
    root.map_or_else(|| said.to_owned(), ToString::to_string)
}
