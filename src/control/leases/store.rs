//! What control asks of the place where leases are kept.

use std::pin::Pin;
use std::sync::Arc;

use crate::lease::ownership::Partitions;
use crate::lease::{Journal, Record, Write};
use crate::link::Ticket;
use crate::model::LeaseId;

pub type LeaseJournal = Journal<LeaseId, Record>;

/// Writes in which no lease appears twice.
pub type Batch = Arc<[Write<LeaseId, Record>]>;

/// Its text is for the operator: it names the store, the cause and, if there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

/// An operation under way. It runs on the control thread and must not block it.
pub type Pending<T> = Pin<Box<dyn Future<Output = Result<T, StoreError>>>>;

/// Control has one operation under way at a time, and runs each to its end.
pub trait Store {
    /// The most writes that one batch may hold.
    fn batch_limit(&self) -> usize;

    /// Succeeds only once all of `batch` is durable. After a failure any part of it may be stored,
    /// and the store is tried again.
    fn commit(&self, batch: Batch) -> Pending<()>;

    /// Lets another process open the store. A later commit opens it again.
    fn close(&self) -> Pending<()>;

    /// Whether the lease's partition is this gateway's. Only a store that replicas share has
    /// anything to say to this and to what follows.
    fn holds(&self, _: LeaseId) -> bool {
        true
    }

    /// Writes no more to these partitions. Returns how many living leases they held.
    fn abandon(&self, _: &Partitions) -> u64 {
        0
    }

    /// Answers a [`LeaseReport::Locate`](crate::link::LeaseReport::Locate).
    fn locate(&self, _: Ticket) {}

    /// No client reaches this gateway any more.
    fn note_drain(&self) {}
}
