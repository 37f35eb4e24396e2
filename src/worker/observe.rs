//! What a request does for those who watch: its span, its timing, and its account.
//!
//! With no observer, a request pays for one look at an empty list and one for `Fngate-Timing`.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::net::IpAddr;
use std::time::Duration;

use super::Worker;
use super::call::Call;
use super::connection::Client;
use super::front::Planning;
use super::instance::Permit;
use super::request::Request;
use crate::http1::Fields;
use crate::link::{Interest, Observer, ServerTiming, Visit};
use crate::model::{Failure, Provider, Settings};
use crate::trace::{Sampler, Span};

#[derive(Default)]
pub struct Watchers {
    observers: RefCell<Vec<Observer>>,
    /// Only while spans are exported.
    sampler: Cell<Option<Sampler>>,
    pub server_timing: Cell<ServerTiming>,
}

impl Watchers {
    pub fn add(&self, observer: Observer) {
        if let Interest::Traced(sampler) = observer.interest {
            self.sampler.set(Some(sampler));
        }
        self.observers.borrow_mut().push(observer);
    }

    #[inline]
    pub fn is_tracing(&self) -> bool {
        self.sampler.get().is_some()
    }

    #[inline]
    pub fn is_observed(&self) -> bool {
        !self.observers.borrow().is_empty()
    }
}

impl Worker {
    /// Without an exporter, the caller's decision to sample stands.
    #[inline]
    pub fn begin_span(&self, fields: Fields) -> Span {
        let mut span = Span::begin(fields, || self.random());
        if let Some(sampler) = self.watchers.sampler.get() {
            span.is_sampled = sampler.samples(&span);
        }
        span
    }
}

impl Planning<'_> {
    /// Notes what the watchers will need once the head is gone.
    #[inline]
    pub fn prepare_for_watchers(&mut self, peer: IpAddr) {
        let (watchers, fields) = (&self.worker.watchers, self.head.fields);
        let asks = || fields.first("fngate-timing").is_some();
        self.request.wants_timing = match watchers.server_timing.get() {
            ServerTiming::Off => false,
            ServerTiming::Local => asks() && is_local(peer, fields),
            ServerTiming::Asked => asks(),
            ServerTiming::Always => true,
        };
        if self.sender.trusted && watchers.is_observed() {
            let named = spoken_for(fields, &self.worker.settings.borrow());
            self.request.spoken_for = named.or(self.request.spoken_for);
        }
    }

    /// On a native route, trace context passes untouched unless the gateway exports spans.
    #[inline]
    pub fn join_trace(&mut self) -> Option<Span> {
        self.worker.watchers.sampler.get()?;
        self.request.span = self.worker.begin_span(self.head.fields);
        Some(self.request.span)
    }
}

/// A proxy on this machine is on loopback too, but says whom it speaks for.
fn is_local(peer: IpAddr, fields: Fields) -> bool {
    let is_absent = |name| fields.first(name).is_none();
    peer.to_canonical().is_loopback()
        && ["x-forwarded-for", "forwarded", "x-real-ip"].into_iter().all(is_absent)
}

/// The last hop that is no trusted proxy. What stands before it is the client's own word.
fn spoken_for(fields: Fields, settings: &Settings) -> Option<IpAddr> {
    let hops = (fields.all("x-forwarded-for")).flat_map(|hops| hops.split(|&byte| byte == b','));
    hops.map(|hop| str::from_utf8(hop.trim_ascii()).ok()?.parse().ok())
        .filter(|hop| !hop.is_some_and(|hop| settings.trusts(hop)))
        .last()?
}

impl Request {
    #[cold]
    pub fn write_server_timing(&self, worker: &Worker, out: &mut Vec<u8>) {
        let rest = self.waits.rest_of(worker.now().since(self.arrived));
        out.extend_from_slice(b"Server-Timing: ");
        for (name, span, end) in [
            ("queue", self.waits.queue, ", "),
            ("cold", self.waits.cold, ", "),
            ("function", rest, "\r\n"),
        ] {
            let (millis, micros) = (span.as_millis(), span.subsec_micros() % 1000);
            // Writing to memory cannot fail.
            let _ = write!(out, "{name};dur={millis}.{micros:03}{end}");
        }
    }
}

impl Client<'_> {
    /// Waits for a slot, and books the time as a cold start or as queueing.
    pub async fn wait_and_book(&mut self, call: &mut Call) -> Result<Permit, Failure> {
        let function = call.function.clone();
        let (began, newest_loan) = (self.worker.now(), function.newest_loan.get());
        let outcome = self.wait_for_slot(call).await;
        let now = self.worker.now();
        let waited = now.since(began);
        let got_an_old_instance =
            (outcome.as_ref()).is_ok_and(|permit| permit.instance.loan.serial <= newest_loan);
        let cold = match function.definition().provider {
            // The executor does not say whether it had to start a pod.
            Provider::Executor(_) => waited,
            _ if got_an_old_instance => Duration::ZERO,
            _ => (function.started_at.get().min(now)).since(function.start_began.get().max(began)),
        };
        self.request.waits.cold += cold;
        self.request.waits.queue += waited.saturating_sub(cold);
        outcome
    }

    pub fn tell_observers(&self, call: Option<&Call>, status: u16, failure: Option<Failure>) {
        let (request, now) = (&self.request, self.worker.now());
        // Fission exports a failed call's span, sampled or not.
        let is_traced = request.span.is_sampled
            || (request.router.is_some() && call.is_some() && status >= 500);
        let visit = || Visit {
            request_id: request.id_text(),
            span: request.span,
            client: request.spoken_for.unwrap_or(self.peer.address),
            uses_tls: self.wire.is_encrypted(),
            request: request.line_text(),
            route: call.map(|call| (call.route.definition.clone(), call.target)),
            instance: (call.and_then(|call| call.instance.as_ref()))
                .map_or_else(String::new, |it| String::from(&*it.loan.authority)),
            failed_attempts: call.map_or(0, |call| call.failed_attempts),
            status,
            failure,
            arrived: request.arrived,
            waits: request.waits,
            replied: call.and_then(|call| call.replied).unwrap_or(now),
            ended: now,
        };
        for observer in self.worker.watchers.observers.borrow().iter() {
            if is_traced || observer.interest == Interest::Every {
                observer.tell(visit);
            }
        }
    }
}
