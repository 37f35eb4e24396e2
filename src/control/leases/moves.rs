//! Partitions that this replica gains or loses while it runs.

use std::collections::BTreeSet;

use super::Leases;
use super::around::Around;
use super::replication::{Move, Moving};
use crate::lease::ownership::Partitions;
use crate::lease::{Record, Write};
use crate::link::LeaseOrder;
use crate::model::LeaseId;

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
        // The workers have to know of the lost instances before they admit these leases.
        around.outbox.flush();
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
