//! Which replica decides the leases of each partition, as one replica sees it.

use std::net::SocketAddr;

use super::{Partition, Secret};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Here,
    /// An index into [`Placement::peers`].
    Peer(u16),
    /// Its owner is changing, so nothing can be said about its leases.
    Moving,
    /// It had no owner, and so no lease, when etcd was last asked.
    Vacant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// One for each partition.
    pub places: Vec<Place>,
    /// Where the other replicas take calls.
    pub peers: Vec<SocketAddr>,
    /// For each worker, the partition that its new leases go to.
    pub homes: Vec<Option<Partition>>,
    /// Who creates leases for a worker that has no home.
    pub overflow: Place,
    /// What a call from one replica to another has to show. It is fit for a header.
    pub secret: Secret,
}

impl Placement {
    #[inline]
    pub fn of(&self, partition: Partition) -> Place {
        self.places[usize::from(partition.number())]
    }
}
