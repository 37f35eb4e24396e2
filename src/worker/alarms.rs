//! The deadlines of all connections. Moving one is a store; one task sweeps for those that are due.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use slab::Slab;

use super::Worker;
use crate::model::Tick;
use crate::sys::reactor::sleep;

/// Sweeps are at least this far apart, so an alarm can be this late.
const SWEEP_GAP: Duration = Duration::from_millis(25);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub struct Alarms {
    entries: RefCell<Slab<Entry>>,
    /// Nothing is due before this.
    earliest: Cell<Tick>,
    sweeper: Cell<Option<Waker>>,
}

struct Entry {
    due: Tick,
    /// [`Tick::NEVER`] while the connection has work, and [`EVICTED`] once it is to close.
    idle_since: Tick,
    task: Waker,
}

const EVICTED: Tick = Tick::ZERO;

impl Default for Alarms {
    fn default() -> Self {
        Self {
            entries: RefCell::default(),
            earliest: Cell::new(Tick::NEVER),
            sweeper: Cell::new(None),
        }
    }
}

impl Alarms {
    /// Makes sure of a sweep at `due`.
    #[inline]
    pub fn expect(&self, due: Tick) {
        if due < self.earliest.get() {
            self.earliest.set(due);
            if let Some(sweeper) = self.sweeper.take() {
                sweeper.wake();
            }
        }
    }

    pub fn ring_all(&self) {
        self.entries.borrow().iter().for_each(|(_, entry)| entry.task.wake_by_ref());
    }

    /// Tells up to `count` connections to close, those that have been idle longest.
    pub fn evict_idle(&self, count: usize, idle_before: Tick) {
        let mut entries = self.entries.borrow_mut();
        let mut idle: Vec<&mut Entry> = entries
            .iter_mut()
            .map(|(_, entry)| entry)
            .filter(|entry| entry.idle_since != EVICTED && entry.idle_since < idle_before)
            .collect();
        if idle.len() > count {
            idle.select_nth_unstable_by_key(count, |entry| entry.idle_since);
        }
        for entry in idle.into_iter().take(count) {
            entry.idle_since = EVICTED;
            entry.task.wake_by_ref();
        }
    }

    /// Returns when the next one is due.
    fn ring_due(&self, now: Tick) -> Tick {
        let mut next = Tick::NEVER;
        for (_, entry) in self.entries.borrow_mut().iter_mut() {
            if entry.due <= now {
                entry.due = Tick::NEVER;
                entry.task.wake_by_ref();
            }
            next = next.min(entry.due);
        }
        next
    }
}

/// One task's alarm. It also rings when the worker's phase changes.
pub struct Alarm {
    pub worker: &'static Worker,
    key: usize,
}

impl Alarm {
    pub fn new(worker: &'static Worker) -> impl Future<Output = Self> {
        poll_fn(move |cx| {
            let entry =
                Entry { due: Tick::NEVER, idle_since: Tick::NEVER, task: cx.waker().clone() };
            Poll::Ready(Self { worker, key: worker.alarms.entries.borrow_mut().insert(entry) })
        })
    }

    /// Wakes the task at `due`, and no longer at the time set before.
    #[inline]
    pub fn set(&self, due: Tick) {
        self.set_idle(due, Tick::NEVER);
    }

    /// The same for a connection that may be evicted, because it waits for a request.
    #[inline]
    pub fn set_idle(&self, due: Tick, since: Tick) {
        let alarms = &self.worker.alarms;
        let entry = &mut alarms.entries.borrow_mut()[self.key];
        (entry.due, entry.idle_since) = (due, since);
        alarms.expect(due);
    }

    #[inline]
    pub fn is_evicted(&self) -> bool {
        self.worker.alarms.entries.borrow()[self.key].idle_since == EVICTED
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.worker.alarms.entries.borrow_mut().remove(self.key);
    }
}

/// Rings alarms and expires spares, and sleeps for as long as nothing is due.
pub async fn sweep(worker: &'static Worker) {
    let alarms = &worker.alarms;
    loop {
        let (now, planned) = (worker.read_clock(), alarms.earliest.get());
        if now >= planned {
            alarms.earliest.set(alarms.ring_due(now).min(worker.spares.expire(now)));
            sleep(SWEEP_GAP).await;
            continue;
        }
        let brought_forward = poll_fn(|cx| {
            if alarms.earliest.get() < planned {
                return Poll::Ready(());
            }
            alarms.sweeper.set(Some(cx.waker().clone()));
            Poll::Pending
        });
        tokio::select! {
            biased;
            () = brought_forward => {}
            () = sleep(planned.since(now).min(LONGEST_SLEEP)) => {}
        }
    }
}
