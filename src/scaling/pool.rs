//! The instances of one function.
//!
//! Events only record facts. [`Pool::decide`] then compares what runs with what should.

use std::sync::Arc;

use super::backoff::Backoff;
use super::group::Turn;
use super::instance::{Instance, Phase};
use super::{Action, Event, InstanceIds, Recall, Spec};
use crate::model::{Failure, InstanceId, Tick};

/// What a decision needs from outside the pool.
pub struct Step<'a> {
    pub now: Tick,
    pub turn: Turn,
    /// Another member of its group is starting.
    pub behind_a_start: bool,
    pub ids: &'a mut InstanceIds,
}

/// At the end of a turn: the requests that were waiting when it was called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Backlog {
    #[default]
    Unknown,
    Awaited,
    Served,
}

#[derive(Debug, Default)]
pub struct Pool {
    /// `None` once the function is gone and only its instances remain.
    spec: Option<Arc<Spec>>,
    instances: Vec<Instance>,
    waiting: u32,
    /// During a replacement, how many new instances must be ready before the swap.
    replacement: Option<usize>,
    backoff: Backoff,
    backlog: Backlog,
    /// The workers have been told that a start is under way.
    start_announced: bool,
    actions: Vec<Action>,
    /// The entry that the scaler holds for this pool.
    pub filed_deadline: Option<Tick>,
}

