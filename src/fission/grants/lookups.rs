//! The requests that found no room, and the calls to the executor that are made for them.
//!
//! A request has a call of its own, or is parked: behind a call whose answer it will share, or
//! until a limit on calls allows another.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use super::ledger::{Entry, Purpose};
use super::{
    Action, Backend, Broker, CallId, Fallback, Outcome, Place, Service, Timer, TimerId, kind_of,
    requests_per_pod,
};
use crate::admission::Claimant;
use crate::fission::executor_api::{CallError, Question, share_a_service};
use crate::model::{ExecutorKind, Failure, Function, FunctionName, Refusal, Tick};

/// Past each of these, requests are parked.
pub(super) const MAX_CALLS: usize = 1024;
pub(super) const MAX_CALLS_PER_FUNCTION: usize = 256;
/// A burst asks for this many new pods at a time. The rest of it takes slots as they come free.
pub(super) const MAX_NEW_PODS_PER_FUNCTION: usize = 16;
/// No slot is asked for while this many wait to be given back.
pub(super) const MAX_UNTAPS: usize = 8192;
/// Past this, a request gets 429 at once.
pub(super) const MAX_PARKED_PER_FUNCTION: usize = 10_000;
/// Workers free the slots of lent pods without telling, so those are looked for.
const LOOK_FOR_ROOM_EVERY: Duration = Duration::from_millis(5);

pub(super) struct Waiter {
    function: FunctionName,
    request_id: String,
    deadline: TimerId,
    call: Option<CallId>,
}

pub(super) struct Call<T> {
    /// As it was sent.
    function: Arc<Function>,
    question: Question,
    /// `None` once it has stopped waiting.
    asker: Option<T>,
}

impl<T> Call<T> {
    pub(super) fn takes_slot(&self) -> bool {
        self.question != Question::Service
    }
}

impl<T: Copy + Eq + Hash> Broker<T> {
    /// A request found no lent instance with room. Unless it is abandoned, it gets one answer.
    pub fn lookup(&mut self, name: &FunctionName, ticket: T, request_id: String, now: Tick) {
        let parked = self.backends.get(name).map_or(0, |it| it.parked_count());
        let admissible = match self.functions.get(name) {
            None => Err(Failure::FunctionRemoved),
            Some(_) if self.is_closed => Err(Failure::Draining),
            Some(_) if parked >= MAX_PARKED_PER_FUNCTION => Err(Failure::CapacityExceeded),
            Some(function) => Ok(function.clone()),
        };
        let function = match admissible {
            Ok(function) => function,
            Err(failure) => {
                let answer = Action::Answer(ticket, Err(failure.into()));
                return self.ledger.actions.push_back(answer);
            }
        };
        let question = self.question_for(&function);
        let backend = self.backends.entry(name.clone()).or_insert_with(Backend::new);
        backend.parked.get_or_insert_default().push(ticket);
        let wait = match question {
            Question::Service if backend.calls > 0 => self.policy.shared_lookup_timeout,
            _ => question.wait(&function),
        };
        let waiter = Waiter {
            function: name.clone(),
            request_id,
            deadline: self.timers.set(now + wait, Timer::Deadline(ticket)),
            call: None,
        };
        self.waiters.insert(ticket, waiter);
        self.settle(name, now);
        if self.waiters.contains_key(&ticket) {
            self.count_miss(&function, question, now);
        }
    }

    /// That request no longer waits.
    pub fn abandon(&mut self, ticket: T, now: Tick) {
        if let Some(name) = self.dismiss(ticket) {
            self.settle(&name, now);
        }
    }

    pub(super) fn time_out(&mut self, ticket: T, now: Tick) {
        if let Some(name) = self.waiters.get(&ticket).map(|it| it.function.clone()) {
            let error = CallError::NoAnswer("timed out".into());
            self.refuse(ticket, refusal_for(&error));
            self.settle(&name, now);
        }
    }

    /// The end of an [`Action::Ask`].
    pub fn answered(&mut self, id: CallId, outcome: Outcome, now: Tick) {
        let Some(call) = self.calls.remove(&id) else {
            return;
        };
        let name = call.function.name.clone();
        if let Some(backend) = self.backends.get_mut(&name) {
            backend.calls -= 1;
        }
        match outcome {
            Outcome::Found(place) if call.takes_slot() => self.hand_out_slot(call, place, now),
            Outcome::Found(place) => self.hand_out_service(call, place, now),
            Outcome::Unusable(authority, refusal) => {
                if call.takes_slot() {
                    self.ledger.untap(call.function.clone(), authority);
                }
                self.fail(call, refusal.clone(), refusal);
            }
            Outcome::Empty => self.fail(call, Failure::NoAddress.into(), Failure::NoAddress.into()),
            Outcome::Failed(error) => match (call.question, error.status()) {
                // An executor from before `ensureCapacity`.
                (Question::NewPod { .. }, Some(StatusCode::NOT_FOUND)) => {
                    self.counters.fall_back(Fallback::CapacityUnsupported);
                    if let Some(asker) = call.asker {
                        self.ask(&call.function, Question::Slot, asker);
                    }
                }
                // Those who shared the lookup try for themselves.
                (Question::Service, _) => {
                    self.fail(call, refusal_for(&error), Failure::NoAddress.into())
                }
                _ => self.fail(call, refusal_for(&error), refusal_for(&error)),
            },
        }
        self.settle(&name, now);
    }

