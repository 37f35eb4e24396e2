//! One instance, as the scaler knows it.

use std::sync::Arc;
use std::time::Duration;

use super::{Action, Recall};
use crate::model::{InstanceId, Tick};

/// The least time between two surveys of one instance, however short `idle` is.
const SURVEY_SPACING: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
    /// Ready, and held back until the rest of a replacement is.
    Ready,
    Serving,
    /// Stopped once its loans have returned.
    Draining(Recall),
    Stopping,
}

#[derive(Debug)]
pub struct Instance {
    pub id: InstanceId,
    pub phase: Phase,
    /// Started from a definition that no longer holds.
    pub outdated: bool,
    pub group: Option<Arc<str>>,
    pub loans: u32,
    pub ready_at: Tick,
    /// As far as is known: a survey may find a later use.
    last_used: Tick,
    /// [`Tick::NEVER`] while a survey is out.
    survey_allowed_at: Tick,
    /// The latest survey, if it found no request in flight.
    seen_unused_at: Option<Tick>,
}

impl Instance {
    pub fn starting(id: InstanceId, group: Option<Arc<str>>) -> Self {
        Self {
            id,
            phase: Phase::Starting,
            outdated: false,
            group,
            loans: 0,
            ready_at: Tick::ZERO,
            last_used: Tick::ZERO,
            survey_allowed_at: Tick::ZERO,
            seen_unused_at: None,
        }
    }

    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Serving
    }

    pub fn is_coming(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Ready)
    }

    pub fn can_be_lent_again(&self) -> bool {
        !self.outdated && matches!(self.phase, Phase::Draining(why) if why.is_revocable())
    }

    /// Whether it will never take another request.
    pub fn is_leaving(&self) -> bool {
        !self.is_serving() && !self.is_coming() && !self.can_be_lent_again()
    }

    pub fn lend(&mut self, now: Tick) -> Action {
        self.phase = Phase::Serving;
        self.loans += 1;
        self.surveyed(now, true, now);
        Action::Lend(self.id)
    }

    pub fn recall(&mut self, why: Recall) -> Action {
        self.phase = Phase::Draining(why);
        Action::Recall(self.id, why)
    }

    pub fn stop(&mut self) -> Action {
        self.phase = Phase::Stopping;
        Action::Stop(self.id)
    }

    pub fn survey_due_at(&self, idle: Duration) -> Tick {
        (self.last_used + idle).max(self.survey_allowed_at)
    }

    pub fn survey(&mut self) -> Action {
        self.survey_allowed_at = Tick::NEVER;
        Action::Survey(self.id)
    }

    pub fn surveyed(&mut self, last_used: Tick, busy: bool, now: Tick) {
        self.last_used = self.last_used.max(if busy { now } else { last_used });
        self.survey_allowed_at = now + SURVEY_SPACING;
        self.seen_unused_at = (!busy).then_some(now);
    }

    /// Whether a survey that has just come back shows it idle. Each survey counts once.
    pub fn take_proof_of_idleness(&mut self, idle: Duration) -> bool {
        let seen_at = self.seen_unused_at.take();
        seen_at.is_some_and(|at| self.last_used + idle <= at)
    }
}
