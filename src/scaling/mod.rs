//! When local instances start and stop. Pure: events and the time go in, actions come out.
//!
//! Feed any number of events to [`Scaler::handle`], then call [`Scaler::poll`] and carry out its
//! actions in order. Poll again at [`Scaler::next_deadline`].

mod backoff;
mod group;
mod instance;
mod message;
mod pool;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{FunctionName, InstanceId, Tick};
use group::Groups;
pub use instance::Phase;
pub use message::{Action, Event, Recall, Spec};
use pool::{Pool, Step};

/// Hands out each [`InstanceId`] once.
#[derive(Debug, Default)]
pub struct InstanceIds(u64);

impl InstanceIds {
    pub fn issue(&mut self) -> InstanceId {
        self.0 += 1;
        InstanceId(self.0)
    }
}

/// The pools of all functions. A function that sleeps has no deadline and is never visited.
#[derive(Debug, Default)]
pub struct Scaler {
    pools: BTreeMap<FunctionName, Pool>,
    groups: Groups,
    deadlines: BTreeSet<(Tick, FunctionName)>,
    /// Pools to look at in the next poll, in the order of their events.
    touched: Vec<FunctionName>,
}

impl Scaler {
    pub fn handle(&mut self, function: &FunctionName, event: Event, now: Tick) {
        if matches!(event, Event::Defined(_) | Event::Found { .. }) {
            self.pools.entry(function.clone()).or_default();
        }
        if let Some(pool) = self.pools.get_mut(function) {
            pool.handle(event, now);
            // Before any pool decides, so that none overlooks an instance that was just found.
            self.groups.seat(function, pool);
            self.touched.push(function.clone());
        }
    }

    pub fn poll(&mut self, now: Tick, ids: &mut InstanceIds) -> Vec<(FunctionName, Action)> {
        let due = self.deadlines.iter().take_while(|(at, _)| *at <= now);
        self.touched.extend(due.map(|(_, name)| name.clone()));
        let mut actions = Vec::new();
        while !self.touched.is_empty() {
            for function in std::mem::take(&mut self.touched) {
                let decided = self.decide(&function, now, ids);
                actions.extend(decided.into_iter().map(|it| (function.clone(), it)));
            }
        }
        actions
    }

    pub fn next_deadline(&self) -> Option<Tick> {
        self.deadlines.first().map(|(at, _)| *at)
    }

    pub fn instances(&self, function: &str) -> impl Iterator<Item = (InstanceId, Phase)> {
        let instances = self.pools.get(function).into_iter().flat_map(Pool::instances);
        instances.map(|instance| (instance.id, instance.phase))
    }

    /// Stops every instance, whether or not its loans have returned, and starts no more.
    pub fn shut_down(&mut self) {
        self.pools.values_mut().for_each(Pool::shut_down);
        self.touched.extend(self.pools.keys().cloned());
    }

    fn decide(&mut self, function: &FunctionName, now: Tick, ids: &mut InstanceIds) -> Vec<Action> {
        let Some(pool) = self.pools.get_mut(function) else {
            return Vec::new();
        };
        let actions = pool.decide(&mut Step {
            now,
            turn: self.groups.turn(function, pool),
            behind_a_start: self.groups.is_behind_a_start(function, pool),
            ids,
        });
        self.groups.seat(function, pool);
        self.touched.extend(self.groups.take_affected());

        if let Some(filed) = pool.filed_deadline {
            self.deadlines.remove(&(filed, function.clone()));
        }
        pool.filed_deadline = pool.next_deadline(now);
        if let Some(deadline) = pool.filed_deadline {
            self.deadlines.insert((deadline, function.clone()));
        }
        if pool.is_finished() {
            self.pools.remove(function);
        }
        actions
    }
}
