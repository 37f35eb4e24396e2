//! Moves a request and its reply between two sockets, both ways at once.
//!
//! A direction reads only while little of what it read before is unsent, so a slow reader slows the
//! writer and memory stays bounded.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown, sockopt};

use super::call::Call;
use super::connection::{Client, QUIET};
use super::dial::keep_alive;
use super::outgoing::Outgoing;
use super::request::Request;
use super::turns::Lane;
use super::wire::{End, Wire};
use super::{Phase, Worker};
use crate::http1::{Direction, Exchange};
use crate::model::{Failure, Tick, TimeLimit};

/// From this size on, the rest of a body is spliced, not copied.
const MIN_SPLICE_BYTES: u64 = 16 * 1024;
/// Many servers write a reply in pieces, and a send costs as much as three receives. So for this long
/// after the head, a short reply of known length waits for its rest. A stream waits for no piece that
/// a busy worker's next look does not find.
const HOLD: Duration = Duration::from_millis(10);
const MAX_HELD_BYTES: u64 = 16 * 1024;
/// Only after this long is the client watched. Most replies come sooner and save the work, and
/// they also reach a client that closes its sending side as soon as it has asked.
const WATCH_DELAY: Duration = Duration::from_millis(50);
/// Watching a client means reading it. With this much unused, its socket is asked instead.
const MAX_READ_AHEAD_BYTES: usize = 16 * 1024;
const HANG_UP_CHECK_GAP: Duration = Duration::from_millis(100);
/// How long a function gets to answer `Expect` itself, perhaps with a refusal.
const CONTINUE_DELAY: Duration = Duration::from_millis(250);
/// How long a tunnel that the function has left waits for the client to leave too.
const TUNNEL_FAREWELL: Duration = Duration::from_secs(2);
/// A tunnel has no timeout, so TCP keep-alive has to find clients that vanished.
const TUNNEL_KEEPALIVE: Duration = Duration::from_secs(60);

/// Which end of a direction failed.
enum Broken {
    Source(Failure),
    Sink,
}

/// One direction of an exchange.
struct Pump<'a> {
    direction: Direction,
    source: &'a mut Wire,
    outgoing: &'a mut Outgoing,
    /// `None` throws the bytes away.
    sink: Option<&'a mut Wire>,
    may_hold: bool,
}

impl Pump<'_> {
    /// Ready when the source has been read to its end. The last bytes are then still unsent.
    #[inline]
    fn poll(
        &mut self,
        cx: &mut Context,
        worker: &Worker,
        exchange: &mut Exchange,
        request: &Request,
    ) -> Poll<Result<(), Broken>> {
        let direction = self.direction;
        loop {
            let input = self.source.received();
            if !input.is_empty() && !exchange.is_done(direction) && !self.outgoing.is_piping() {
                let out = self.outgoing.buffer();
                let start = out.len();
                let taken = match direction {
                    Direction::Request => exchange.relay_request(input, out),
                    Direction::Reply => exchange.relay_reply(input, out, |head, out| {
                        request.write_reply_fields(worker, head, out);
                    }),
                };
                let passed = match direction {
                    Direction::Request => &input[..taken.unwrap_or(0)],
                    Direction::Reply => &out[start..],
                };
                request.tap(direction, passed, exchange);
                self.source.consume(taken.map_err(Broken::Source)?);
            }
            if exchange.is_done(direction) {
                return Poll::Ready(Ok(()));
            }
            // Splicing before the flush lets a head leave in one packet with the body behind it.
            let was_piping = self.outgoing.is_piping();
            let spliced = match request.is_tapped(direction) {
                true => None,
                false => self.poll_splice(cx, worker, exchange),
            };
            if let Some(Poll::Ready(result)) = spliced {
                result?;
                if exchange.is_done(direction) {
                    continue;
                }
            }
            if spliced.is_none() && !was_piping {
                ready!(self.poll_more(cx, exchange))?;
                continue;
            }
            ready!(self.poll_flush(cx))?;
            if let Some(Poll::Pending) = spliced {
                return Poll::Pending;
            }
        }
    }

    /// Sends what has been read, unless more is about to join it, and reads on.
    #[inline]
    fn poll_more(&mut self, cx: &mut Context, exchange: &mut Exchange) -> Poll<Result<(), Broken>> {
        let direction = self.direction;
        let room = MAX_HELD_BYTES.saturating_sub(self.outgoing.backlog() as u64);
        let may_hold = self.may_hold && room > 0;
        if !may_hold {
            ready!(self.poll_flush(cx))?;
        }
        if direction == Direction::Reply
            && !exchange.is_tunnel()
            && ready!(self.source.poll_look(cx, Lane::Begun))
        {
            return Poll::Ready(Ok(()));
        }
        let rest = exchange.body(direction).and_then(|body| body.known_len());
        if !may_hold || rest.is_none_or(|rest| rest > room) {
            ready!(self.poll_flush(cx))?;
        }
        let read = match ready!(self.source.poll_receive(cx)) {
            Ok(()) => Ok(()),
            Err(End::Closed) => exchange.close(direction, self.outgoing.buffer()),
            Err(End::Broken | End::NotTls) => Err(exchange.failure_of_sender(direction)),
        };
        Poll::Ready(read.map_err(Broken::Source))
    }

    /// `None` if the next bytes have to be copied.
    #[inline]
    fn poll_splice(
        &mut self,
        cx: &mut Context,
        worker: &Worker,
        exchange: &mut Exchange,
    ) -> Option<Poll<Result<(), Failure>>> {
        let cut = exchange.failure_of_sender(self.direction);
        let body =
            exchange.body(self.direction).filter(|body| body.opaque_len() >= MIN_SPLICE_BYTES)?;
        let is_plain = !self.source.is_encrypted()
            && self.sink.as_ref().is_some_and(|sink| !sink.is_encrypted());
        if !is_plain || self.outgoing.is_piping() || !self.source.can_be_spliced() {
            return None;
        }
        let load = (worker.spares.take_pipe()?, body.opaque_len());
        Some(self.outgoing.poll_splice_from(cx, self.source, load).map(|moved| {
            moved.ok().filter(|&count| count > 0).map(|count| body.skip(count as u64)).ok_or(cut)
        }))
    }

    #[inline]
    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), Broken>> {
        let Some(sink) = &mut self.sink else {
            self.outgoing.discard();
            return Poll::Ready(Ok(()));
        };
        self.outgoing.poll_flush(cx, sink, false).map_err(|_| Broken::Sink)
    }
}

