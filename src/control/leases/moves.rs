//! Partitions that this replica gains or loses while it runs.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use tokio::sync::oneshot;

use super::{Around, Leases};
use crate::lease::ownership::Partitions;
use crate::lease::{Record, Write};
use crate::link::LeaseOrder;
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

impl Leases {
    /// Makes the move that waits, if its time has come. Returns whether it did.
    pub(super) fn make_move(&mut self, around: &mut Around) -> bool {
        let is_due = |(waiting, _): &mut Moving| match waiting {
            // What is left from an earlier tenure has to go first, or it would take the new along.
            Move::Gained(partitions, records) => {
                self.seats.tenants_in(partitions).next().is_none()
                    || !records.iter().any(|(id, _)| self.seats.has_tenant(*id))
            }
            Move::Lost(_) => !self.journal.is_committing(),
        };
        match self.moving.take_if(is_due) {
            Some((Move::Gained(_, records), _done)) => self.gain(records, around),
            Some((Move::Lost(partitions), _done)) => self.lose(&partitions, around),
            None => return false,
        }
        true
    }

    fn gain(&mut self, mut records: Vec<(LeaseId, Record)>, around: &mut Around) {
        self.seats.restore(&records, Default::default(), &[], around);
        for (id, record) in records.extract_if(.., |(_, it)| it.ended.is_some()) {
            self.cleanup.begin(id, record.ended, &self.seats);
        }
        self.counts.live += records.len() as u64;
        self.workers.deal(records, |(id, _)| *id, LeaseOrder::Adopt);
    }

    /// Their leases live on elsewhere, so no hook is called. Only their instances are stopped.
    fn lose(&mut self, partitions: &Partitions, around: &mut Around) {
        let tenants = self.seats.tenants_in(partitions);
        let mut evicted: BTreeSet<_> =
            tenants.filter_map(|(id, lives)| lives.then_some(id)).collect();
        let is_lost = |id: &LeaseId| partitions.contains(&id.partition());
        for write in self.journal.withdraw(is_lost) {
            match write {
                Write::Create(..) => self.creating -= 1,
                Write::Update(id, Record { ended: Some(_), .. }) => {
                    self.entered.remove(&id);
                    evicted.insert(id);
                }
                Write::Update(..) | Write::Forget(_) => {}
            }
        }
        for id in evicted {
            self.seats.note_ending(id);
            self.seats.close_all(id, around);
            self.cleanup.begin(id, None, &self.seats);
        }
        if let Some(store) = &self.store {
            self.counts.live -= store.abandon(partitions);
        }
    }
}
