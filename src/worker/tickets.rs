//! The requests of this worker that wait for another thread's answer, as for an instance: in some
//! worker's queue, or at control.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::Worker;
use super::function::{LiveFunction, owner_of};
use super::instance::{Instance, Permit};
use crate::link::{ExecutorReport, Loan, PeerOrder, Report, Ticket};
use crate::model::{Failure, FunctionName, Provider, Refusal};

pub type Admission = Result<Permit, Refusal>;

pub struct Tickets<T> {
    issued: Cell<u64>,
    open: RefCell<HashMap<u64, oneshot::Sender<T>>>,
}

/// The request's half of a ticket: the answer, when it comes. One that comes too late is dropped.
pub struct Stub<T: 'static> {
    pub ticket: Ticket,
    tickets: &'static Tickets<T>,
    answer: oneshot::Receiver<T>,
}

impl<T> Default for Tickets<T> {
    fn default() -> Self {
        Self { issued: Cell::new(0), open: RefCell::default() }
    }
}

impl<T> Tickets<T> {
    pub fn issue(&'static self, worker: &Worker) -> Stub<T> {
        self.issued.update(|issued| issued + 1);
        let ticket = Ticket { worker: worker.number, number: self.issued.get() };
        let (sender, answer) = oneshot::channel();
        self.open.borrow_mut().insert(ticket.number, sender);
        Stub { ticket, tickets: self, answer }
    }

    pub fn settle(&self, ticket: Ticket, answer: T) {
        if let Some(request) = self.close(ticket) {
            _ = request.send(answer);
        }
    }

    fn close(&self, ticket: Ticket) -> Option<oneshot::Sender<T>> {
        self.open.borrow_mut().remove(&ticket.number)
    }
}

impl<T, E: From<Failure>> Future for Stub<Result<T, E>> {
    type Output = Result<T, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let answer = Pin::new(&mut self.answer).poll(cx);
        answer.map(|answer| answer.unwrap_or(Err(Failure::Overloaded.into())))
    }
}

impl<T> Drop for Stub<T> {
    fn drop(&mut self) {
        self.tickets.close(self.ticket);
    }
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
        if worker.tickets.close(ticket).is_some() {
            let function = self.function.clone();
            match self.holder {
                Some(owner) => worker.send(owner, PeerOrder::Withdraw(function, ticket)),
                None => worker
                    .reporter
                    .send(Report::Executor(function, ExecutorReport::Abandoned(ticket))),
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
    ) -> Admission {
        let mut stub = self.tickets.issue(self);
        let ticket = stub.ticket;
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
        let _place = Place { worker: self, function: name, ticket, holder };
        (&mut stub).await
    }

    pub fn answer(&self, ticket: Ticket, outcome: Result<Arc<Loan>, Failure>) {
        self.send(ticket.worker, PeerOrder::Admit(ticket, outcome.map_err(Refusal::from)));
    }

    /// If nobody waits any more, dropping the permit passes its slot on.
    pub fn admit(&'static self, ticket: Ticket, outcome: Result<Arc<Loan>, Refusal>) {
        let outcome = outcome.map(|loan| {
            let tables = self.tables.borrow();
            let known = tables.function(&loan.function).and_then(|f| f.instance(loan.instance));
            // It is lent for this request alone, or the queue's owner has heard of it first.
            Permit::new(self, known.unwrap_or_else(|| Instance::new(loan)), true)
        });
        self.tickets.settle(ticket, outcome);
    }
}