impl From<Failure> for Broken {
    fn from(failure: Failure) -> Self {
        Self::Source(failure)
    }
}

/// How far one attempt has come.
#[derive(Default)]
struct Progress {
    began: Tick,
    /// [`Tick::NEVER`] until the reply's head has come.
    hold_until: Tick,
    request_sent: bool,
    reply_sent: bool,
    /// The function has stopped reading. Its reply may still be good.
    function_is_deaf: bool,
}

impl Client<'_> {
    /// Ends when the whole request has been passed on and the whole reply has been read.
    #[inline]
    pub fn relay(
        &mut self,
        exchange: &mut Exchange,
        call: &mut Call,
        upstream: &mut Wire,
    ) -> impl Future<Output = Result<(), Failure>> {
        let mut progress =
            Progress { began: self.worker.now(), hold_until: Tick::NEVER, ..Progress::default() };
        upstream.moved_at = self.worker.now();
        poll_fn(move |cx| {
            if self.worker.phase.get() != Phase::Serving {
                exchange.make_last();
            }
            if exchange.awaits_continue()
                && self.worker.now() >= self.request.arrived + CONTINUE_DELAY
            {
                exchange.grant_continue(self.to_client.buffer());
                upstream.moved_at = self.worker.now();
            }
            self.pump_request(cx, exchange, upstream, &mut progress)?;
            let reply = self.pump_reply(cx, exchange, upstream, &mut progress);
            if let (None, Some(status)) = (call.replied, exchange.status()) {
                self.note_reply(call, status);
                progress.hold_until = self.worker.now() + HOLD;
                if exchange.is_tunnel() {
                    keep_alive(self.wire.socket(), TUNNEL_KEEPALIVE);
                    progress.request_sent = false;
                    self.pump_request(cx, exchange, upstream, &mut progress)?;
                }
            }
            if exchange.ends_by_close() && !self.resets_on_close {
                // Only a reset can tell this client that its reply was cut, even by a crash.
                self.resets_on_close = true;
                let _ = sockopt::set_socket_linger(self.wire.socket(), Some(Duration::ZERO));
            }
            if reply?.is_ready() && (progress.request_sent || exchange.abandons_request()) {
                return Poll::Ready(Ok(()));
            }
            self.poll_stall(cx, exchange, call, upstream, &progress)
        })
    }

    #[inline]
    fn pump_request(
        &mut self,
        cx: &mut Context,
        exchange: &mut Exchange,
        upstream: &mut Wire,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        while !progress.request_sent {
            let mut pump = Pump {
                direction: Direction::Request,
                source: &mut self.wire,
                outgoing: &mut self.to_function,
                sink: (!progress.function_is_deaf).then_some(&mut *upstream),
                may_hold: false,
            };
            let sent = match pump.poll(cx, self.worker, exchange, &self.request) {
                Poll::Ready(Ok(())) => pump.poll_flush(cx),
                other => other,
            };
            match sent {
                Poll::Pending => break,
                Poll::Ready(Ok(())) => {
                    progress.request_sent = true;
                    if exchange.is_tunnel() {
                        let _ = shutdown(upstream.socket(), Shutdown::Write);
                    }
                }
                Poll::Ready(Err(Broken::Source(failure))) => return Err(failure),
                Poll::Ready(Err(Broken::Sink)) if self.to_function.has_sent_nothing() => {
                    return Err(Failure::ClosedBeforeReply);
                }
                Poll::Ready(Err(Broken::Sink)) => progress.function_is_deaf = true,
            }
        }
        Ok(())
    }

    #[inline]
    fn pump_reply(
        &mut self,
        cx: &mut Context,
        exchange: &mut Exchange,
        upstream: &mut Wire,
        progress: &mut Progress,
    ) -> Result<Poll<()>, Failure> {
        let blame = |broken| match broken {
            Broken::Source(failure) => failure,
            Broken::Sink => Failure::ClientLeft,
        };
        let mut pump = Pump {
            direction: Direction::Reply,
            source: upstream,
            outgoing: &mut self.to_client,
            sink: Some(&mut self.wire),
            may_hold: progress.request_sent && self.worker.now() < progress.hold_until,
        };
        let read = pump.poll(cx, self.worker, exchange, &self.request).map_err(blame)?;
        // While the client is still sending, the end of the reply cannot wait for the caller.
        let is_early = !progress.request_sent || exchange.is_tunnel();
        if read.is_ready() && is_early && !progress.reply_sent {
            progress.reply_sent = pump.poll_flush(cx).map_err(blame)?.is_ready();
            if progress.reply_sent && exchange.is_tunnel() {
                self.wire.say_goodbye();
                let _ = shutdown(self.wire.socket(), Shutdown::Write);
            }
        }
        Ok(read)
    }

    /// Nothing can move now. Sets the alarm, or gives up if that has lasted too long.
    #[inline]
    fn poll_stall(
        &mut self,
        cx: &mut Context,
        exchange: &Exchange,
        call: &Call,
        upstream: &mut Wire,
        progress: &Progress,
    ) -> Poll<Result<(), Failure>> {
        let (now, moved_at) = (self.worker.now(), self.wire.moved_at.max(upstream.moved_at));
        let is_reading_request =
            !exchange.is_done(Direction::Request) && self.to_function.is_empty();
        let mut wake = Tick::NEVER;
        if !is_reading_request && !exchange.is_tunnel() {
            wake = self.watch_client(cx)?;
        }
        if exchange.awaits_continue() {
            wake = wake.min(self.request.arrived + CONTINUE_DELAY);
        }
        let has_reply = exchange.status().is_some();
        let is_holding = has_reply && now < progress.hold_until && !self.to_client.is_empty();
        if is_holding {
            wake = wake.min(progress.hold_until);
        }
        if now < moved_at + QUIET {
            wake = wake.min(moved_at + QUIET);
        } else {
            self.wire.rest();
            upstream.rest();
            if self.to_client.rest() | self.to_function.rest() {
                self.worker.spares.note_rest(self.worker);
            }
        }
        let stall = match has_reply {
            _ if is_holding && !is_reading_request => Failure::ReplyStalled,
            _ if !self.to_client.is_empty() || is_reading_request => Failure::ClientStalled,
            true => Failure::ReplyStalled,
            false => Failure::ReplyTimeout,
        };
        let (mut deadline, mut failure) = match (exchange.is_tunnel(), call.time_limit) {
            (true, _) if progress.reply_sent => (moved_at + TUNNEL_FAREWELL, None),
            (true, _) if progress.request_sent => (moved_at + call.timeout, None),
            (true, _) | (_, Some(TimeLimit::Stream { .. })) => (Tick::NEVER, None),
            (_, Some(TimeLimit::Whole(limit))) if !has_reply => {
                (progress.began + limit, Some(Failure::ReplyTimeout))
            }
            (_, Some(TimeLimit::Whole(limit))) => (progress.began + limit, Some(stall)),
            (_, None) => (moved_at + call.timeout, Some(stall)),
        };
        let heard = match exchange.status() {
            Some(101) => Tick::NEVER,
            Some(_) if exchange.has_reply_bytes() => upstream.moved_at,
            _ => self.request.arrived,
        };
        if let Some((end, cause)) =
            call.stream_deadline(self.request.arrived, heard).filter(|it| it.0 < deadline)
        {
            (deadline, failure) = (end, Some(cause));
        }
        if now >= deadline {
            return Poll::Ready(failure.map_or(Ok(()), Err));
        }
        self.alarm.set(wake.min(deadline));
        Poll::Pending
    }

    /// Fails if the client has left. Otherwise returns when to look again, if nothing stirs.
    #[inline]
    pub fn watch_client(&mut self, cx: &mut Context) -> Result<Tick, Failure> {
        let (now, from) = (self.worker.now(), self.request.arrived + WATCH_DELAY);
        if now < from {
            return Ok(from);
        }
        while self.wire.received().len() + self.to_function.backlog() < MAX_READ_AHEAD_BYTES
            && !self.to_function.is_piping()
        {
            match self.wire.poll_receive(cx) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(_)) => return Err(Failure::ClientLeft),
                Poll::Pending => return Ok(Tick::NEVER),
            }
        }
        let mut socket = [PollFd::new(self.wire.socket(), PollFlags::RDHUP)];
        match poll(&mut socket, Some(&Timespec::default())) {
            Ok(1..) => Err(Failure::ClientLeft),
            _ => Ok(now + HANG_UP_CHECK_GAP),
        }
    }
}
