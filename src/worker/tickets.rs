//! The requests of this worker that wait for an instance: in some worker's queue, or at control.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::Worker;
use super::function::{LiveFunction, owner_of};
use super::instance::{Instance, Permit};
use crate::link::{ExecutorReport, Loan, PeerOrder, Report, Ticket};
use crate::model::{Failure, FunctionName, Provider, Refusal};

#[derive(Default)]
pub struct Tickets {
    issued: Cell<u64>,
    open: RefCell<HashMap<u64, oneshot::Sender<Result<Permit, Refusal>>>>,
}

/// Takes the ticket back if the request stops waiting.
struct Place {
    worker: &'static Worker,
    function: FunctionName,
    ticket: Ticket,
    /// The worker that holds the ticket, or `None` for control.
    holder: Option<usize>,
}

impl Drop for Place {
    fn drop(&mut self) {
        let Self { worker, ticket, .. } = *self;
        if worker
            .tickets
            .open
            .borrow_mut()
            .remove(&ticket.number)
            .is_some()
        {
            let function = self.function.clone();
            match self.holder {
                Some(owner) => worker.send(owner, PeerOrder::Withdraw(function, ticket)),
                None => worker.reporter.send(Report::Executor(
                    function,
                    ExecutorReport::Abandoned(ticket),
                )),
            }
        }
    }
}

impl Worker {
    /// Dropping the future gives up the place.
    pub async fn await_admission(
        &'static self,
        function: &LiveFunction,
        request_id: String,
    ) -> Result<Permit, Refusal> {
        self.tickets.issued.update(|issued| issued + 1);
        let ticket = Ticket {
            worker: self.number,
            number: self.tickets.issued.get(),
        };
        let name = function.definition().name.clone();
        let holder = if matches!(function.definition().provider, Provider::Executor(_)) {
            self.reporter.send(Report::Executor(
                name.clone(),
                ExecutorReport::Lookup { ticket, request_id },
            ));
            None
        } else {
            let owner = owner_of(&name, self);
            self.offer(owner, PeerOrder::Enqueue(name.clone(), ticket))
                .map_err(|_| Failure::Overloaded)?;
            Some(owner)
        };
        let (sender, outcome) = oneshot::channel();
        self.tickets.open.borrow_mut().insert(ticket.number, sender);
        let _place = Place {
            worker: self,
            function: name,
            ticket,
            holder,
        };
        outcome.await.unwrap_or(Err(Failure::Overloaded.into()))
    }

    pub fn answer(&self, ticket: Ticket, outcome: Result<Arc<Loan>, Failure>) {
        self.send(
            ticket.worker,
            PeerOrder::Admit(ticket, outcome.map_err(Refusal::from)),
        );
    }
}

impl Tickets {
    pub fn settle(
        &self,
        worker: &'static Worker,
        ticket: Ticket,
        outcome: Result<Arc<Loan>, Refusal>,
    ) {
        // If nobody waits any more, dropping the permit passes its slot on.
        let outcome = outcome.map(|loan| {
            let tables = worker.tables.borrow();
            let known = tables
                .function(&loan.function)
                .and_then(|f| f.instance(loan.instance));
            // It is lent for this request alone, or the queue's owner has heard of it first.
            Permit::new(worker, known.unwrap_or_else(|| Instance::new(loan)), true)
        });
        if let Some(request) = self.open.borrow_mut().remove(&ticket.number) {
            _ = request.send(outcome);
        }
    }
}
