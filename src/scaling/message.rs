//! What the scaler is told, and what it asks for. Each concerns one function.

use std::num::NonZeroU32;
use std::sync::Arc;

use crate::model::{Failure, InstanceId, Process, Tick, Transport};

/// The part of a function that decides about its processes.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub process: Process,
    pub concurrency: Option<NonZeroU32>,
}

impl Spec {
    /// Whether an instance started from `self` is still what `other` asks for.
    pub fn runs_like(&self, other: &Self) -> bool {
        self.process.launch == other.process.launch
            && self.process.group == other.process.group
            && self.concurrency == other.concurrency
    }

    /// Whether old instances must be gone before new ones start.
    pub fn is_exclusive(&self) -> bool {
        self.process.group.is_some()
            || matches!(self.process.launch.socket, Transport::FixedPort(_))
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    /// The function is new, or was edited.
    Defined(Arc<Spec>),
    Removed,
    /// The same, and its instances are stopped whether or not their loans have returned.
    Ended,
    /// Replace the instances, or start one if none runs. Answered by [`Action::Replaced`].
    Restart,
    /// This many requests have no slot. Counted after the newest [`Action::Lend`].
    Demand(u32),
    /// An earlier gateway left this instance. If `wanted`, it counts as starting.
    Found {
        instance: InstanceId,
        wanted: bool,
        /// That gateway still runs, and holds a loan.
        borrowed: bool,
        group: Option<Arc<str>>,
    },
    Ready(InstanceId),
    /// It will never be ready.
    StartFailed(InstanceId, Failure),
    /// It was ready, and has exited or stopped listening.
    Broke(InstanceId),
    /// One of its loans came back.
    Returned(InstanceId),
    /// Answers [`Action::Survey`].
    Surveyed {
        instance: InstanceId,
        last_used: Tick,
        busy: bool,
    },
    /// Answers [`Action::AwaitBacklog`].
    BacklogServed,
    /// Answers [`Action::Stop`]: nothing of it is left.
    Gone(InstanceId),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Start(InstanceId, Arc<Spec>),
    Lend(InstanceId),
    Recall(InstanceId, Recall),
    Stop(InstanceId),
    /// Ask the workers when it was last used.
    Survey(InstanceId),
    /// Tell when the requests that wait now have all been admitted, or have left.
    AwaitBacklog,
    StartBegan,
    StartEnded,
    FailWaiters(Failure),
    /// The new instances serve; or one of them failed, and any old ones stay.
    Replaced(Result<(), InstanceId>),
}

/// Why an instance gets no more requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recall {
    Idle,
    /// Another member of its group waits.
    TurnOver,
    /// Its function was edited, restarted or removed.
    Outdated,
    /// `max` was lowered.
    Surplus,
    Broken,
}

impl Recall {
    /// Whether the instance may be lent again while it drains.
    pub fn is_revocable(self) -> bool {
        matches!(self, Self::Idle | Self::TurnOver)
    }
}
