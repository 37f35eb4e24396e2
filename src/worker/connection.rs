//! A client's connection, from one request to the next.
//!
//! While requests keep coming it is a [`Client`], with buffers and a pending receive. Once it has
//! been quiet for a while it shrinks to a socket and an alarm.

use std::future::poll_fn;
use std::io::Write;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::net::{Shutdown, shutdown, sockopt};

use super::alarms::Alarm;
use super::front::{Plan, Request};
use super::outgoing::Outgoing;
use super::wire::Wire;
use super::{Phase, Worker};
use crate::http1::{Direction, Exchange, HeadEnd, MAX_HEAD_BYTES};
use crate::model::{Failure, Tick};
use crate::sys::reactor::Socket;

/// Silence of this length frees a connection's buffers.
pub const QUIET: Duration = Duration::from_secs(1);
/// In a drain, a new connection still gets this long to send its first request.
const FIRST_REQUEST_GRACE: Duration = Duration::from_millis(500);
/// How long a client may leave the gateway's own reply unread.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// Before a close, unwanted input is read until this much silence, for this long at most.
const LINGER_SILENCE: Duration = Duration::from_secs(2);
const LINGER_TOTAL: Duration = Duration::from_secs(30);

pub struct Client<'a> {
    pub worker: &'static Worker,
    pub alarm: &'a Alarm,
    pub wire: Wire,
    pub peer: IpAddr,
    pub peer_text: Vec<u8>,
    pub to_client: Outgoing,
    pub to_function: Outgoing,
    pub request: Request,
    /// The socket is set to reset when closed.
    pub resets_on_close: bool,
}

/// A connection that waits for a request.
#[derive(Clone, Copy)]
struct Idle {
    since: Tick,
    is_new: bool,
}

enum Next {
    Request(Exchange, Plan),
    Quiet,
    Close,
}

/// The dealer has counted the connection in the worker's mailbox.
struct Counted(&'static Worker);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.mailbox().connections.fetch_sub(1, Ordering::Release);
    }
}

