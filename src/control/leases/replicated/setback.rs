//! What can keep a replica from taking its place.

use std::io;
use std::time::Duration;

use crate::control::etcd::{EtcdError, Refusal};
use crate::lease::ownership::{BadTable, ReplicaId};

const PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum Setback {
    #[error(transparent)]
    Etcd(#[from] EtcdError),
    #[error(transparent)]
    System(#[from] io::Error),
    #[error(
        "cannot use {0} in etcd: {1}. It is left untouched: start the fngate that wrote it, or choose another --etcd-prefix"
    )]
    Table(String, BadTable),
    #[error(
        "another running replica is also named {0}; if this state folder is a copy, remove the file `replica` from it"
    )]
    Twin(ReplicaId),
}

impl Setback {
    /// Whether a replica that is starting should give up.
    pub fn is_hopeless(&self, has_waited: bool) -> bool {
        match self {
            Self::Etcd(EtcdError::Refused { kind, .. }) => *kind != Refusal::Full,
            Self::Etcd(EtcdError::Failed { .. } | EtcdError::Compacted | EtcdError::Lost) => false,
            Self::Etcd(EtcdError::Unreadable { .. }) | Self::System(_) | Self::Table(..) => true,
            // It may be our own last run, on a machine that has rebooted.
            Self::Twin(_) => has_waited,
        }
    }

    /// How long to wait before the next round.
    pub fn pause(&self) -> Duration {
        match self {
            Self::Etcd(error) => error.pause(),
            _ => PAUSE,
        }
    }
}
