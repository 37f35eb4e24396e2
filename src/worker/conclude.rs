//! The end of a request: telling the client of a failure, counting, and reporting to control.

use http::StatusCode;

use super::call::Call;
use super::connection::Client;
use crate::fission::errors::ProxyError;
use crate::http1::{Answer, Exchange};
use crate::link::Incident;
use crate::model::Failure;

/// What is counted for a client that left before its reply began.
const CLIENT_LEFT: u16 = 499;

impl Client<'_> {
    pub fn answer(&mut self, exchange: &mut Exchange, answer: &Answer) {
        self.request.answer(self.worker, exchange, answer, self.to_client.buffer());
    }

    /// The reply's head has come, or the call has failed without one.
    #[inline]
    pub fn note_reply(&self, call: &mut Call, status: u16) {
        let now = self.worker.now();
        let latency = now.since(self.request.arrived);
        call.replied = Some(now);
        call.stats().latency.observe(latency);
        if let (Some(series), Some(router)) = (&call.series, &self.request.router) {
            series.borrow_mut().latency_of(router.method, status).observe(latency);
        }
    }

    /// Returns the failure if it was too late to tell the client.
    #[inline]
    pub fn conclude(
        &mut self,
        exchange: &mut Exchange,
        mut call: Option<&mut Call>,
        outcome: Result<(), Failure>,
    ) -> Result<(), Failure> {
        let errand = call.as_ref().and_then(|call| call.errand);
        let outcome = outcome.map_err(|failure| errand.map_or(failure, |it| it.blame(failure)));
        let told = outcome.or_else(|failure| self.fail(exchange, call.as_deref(), failure));
        let status = exchange.status().unwrap_or(CLIENT_LEFT);
        if let Some(call) = &mut call {
            if call.replied.is_none() {
                self.note_reply(call, status);
            }
            call.stats().statuses.add(status, 1);
            self.spool(exchange, call, status, outcome.err());
        }
        if self.worker.watchers.is_observed() {
            self.tell_observers(call.as_deref(), status, outcome.err());
        }
        if let Some(router) = self.request.router.take() {
            router.end(status, self.worker.now().since(self.request.arrived));
        }
        told
    }

    #[cold]
    fn fail(
        &mut self,
        exchange: &mut Exchange,
        call: Option<&Call>,
        failure: Failure,
    ) -> Result<(), Failure> {
        let worker = self.worker;
        match call {
            Some(call) => call.stats().failures.add(failure, 1),
            None => worker.refusals.borrow_mut().add(failure, 1),
        }
        worker.reporter.incident(|| Incident {
            failure,
            is_fission: self.request.router.is_some(),
            request_id: self.request.id_text(),
            request: self.request.line_text(),
            route: call.map(|call| call.route.definition.key.clone()),
            function: call.map(|call| call.function.definition().name.clone()),
            address: call.and_then(|call| Some(call.instance.as_ref()?.loan.address.clone())),
        });
        if failure == Failure::ClientLeft || exchange.status().is_some() {
            return Err(failure);
        }
        if failure.verdict().status == StatusCode::BAD_REQUEST {
            exchange.make_last();
        }
        if let Some(error) = self.request.router.as_ref().and(ProxyError::of(failure)) {
            worker.router_stats.count_failure(error);
        }
        self.answer(exchange, &self.request.word_failure(failure, call));
        Ok(())
    }
}
