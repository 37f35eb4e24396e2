//! The order in which a busy worker reads its sockets. A turn is what it does between two waits for I/O.
//!
//! Left alone, a saturated worker reads every request, then sends every one on, then reads every
//! reply, and each step finds its connection out of the cache. So it takes on a few requests a turn,
//! and finishes those first. The bytes have mostly come by the time that a task is called, so it can
//! read them with one system call and leave the driver out.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use super::Worker;

/// A worker is busy while this many tasks have run in a turn or wait for the next.
const BUSY_TASKS: usize = 16;
const NEWCOMERS_PER_TURN: usize = 32;
/// After this many looks in vain, a socket gets one in every 2⁵ receives.
const MAX_MISSES: u8 = 5;

#[derive(Clone, Copy)]
pub enum Lane {
    /// For the next request. A few are called each turn, first come first served.
    New,
    /// For work that has begun. All are called in the next turn.
    Begun,
}

#[derive(Default)]
pub struct Turns {
    new: RefCell<VecDeque<Waker>>,
    begun: RefCell<Vec<Waker>>,
    tasks: Cell<usize>,
    /// Taken while it stands in the run queue.
    closer: Cell<Option<Waker>>,
}

impl Turns {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.tasks.get() >= BUSY_TASKS
    }

    #[inline]
    pub fn note_task(&self) {
        self.tasks.update(|tasks| tasks + 1);
        self.close_soon();
    }

    /// Wakes `task` in a later turn, so the others have had their I/O by then.
    #[inline]
    pub fn join(&self, lane: Lane, task: &Waker) {
        match lane {
            Lane::New => self.new.borrow_mut().push_back(task.clone()),
            Lane::Begun => self.begun.borrow_mut().push(task.clone()),
        }
        self.close_soon();
    }

    /// Call it when the worker's bell has rung. Replies come last, to give the functions time.
    pub fn call_next(&self) {
        let mut new = self.new.borrow_mut();
        let called = new.len().min(NEWCOMERS_PER_TURN);
        new.drain(..called).chain(self.begun.borrow_mut().drain(..)).for_each(Waker::wake);
        self.close_soon();
    }

    #[inline]
    fn close_soon(&self) {
        if let Some(closer) = self.closer.take() {
            closer.wake();
        }
    }
}

/// Runs last in each turn, and rings for another if anyone waits. With an earlier ring, monoio would
/// go on without its wait for I/O, and starve all other sockets and the timers.
pub async fn close_each(worker: &'static Worker) {
    let turns = &worker.turns;
    poll_fn(|cx| {
        turns.tasks.set(turns.new.borrow().len() + turns.begun.borrow().len());
        if turns.tasks.get() > 0 {
            worker.mailbox().ring();
        }
        turns.closer.set(Some(cx.waker().clone()));
        Poll::Pending
    })
    .await
}

/// Whether looking at one socket pays. A look in vain wastes a system call, so after each the socket
/// is left to the driver for twice as long.
#[derive(Default)]
pub struct Luck {
    misses: u8,
    skips: u8,
}

impl Luck {
    #[inline]
    pub fn should_try(&mut self) -> bool {
        let is_due = self.skips == 0;
        self.skips = self.skips.saturating_sub(1);
        is_due
    }

    #[inline]
    pub fn note(&mut self, was_hit: bool) {
        self.skips = if was_hit { 0 } else { (1 << self.misses) - 1 };
        self.misses = if was_hit { 0 } else { MAX_MISSES.min(self.misses + 1) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn looks_in_vain_grow_rare_until_one_succeeds() {
        let mut luck = Luck::default();
        let mut skips_after = |was_hit| {
            luck.note(was_hit);
            (0..).take_while(|_| !luck.should_try()).count()
        };
        assert_eq!([false; 7].map(&mut skips_after), [0, 1, 3, 7, 15, 31, 31]);
        assert_eq!([true, false, false].map(skips_after), [0, 0, 1]);
    }
}