    /// Answers the parked requests that can be answered, and asks for the others.
    pub(super) fn serve_parked(&mut self, name: &FunctionName, now: Tick) {
        if self.backends.get(name).is_none_or(|it| it.parked_count() == 0) {
            return;
        }
        let Some(function) = self.functions.get(name).cloned() else {
            return self.refuse_parked(name, &Failure::FunctionRemoved.into());
        };
        while let Some((ticket, entry)) = self.admit_parked(&function, now) {
            self.grant(ticket, entry);
        }
        let question = self.question_for(&function);
        while self.may_ask(&function, question)
            && let Some(ticket) = self.unpark(name)
        {
            self.ask(&function, question, ticket);
        }
        if let Some(backend) = self.backends.get_mut(name)
            && backend.parked_count() > 0
            && (backend.calls == 0 || question != Question::Service)
            && !std::mem::replace(&mut backend.is_polled, true)
        {
            self.timers.set(now + LOOK_FOR_ROOM_EVERY, Timer::LookForRoom(name.clone()));
        }
    }

    /// The first parked request with a loan for it, if that takes no call.
    fn admit_parked(&mut self, function: &Arc<Function>, now: Tick) -> Option<(T, Entry)> {
        let is_running = self.ready_count(&function.name) != Some(0);
        let backend = self.backends.get_mut(&function.name).filter(|it| it.parked_count() > 0)?;
        let entry = if kind_of(function) == Some(ExecutorKind::Pool) {
            let pod = backend.pods.claim(now)?;
            self.counters.hits += 1;
            Entry::new(function, pod.address.into(), Purpose::Admitted).on(pod)
        } else {
            let service = backend.service.as_ref().filter(|_| is_running)?;
            Entry::new(function, service.place.clone(), Purpose::Admitted)
        };
        Some((backend.unpark()?, entry))
    }

    fn question_for(&self, function: &Function) -> Question {
        match (kind_of(function), self.ready_count(&function.name)) {
            (Some(ExecutorKind::Deployment), _) => Question::Service,
            (Some(ExecutorKind::Pool), Some(ready @ 1..)) => Question::NewPod { ready },
            _ => Question::Slot,
        }
    }

    fn may_ask(&self, function: &Function, question: Question) -> bool {
        let Some(backend) = self.backends.get(&function.name) else {
            return false;
        };
        let may_take_slot = self.ledger.untaps_under_way < MAX_UNTAPS;
        self.calls.len() < MAX_CALLS
            && match question {
                Question::Service => backend.calls == 0,
                Question::Slot => may_take_slot && backend.calls < MAX_CALLS_PER_FUNCTION,
                Question::NewPod { .. } => {
                    let spare_slots = requests_per_pod(function).get() as usize - 1;
                    may_take_slot
                        && backend.calls < MAX_NEW_PODS_PER_FUNCTION
                        && backend.calls * spare_slots < backend.parked_count()
                }
            }
    }

    fn ask(&mut self, function: &Arc<Function>, question: Question, asker: T) {
        let (Some(waiter), Some(backend)) =
            (self.waiters.get_mut(&asker), self.backends.get_mut(&function.name))
        else {
            return debug_assert!(false, "asked for a request that does not wait");
        };
        self.calls_begun += 1;
        let id = CallId(self.calls_begun);
        waiter.call = Some(id);
        backend.calls += 1;
        self.ledger.actions.push_back(Action::Ask {
            call: id,
            question,
            function: function.clone(),
            request_id: waiter.request_id.clone(),
        });
        let call = Call { function: function.clone(), question, asker: Some(asker) };
        self.calls.insert(id, call);
    }