impl Pool {
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter()
    }

    pub fn group(&self) -> Option<&Arc<str>> {
        self.spec.as_ref()?.process.group.as_ref()
    }

    /// `min` alone does not count, or two members that have it would swap for ever.
    pub fn wants_turn(&self) -> bool {
        (self.waiting > 0 || self.replacement.is_some()) && self.active() == 0
    }

    /// Whether an instance is on its way and none serves yet.
    pub fn is_waking(&self) -> bool {
        self.count(Instance::is_coming) > 0 && self.count(Instance::is_serving) == 0
    }

    pub fn is_finished(&self) -> bool {
        self.spec.is_none() && self.instances.is_empty()
    }

    pub fn next_deadline(&self, now: Tick) -> Option<Tick> {
        let process = &self.spec.as_ref()?.process;
        let may_idle = self.count(Instance::is_serving) > process.min as usize;
        let surveys = self.instances().filter(|it| may_idle && it.is_serving());
        let surveys = surveys.map(|it| it.survey_due_at(process.idle));
        let resume = self.backoff.pause(now).map(|(until, _)| until);
        surveys.chain(resume).min().filter(|at| *at != Tick::NEVER)
    }

    pub fn handle(&mut self, event: Event, now: Tick) {
        match event {
            Event::Defined(spec) => {
                self.backoff = Backoff::default();
                let former = self.spec.replace(spec.clone());
                if former.is_some_and(|former| !former.runs_like(&spec)) {
                    self.begin_replacement(0);
                }
            }
            Event::Removed => {
                self.undefine();
                self.recall_where(Recall::Outdated, |_| true);
            }
            Event::Ended => self.shut_down(),
            Event::Restart if self.spec.is_some() => {
                self.backoff = Backoff::default();
                self.begin_replacement(1);
            }
            Event::Restart => {}
            Event::Demand(waiting) => self.waiting = waiting,
            Event::Found { instance, wanted, borrowed, group } => {
                let mut found = Instance::starting(instance, group);
                found.loans = borrowed.into();
                if !wanted {
                    found.phase = Phase::Draining(Recall::Outdated);
                }
                self.instances.push(found);
            }
            Event::Ready(id) => self.became_ready(id, now),
            Event::StartFailed(id, failure) => self.start_failed(id, failure, now),
            Event::Broke(id) => self.broke(id, now),
            Event::Returned(id) => {
                if let Some(instance) = find(&mut self.instances, id) {
                    instance.loans = instance.loans.saturating_sub(1);
                }
            }
            Event::Surveyed { instance, last_used, busy } => {
                if let Some(instance) = find(&mut self.instances, instance) {
                    instance.surveyed(last_used, busy, now);
                }
            }
            Event::BacklogServed => self.backlog = Backlog::Served,
            Event::Gone(id) => self.instances.retain(|it| it.id != id),
        }
    }

    pub fn shut_down(&mut self) {
        self.undefine();
        self.stop_where(|it| it.phase != Phase::Stopping);
    }

    pub fn decide(&mut self, step: &mut Step) -> Vec<Action> {
        self.stop_where(|it| it.outdated && it.is_coming());
        if let Some(spec) = self.spec.clone() {
            self.lend_ready(&spec, step.now);
            self.shrink(&spec, step.now);
            self.end_turn(step.turn);
            self.grow(&spec, step);
        }
        self.stop_where(|it| matches!(it.phase, Phase::Draining(_)) && it.loans == 0);
        self.tell_waiters(step);
        std::mem::take(&mut self.actions)
    }

    fn undefine(&mut self) {
        self.spec = None;
        self.waiting = 0;
        self.replacement = None;
        self.instances.iter_mut().for_each(|it| it.outdated = true);
    }

    fn begin_replacement(&mut self, at_least: usize) {
        let wanted = self.count(Instance::is_serving).max(at_least);
        let wanted = wanted.max(self.replacement.unwrap_or(0));
        self.replacement = (wanted > 0).then_some(wanted);
        self.instances.iter_mut().for_each(|it| it.outdated = true);
    }

    fn became_ready(&mut self, id: InstanceId, now: Tick) {
        let Some(instance) = find(&mut self.instances, id) else {
            return;
        };
        if instance.phase != Phase::Starting || instance.outdated {
            return;
        }
        instance.phase = Phase::Ready;
        instance.ready_at = now;
        self.backoff.start_succeeded();
        // A replacement that failed is taken up again, now that the new definition has worked.
        if self.replacement.is_none() && self.count(|it| it.outdated && it.is_serving()) > 0 {
            self.replacement = Some(self.count(Instance::is_serving));
        }
    }

    fn start_failed(&mut self, id: InstanceId, failure: Failure, now: Tick) {
        let Some(instance) = find(&mut self.instances, id).filter(|it| it.is_coming()) else {
            return;
        };
        self.actions.push(instance.stop());
        if instance.outdated {
            return;
        }
        self.backoff.start_failed(failure, now);
        if self.replacement.take().is_some() {
            self.stop_where(Instance::is_coming);
            self.actions.push(Action::Replaced(Err(id)));
        }
    }

    fn broke(&mut self, id: InstanceId, now: Tick) {
        let Some(instance) = find(&mut self.instances, id) else {
            return;
        };
        match instance.phase {
            Phase::Starting | Phase::Ready => self.start_failed(id, Failure::StartFailed, now),
            Phase::Serving => {
                self.actions.push(instance.recall(Recall::Broken));
                if !instance.outdated {
                    self.backoff.crashed(now.since(instance.ready_at), now);
                }
            }
            Phase::Draining(_) => instance.phase = Phase::Draining(Recall::Broken),
            Phase::Stopping => {}
        }
    }

    /// Lends what is ready. In a replacement, that waits until all of it is, and is a swap.
    fn lend_ready(&mut self, spec: &Spec, now: Tick) {
        if let Some(wanted) = self.replacement {
            if self.must_not_overlap(spec) {
                self.recall_where(Recall::Outdated, |it| it.outdated);
            }
            let ready =
                self.count(|it| !it.outdated && (it.phase == Phase::Ready || it.is_serving()));
            if ready >= wanted.min(spec.process.max as usize) {
                self.replacement = None;
                self.lend_where(usize::MAX, now, |it| it.phase == Phase::Ready);
                self.recall_where(Recall::Outdated, |it| it.outdated);
                self.actions.push(Action::Replaced(Ok(())));
            } else if self.count(|it| it.outdated && it.is_serving()) > 0 {
                return;
            }
        }
        self.lend_where(usize::MAX, now, |it| it.phase == Phase::Ready);
    }

    fn shrink(&mut self, spec: &Spec, now: Tick) {
        let process = &spec.process;
        let mut serving = self.count(Instance::is_serving);
        // Newest first, so that the instances with the warmest caches stay.
        for instance in self.instances.iter_mut().rev().filter(|it| it.is_serving()) {
            let idle = instance.take_proof_of_idleness(process.idle);
            let spare = serving > process.min as usize;
            if serving > process.max as usize {
                self.actions.push(instance.recall(Recall::Surplus));
                serving -= 1;
            } else if spare && idle {
                self.actions.push(instance.recall(Recall::Idle));
                self.backoff.ended_well();
                serving -= 1;
            } else if spare && instance.survey_due_at(process.idle) <= now {
                self.actions.push(instance.survey());
            }
        }
    }

    /// Without the wait for its backlog, a member could lose every turn before it served anyone.
    fn end_turn(&mut self, turn: Turn) {
        let ending = turn == Turn::Ending && self.count(Instance::is_serving) > 0;
        match self.backlog {
            Backlog::Unknown if ending => {
                self.backlog = Backlog::Awaited;
                self.actions.push(Action::AwaitBacklog);
            }
            Backlog::Served => {
                self.backlog = Backlog::Unknown;
                self.recall_where(Recall::TurnOver, |_| ending);
            }
            Backlog::Unknown | Backlog::Awaited => {}
        }
    }

    fn grow(&mut self, spec: &Arc<Spec>, step: &mut Step) {
        if step.turn != Turn::Open {
            return;
        }
        let wanted = self.shortfall(spec);
        let lent_again = self.lend_where(wanted, step.now, Instance::can_be_lent_again);
        let blocked = self.must_not_overlap(spec) && self.count(Instance::is_leaving) > 0;
        if blocked || self.backoff.pause(step.now).is_some() {
            return;
        }
        // Unless it is being replaced, an instance counts against `max` until it is gone. Only one
        // that finishes a stream without taking more does not, if no `stop` command could mistake
        // its successor for it.
        let lingers = |it: &Instance| it.loans > 0 && spec.process.launch.stop.is_none();
        let stopping = self.count(|it| !it.outdated && it.is_leaving() && !lingers(it));
        let room = (spec.process.max as usize).saturating_sub(self.counted() + stopping);
        for _ in 0..(wanted - lent_again).min(room) {
            let instance = Instance::starting(step.ids.issue(), spec.process.group.clone());
            self.actions.push(Action::Start(instance.id, spec.clone()));
            self.instances.push(instance);
        }
    }

    /// How many more instances should serve or be on their way.
    fn shortfall(&self, spec: &Spec) -> usize {
        let needed_by_waiters = match spec.concurrency {
            Some(slots) => self.waiting.div_ceil(slots.get()),
            None => self.waiting.min(1),
        };
        let wanted = self
            .replacement
            .unwrap_or_else(|| self.count(Instance::is_serving) + needed_by_waiters as usize);
        let wanted = wanted.max(spec.process.min as usize);
        wanted.min(spec.process.max as usize).saturating_sub(self.counted())
    }

    /// Whether its requests wait for a start, which does not count against `timeout`.
    fn is_excused(&self, step: &Step) -> bool {
        if self.group().is_some() {
            // Workers excuse a member without limit. That holds nobody for ever, as each other
            // member has one turn at most, and a failure of its own first instance ends the wait.
            return self.is_waking() || (step.behind_a_start && self.wants_turn());
        }
        match self.replacement {
            // While old instances serve, a request waits for a slot and not for their replacement.
            Some(_) => self.is_waking(),
            None => self.count(Instance::is_coming) > 0,
        }
    }

    fn tell_waiters(&mut self, step: &Step) {
        let starting = self.is_excused(step);
        if let Some((_, failure)) = self.backoff.pause(step.now)
            && self.waiting > 0
            && self.active() == 0
        {
            self.waiting = 0;
            self.actions.push(Action::FailWaiters(failure));
        }
        if std::mem::replace(&mut self.start_announced, starting) != starting {
            self.actions.push(match starting {
                true => Action::StartBegan,
                false => Action::StartEnded,
            });
        }
    }

    fn must_not_overlap(&self, spec: &Spec) -> bool {
        spec.is_exclusive() || self.count(|it| it.group.is_some()) > 0
    }

    fn count(&self, test: impl Fn(&Instance) -> bool) -> usize {
        self.instances().filter(|it| test(it)).count()
    }

    fn active(&self) -> usize {
        self.count(|it| it.is_serving() || it.is_coming())
    }

    /// The active instances, without those that a replacement is about to recall.
    fn counted(&self) -> usize {
        let doomed = |it: &Instance| it.outdated && self.replacement.is_some();
        self.count(|it| (it.is_serving() || it.is_coming()) && !doomed(it))
    }

    fn lend_where(&mut self, limit: usize, now: Tick, test: impl Fn(&Instance) -> bool) -> usize {
        let before = self.actions.len();
        let chosen = self.instances.iter_mut().filter(|it| test(it)).take(limit);
        self.actions.extend(chosen.map(|it| it.lend(now)));
        let lent = self.actions.len() - before;
        if lent > 0 {
            // The count is out of date. The queue's owner sends another if anyone still waits.
            self.waiting = 0;
        }
        lent
    }

    fn recall_where(&mut self, why: Recall, test: impl Fn(&Instance) -> bool) {
        let chosen = self.instances.iter_mut().filter(|it| it.is_serving() && test(it));
        self.actions.extend(chosen.map(|it| it.recall(why)));
    }

    fn stop_where(&mut self, test: impl Fn(&Instance) -> bool) {
        let chosen = self.instances.iter_mut().filter(|it| test(it));
        self.actions.extend(chosen.map(Instance::stop));
    }
}

fn find(instances: &mut [Instance], id: InstanceId) -> Option<&mut Instance> {
    instances.iter_mut().find(|it| it.id == id)
}
