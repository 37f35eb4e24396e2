//! A client's connection, from one request to the next.
//!
//! While requests keep coming it is a [`Client`], with buffers and a pending receive. Once it has
//! been quiet for a while it shrinks to a socket and an alarm.

use std::future::poll_fn;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::net::{Shutdown, shutdown, sockopt};
use smallvec::SmallVec;

use super::alarms::Alarm;
use super::front::{Detour, Plan};
use super::gather::Charge;
use super::outgoing::Outgoing;
use super::request::Request;
use super::tls::Session;
use super::turns::Lane;
use super::wire::{End, Wire};
use super::{Phase, Worker};
use crate::http1::{Direction, Exchange, HeadEnd};
use crate::link::{Handover, Peer};
use crate::model::{Failure, Listener, Tick};
use crate::sys::cpu;
use crate::sys::reactor::Socket;

/// Silence of this length frees a connection's buffers.
pub const QUIET: Duration = Duration::from_secs(1);
/// In a drain, a new connection still gets this long to send its first request.
const FIRST_REQUEST_GRACE: Duration = Duration::from_millis(500);
/// How long a client may stall an exchange with the gateway itself.
pub const CLIENT_PATIENCE: Duration = Duration::from_secs(60);
/// Before a close, unwanted input is read until this much silence, for this long at most.
const LINGER_SILENCE: Duration = Duration::from_secs(2);
const LINGER_TOTAL: Duration = Duration::from_secs(30);

pub struct Client<'a> {
    pub worker: &'static Worker,
    pub alarm: &'a Alarm,
    pub wire: Wire,
    pub peer: Peer,
    pub peer_text: SmallVec<[u8; 16]>,
    pub to_client: Outgoing,
    pub to_function: Outgoing,
    pub request: Request,
    /// Set while the request is one that had to be gathered whole.
    pub gathered: Option<Charge>,
    /// The socket is set to reset when closed.
    pub resets_on_close: bool,
}

/// A connection that waits for a request.
#[derive(Clone, Copy)]
struct Idle {
    since: Tick,
    is_new: bool,
}

/// Why no request came.
enum Lull {
    Quiet,
    Close,
    /// The connection is the successor's.
    HandedOver,
}

type Next = Result<(Exchange, Plan), Lull>;

/// The dealer has counted the connection in the worker's mailbox.
struct Counted(&'static Worker);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.mailbox().connections.fetch_sub(1, Ordering::Release);
    }
}

pub fn serve(worker: &'static Worker, socket: OwnedFd, peer: Peer) {
    resume(worker, socket, peer, None);
}

/// `received` is what another process has read of it, if one has served it.
pub fn resume(
    worker: &'static Worker,
    socket: OwnedFd,
    peer: Peer,
    mut received: Option<Box<[u8]>>,
) {
    let counted = Counted(worker);
    let tls = match (peer.listener, &worker.settings.borrow().tls) {
        (Listener::Public, Some(tls)) if received.is_none() && !peer.is_replay => {
            Session::accept(tls).map(Some)
        }
        _ => Some(None),
    };
    let (Ok(socket), Some(mut tls)) = (Socket::new(socket), tls) else {
        return;
    };
    worker.spawn(move || async move {
        let counted = counted;
        let alarm = Alarm::new(counted.0).await;
        let mut idle = Idle { since: alarm.worker.now(), is_new: received.is_none() };
        while prefetched(Box::pin(serve_requests(
            &alarm,
            &socket,
            peer,
            &mut tls,
            &mut idle,
            received.take(),
        )))
        .await
        {
            alarm.worker.spares.note_rest(alarm.worker);
            let mut readable = std::pin::pin!(socket.readable());
            let has_request = poll_fn(|cx| match readable.as_mut().poll(cx) {
                Poll::Ready(()) => Poll::Ready(true),
                Poll::Pending if worker.handover.get() == Handover::Done => Poll::Ready(true),
                Poll::Pending => idle.poll_over(&alarm, Tick::NEVER).map(|()| false),
            });
            if !has_request.await {
                break;
            }
        }
    });
}

/// With many connections, a task's state has left the cache by the time that it wakes.
fn prefetched<F: Future>(mut task: Pin<Box<F>>) -> impl Future<Output = F::Output> {
    poll_fn(move |cx| {
        cpu::prefetch(&*task);
        task.as_mut().poll(cx)
    })
}

