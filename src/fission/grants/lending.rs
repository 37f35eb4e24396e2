//! The instances that workers call without asking: lending, quarantine, eviction and taps.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::ledger::{Entry, Ledger, Purpose};
use super::{Action, Backend, Broker, TAP_INTERVAL, Timer, kind_of};
use crate::model::{ExecutorKind, Function, FunctionName, InstanceId, Tick};

/// How long a Service's address is cached, however much it is used.
const SERVICE_LIFETIME: Duration = Duration::from_secs(60);
/// The executor notes the use of an address when it names it, so a brief call needs no tap.
const BRIEF_CALL: Duration = Duration::from_secs(2);

impl<T> Backend<T> {
    pub(super) fn recall_pods(&mut self, ledger: &mut Ledger<T>) {
        self.pods.iter_mut().for_each(|pod| ledger.recall(&mut pod.lent));
    }

    pub(super) fn evict_service(&mut self, ledger: &mut Ledger<T>) {
        if let Some(mut service) = self.service.take() {
            ledger.recall(&mut service.lent);
            self.recall_pods(ledger);
        }
    }
}

impl<T: Copy + Eq + Hash> Broker<T> {
    /// Makes what is lent for a function match what may be called.
    pub(super) fn lend(&mut self, name: &FunctionName, now: Tick) {
        // With no endpoint ready, each request must ask, so that the executor scales up from zero.
        let is_running = self.ready_count(name) != Some(0);
        let (Some(backend), ledger) = (self.backends.get_mut(name), &mut self.ledger) else {
            return;
        };
        let Some(function) = self.functions.get(name) else {
            return backend.recall_pods(ledger);
        };
        let is_pool = kind_of(function) == Some(ExecutorKind::Pool);
        let service = backend.service.as_ref().map(|it| &it.place.authority);
        for pod in backend.pods.iter_mut() {
            if !pod.is_admissible(now) || !(is_pool || service.is_some()) {
                ledger.recall(&mut pod.lent);
            } else if pod.lent.is_none() {
                let mut entry = Entry::new(function, pod.address.into(), Purpose::Shared).on(pod);
                entry.tap = service.cloned().unwrap_or(entry.tap);
                pod.lent = Some(ledger.share(entry));
            }
        }
        if let Some(service) = &mut backend.service {
            if !is_running || backend.pods.any_admissible(now) {
                ledger.recall(&mut service.lent);
            } else if service.lent.is_none() {
                let entry = Entry::new(function, service.place.clone(), Purpose::Shared);
                service.lent = Some(ledger.share(entry));
            }
        }
    }

    /// Nobody holds this loan any more.
    pub fn returned(&mut self, instance: InstanceId, now: Tick) {
        let Some(entry) = self.ledger.strike_off(instance) else {
            return;
        };
        let name = &entry.function.name;
        let Some(backend) = self.backends.get_mut(name) else {
            return;
        };
        if let Some(pod) = entry.pod.and_then(|it| backend.pods.with_slots(&it)) {
            pod.loans -= 1;
            pod.lent.take_if(|lent| *lent == instance);
            backend.pods.forget_unused();
        } else if let Some(service) = &mut backend.service {
            service.lent.take_if(|lent| *lent == instance);
        }
        // Workers drop a shared loan when they lack its function. Lending it again at once would
        // only go round in circles until the news of the removal is here.
        if entry.purpose != Purpose::Shared {
            self.settle(name, now);
        }
    }

    /// Connecting to this loan's address has failed for good.
    pub fn unreachable(&mut self, instance: InstanceId, now: Tick) {
        self.distrust(instance, Trouble::Unreachable, now);
    }

    /// Connecting to this loan's address has timed out for one more request.
    pub fn timed_out(&mut self, instance: InstanceId, now: Tick) {
        self.distrust(instance, Trouble::TimedOut, now);
    }

    fn distrust(&mut self, instance: InstanceId, trouble: Trouble, now: Tick) {
        let Some(entry) = self.ledger.entries.get(&instance) else {
            return;
        };
        let (name, place) = (entry.function.name.clone(), entry.place.clone());
        let (slots, is_current) = (entry.pod.clone(), entry.purpose != Purpose::Recalled);
        if trouble == Trouble::Unreachable {
            self.ledger.actions.push_back(Action::Doubt(place.clone()));
        }
        let Some(backend) = self.backends.get_mut(&name) else {
            return;
        };
        match slots.and_then(|it| backend.pods.with_slots(&it)) {
            Some(pod) if pod.is_quarantined(now) => return,
            Some(pod) => {
                if trouble == Trouble::Unreachable || pod.strike(now) {
                    self.counters.quarantines += 1;
                    self.timers.set(pod.quarantine(now), Timer::QuarantineEnds(name.clone()));
                } else {
                    self.counters.strikes += 1;
                }
            }
            None => {
                let is_cached = backend.service.as_ref().is_some_and(|it| it.place == place);
                if !(trouble == Trouble::Unreachable && is_cached && is_current) {
                    return;
                }
            }
        }
        backend.evict_service(&mut self.ledger);
        self.settle(&name, now);
    }

    /// The loans whose use only the workers know of.
    pub fn shared_loans(&self) -> impl Iterator<Item = (FunctionName, InstanceId)> {
        self.ledger
            .entries
            .iter()
            .filter(|(_, entry)| entry.purpose == Purpose::Shared)
            .map(|(instance, entry)| (entry.function.name.clone(), *instance))
    }

    /// What to tap, given the shared loans that were `used` since the last time.
    pub fn tap(&mut self, used: &[InstanceId], now: Tick) -> Vec<(Arc<Function>, Arc<str>)> {
        let mut taps = std::mem::take(&mut self.ledger.taps);
        let entries = &self.ledger.entries;
        let in_use = entries.values().filter(|entry| match entry.purpose {
            Purpose::Shared => false,
            Purpose::Recalled | Purpose::Admitted => true,
            Purpose::Named { since, .. } => now.since(since) >= BRIEF_CALL,
        });
        for entry in in_use.chain(used.iter().filter_map(|it| entries.get(it))) {
            taps.insert(entry.tap.clone(), entry.function.clone());
        }
        self.expire_services(now);
        let current = |old: Arc<Function>| self.functions.get(&old.name).cloned().unwrap_or(old);
        taps.into_iter().map(|(authority, function)| (current(function), authority)).collect()
    }

    /// Services expire just after a survey, the last of their lifetime, so no use goes untapped.
    fn expire_services(&mut self, now: Tick) {
        let is_over = |found: Tick| found + SERVICE_LIFETIME <= now + TAP_INTERVAL;
        let mut expired = Vec::new();
        for (name, backend) in &mut self.backends {
            if backend.service.as_ref().is_some_and(|it| is_over(it.found)) {
                backend.evict_service(&mut self.ledger);
                expired.push(name.clone());
            }
        }
        expired.iter().for_each(|name| self.settle(name, now));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trouble {
    Unreachable,
    TimedOut,
}
