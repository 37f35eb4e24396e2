//! What passes between a store that replicas share and the rest of the gateway.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::lease::Record;
use crate::lease::ownership::Partitions;
use crate::model::{EtcdAccess, LeaseId};

/// What the command line says about replicas.
pub struct Replication {
    pub access: EtcdAccess,
    /// How long etcd waits for a silent replica.
    pub session: Duration,
    /// Where the others reach `listener`.
    pub peer: SocketAddr,
    pub listener: TcpListener,
}

#[cfg_attr(not(feature = "etcd"), expect(dead_code))]
pub enum Move {
    Gained(Partitions, Vec<(LeaseId, Record)>),
    /// The workers have dropped these already.
    Lost(Partitions),
}

/// The channel closes when the move has been made.
pub type Moving = (Move, oneshot::Sender<()>);
