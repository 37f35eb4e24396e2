//! One worker's view of an instance: its pooled connections, its load, and the permit to call it.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Worker;
use super::function::{LiveFunction, owner_of};
use super::pool::Pool;
use crate::admission::{Claimant, Released};
use crate::link::{Loan, PeerOrder, Usage};
use crate::model::{Provider, Tick};

const FIRST_TIME_ASIDE: Duration = Duration::from_secs(1);
const LONGEST_TIME_ASIDE: Duration = Duration::from_secs(8);

pub struct Instance {
    pub loan: Arc<Loan>,
    pub usage: Cell<Usage>,
    pool: OnceCell<Pooling>,
    aside_until: Cell<Tick>,
    next_time_aside: Cell<Duration>,
}

enum Pooling {
    Own(Rc<Pool>),
    /// A pod is lent again and again, even for each request, so its pool goes with its address.
    Shared(Rc<Pool>),
}

impl Instance {
    pub fn new(loan: Arc<Loan>) -> Rc<Self> {
        Rc::new(Self {
            loan,
            usage: Cell::default(),
            pool: OnceCell::new(),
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

    #[inline]
    pub fn pool(&self, function: &LiveFunction) -> &Rc<Pool> {
        let make = || match function.definition().provider {
            Provider::Executor(_) => {
                Pooling::Shared(function.worker.spares.pool_at(&self.loan.address))
            }
            _ => Pooling::Own(Rc::default()),
        };
        let (Pooling::Own(pool) | Pooling::Shared(pool)) = self.pool.get_or_init(make);
        pool
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // A server that is told to stop may wait for its idle connections.
        if let Some(Pooling::Own(pool)) = self.pool.get() {
            pool.close_all();
        }
    }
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
        instance.usage.update(|usage| Usage { in_flight: usage.in_flight + more, ..usage });
        Self { worker, instance, is_activity }
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        let Self { worker, instance, .. } = &*self;
        if self.is_activity {
            let last_used = worker.now();
            instance.usage.update(|usage| Usage { in_flight: usage.in_flight - 1, last_used });
        }
        let loan = &instance.loan;
        if loan.slots.as_ref().is_some_and(|slots| slots.release() == Released::ToWaiters) {
            let owner = owner_of(&loan.function, worker);
            worker.send(owner, PeerOrder::SlotFreed(loan.function.clone()));
        }
    }
}
