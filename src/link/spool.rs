//! The way of recorded exchanges from the workers to the thread that stores them.
//!
//! One budget covers a transcript from its first byte until it is stored, so a slow disk costs
//! records and never memory or time.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use crate::record::Transcript;

const BUDGET_BYTES: usize = 128 << 20;

/// The workers' side. It never blocks.
#[derive(Clone, Debug)]
pub struct Spool {
    sender: mpsc::Sender<Spooled>,
    pub counts: Arc<SpoolCounts>,
}

#[derive(Debug, Default)]
pub struct SpoolCounts {
    /// How much of the budget is taken.
    pub bytes: AtomicUsize,
    /// Exchanges that found no room.
    pub dropped: AtomicU64,
}

pub enum Spooled {
    Transcript(Box<Transcript>, Share),
    /// Wakes the reader, which has other work.
    Nudge,
}

/// A part of the budget, returned when dropped.
pub struct Share {
    counts: Arc<SpoolCounts>,
    bytes: usize,
}

impl Spool {
    pub fn new() -> (Self, mpsc::Receiver<Spooled>) {
        let (sender, receiver) = mpsc::channel();
        let counts = Arc::default();
        (Self { sender, counts }, receiver)
    }

    /// `None` counts as a dropped record.
    pub fn admit(&self, bytes: usize) -> Option<Share> {
        let mut share = Share { counts: self.counts.clone(), bytes: 0 };
        if share.grow(bytes) {
            return Some(share);
        }
        self.counts.dropped.fetch_add(1, Ordering::Relaxed);
        None
    }

    pub fn send(&self, spooled: Spooled) {
        // The reader stops only when the process is about to exit.
        let _ = self.sender.send(spooled);
    }
}

impl Share {
    /// Returns whether there was room.
    pub fn grow(&mut self, more: usize) -> bool {
        let add = |taken: usize| Some(taken + more).filter(|sum| *sum <= BUDGET_BYTES);
        let grew = self.counts.bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok();
        self.bytes += if grew { more } else { 0 };
        grew
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.counts.bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_budget_drops_and_counts_until_a_share_returns() {
        let (spool, _receiver) = Spool::new();
        let mut first = spool.admit(BUDGET_BYTES - 1).unwrap();
        assert!(!first.grow(2) && first.grow(1));
        assert!(spool.admit(1).is_none());
        assert_eq!(spool.counts.dropped.load(Ordering::Relaxed), 1);
        drop(first);
        assert!(spool.admit(BUDGET_BYTES).is_some());
    }
}