impl Idle {
    /// Ready when the connection is to close. Until then the alarm is set, for `also` at the latest.
    #[inline]
    fn poll_over(self, alarm: &Alarm, also: Tick) -> Poll<()> {
        let worker = alarm.worker;
        let settings = worker.settings.borrow();
        let patience = match (worker.phase.get(), self.is_new) {
            (Phase::Serving, false) => settings.client_idle,
            (Phase::Serving, true) => settings.client_idle.min(settings.head_timeout),
            (_, true) => FIRST_REQUEST_GRACE,
            (_, false) => Duration::ZERO,
        };
        let deadline = self.since + patience;
        if worker.now() >= deadline || alarm.is_evicted() {
            return Poll::Ready(());
        }
        alarm.set_idle(deadline.min(also), self.since);
        Poll::Pending
    }
}

/// Returns true if the connection has gone quiet, and false if it is to close.
async fn serve_requests(
    alarm: &Alarm,
    socket: &Socket,
    peer: Peer,
    tls: &mut Option<Box<Session>>,
    idle: &mut Idle,
    received: Option<Box<[u8]>>,
) -> bool {
    let mut client = Client::new(alarm, socket.clone(), peer);
    if let Some(received) = received {
        client.wire.preload(received.into());
    }
    client.wire.tls = tls.take();
    loop {
        let (mut exchange, mut plan) = match client.next_request(*idle).await {
            Ok(request) => request,
            Err(Lull::Quiet) => {
                *tls = client.wire.tls.take();
                return true;
            }
            Err(Lull::Close) => return false,
            Err(Lull::HandedOver) => {
                Box::pin(client.pass_on()).await;
                return false;
            }
        };
        let client_is_leaving = !exchange.client_persists();
        // By reference, because each place that the call moved to would add to every task's size.
        let outcome = match &mut plan {
            Ok(call) => client.invoke(&mut exchange, call).await,
            Err(Detour::Answer(answer)) => {
                client.answer(&mut exchange, answer);
                Ok(())
            }
            Err(Detour::Lease(call)) => Box::pin(client.serve_lease_api(&mut exchange, call)).await,
            Err(Detour::Locate) => {
                Box::pin(client.locate()).await;
                continue;
            }
            Err(Detour::Refuse(failure)) => Err(*failure),
            Err(Detour::Gather(gathering)) => {
                match Box::pin(client.gather(&mut exchange, gathering)).await {
                    Ok(charge) => {
                        client.gathered = Some(charge);
                        continue;
                    }
                    Err(failure) => Err(failure),
                }
            }
        };
        if outcome == Err(Failure::HandingOver) && client.request.bytes_taken > 0 {
            drop(plan);
            Box::pin(client.hold_request()).await;
            continue;
        }
        let outcome = client.conclude(&mut exchange, plan.as_mut().ok(), outcome);
        let patience = plan.map_or(CLIENT_PATIENCE, |call| call.timeout);
        client.release_gathered();
        let is_last = !exchange.client_persists();
        // The failure of a reply that has begun leaves only this: what was good, and then a close.
        let patience = if outcome.is_ok() { patience } else { Duration::ZERO };
        if !client.flush(patience, is_last).await || outcome.is_err() {
            return false;
        }
        if is_last {
            let all_read =
                exchange.is_done(Direction::Request) && client.wire.received().is_empty();
            Box::pin(client.close(client_is_leaving && all_read)).await;
            return false;
        }
        // In this order the next receive, which no cache can help, takes the colder buffer.
        client.to_client.reset();
        client.to_function.reset();
        *idle = Idle { since: client.worker.now(), is_new: false };
    }
}

impl<'a> Client<'a> {
    fn new(alarm: &'a Alarm, socket: Socket, peer: Peer) -> Self {
        let mut peer_text = SmallVec::new();
        let _ = write!(peer_text, "{}", peer.address);
        Self {
            worker: alarm.worker,
            alarm,
            wire: Wire::new(alarm.worker, socket),
            peer,
            peer_text,
            to_client: Outgoing::new(alarm.worker),
            to_function: Outgoing::new(alarm.worker),
            request: Request::default(),
            gathered: None,
            resets_on_close: false,
        }
    }

