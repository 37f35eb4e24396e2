//! Group commit: the writes that wait for a store, and what becomes of them when it fails.
//!
//! One batch is out at a time, and it takes all that gathered while the last one was. Writes reach
//! the store in their order. A failed batch may have been stored all the same.

use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::backoff::backoff;
use crate::model::Tick;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write<K, R> {
    /// A lease's first record. The only write that is given up when the store fails.
    Create(K, R),
    /// Replaces its record, as when it ends.
    Update(K, R),
    /// Removes its record, if there is one.
    Forget(K),
}

impl<K, R> Write<K, R> {
    pub fn key(&self) -> &K {
        let (Self::Create(key, _) | Self::Update(key, _) | Self::Forget(key)) = self;
        key
    }
}

#[derive(Debug)]
pub struct Journal<K, R> {
    waiting: VecDeque<Write<K, R>>,
    out: Option<Arc<[Write<K, R>]>>,
    batch_limit: usize,
    failures: u32,
    retry_at: Tick,
}

impl<K: Clone + Eq + Hash, R: Clone> Journal<K, R> {
    pub fn new(batch_limit: usize) -> Self {
        Self { waiting: VecDeque::new(), out: None, batch_limit, failures: 0, retry_at: Tick::ZERO }
    }

    pub fn push(&mut self, write: Write<K, R>) {
        self.waiting.push_back(write);
    }

    /// Whether all that was pushed is durable or given up.
    pub fn is_idle(&self) -> bool {
        self.out.is_none() && self.waiting.is_empty()
    }

    pub fn is_committing(&self) -> bool {
        self.out.is_some()
    }

    /// Takes out the waiting writes for keys that are no longer ours to write.
    pub fn withdraw(&mut self, is_lost: impl Fn(&K) -> bool) -> Vec<Write<K, R>> {
        let (lost, kept): (Vec<_>, _) = self.waiting.drain(..).partition(|it| is_lost(it.key()));
        self.waiting = kept.into();
        if self.is_idle() {
            self.failures = 0;
        }
        lost
    }

    /// Whether the last batch failed.
    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// When [`poll_batch`](Self::poll_batch) has one next.
    pub fn next_due(&self) -> Option<Tick> {
        (self.out.is_none() && !self.waiting.is_empty()).then_some(self.retry_at)
    }

    /// The next batch, in which no key appears twice. Answer with [`committed`](Self::committed)
    /// or [`failed`](Self::failed).
    pub fn poll_batch(&mut self, now: Tick) -> Option<Arc<[Write<K, R>]>> {
        self.next_due().filter(|due| *due <= now)?;
        let mut keys = HashSet::default();
        let candidates = self.waiting.iter().take(self.batch_limit);
        let count = candidates.take_while(|it| keys.insert(it.key())).count();
        self.out = Some(self.waiting.drain(..count).collect());
        if self.waiting.is_empty() {
            self.waiting.shrink_to(self.batch_limit);
        }
        self.out.clone()
    }

    /// Returns the writes that are durable now.
    pub fn committed(&mut self) -> Arc<[Write<K, R>]> {
        self.failures = 0;
        self.out.take().unwrap_or_default()
    }

    /// Returns the keys whose creates are given up. All else is tried again.
    pub fn failed(&mut self, now: Tick) -> Vec<K> {
        self.failures += 1;
        self.retry_at = now + backoff(self.failures, FIRST_PAUSE, LONGEST_PAUSE);
        let mut given_up = Vec::new();
        self.waiting.retain(|write| match write {
            Write::Create(key, _) => {
                given_up.push(key.clone());
                false
            }
            Write::Update(..) | Write::Forget(_) => true,
        });
        for write in self.out.take().unwrap_or_default().iter().rev() {
            self.waiting.push_front(match write {
                Write::Create(key, _) => {
                    given_up.push(key.clone());
                    Write::Forget(key.clone())
                }
                other => other.clone(),
            });
        }
        given_up
    }
}
