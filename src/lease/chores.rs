//! Work that must succeed in the end, such as the clean-up after a lease: a bounded number at once,
//! each retried with a growing pause.

use std::collections::BTreeMap;
use std::time::Duration;

use super::backoff::backoff;
use crate::model::Tick;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// One attempt. Give it back to [`Chores::done`] or [`Chores::failed`].
#[derive(Debug)]
#[must_use]
pub struct Chore<T> {
    pub task: T,
    pub failures: u32,
}

#[derive(Debug)]
pub struct Chores<T> {
    /// By when each is due, then by arrival.
    waiting: BTreeMap<(Tick, u64), Chore<T>>,
    arrivals: u64,
    running: usize,
    limit: usize,
}

impl<T> Chores<T> {
    pub fn new(limit: usize) -> Self {
        Self { waiting: BTreeMap::new(), arrivals: 0, running: 0, limit }
    }

    /// How many have not succeeded yet.
    pub fn pending(&self) -> usize {
        self.waiting.len() + self.running
    }

    pub fn push(&mut self, task: T, now: Tick) {
        self.file(Chore { task, failures: 0 }, now);
    }

    /// When [`poll`](Self::poll) has one next, unless an attempt ends before.
    pub fn next_due(&self) -> Option<Tick> {
        let ((due, _), _) = self.waiting.first_key_value()?;
        (self.running < self.limit).then_some(*due)
    }

    pub fn poll(&mut self, now: Tick) -> Option<Chore<T>> {
        self.next_due().filter(|due| *due <= now)?;
        self.running += 1;
        self.waiting.pop_first().map(|(_, chore)| chore)
    }

    pub fn done(&mut self, chore: Chore<T>) -> T {
        self.running -= 1;
        chore.task
    }

    pub fn failed(&mut self, mut chore: Chore<T>, now: Tick) {
        self.running -= 1;
        chore.failures += 1;
        let pause = backoff(chore.failures, FIRST_PAUSE, LONGEST_PAUSE);
        self.file(chore, now + pause);
    }

    fn file(&mut self, chore: Chore<T>, due: Tick) {
        self.arrivals += 1;
        self.waiting.insert((due, self.arrivals), chore);
    }
}
