//! A function's queue, on the one worker that owns it. It holds the tickets of all workers.
//!
//! While anyone waits, every instance's slots carry the waiters flag. Newcomers then cannot claim
//! one, and each release is reported here.

use super::function::LiveFunction;
use crate::admission::{Claimant, Queue, waiting_room};
use crate::link::{Report, Ticket};
use crate::model::Failure;

#[derive(Default)]
pub struct Waiters {
    queue: Queue<Ticket>,
    /// Whether the instances carry the waiters flag. `None` after they have changed.
    announced: Option<bool>,
    /// The demand that control has last heard of. `None` if it may have forgotten.
    reported: Option<usize>,
}

impl LiveFunction {
    pub fn waiting(&self) -> usize {
        self.waiters.borrow().as_ref().map_or(0, |waiters| waiters.queue.len())
    }

    pub fn enqueue(&self, ticket: Ticket) {
        self.waiters.borrow_mut().get_or_insert_default().queue.push(ticket);
        // A slot may have come free while the ticket travelled, so the bound is judged afterwards.
        self.admit_waiters();
        if self.waiting() > waiting_room(&self.definition(), self.instances.borrow().len()) {
            self.withdraw(ticket);
            return self.worker.answer(ticket, Err(Failure::QueueFull));
        }
        self.report_demand();
    }

    pub fn withdraw(&self, ticket: Ticket) {
        if let Some(waiters) = self.waiters.borrow_mut().as_mut() {
            waiters.queue.withdraw(ticket);
        }
        self.serve_queue();
    }

    pub fn fail_waiters(&self, failure: Failure) {
        if let Some(waiters) = self.waiters.borrow_mut().as_mut() {
            while let Some(ticket) = waiters.queue.pop() {
                self.worker.answer(ticket, Err(failure));
            }
        }
        self.reconsider_queue();
    }

    /// The function or its instances have changed.
    pub fn reconsider_queue(&self) {
        if let Some(waiters) = self.waiters.borrow_mut().as_mut() {
            (waiters.announced, waiters.reported) = (None, None);
        }
        self.serve_queue();
    }

    pub fn serve_queue(&self) {
        self.admit_waiters();
        self.report_demand();
    }

    fn admit_waiters(&self) {
        let mut waiters = self.waiters.borrow_mut();
        let Some(waiters) = waiters.as_mut() else {
            return;
        };
        // A slot freed before the announcement told nobody, so announce first and claim second.
        self.announce(waiters);
        while !waiters.queue.is_empty()
            && let Some(instance) = self.claim(Claimant::Waiter, None)
            && let Some(ticket) = waiters.queue.pop()
        {
            self.worker.answer(ticket, Ok(instance.loan.clone()));
        }
        self.announce(waiters);
    }

    fn announce(&self, waiters: &mut Waiters) {
        let anyone_waits = !waiters.queue.is_empty();
        if waiters.announced.replace(anyone_waits) == Some(anyone_waits) {
            return;
        }
        for slots in self.instances.borrow().iter().filter_map(|it| it.loan.slots.as_ref()) {
            if anyone_waits { slots.announce_waiters() } else { slots.clear_waiters() }
        }
    }

    fn report_demand(&self) {
        let mut waiters = self.waiters.borrow_mut();
        let Some(waiters) = waiters.as_mut() else {
            return;
        };
        let (definition, waiting) = (self.definition(), waiters.queue.len());
        // At its cap a function's queue moves with every request, and control can do nothing.
        let can_grow = definition.room_to_start(self.instances.borrow().len()) > 0;
        if can_grow && waiters.reported.replace(waiting) != Some(waiting) {
            self.worker.reporter.send(Report::Demand {
                function: definition.name.clone(),
                waiting: u32::try_from(waiting).unwrap_or(u32::MAX),
                newest_loan: self.newest_loan.get(),
            });
        }
    }
}
