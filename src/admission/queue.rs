//! The requests that wait for one function, first come first served.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::num::NonZeroU32;

use foldhash::HashMap;

use crate::model::{Function, Provider, Tick};

#[derive(Debug)]
pub struct Queue<T> {
    line: BTreeMap<u64, T>,
    places: HashMap<T, u64>,
    arrivals: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { line: BTreeMap::new(), places: HashMap::default(), arrivals: 0 }
    }
}

impl<T: Copy + Eq + Hash> Queue<T> {
    pub fn len(&self) -> usize {
        self.line.len()
    }

    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    pub fn push(&mut self, waiter: T) {
        self.arrivals += 1;
        self.line.insert(self.arrivals, waiter);
        self.places.insert(waiter, self.arrivals);
    }

    pub fn pop(&mut self) -> Option<T> {
        let (_, waiter) = self.line.pop_first()?;
        self.places.remove(&waiter);
        Some(waiter)
    }

    /// Whether it was still waiting.
    pub fn withdraw(&mut self, waiter: T) -> bool {
        self.places.remove(&waiter).and_then(|place| self.line.remove(&place)).is_some()
    }
}

/// How many requests may wait while `running` instances serve. Those that instances yet to start
/// will take do not count against `queue`, so a function with `queue: 0` can still start.
pub fn waiting_room(function: &Function, running: usize) -> usize {
    let slots = function.concurrency.map_or(1, NonZeroU32::get) as usize;
    function.queue as usize + function.room_to_start(running) * slots
}

/// When a wait that `began` is over, or must be judged again. `start_ended` is [`Tick::NEVER`] during
/// a start. The time of one start does not count, but a series of failed ones cannot hold a request.
/// In a group, a request may have to sit through the start of every member.
pub fn wait_deadline(function: &Function, began: Tick, start_ended: Tick, now: Tick) -> Tick {
    let excused_until = match &function.provider {
        Provider::Process(process) if process.group.is_some() => Tick::NEVER,
        Provider::Process(process) => began + process.start_timeout,
        _ => began,
    };
    start_ended.min(now).clamp(began, excused_until) + function.timeout
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_who_stay_are_served_in_order() {
        let mut queue = Queue::default();
        "abcd".chars().for_each(|waiter| queue.push(waiter));
        assert!(queue.withdraw('b'));
        assert_eq!(queue.pop(), Some('a'));
        assert!(!queue.withdraw('a'));
        queue.push('b');
        assert_eq!(std::iter::from_fn(|| queue.pop()).collect::<String>(), "cdb");
    }
}