    fn hand_out_slot(&mut self, call: Call<T>, place: Place, now: Tick) {
        let (function, name) = (&call.function, &call.function.name);
        let current = self.functions.get(name).cloned();
        // A parked request can have the slot of one that left, unless the function has changed.
        let is_current = current.as_ref().is_some_and(|it| Arc::ptr_eq(it, function));
        let heir = |broker: &mut Self| is_current.then(|| broker.unpark(name)).flatten();
        let Some(ticket) = call.asker.or_else(|| heir(self)) else {
            return self.ledger.untap(function.clone(), place.authority);
        };
        let purpose = Purpose::Named { since: now, owes_untap: true };
        let entry = Entry::new(function, place.clone(), purpose);
        let counted = current.filter(|it| self.calls_pods(it) && kind_of(it) == kind_of(function));
        let (Some(current), Some(backend)) = (counted, self.backends.get_mut(name)) else {
            return self.grant(ticket, entry);
        };
        let pod = backend.pods.at(place.address, requests_per_pod(&current));
        pod.slots.occupy();
        let mut grants = vec![(ticket, entry.on(pod))];
        // The new pod's other slots are what the parked requests have waited for.
        if let (Question::NewPod { .. }, Some(parked)) = (call.question, &mut backend.parked) {
            while !parked.is_empty()
                && !pod.is_quarantined(now)
                && pod.slots.claim(Claimant::Waiter)
                && let Some(ticket) = parked.pop()
            {
                let entry = Entry::new(&current, place.clone(), Purpose::Admitted);
                grants.push((ticket, entry.on(pod)));
            }
        }
        grants.into_iter().for_each(|(ticket, entry)| self.grant(ticket, entry));
    }

    fn hand_out_service(&mut self, call: Call<T>, place: Place, now: Tick) {
        let (function, name) = (&call.function, &call.function.name);
        let is_current = self
            .functions
            .get(name)
            .is_some_and(|it| kind_of(it) == kind_of(function) && share_a_service(it, function));
        if is_current && let Some(backend) = self.backends.get_mut(name) {
            backend.evict_service(&mut self.ledger);
            backend.service = Some(Service { place: place.clone(), found: now, lent: None });
            // Before any answer, so that a request finds the pods behind the Service already lent.
            self.lend(name, now);
        }
        let purpose = Purpose::Named { since: now, owes_untap: false };
        if let Some(asker) = call.asker {
            self.grant(asker, Entry::new(function, place.clone(), purpose));
        }
        while is_current && let Some(ticket) = self.unpark(name) {
            let entry = Entry::new(function, place.clone(), Purpose::Admitted);
            self.grant(ticket, entry);
        }
    }

    fn fail(&mut self, call: Call<T>, for_asker: Refusal, for_parked: Refusal) {
        if let Some(asker) = call.asker {
            self.refuse(asker, for_asker);
        }
        // A call whose asker has left was not retried, so its failure says little about others.
        if call.asker.is_some() || !call.takes_slot() {
            self.refuse_parked(&call.function.name, &for_parked);
        }
    }

    fn grant(&mut self, ticket: T, entry: Entry) {
        self.dismiss(ticket);
        let answer = Action::Answer(ticket, Ok(self.ledger.enter(entry)));
        self.ledger.actions.push_back(answer);
    }

    pub(super) fn refuse(&mut self, ticket: T, refusal: Refusal) {
        self.dismiss(ticket);
        self.ledger.actions.push_back(Action::Answer(ticket, Err(refusal)));
    }

    fn refuse_parked(&mut self, name: &FunctionName, refusal: &Refusal) {
        while let Some(ticket) = self.unpark(name) {
            self.refuse(ticket, refusal.clone());
        }
    }

    fn unpark(&mut self, name: &FunctionName) -> Option<T> {
        self.backends.get_mut(name)?.unpark()
    }

    /// Forgets a request. Returns its function, if it was waiting.
    fn dismiss(&mut self, ticket: T) -> Option<FunctionName> {
        let waiter = self.waiters.remove(&ticket)?;
        self.timers.due.remove(&waiter.deadline);
        let backend = self.backends.get_mut(&waiter.function);
        if let Some(parked) = backend.and_then(|it| it.parked.as_mut()) {
            parked.withdraw(ticket);
        }
        if let Some(id) = waiter.call
            && let Some(call) = self.calls.get_mut(&id)
        {
            call.asker = None;
            // The lookup of a Service belongs to all who share it.
            if call.takes_slot() {
                self.ledger.actions.push_back(Action::GiveUp(id));
            }
        }
        Some(waiter.function)
    }

    fn count_miss(&mut self, function: &Function, question: Question, now: Tick) {
        let (Some(ready), Some(backend)) =
            (self.ready_count(&function.name), self.backends.get(&function.name))
        else {
            return;
        };
        let reason = match question {
            Question::Service if ready > 0 => return,
            Question::Service => Fallback::NoEndpoints,
            Question::Slot if kind_of(function) == Some(ExecutorKind::Pool) => {
                return self.counters.misses += 1;
            }
            Question::Slot => Fallback::Strict,
            Question::NewPod { .. } if !backend.pods.any_ready() => Fallback::NoCountedReady,
            Question::NewPod { .. } if backend.pods.any_admissible(now) => Fallback::AllBusy,
            Question::NewPod { .. } => Fallback::AllQuarantined,
        };
        self.counters.fall_back(reason);
    }
}

fn refusal_for(error: &CallError) -> Refusal {
    Refusal {
        failure: match error.status() {
            Some(StatusCode::TOO_MANY_REQUESTS) => Failure::CapacityExceeded,
            _ => Failure::ExecutorFailed,
        },
        cause: Some(Arc::new(error.cause())),
    }
}
