//! The requests of this worker that wait in some worker's queue.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::Worker;
use super::function::owner_of;
use super::instance::{Instance, Permit};
use crate::link::{Loan, PeerOrder, Ticket};
use crate::model::{Failure, FunctionName};

#[derive(Default)]
pub struct Tickets {
    issued: Cell<u64>,
    open: RefCell<HashMap<u64, oneshot::Sender<Result<Permit, Failure>>>>,
}

/// Takes the ticket out of the queue if the request stops waiting.
struct Place {
    worker: &'static Worker,
    function: FunctionName,
    ticket: Ticket,
}

impl Drop for Place {
    fn drop(&mut self) {
        let Self {
            worker,
            function,
            ticket,
        } = &*self;
        if worker
            .tickets
            .open
            .borrow_mut()
            .remove(&ticket.number)
            .is_some()
        {
            worker.send(
                owner_of(function, worker),
                PeerOrder::Withdraw(function.clone(), *ticket),
            );
        }
    }
}

impl Worker {
    /// Waits in the function's queue. Dropping the future gives up the place.
    pub async fn queue_for(&'static self, function: FunctionName) -> Result<Permit, Failure> {
        self.tickets.issued.update(|issued| issued + 1);
        let ticket = Ticket {
            worker: self.number,
            number: self.tickets.issued.get(),
        };
        self.offer(
            owner_of(&function, self),
            PeerOrder::Enqueue(function.clone(), ticket),
        )
        .map_err(|_| Failure::Overloaded)?;
        let (sender, outcome) = oneshot::channel();
        self.tickets.open.borrow_mut().insert(ticket.number, sender);
        let _place = Place {
            worker: self,
            function,
            ticket,
        };
        outcome.await.unwrap_or(Err(Failure::Overloaded))
    }

    pub fn answer(&self, ticket: Ticket, outcome: Result<Arc<Loan>, Failure>) {
        self.send(
            ticket.worker,
            PeerOrder::Admit(ticket, outcome.map_err(Into::into)),
        );
    }
}

impl Tickets {
    pub fn settle(
        &self,
        worker: &'static Worker,
        ticket: Ticket,
        outcome: Result<Arc<Loan>, Failure>,
    ) {
        // If nobody waits any more, dropping the permit passes its slot on.
        let outcome = outcome.map(|loan| {
            let tables = worker.tables.borrow();
            let known = tables
                .function(&loan.function)
                .and_then(|f| f.instance(loan.instance));
            // The queue's owner may have heard of the instance before this worker has.
            Permit::new(worker, known.unwrap_or_else(|| Instance::new(loan)), true)
        });
        if let Some(request) = self.open.borrow_mut().remove(&ticket.number) {
            _ = request.send(outcome);
        }
    }
}