    fn next_request(&mut self, idle: Idle) -> impl Future<Output = Next> {
        let mut head_end = HeadEnd::default();
        let mut head_began = None;
        poll_fn(move |cx| {
            if self.worker.handover.get() == Handover::Done {
                return Poll::Ready(Err(Lull::HandedOver));
            }
            loop {
                if head_began.is_none() {
                    // Some clients end a body with a line break that they do not count.
                    let blank = self.wire.received().iter().take_while(|b| b"\r\n".contains(b));
                    self.wire.consume(blank.count());
                }
                let received = self.wire.received();
                if !received.is_empty() {
                    head_began.get_or_insert(self.worker.now());
                    if (head_end.may_have_come(received)
                        || received.len() >= self.worker.max_head_bytes())
                        && let Some((exchange, plan)) = self.plan_request()
                    {
                        return Poll::Ready(Ok((exchange, plan)));
                    }
                }
                if head_began.is_none() && ready!(self.poll_turn(cx)) {
                    continue;
                }
                match self.wire.poll_receive(cx) {
                    Poll::Ready(Ok(())) => {}
                    Poll::Ready(Err(End::NotTls)) => {
                        self.wire.tls = None;
                        return Poll::Ready(Ok(self.plan_refusal(Failure::TlsRequired)));
                    }
                    Poll::Ready(Err(_)) => return Poll::Ready(Err(Lull::Close)),
                    Poll::Pending => break,
                }
            }
            match head_began {
                Some(began) => self.poll_head_timeout(began),
                None => self.poll_idle(idle),
            }
        })
    }

    /// The last exchange's alarm must not ring meanwhile, or the task would pass those ahead of it.
    #[inline]
    fn poll_turn(&mut self, cx: &mut Context) -> Poll<bool> {
        let looked = self.wire.poll_look(cx, Lane::New);
        if looked.is_pending() {
            self.alarm.set(Tick::NEVER);
        }
        looked
    }

    fn poll_head_timeout(&mut self, began: Tick) -> Poll<Next> {
        let deadline = began + self.worker.settings.borrow().head_timeout;
        if self.worker.now() < deadline {
            self.alarm.set(deadline);
            return Poll::Pending;
        }
        let (exchange, plan) = self.plan_refusal(Failure::HeadTimeout);
        Poll::Ready(Ok((exchange, plan)))
    }

    #[inline]
    fn poll_idle(&mut self, idle: Idle) -> Poll<Next> {
        if self.wire.is_at_rest() {
            return Poll::Ready(Err(Lull::Quiet));
        }
        let mut quiet_at = self.wire.moved_at + QUIET;
        if self.worker.now() >= quiet_at {
            // The cancelled receive wakes the task.
            self.wire.rest();
            quiet_at = Tick::NEVER;
        }
        idle.poll_over(self.alarm, quiet_at).map(|()| Err(Lull::Close))
    }

    /// Sends the rest of the reply. False if the client left, or took nothing for `patience`.
    #[inline]
    pub fn flush(&mut self, patience: Duration, closing: bool) -> impl Future<Output = bool> {
        let began = self.worker.now();
        poll_fn(move |cx| {
            if let Poll::Ready(sent) = self.to_client.poll_flush(cx, &mut self.wire, closing) {
                return Poll::Ready(sent.is_ok());
            }
            self.poll_until(began.max(self.wire.moved_at) + patience).map(|()| false)
        })
    }

    /// Ends the connection after a whole reply. Closing with input unread would send a reset that
    /// can destroy the reply, so a client that may still be sending is heard out first.
    pub async fn close(&mut self, client_is_done: bool) {
        if self.resets_on_close {
            let _ = sockopt::set_socket_linger(self.wire.socket(), None);
        }
        self.wire.say_goodbye();
        if client_is_done || shutdown(self.wire.socket(), Shutdown::Write).is_err() {
            return;
        }
        let limit = self.worker.now() + LINGER_TOTAL;
        poll_fn(|cx| self.poll_linger(cx, limit)).await;
    }

    fn poll_linger(&mut self, cx: &mut Context, limit: Tick) -> Poll<()> {
        while let Poll::Ready(received) = self.wire.poll_receive(cx) {
            if received.is_err() {
                return Poll::Ready(());
            }
            self.wire.consume(self.wire.received().len());
        }
        let is_serving = self.worker.phase.get() == Phase::Serving;
        let silence = if is_serving { LINGER_SILENCE } else { LINGER_SILENCE / 10 };
        self.poll_until(limit.min(self.wire.moved_at + silence))
    }

    #[inline]
    pub fn poll_until(&self, deadline: Tick) -> Poll<()> {
        if self.worker.now() >= deadline {
            return Poll::Ready(());
        }
        self.alarm.set(deadline);
        Poll::Pending
    }
}
