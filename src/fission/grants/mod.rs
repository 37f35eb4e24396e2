//! Decides which instances the workers may call, and what the executor is asked and told.
//!
//! Events go in through the methods of [`Broker`], and [`Broker::poll_action`] gives what follows
//! from them. It runs on the control thread; warm requests never reach it.
//!
//! Every pool address that the executor grants gets exactly one untap, with the object that it was
//! asked for with: when its loan returns, or at once if no request can use it.

mod action;
mod counters;
mod ledger;
mod lending;
mod lookups;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

pub use action::*;
pub use counters::{Counters, Fallback};
pub use ledger::is_broker_loan;

use super::endpoints::{Index, Pods, Slice, SliceName};
use super::executor_api::share_a_service;
use crate::admission::Queue;
use crate::model::{ExecutorKind, Function, FunctionName, InstanceId, Provider, Tick};
use ledger::Ledger;
use lookups::{Call, Waiter};

/// How often [`Broker::tap`] is to be called.
pub const TAP_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Dial the pods of a Deployment directly.
    pub endpoint_lb: bool,
    /// How long a request waits for a lookup that another request began.
    pub shared_lookup_timeout: Duration,
}

/// `T` names a waiting request.
pub struct Broker<T> {
    policy: Policy,
    functions: HashMap<FunctionName, Arc<Function>>,
    /// `None` while the slice index is off.
    index: Option<Index>,
    /// Only for the functions that have pods, a Service, a call or a waiting request.
    backends: HashMap<FunctionName, Box<Backend<T>>>,
    waiters: HashMap<T, Waiter>,
    calls: HashMap<CallId, Call<T>>,
    timers: Timers<T>,
    ledger: Ledger<T>,
    counters: Counters,
    calls_begun: u64,
    is_closed: bool,
}

struct Backend<T> {
    pods: Pods,
    service: Option<Service>,
    /// Requests that have no call of their own.
    parked: Option<Box<Queue<T>>>,
    calls: usize,
    /// A timer will look for room for the parked requests.
    is_polled: bool,
}

/// A Deployment's cached address.
struct Service {
    place: Place,
    found: Tick,
    lent: Option<InstanceId>,
}

enum Timer<T> {
    Deadline(T),
    QuarantineEnds(FunctionName),
    LookForRoom(FunctionName),
}

type TimerId = (Tick, u64);

struct Timers<T> {
    due: BTreeMap<TimerId, Timer<T>>,
    set: u64,
}

impl<T> Timers<T> {
    fn set(&mut self, at: Tick, timer: Timer<T>) -> TimerId {
        self.set += 1;
        self.due.insert((at, self.set), timer);
        (at, self.set)
    }
}

impl<T: Copy + Eq + Hash> Backend<T> {
    fn new() -> Box<Self> {
        Box::new(Self {
            pods: Pods::default(),
            service: None,
            parked: None,
            calls: 0,
            is_polled: false,
        })
    }

    fn parked_count(&self) -> usize {
        self.parked.as_ref().map_or(0, |parked| parked.len())
    }

    fn unpark(&mut self) -> Option<T> {
        self.parked.as_mut()?.pop()
    }
}

