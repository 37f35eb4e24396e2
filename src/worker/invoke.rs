//! Gets a request to an instance: a slot, a connection, and another attempt when that is safe.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use super::connection::Client;
use super::dial::{dial, is_shortage};
use super::front::Call;
use super::instance::Permit;
use super::wire::Wire;
use crate::admission::{Claimant, wait_deadline};
use crate::http1::Exchange;
use crate::link::{PeerOrder, Report};
use crate::model::{Address, Failure, Provider, Tick};
use crate::sys::reactor::sleep;

/// With other addresses to try, one that does not answer is given up after this long. It covers
/// one lost SYN.
const CONNECT_TIMEOUT_WITH_CHOICE: Duration = Duration::from_millis(1500);
/// A process that refuses has just died. These pauses, about a second in all, outlast the time
/// that control needs to notice.
const FIRST_REDIAL_PAUSE: Duration = Duration::from_millis(2);
const REDIALS: usize = 9;
const SHORTAGE_PAUSE: Duration = Duration::from_millis(20);

impl Client<'_> {
    /// On success the end of the reply still waits in `to_client`. So the slot is free, and the
    /// connection pooled, before the client can follow up with its next request.
    #[inline]
    pub async fn invoke(
        &mut self,
        exchange: &mut Exchange,
        call: &mut Call,
    ) -> Result<(), Failure> {
        let is_probe = call.route.definition.probe;
        let mut refusals = 0;
        loop {
            let permit = match call.function.claim(Claimant::Newcomer) {
                Some(instance) => Permit::new(self.worker, instance, !is_probe),
                None if is_probe
                    && matches!(call.function.definition().provider, Provider::Process(_)) =>
                {
                    self.answer_ok(exchange);
                    return Ok(());
                }
                None => Box::pin(self.wait_for_slot(call)).await?,
            };
            let outcome = self.call_instance(exchange, call, &permit).await;
            if outcome.is_err() {
                call.failed_at = Some(permit.instance.loan.address.clone());
            }
            if outcome != Err(Failure::Unreachable) {
                return outcome;
            }
            refusals += 1;
            Box::pin(self.prepare_redial(call, permit, refusals)).await?;
        }
    }

    /// Fails with [`Failure::Unreachable`] only if the request can still be sent elsewhere.
    #[inline]
    async fn call_instance(
        &mut self,
        exchange: &mut Exchange,
        call: &mut Call,
        permit: &Permit,
    ) -> Result<(), Failure> {
        let instance = &permit.instance;
        self.name_instance(call, &instance.loan.address);
        let mut pooled = instance.take_pooled(self.worker.now());
        loop {
            let is_reused = pooled.is_some();
            let mut upstream = match pooled.take() {
                Some(upstream) => upstream,
                None => Box::pin(self.connect(call, permit)).await?,
            };
            let outcome = self.relay(exchange, call, &mut upstream).await;
            if outcome.is_ok() && exchange.upstream_persists() && self.to_function.is_empty() {
                instance.pool(
                    self.worker,
                    upstream,
                    call.function.definition().upstream_idle,
                );
            }
            // The function may have closed a pooled connection just as we wrote to it.
            let is_harmless =
                self.to_function.has_sent_nothing() || (is_reused && exchange.is_repeatable());
            if outcome != Err(Failure::ClosedBeforeReply)
                || !is_harmless
                || self.to_function.rewind().is_none()
            {
                return outcome;
            }
            if !is_reused {
                return Err(Failure::Unreachable);
            }
        }
    }

    #[inline]
    fn name_instance(&mut self, call: &mut Call, address: &Address) {
        if let Some(place) = &mut call.instance_host
            && let Some(request) = self.to_function.rewind()
        {
            let host = match address {
                Address::Tcp(address) => address.to_string(),
                Address::Unix(_) => "localhost".to_owned(),
            };
            request.splice(place.clone(), host.bytes());
            *place = place.start..place.start + host.len();
        }
    }

    async fn wait_for_slot(&mut self, call: &Call) -> Result<Permit, Failure> {
        let (worker, function, began) = (self.worker, &call.function, self.worker.now());
        let name = function.definition().name.clone();
        let deadline = || {
            wait_deadline(
                &function.definition(),
                began,
                function.started_at.get(),
                worker.now(),
            )
        };
        loop {
            match self
                .watching(deadline, worker.queue_for(name.clone()))
                .await?
            {
                // The queue's owner has not heard of the function yet.
                Some(Err(Failure::FunctionRemoved)) if !function.is_removed.get() => {
                    sleep(Duration::from_millis(1)).await;
                }
                Some(outcome) => return outcome,
                None => return Err(Failure::QueueTimeout),
            }
        }
    }

    async fn connect(&mut self, call: &Call, permit: &Permit) -> Result<Wire, Failure> {
        let has_choice = matches!(call.function.definition().provider, Provider::Fixed(_))
            && call.function.instances.borrow().len() > 1;
        let patience = if has_choice {
            call.timeout.min(CONNECT_TIMEOUT_WITH_CHOICE)
        } else {
            call.timeout
        };
        let (worker, address) = (self.worker, &permit.instance.loan.address);
        let deadline = worker.now() + patience;
        let dial_twice = async {
            match dial(address).await {
                Err(error) if is_shortage(&error) => worker.broadcast(|| PeerOrder::Shed),
                dialled => return dialled,
            }
            sleep(SHORTAGE_PAUSE).await;
            dial(address).await
        };
        match self.watching(|| deadline, dial_twice).await? {
            Some(Ok(socket)) => {
                permit.instance.note_reachable();
                Ok(Wire::new(worker, socket))
            }
            Some(Err(error)) if is_shortage(&error) => Err(Failure::Overloaded),
            None if !has_choice => Err(Failure::ConnectTimeout),
            Some(Err(_)) | None => Err(Failure::Unreachable),
        }
    }

    /// Sets the instance aside, and fails if there is no point in another attempt.
    async fn prepare_redial(
        &mut self,
        call: &Call,
        permit: Permit,
        refusals: usize,
    ) -> Result<(), Failure> {
        let worker = self.worker;
        let (function, instance) = (
            permit.instance.loan.function.clone(),
            permit.instance.loan.instance,
        );
        if !permit.instance.is_aside(worker.now()) {
            permit.instance.set_aside(worker.now());
            worker.broadcast(|| PeerOrder::SetAside(function.clone(), instance));
        }
        drop(permit);
        if matches!(call.function.definition().provider, Provider::Fixed(_)) {
            let has_more = refusals < call.function.instances.borrow().len();
            return if has_more {
                Ok(())
            } else {
                Err(Failure::Unreachable)
            };
        }
        if refusals > REDIALS {
            return Err(Failure::Unreachable);
        }
        worker
            .reporter
            .send(Report::Unreachable { function, instance });
        let pause = sleep(FIRST_REDIAL_PAUSE * (1 << (refusals - 1)));
        self.watching(|| Tick::NEVER, pause).await.map(drop)
    }

    /// Runs `work` for as long as the client stays. `None` if the deadline passes first.
    async fn watching<T>(
        &mut self,
        deadline: impl Fn() -> Tick,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, Failure> {
        let mut work = pin!(work);
        poll_fn(|cx| {
            let next_look = self.watch_client(cx)?;
            if let Poll::Ready(done) = work.as_mut().poll(cx) {
                return Poll::Ready(Ok(Some(done)));
            }
            let deadline = deadline();
            if self.worker.now() >= deadline {
                return Poll::Ready(Ok(None));
            }
            self.alarm.set(deadline.min(next_look));
            Poll::Pending
        })
        .await
    }
}
