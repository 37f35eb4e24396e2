//! The one word that workers share for an instance with a `concurrency` limit.
//!
//! It holds the requests in flight and two flags. No claim takes the count past the limit.

use std::num::NonZeroU32;

use super::atomic::{AtomicU32, AtomicU64, Ordering};

/// Requests are queued, so free slots are kept for them.
const WAITERS: u64 = 1 << 32;
/// The instance takes no more requests.
const CLOSED: u64 = 1 << 33;

#[derive(Debug)]
// A cache line of its own, because every worker writes it.
#[repr(align(64))]
pub struct Slots {
    word: AtomicU64,
    limit: AtomicU32,
}

/// Who asks for a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimant {
    /// A request that has just arrived. It may not pass those who wait.
    Newcomer,
    /// The head of the queue.
    Waiter,
}

/// What a release obliges its caller to do.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Released {
    Quietly,
    /// Tell the queue's owner, because nobody else may take the slot.
    ToWaiters,
}

impl Slots {
    pub fn new(limit: NonZeroU32) -> Self {
        Self { word: AtomicU64::new(0), limit: AtomicU32::new(limit.get()) }
    }

    /// Requests in flight keep their slots, even past a lower limit.
    pub fn set_limit(&self, limit: NonZeroU32) {
        self.limit.store(limit.get(), Ordering::Relaxed);
    }

    /// The requests in flight, if `claimant` could add one now.
    pub fn load_if_open(&self, claimant: Claimant) -> Option<u32> {
        let word = self.word.load(Ordering::Acquire);
        self.admits(word, claimant).then_some(word as u32)
    }

    pub fn in_flight(&self) -> u32 {
        self.word.load(Ordering::Acquire) as u32
    }

    /// Takes a slot, which the caller must [`release`](Self::release). Contention never fails it.
    #[must_use]
    pub fn claim(&self, claimant: Claimant) -> bool {
        self.word
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, |word| {
                self.admits(word, claimant).then_some(word + 1)
            })
            .is_ok()
    }

    /// Takes a slot whatever the limit, for a request that someone else has admitted.
    pub fn occupy(&self) {
        self.word.fetch_add(1, Ordering::AcqRel);
    }

    pub fn release(&self) -> Released {
        let word = self.word.fetch_sub(1, Ordering::AcqRel);
        debug_assert!(word as u32 > 0, "released a slot that was not claimed");
        if word & WAITERS == 0 { Released::Quietly } else { Released::ToWaiters }
    }

    /// A slot freed just before this told nobody, so the caller must then try to claim one.
    pub fn announce_waiters(&self) {
        self.word.fetch_or(WAITERS, Ordering::AcqRel);
    }

    pub fn clear_waiters(&self) {
        self.word.fetch_and(!WAITERS, Ordering::AcqRel);
    }

    /// Refuses every later claim, before the workers have heard that the instance is going.
    pub fn close(&self) {
        self.word.fetch_or(CLOSED, Ordering::AcqRel);
    }

    fn admits(&self, word: u64, claimant: Claimant) -> bool {
        let barred = match claimant {
            Claimant::Newcomer => CLOSED | WAITERS,
            Claimant::Waiter => CLOSED,
        };
        word & barred == 0 && (word as u32) < self.limit.load(Ordering::Relaxed)
    }
}