impl<T: Copy + Eq + Hash> Broker<T> {
    /// The slice index is off until [`start_indexing`](Self::start_indexing).
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            functions: HashMap::default(),
            index: None,
            backends: HashMap::default(),
            waiters: HashMap::default(),
            calls: HashMap::default(),
            timers: Timers { due: BTreeMap::new(), set: 0 },
            ledger: Ledger::default(),
            counters: Counters::default(),
            calls_begun: 0,
            is_closed: false,
        }
    }

    pub fn poll_action(&mut self) -> Option<Action<T>> {
        self.ledger.actions.pop_front()
    }

    pub fn counters(&self) -> Counters {
        Counters {
            is_indexing: self.index.is_some(),
            indexed_functions: self.index.as_ref().map_or(0, Index::function_count),
            ..self.counters
        }
    }

    /// Adds or redefines a function. One that is not the executor's is removed.
    pub fn put(&mut self, function: Arc<Function>, now: Tick) {
        let name = function.name.clone();
        if kind_of(&function).is_none() {
            return self.remove(&name, now);
        }
        if let Some(old) = self.functions.insert(name.clone(), function.clone())
            && let Some(backend) = self.backends.get_mut(&name)
        {
            if kind_of(&old) != kind_of(&function) {
                backend.recall_pods(&mut self.ledger);
            }
            if backend.service.is_some() && !share_a_service(&old, &function) {
                backend.evict_service(&mut self.ledger);
            }
        }
        self.relist(&name, now);
    }

    pub fn remove(&mut self, name: &FunctionName, now: Tick) {
        self.functions.remove(name);
        if let Some(backend) = self.backends.get_mut(name) {
            backend.evict_service(&mut self.ledger);
        }
        self.relist(name, now);
    }

    pub fn start_indexing(&mut self, now: Tick) {
        self.index.get_or_insert_default();
        for name in Vec::from_iter(self.backends.keys().cloned()) {
            self.settle(&name, now);
        }
    }

    /// A slice was written, or deleted.
    pub fn set_slice(&mut self, name: SliceName, slice: Option<Slice>, now: Tick) {
        let Some(index) = &mut self.index else { return };
        for function in index.set(name, slice) {
            if let Some(backend) = self.backends.get_mut(&function) {
                backend.pods.lift_quarantines();
            }
            self.relist(&function, now);
        }
    }

    /// When [`advance`](Self::advance) is next due.
    pub fn next_deadline(&self) -> Option<Tick> {
        self.timers.due.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn advance(&mut self, now: Tick) {
        while let Some(timer) = self.timers.due.first_entry().filter(|it| it.key().0 <= now) {
            match timer.remove() {
                Timer::Deadline(ticket) => self.time_out(ticket, now),
                Timer::QuarantineEnds(name) => self.settle(&name, now),
                Timer::LookForRoom(name) => {
                    if let Some(backend) = self.backends.get_mut(&name) {
                        backend.is_polled = false;
                    }
                    self.settle(&name, now);
                }
            }
        }
    }

    /// The process is ending. Every grant is untapped now, and so is each that still arrives.
    pub fn close(&mut self, now: Tick) {
        self.is_closed = true;
        for ticket in Vec::from_iter(self.waiters.keys().copied()) {
            self.refuse(ticket, crate::model::Failure::Draining.into());
        }
        self.ledger.untap_all();
        self.advance(now);
    }

    /// Whether no call is under way that the executor's counts depend on.
    pub fn is_square(&self) -> bool {
        self.ledger.untaps_under_way == 0 && !self.calls.values().any(Call::takes_slot)
    }

    /// An [`Action::Untap`] has ended, in whatever way.
    pub fn untapped(&mut self) {
        self.ledger.untaps_under_way -= 1;
    }

    /// Whether the function's pods are called at the addresses that its slices list.
    fn calls_pods(&self, function: &Function) -> bool {
        self.index.is_some()
            && match kind_of(function) {
                Some(ExecutorKind::Pool) => true,
                Some(ExecutorKind::Deployment) => self.policy.endpoint_lb,
                _ => false,
            }
    }

    fn ready_count(&self, name: &str) -> Option<usize> {
        self.index.as_ref().map(|index| index.ready_count(name))
    }

    fn relist(&mut self, name: &FunctionName, now: Tick) {
        let function = self.functions.get(name).filter(|it| self.calls_pods(it));
        let index = function.and(self.index.as_ref());
        let mut endpoints = index.iter().flat_map(|it| it.endpoints(name)).peekable();
        if endpoints.peek().is_some() || self.backends.contains_key(name) {
            let limit = function.map_or(NonZeroU32::MIN, |it| requests_per_pod(it));
            let backend = self.backends.entry(name.clone()).or_insert_with(Backend::new);
            backend.pods.relist(endpoints, limit);
            self.settle(name, now);
        }
    }

    /// Acts on whatever has changed for one function.
    fn settle(&mut self, name: &FunctionName, now: Tick) {
        self.lend(name, now);
        self.serve_parked(name, now);
        let Some(backend) = self.backends.get_mut(name) else {
            return;
        };
        if backend.parked_count() == 0 {
            backend.parked = None;
            if backend.pods.is_empty() && backend.service.is_none() && backend.calls == 0 {
                self.backends.remove(name);
            }
        }
    }
}

fn kind_of(function: &Function) -> Option<ExecutorKind> {
    match &function.provider {
        Provider::Executor(executed) => Some(executed.kind),
        _ => None,
    }
}

fn requests_per_pod(function: &Function) -> NonZeroU32 {
    function.concurrency.unwrap_or(NonZeroU32::MIN)
}

#[cfg(test)]
pub(super) mod fixtures;
#[cfg(test)]
mod rig;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
