//! A request's calls to the owner of its lease.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use http::StatusCode;

use super::ApiCall;
use super::owner::Asker;
use crate::http1::{Answer, Exchange};
use crate::lease::api;
use crate::lease::token::Claim;
use crate::link::{self, LeaseAnswer, LeaseCall, LeaseMail, LeaseOutcome, PeerOrder, Verb};
use crate::model::Failure;
use crate::worker::call::Call;
use crate::worker::connection::Client;

/// A call that the store has not settled by then gets 503. The change may still come about.
pub const STORE_PATIENCE: Duration = Duration::from_secs(10);

impl Client<'_> {
    pub async fn serve_lease_api(
        &mut self,
        exchange: &mut Exchange,
        call: &mut ApiCall,
    ) -> Result<(), Failure> {
        let worker = self.worker;
        let (claim, verb, token) = match call {
            ApiCall::Create(wish) => {
                let (claim, token) = worker.leases.owner.borrow_mut().create(worker, wish)?;
                (claim, Verb::Renew, Some(token))
            }
            ApiCall::Renew(claim) => (*claim, Verb::Renew, None),
            ApiCall::Delete(claim) => (*claim, Verb::Delete, None),
        };
        let answer = match self.ask_owner(claim, verb).await? {
            LeaseAnswer::Renewed { deadline, ttl } => {
                let expires = link::wall_time(deadline, worker.now());
                let body = api::describe(claim.id, token.as_ref(), ttl, expires);
                match token {
                    Some(_) => Answer::json(StatusCode::CREATED, body)
                        .with("Location", format!("/_fngate/leases/{}", claim.id))
                        .with("Cache-Control", "no-store"),
                    None => Answer::json(StatusCode::OK, body),
                }
            }
            _ => Answer::new(StatusCode::NO_CONTENT),
        };
        self.answer(exchange, &answer);
        Ok(())
    }

    /// Admits the call under its lease, and points it at the lease's seat if its function has
    /// seats. Otherwise returns what the lease's owner has to be asked first.
    #[inline]
    pub fn admit_under_lease(&self, call: &mut Call) -> Result<(), (Claim, Verb)> {
        let Some(lease) = &mut call.lease else {
            return Ok(());
        };
        if !lease.show_pass(self.worker) {
            return Err((lease.claim, Verb::Enter));
        }
        if lease.is_seated && !call.function.is_removed.get() {
            return Ok(());
        }
        let function = call.route.targets[call.target].function.definition();
        let tables = self.worker.tables.borrow();
        // A seat, or the news of its loss, outlasts an edit that makes its function a shared one.
        let seat = tables.seat(lease.claim.id, &function.name);
        let is_shared = seat.is_none() && !lease.is_seated && !function.has_seats();
        if is_shared && !tables.has_lost(lease.claim.id, &function.name) {
            return Ok(());
        }
        let after_loss = is_shared || (lease.is_seated && call.function.newest_loan.get() > 0);
        match seat {
            Some(seat) if !after_loss => (call.function, lease.is_seated) = (seat.clone(), true),
            _ => {
                let function = function.name.clone();
                return Err((lease.claim, Verb::Sit { function, after_loss }));
            }
        }
        Ok(())
    }

    pub async fn ask_owner(&mut self, claim: Claim, verb: Verb) -> LeaseOutcome {
        let (worker, Claim { id, digest }) = (self.worker, claim);
        let (leases, owner) = (&worker.leases, worker.owner_of_lease(id));
        let call = LeaseCall { id, digest: Some(digest), verb };
        // A seat is control's to give.
        if owner == worker.number
            && !matches!(call.verb, Verb::Sit { .. })
            && let Some(outcome) = leases.owner.borrow_mut().decide(worker, &call)
        {
            leases.passes.borrow_mut().note(worker, &outcome);
            return outcome;
        }
        let mut stub = pin!(leases.tickets.issue(worker));
        if owner == worker.number {
            leases.owner.borrow_mut().take(worker, Asker::Request(stub.ticket), call);
        } else {
            let mail = PeerOrder::Lease(LeaseMail::Call(stub.ticket, call));
            worker.offer(owner, mail).map_err(|_| Failure::Overloaded)?;
        }
        let deadline = worker.now() + STORE_PATIENCE;
        poll_fn(|cx| match stub.as_mut().poll(cx) {
            Poll::Ready(outcome) => Poll::Ready(outcome),
            Poll::Pending => self.poll_until(deadline).map(|()| Err(Failure::StoreDown)),
        })
        .await
    }
}
