//! A worker's part in leases.
//!
//! As a caller it reads lease requests (`front`), asks each lease's owner (`calls`) and keeps the
//! answers that let it admit invocations by itself (`passes`). As an `owner` it decides about the
//! leases of its own shard. What another replica owns, it sends there (`forward`).

mod calls;
mod forward;
mod front;
mod owner;
mod passes;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};

pub use forward::Errand;
pub use front::ApiCall;
pub use passes::LeaseUse;

use super::Worker;
use super::alarms::Alarm;
use super::tickets::Tickets;
use super::turns::Lane;
use crate::link::{Handover, LeaseMail, LeaseOrder, LeaseOutcome, PeerOrder};
use crate::model::{Failure, LeaseId, Tick};
use forward::Replicas;
use owner::{Asker, Owner};
use passes::Passes;

#[derive(Default)]
pub struct Leases {
    owner: RefCell<Owner>,
    passes: RefCell<Passes>,
    tickets: Tickets<LeaseOutcome>,
    /// Only for a gateway that is one of several.
    replicas: RefCell<Option<Replicas>>,
    pub forwarded: Cell<u64>,
    /// When the timer's task runs next, and how to bring that forward.
    timer: Cell<Option<(Tick, Waker)>>,
}

impl Leases {
    pub fn renewals(&self) -> u64 {
        self.owner.borrow().renewals
    }

    pub fn enter_handover(&self, worker: &Worker) {
        if worker.handover.get() == Handover::Done {
            self.owner.borrow_mut().fail_parked(worker, Failure::HandingOver);
        }
    }

    pub fn revoke(&self, id: LeaseId) {
        self.passes.borrow_mut().revoke(id);
    }

    /// Makes sure that the timer's task runs by `due`.
    fn expect(&self, due: Tick) {
        match self.timer.take() {
            Some((planned, task)) if due < planned => task.wake(),
            timer => self.timer.set(timer),
        }
    }
}

impl Worker {
    #[inline]
    fn owner_of_lease(&self, id: LeaseId) -> usize {
        id.partition().worker(self.workers.mailboxes().len())
    }

    fn send_lease_mail(&self, to: usize, mail: LeaseMail) {
        self.send(to, PeerOrder::Lease(mail));
    }
}

pub fn obey(worker: &'static Worker, order: LeaseOrder) {
    let mut owner = worker.leases.owner.borrow_mut();
    owner.obey(worker, order);
    worker.leases.expect(owner.next_due(worker));
}

pub fn read_mail(worker: &'static Worker, mail: LeaseMail) {
    let leases = &worker.leases;
    match mail {
        LeaseMail::Call(ticket, call) => {
            leases.owner.borrow_mut().take(worker, Asker::Request(ticket), call);
        }
        LeaseMail::Answer(ticket, outcome) => {
            // Here and not in the request's task, so that no revocation can come in between.
            leases.passes.borrow_mut().note(worker, &outcome);
            leases.tickets.settle(ticket, outcome);
        }
        LeaseMail::Release(id, last_used) => {
            let mut owner = leases.owner.borrow_mut();
            owner.release(id, last_used);
            leases.expect(owner.next_due(worker));
        }
    }
}

/// Ends the leases that are due, and releases those that this worker has stopped using.
pub async fn keep_time(worker: &'static Worker) {
    let (leases, alarm) = (&worker.leases, Alarm::new(worker).await);
    poll_fn(|cx| {
        let next_release = leases.passes.borrow_mut().release_unused(worker);
        let mut owner = leases.owner.borrow_mut();
        owner.expire_some(worker);
        let due = owner.next_due(worker).min(next_release);
        if due <= worker.now() {
            worker.turns.join(Lane::Begun, cx.waker());
        } else {
            alarm.set(due);
        }
        leases.timer.set(Some((due, cx.waker().clone())));
        Poll::Pending
    })
    .await
}
