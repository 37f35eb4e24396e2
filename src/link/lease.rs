//! What the threads say about leases. A lease's owner is the worker whose shard holds it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Deadline, Reply, Ticket};
use crate::lease::Record;
use crate::lease::token::Claim;
use crate::model::{Digest, Failure, FunctionName, LeaseId, Partition, Placement, Tick};

/// A question for a lease's owner.
#[derive(Clone, Debug)]
pub struct LeaseCall {
    pub id: LeaseId,
    /// Of the caller's token. `None` for the operator, who needs none.
    pub digest: Option<Digest>,
    pub verb: Verb,
}

#[derive(Clone, Debug)]
pub enum Verb {
    Renew,
    Delete,
    /// The caller would like to admit this lease's requests by itself.
    Enter,
    /// The lease has no [`Seat`](crate::model::Seat) at this function.
    Sit {
        function: FunctionName,
        /// The request was meant for an instance that has gone since.
        after_loss: bool,
    },
}

#[derive(Debug)]
pub enum LeaseAnswer {
    Renewed {
        deadline: Tick,
        ttl: Duration,
    },
    Deleted,
    /// Admit this token's requests before that time, or until [`Change::EndLease`](super::Change).
    PassUntil(Claim, Tick),
    /// The same for a lease that use renews: it cannot expire until the caller releases it.
    Held(Claim),
    /// The seat is in the caller's tables, unless it has gone again.
    Seated,
    /// The caller's placement is newer than its [`LeaseReport::Locate`].
    Located,
}

pub type LeaseOutcome = Result<LeaseAnswer, Failure>;

/// From one worker to another. Control answers [`Verb::Sit`] this way too.
#[derive(Debug)]
pub enum LeaseMail {
    Call(Ticket, LeaseCall),
    Answer(Ticket, LeaseOutcome),
    /// Ends a hold, and tells when the lease was last used.
    Release(LeaseId, Tick),
}

/// From control to an owner.
#[derive(Debug)]
pub enum LeaseOrder {
    /// New leases may go to these partitions, and these leases live in them.
    Restore(Vec<Partition>, Vec<(LeaseId, Record)>),
    /// These leases were another replica's. Each has a full TTL from when its calls come here.
    Adopt(Vec<(LeaseId, Record)>),
    /// Leases whose partition is no longer here are dropped, and do not end.
    Place(Arc<Placement>),
    /// See [`Shard::authorize`](crate::lease::Shard::authorize).
    Authorize(Tick),
    /// Every lease has a full TTL from now.
    Reprieve,
    /// In place of that, these are their deadlines, and the predecessor holds some.
    Import(Vec<Deadline>),
    Export(Reply<Vec<Deadline>>),
    /// Leases expire from now on.
    Begin,
    /// These creates and ends are durable, or these creates were given up.
    Settled(Vec<(LeaseId, Result<(), Failure>)>),
    /// A commit has failed, so the calls that wait for one fail too.
    StoreFailed,
    Delete(LeaseId, Reply<LeaseOutcome>),
    /// The living leases with the lowest ids above `after`, in order.
    List {
        after: Option<LeaseId>,
        limit: usize,
        reply: Reply<Vec<Living>>,
    },
}

#[derive(Debug)]
pub struct Living {
    pub id: LeaseId,
    pub deadline: Tick,
    pub record: Record,
}

/// From an owner to control.
#[derive(Debug)]
pub enum LeaseReport {
    Create(LeaseId, Record),
    End(Vec<Ending>),
    /// A request names a partition that is vacant, unless the placement is out of date.
    Locate(Ticket),
    /// A [`Verb::Sit`] that has been found in order.
    Sit {
        ticket: Ticket,
        id: LeaseId,
        record: Box<Record>,
        function: FunctionName,
        after_loss: bool,
    },
}

#[derive(Debug)]
pub struct Ending {
    pub id: LeaseId,
    pub record: Record,
    /// Some worker may hold a pass.
    pub was_entered: bool,
}

/// What the wall clock will show at `tick`.
pub fn wall_time(tick: Tick, now: Tick) -> SystemTime {
    (SystemTime::now() + tick.since(now) - now.since(tick)).max(SystemTime::UNIX_EPOCH)
}
