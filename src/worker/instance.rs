//! One worker's view of an instance: its pooled connections, its load, and the permit to call it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use super::Worker;
use super::function::owner_of;
use super::wire::Wire;
use crate::admission::{Claimant, Released};
use crate::link::{Loan, PeerOrder, Usage};
use crate::model::Tick;

const FIRST_TIME_ASIDE: Duration = Duration::from_secs(1);
const LONGEST_TIME_ASIDE: Duration = Duration::from_secs(8);

pub struct Instance {
    pub loan: Arc<Loan>,
    pub usage: Cell<Usage>,
    /// Unused connections and when each expires, the oldest first.
    pool: RefCell<VecDeque<(Tick, Wire)>>,
    pool_is_watched: Cell<bool>,
    aside_until: Cell<Tick>,
    next_time_aside: Cell<Duration>,
}

impl Instance {
    pub fn new(loan: Arc<Loan>) -> Rc<Self> {
        Rc::new(Self {
            loan,
            usage: Cell::default(),
            pool: RefCell::default(),
            pool_is_watched: Cell::new(false),
            aside_until: Cell::new(Tick::ZERO),
            next_time_aside: Cell::new(FIRST_TIME_ASIDE),
        })
    }

    /// Its requests in flight, if it could take another: those of all workers if it has a limit,
    /// else this worker's.
    #[inline]
    pub fn load(&self, claimant: Claimant) -> Option<u32> {
        match &self.loan.slots {
            Some(slots) => slots.load_if_open(claimant),
            None => Some(self.usage.get().in_flight),
        }
    }

    #[inline]
    pub fn is_aside(&self, now: Tick) -> bool {
        now < self.aside_until.get()
    }

    pub fn set_aside(&self, now: Tick) {
        if !self.is_aside(now) {
            let span = self.next_time_aside.get();
            self.aside_until.set(now + span);
            self.next_time_aside.set((span * 2).min(LONGEST_TIME_ASIDE));
        }
    }

    pub fn note_reachable(&self) {
        self.aside_until.set(Tick::ZERO);
        self.next_time_aside.set(FIRST_TIME_ASIDE);
    }

    /// The most recently used connection that the function has not closed.
    #[inline]
    pub fn take_pooled(&self, now: Tick) -> Option<Wire> {
        let mut pool = self.pool.borrow_mut();
        while let Some((expires, mut wire)) = pool.pop_back() {
            if now < expires && is_silent(&mut wire) {
                return Some(wire);
            }
        }
        None
    }

    #[inline]
    pub fn pool(self: &Rc<Self>, worker: &Worker, mut wire: Wire, idle: Duration) {
        if idle.is_zero() || !is_silent(&mut wire) {
            return;
        }
        let expires = worker.now() + idle;
        self.pool.borrow_mut().push_back((expires, wire));
        worker.alarms.expect(expires);
        if !self.pool_is_watched.replace(true) {
            worker.spares.watch_pool(self);
        }
    }

    /// Closes expired connections. Returns when the next expires, if any is left.
    pub fn expire_pool(&self, now: Tick) -> Option<Tick> {
        let mut pool = self.pool.borrow_mut();
        while pool.pop_front_if(|(expires, _)| *expires <= now).is_some() {}
        self.pool_is_watched.set(!pool.is_empty());
        if pool.is_empty() {
            pool.shrink_to_fit();
        }
        pool.front().map(|(expires, _)| *expires)
    }
}

/// Leaves a receive pending. It notices a close while the connection is pooled, and later gets
/// the next reply, so the check costs no system call of its own.
#[inline]
fn is_silent(wire: &mut Wire) -> bool {
    wire.received().is_empty()
        && wire
            .poll_receive(&mut Context::from_waker(Waker::noop()))
            .is_pending()
}

/// One admitted request. Hold it until the function's reply has been read to its end.
#[must_use]
pub struct Permit {
    worker: &'static Worker,
    pub instance: Rc<Instance>,
    is_activity: bool,
}

impl Permit {
    /// If the instance has a limit, the caller has claimed a slot.
    #[inline]
    pub fn new(worker: &'static Worker, instance: Rc<Instance>, is_activity: bool) -> Self {
        let more = u32::from(is_activity);
        instance.usage.update(|usage| Usage {
            in_flight: usage.in_flight + more,
            ..usage
        });
        Self {
            worker,
            instance,
            is_activity,
        }
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        let Self {
            worker, instance, ..
        } = &*self;
        if self.is_activity {
            let last_used = worker.now();
            instance.usage.update(|usage| Usage {
                in_flight: usage.in_flight - 1,
                last_used,
            });
        }
        let loan = &instance.loan;
        if loan
            .slots
            .as_ref()
            .is_some_and(|slots| slots.release() == Released::ToWaiters)
        {
            let owner = owner_of(&loan.function, worker);
            worker.send(owner, PeerOrder::SlotFreed(loan.function.clone()));
        }
    }
}
