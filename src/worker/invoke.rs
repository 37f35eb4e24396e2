//! Gets a request to an instance: a slot, a connection, and another attempt when that is safe.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use http::StatusCode;

use super::call::Call;
use super::connection::Client;
use super::instance::Permit;
use super::redial::was_never_sent;
use crate::admission::{Claimant, wait_deadline};
use crate::http1::{Answer, Exchange};
use crate::model::{ExecutorKind, Failure, Provider, Tick};
use crate::sys::reactor::sleep;

impl Client<'_> {
    /// On success the end of the reply still waits in `to_client`. So the slot is free, and the
    /// connection pooled, before the client can follow up with its next request.
    #[inline]
    pub async fn invoke(
        &mut self,
        exchange: &mut Exchange,
        call: &mut Call,
    ) -> Result<(), Failure> {
        let (mut kept, mut timeouts) = (None, 0);
        loop {
            while let Err((claim, verb)) = self.admit_under_lease(call) {
                Box::pin(self.ask_owner(claim, verb)).await?;
            }
            let admitted = match kept.or_else(|| self.admit_at_once(call)) {
                Some(permit) => Ok(permit),
                None if is_probe_of_a_process(call) => {
                    self.answer(exchange, &Answer::new(StatusCode::OK));
                    return Ok(());
                }
                None => Box::pin(self.wait_with_request_intact(call)).await,
            };
            let (permit, outcome) = match admitted {
                Ok(permit) => {
                    let outcome = self.call_instance(exchange, call, &permit).await;
                    (Some(permit), outcome)
                }
                Err(failure) => (None, Err(failure)),
            };
            kept = match outcome {
                Err(failure) if was_never_sent(failure) => {
                    Box::pin(self.prepare_redial(call, permit, failure, &mut timeouts)).await?
                }
                Err(failure) => match &call.lease {
                    Some(lease) if lease.is_seated && failure == Failure::FunctionRemoved => None,
                    // Its instance was stopped under it.
                    Some(lease) if lease.has_ended() && failure == Failure::ClosedBeforeReply => {
                        return Err(Failure::LeaseEnded);
                    }
                    _ => return Err(failure),
                },
                Ok(()) => return Ok(()),
            };
        }
    }

    #[inline]
    fn admit_at_once(&self, call: &Call) -> Option<Permit> {
        let instance = call.function.claim(Claimant::Newcomer, call.sticky_key)?;
        if let Provider::Executor(executed) = &call.function.definition().provider {
            self.worker.router_stats.count_pick(executed.kind);
        }
        Some(Permit::new(self.worker, instance, !call.route.definition.probe))
    }

    #[inline]
    async fn call_instance(
        &mut self,
        exchange: &mut Exchange,
        call: &mut Call,
        permit: &Permit,
    ) -> Result<(), Failure> {
        let instance = &permit.instance;
        call.instance = Some(instance.clone());
        self.request.bytes_taken = 0;
        self.wire.release_buffer();
        self.name_instance(call, &instance.loan.authority);
        let pool = instance.pool(&call.function);
        let mut pooled = pool.take(self.worker.now(), exchange.is_repeatable());
        loop {
            let is_reused = pooled.is_some();
            let mut upstream = match pooled.take() {
                Some(upstream) => upstream,
                None => Box::pin(self.connect(call, permit)).await?,
            };
            let outcome = self.relay(exchange, call, &mut upstream).await;
            if outcome.is_ok()
                && exchange.upstream_persists()
                && self.to_function.is_empty()
                && upstream.begin_silence(exchange.has_reply_bytes())
            {
                pool.put(self.worker, upstream, call.function.definition().upstream_idle);
            }
            // The function may have closed a pooled connection just as we wrote to it.
            let may_resend = outcome == Err(Failure::ClosedBeforeReply)
                && (self.to_function.has_sent_nothing() || (is_reused && exchange.is_repeatable()));
            if !may_resend || self.to_function.rewind().is_none() {
                return outcome;
            }
            if !is_reused {
                return Err(Failure::Unreachable);
            }
        }
    }

    #[inline]
    fn name_instance(&mut self, call: &mut Call, authority: &str) {
        if let Some(place) = &mut call.instance_host
            && let Some(request) = self.to_function.rewind()
        {
            let (end, new_end) = (request.len(), place.start + authority.len());
            let new_len = new_end + (end - place.end);
            request.resize(end.max(new_len), 0);
            request.copy_within(place.end..end, new_end);
            request.truncate(new_len);
            *place = place.start..new_end;
            request[place.clone()].copy_from_slice(authority.as_bytes());
        }
    }

    /// Watching the client overwrites what has been consumed, which a handover may want back.
    async fn wait_with_request_intact(&mut self, call: &mut Call) -> Result<Permit, Failure> {
        self.wire.unconsume(self.request.bytes_taken);
        let admitted = self.wait_and_book(call).await;
        self.wire.consume(self.request.bytes_taken);
        admitted
    }

    pub async fn wait_for_slot(&mut self, call: &mut Call) -> Result<Permit, Failure> {
        let (worker, function, began) = (self.worker, call.function.clone(), self.worker.now());
        let deadline = || match &*function.definition() {
            definition if matches!(definition.provider, Provider::Executor(_)) => Tick::NEVER,
            definition => wait_deadline(definition, began, function.started_at.get(), worker.now()),
        };
        loop {
            let admission = worker.await_admission(&function, self.request.id_text());
            let admitted = self.watching(call, deadline, admission).await?;
            match admitted.ok_or_else(|| function.blame_for_wait())? {
                // With endpoint balancing, the lookup of a Service has lent its pods too.
                Ok(service) if is_deployment(call) => {
                    let pod = function.claim(Claimant::Newcomer, call.sticky_key);
                    return Ok(pod.map_or(service, |pod| Permit::new(worker, pod, true)));
                }
                Ok(permit) => return Ok(permit),
                // The queue's owner has not heard of the function yet.
                Err(refusal)
                    if refusal.failure == Failure::FunctionRemoved
                        && !function.is_removed.get() =>
                {
                    sleep(Duration::from_millis(1)).await;
                }
                Err(refusal) => {
                    call.cause = refusal.cause;
                    return Err(refusal.failure);
                }
            }
        }
    }

    /// Runs `work` for as long as the client stays. `None` if the deadline passes first.
    pub async fn watching<T>(
        &mut self,
        call: &Call,
        deadline: impl Fn() -> Tick,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, Failure> {
        let mut work = pin!(work);
        let stream_end = call.stream_deadline(self.request.arrived, self.request.arrived);
        poll_fn(|cx| {
            let next_look = self.watch_client(cx)?;
            if let Poll::Ready(done) = work.as_mut().poll(cx) {
                return Poll::Ready(Ok(Some(done)));
            }
            let (now, deadline) = (self.worker.now(), deadline());
            match stream_end {
                Some((end, failure)) if now >= end => return Poll::Ready(Err(failure)),
                _ if now >= deadline => return Poll::Ready(Ok(None)),
                _ => self
                    .alarm
                    .set(deadline.min(next_look).min(stream_end.map_or(Tick::NEVER, |it| it.0))),
            }
            Poll::Pending
        })
        .await
    }
}

/// The gateway answers a probe that finds no free instance, so that a probe never starts one.
fn is_probe_of_a_process(call: &Call) -> bool {
    call.route.definition.probe
        && matches!(call.function.definition().provider, Provider::Process(_))
}

fn is_deployment(call: &Call) -> bool {
    let provider = &call.function.definition().provider;
    matches!(provider, Provider::Executor(executed) if executed.kind == ExecutorKind::Deployment)
}