pub fn serve(worker: &'static Worker, socket: OwnedFd, peer: IpAddr) {
    let counted = Counted(worker);
    let Ok(socket) = Socket::new(socket) else {
        return;
    };
    worker.spawn(move || async move {
        let counted = counted;
        let alarm = Alarm::new(counted.0).await;
        let mut idle = Idle {
            since: alarm.worker.now(),
            is_new: true,
        };
        while Box::pin(serve_requests(&alarm, &socket, peer, &mut idle)).await {
            alarm.worker.spares.note_rest(alarm.worker);
            let mut readable = std::pin::pin!(socket.readable());
            let has_request = poll_fn(|cx| match readable.as_mut().poll(cx) {
                Poll::Ready(()) => Poll::Ready(true),
                Poll::Pending => idle.poll_over(&alarm, Tick::NEVER).map(|()| false),
            });
            if !has_request.await {
                break;
            }
        }
    });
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
async fn serve_requests(alarm: &Alarm, socket: &Socket, peer: IpAddr, idle: &mut Idle) -> bool {
    let mut client = Client::new(alarm, socket.clone(), peer);
    loop {
        let (mut exchange, plan) = match client.next_request(*idle).await {
            Next::Request(exchange, plan) => (exchange, plan),
            Next::Quiet => return true,
            Next::Close => return false,
        };
        let client_is_leaving = !exchange.client_persists();
        let (outcome, patience) = match plan {
            Plan::Invoke(mut call) => {
                let outcome = client.invoke(&mut exchange, &mut call).await;
                (
                    client.conclude(&mut exchange, Some(&call), outcome),
                    call.timeout,
                )
            }
            Plan::Answered => (Ok(()), ANSWER_TIMEOUT),
            Plan::Refuse(failure) => (
                client.conclude(&mut exchange, None, Err(failure)),
                ANSWER_TIMEOUT,
            ),
        };
        let is_last = !exchange.client_persists();
        // The failure of a reply that has begun leaves only this: what was good, and then a close.
        let patience = if outcome.is_ok() {
            patience
        } else {
            Duration::ZERO
        };
        if !client.flush(patience, is_last).await || outcome.is_err() {
            return false;
        }
        if is_last {
            let all_read =
                exchange.is_done(Direction::Request) && client.wire.received().is_empty();
            Box::pin(client.close(client_is_leaving && all_read)).await;
            return false;
        }
        *idle = Idle {
            since: client.worker.now(),
            is_new: false,
        };
    }
}

impl<'a> Client<'a> {
    fn new(alarm: &'a Alarm, socket: Socket, peer: IpAddr) -> Self {
        let mut peer_text = Vec::with_capacity(16);
        let _ = write!(peer_text, "{peer}");
        Self {
            worker: alarm.worker,
            alarm,
            wire: Wire::new(alarm.worker, socket),
            peer,
            peer_text,
            to_client: Outgoing::default(),
            to_function: Outgoing::default(),
            request: Request::default(),
            resets_on_close: false,
        }
    }

    fn next_request(&mut self, idle: Idle) -> impl Future<Output = Next> {
        let mut head_end = HeadEnd::default();
        let mut head_began = None;
        poll_fn(move |cx| {
            loop {
                if head_began.is_none() {
                    // Some clients end a body with a line break that they do not count.
                    let blank = self
                        .wire
                        .received()
                        .iter()
                        .take_while(|b| b"\r\n".contains(b));
                    self.wire.consume(blank.count());
                }
                let received = self.wire.received();
                if !received.is_empty() {
                    head_began.get_or_insert(self.worker.now());
                    if (head_end.may_have_come(received) || received.len() >= MAX_HEAD_BYTES)
                        && let Some((exchange, plan)) = self.plan_request()
                    {
                        return Poll::Ready(Next::Request(exchange, plan));
                    }
                }
                match self.wire.poll_receive(cx) {
                    Poll::Ready(Ok(())) => {}
                    Poll::Ready(Err(_)) => return Poll::Ready(Next::Close),
                    Poll::Pending => break,
                }
            }
            match head_began {
                Some(began) => self.poll_head_timeout(began),
                None => self.poll_idle(idle),
            }
        })
    }

    fn poll_head_timeout(&mut self, began: Tick) -> Poll<Next> {
        let deadline = began + self.worker.settings.borrow().head_timeout;
        if self.worker.now() < deadline {
            self.alarm.set(deadline);
            return Poll::Pending;
        }
        let (exchange, plan) = self.plan_refusal(Failure::HeadTimeout);
        Poll::Ready(Next::Request(exchange, plan))
    }

    #[inline]
    fn poll_idle(&mut self, idle: Idle) -> Poll<Next> {
        if self.wire.is_at_rest() {
            return Poll::Ready(Next::Quiet);
        }
        let mut quiet_at = self.wire.moved_at + QUIET;
        if self.worker.now() >= quiet_at {
            // The cancelled receive wakes the task.
            self.wire.rest();
            quiet_at = Tick::NEVER;
        }
        idle.poll_over(self.alarm, quiet_at).map(|()| Next::Close)
    }

    /// Sends the rest of the reply. False if the client left, or took nothing for `patience`.
    #[inline]
    fn flush(&mut self, patience: Duration, closing: bool) -> impl Future<Output = bool> {
        let began = self.worker.now();
        poll_fn(move |cx| {
            if let Poll::Ready(sent) =
                self.to_client
                    .poll_flush(cx, self.worker, &mut self.wire, closing)
            {
                return Poll::Ready(sent.is_ok());
            }
            self.poll_until(began.max(self.wire.moved_at) + patience)
                .map(|()| false)
        })
    }

    /// Ends the connection after a whole reply. Closing with input unread would send a reset that
    /// can destroy the reply, so a client that may still be sending is heard out first.
    async fn close(&mut self, client_is_done: bool) {
        if self.resets_on_close {
            let _ = sockopt::set_socket_linger(&self.wire.socket, None);
        }
        if client_is_done || shutdown(&self.wire.socket, Shutdown::Write).is_err() {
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
        let silence = if is_serving {
            LINGER_SILENCE
        } else {
            LINGER_SILENCE / 10
        };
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
