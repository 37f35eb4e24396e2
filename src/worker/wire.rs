//! One connected socket, and the bytes that have arrived on it and are not yet used.

use std::io;
use std::mem;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::Worker;
use super::spares::BUFFER_BYTES;
use super::tls::Session;
use super::turns::{Lane, Luck};
use crate::model::Tick;
use crate::sys::reactor::{Readiness, ReceiveGroup, Receiver, Socket};

const MAX_BUFFER_BYTES: usize = 128 * 1024;
/// After this many reads without a wait, the worker's other tasks get a turn.
const READS_PER_TURN: u8 = 32;
/// A connection that has just carried a reply is taken to be open for this long.
const PRESUMED_OPEN: Duration = Duration::from_millis(2);
/// A splice cannot pass a TCP urgent byte, and then wakes in vain for ever. A receive can.
const MAX_FALSE_WAKES: u8 = 3;

pub struct Wire {
    worker: &'static Worker,
    receiver: Receiver,
    pub tls: Option<Box<Session>>,
    /// That of the pending receive.
    group: &'static ReceiveGroup,
    readable: Readiness,
    writable: Readiness,
    input: Vec<u8>,
    consumed: usize,
    /// Receives while `input` still holds bytes.
    spare: Vec<u8>,
    buffer_bytes: usize,
    /// The last receive filled its buffer.
    was_full: bool,
    /// The last read took all that had come.
    is_drained: bool,
    /// Hold no buffer until there is something to read.
    resting: bool,
    streak: u8,
    awaits_turn: bool,
    luck: Luck,
    /// How often in a row the socket was readable and a splice got nothing.
    false_wakes: u8,
    /// A send has met a reset, which the kernel tells only once.
    was_reset: bool,
    end: Option<End>,
    /// When a byte last passed, either way.
    pub moved_at: Tick,
}

/// Why no more bytes will come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Closed,
    Broken,
    /// The client sent plain HTTP where TLS is spoken.
    NotTls,
}

impl Wire {
    pub fn new(worker: &'static Worker, socket: Socket) -> Self {
        Self {
            worker,
            receiver: Receiver::new(socket),
            group: worker.spares.receive_group(worker.now()),
            tls: None,
            readable: Readiness::default(),
            writable: Readiness::default(),
            input: Vec::new(),
            consumed: 0,
            spare: Vec::new(),
            buffer_bytes: BUFFER_BYTES,
            was_full: false,
            is_drained: false,
            resting: false,
            streak: 0,
            awaits_turn: false,
            luck: Luck::default(),
            false_wakes: 0,
            was_reset: false,
            end: None,
            moved_at: worker.now(),
        }
    }

    #[inline]
    pub fn socket(&self) -> &Socket {
        self.receiver.socket()
    }

    #[inline]
    pub fn received(&self) -> &[u8] {
        &self.input[self.consumed..]
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    /// Takes back the last `count` bytes consumed. Nothing may have been received or released since.
    pub fn unconsume(&mut self, count: usize) {
        self.consumed -= count;
    }

    /// For a new wire whose first bytes another process has read.
    pub fn preload(&mut self, received: Vec<u8>) {
        self.input = received;
    }

    /// Ready when all that was taken from the socket is in [`received`](Self::received).
    pub fn poll_stop_receiving(&mut self, cx: &mut Context) -> Poll<()> {
        if self.receiver.is_pending() {
            self.rest();
            if let Some((Ok(1..), buffer)) = ready!(self.receiver.poll(cx)) {
                self.keep(buffer);
            }
        }
        Poll::Ready(())
    }

    /// Lets another use the buffer while it is in the cache, if nothing in it is still needed.
    #[inline]
    pub fn release_buffer(&mut self) {
        if self.received().is_empty() && self.buffer_bytes == BUFFER_BYTES {
            self.consumed = 0;
            self.worker.spares.return_buffer(mem::take(&mut self.input));
        }
    }

    /// Adds to [`received`](Self::received). A pending receive is never lost: it stays with the
    /// wire until someone polls again.
    #[inline]
    pub fn poll_receive(&mut self, cx: &mut Context) -> Poll<Result<(), End>> {
        loop {
            if self.is_encrypted() {
                // A failure to send will also show as a failure to receive.
                let _ = self.poll_records(cx, SendFlags::empty());
            }
            if let Some(end) = self.end {
                return Poll::Ready(Err(end));
            }
            if !self.receiver.is_pending() {
                ready!(self.poll_turn(cx));
                let buffer = self.take_buffer();
                self.group = self.worker.spares.receive_group(self.worker.now());
                self.receiver.start(buffer, self.group);
            }
            let Poll::Ready(received) = self.receiver.poll(cx) else {
                self.streak = 0;
                return Poll::Pending;
            };
            match received {
                Some((result, buffer)) => {
                    if self.take_in(result, buffer) {
                        return Poll::Ready(Ok(()));
                    }
                }
                // It began about when one that has gone quiet did, so it has been as quiet.
                None => self.rest(),
            }
        }
    }

    /// On a busy worker, waits for a turn in `lane` and then reads what has come. Unless that has
    /// added to [`received`](Self::received), go on with [`poll_receive`](Self::poll_receive).
    #[inline]
    pub fn poll_look(&mut self, cx: &mut Context, lane: Lane) -> Poll<bool> {
        let (turns, has_waited) = (&self.worker.turns, mem::take(&mut self.awaits_turn));
        if self.receiver.is_pending() || self.resting || self.end.is_some() {
            return Poll::Ready(false);
        }
        if !has_waited {
            if !turns.is_busy() || !self.luck.should_try() {
                return Poll::Ready(false);
            }
            turns.join(lane, cx.waker());
            (self.awaits_turn, self.streak) = (true, 0);
            return Poll::Pending;
        }
        let mut buffer = self.take_buffer();
        buffer.clear();
        let result = recv(self.socket(), spare_capacity(&mut buffer), RecvFlags::empty());
        self.luck.note(result != Err(Errno::AGAIN));
        if result == Err(Errno::AGAIN) {
            self.keep(buffer);
            return Poll::Ready(false);
        }
        Poll::Ready(self.take_in(result.map(|it| it.0).map_err(Into::into), buffer))
    }

    /// Sends the start of `bytes`, and returns how much. While it is pending, they must not change.
    #[inline]
    pub fn poll_send(
        &mut self,
        cx: &mut Context,
        bytes: &[u8],
        flags: SendFlags,
    ) -> Poll<io::Result<usize>> {
        let Some(tls) = &mut self.tls else {
            return self
                .poll_write_with(cx, |socket| send(socket, bytes, flags | SendFlags::NOSIGNAL));
        };
        tls.encrypt(bytes)?;
        ready!(self.poll_records(cx, flags))?;
        Poll::Ready(Ok(self.tls.as_mut().map_or(0, |tls| tls.sent())))
    }

    fn poll_records(&mut self, cx: &mut Context, flags: SendFlags) -> Poll<io::Result<()>> {
        while let Some(mut tls) = self.tls.take_if(|tls| tls.has_records()) {
            let sent = self.poll_write_with(cx, |socket| tls.send_records(socket, flags));
            self.tls = Some(tls);
            ready!(sent)?;
        }
        Poll::Ready(Ok(()))
    }

    /// Marks what has been sent as whole, before the socket is shut down or closed.
    pub fn say_goodbye(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.say_goodbye(self.receiver.socket());
        }
    }

    #[inline]
    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// Whether a connection that joins the pool is open and has said nothing. A receive is left
    /// pending, which notices a close and later gets the next reply. A busy worker does without: it
    /// will soon take the connection again, and look for that reply itself.
    #[inline]
    pub fn begin_silence(&mut self, had_body: bool) -> bool {
        // Some servers send a body after the head of a reply that may have none.
        self.is_drained &= had_body;
        self.received().is_empty()
            && self.end.is_none()
            && (self.worker.turns.is_busy() || self.watch())
    }

    /// Whether that still holds. Only the kernel knows for sure, and it is asked unless the request
    /// can be sent again, and the connection is watched or has just been read to its end.
    #[inline]
    pub fn is_silent(&mut self, is_repeatable: bool) -> bool {
        if self.receiver.is_pending() && !self.watch() {
            return false;
        }
        let is_known =
            self.receiver.is_pending() || self.worker.now() < self.moved_at + PRESUMED_OPEN;
        (is_repeatable && self.is_drained && is_known)
            || recv(self.socket(), &mut [0], RecvFlags::PEEK).err() == Some(Errno::AGAIN)
    }

    #[inline]
    fn watch(&mut self) -> bool {
        self.poll_receive(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    pub fn can_be_spliced(&self) -> bool {
        self.is_clear() && self.false_wakes < MAX_FALSE_WAKES
    }

    /// Whether a read that bypasses the buffer would keep the bytes in order.
    fn is_clear(&self) -> bool {
        self.received().is_empty() && !self.receiver.is_pending() && self.end.is_none()
    }

    /// Runs a non-blocking system call that reads the socket, waiting until it can.
    pub fn poll_read_with(
        &mut self,
        cx: &mut Context,
        mut read: impl FnMut(&Socket) -> Result<usize, Errno>,
    ) -> Poll<io::Result<usize>> {
        (self.was_full, self.is_drained) = (false, false);
        while self.false_wakes < MAX_FALSE_WAKES {
            ready!(self.poll_turn(cx));
            match read(self.receiver.socket()) {
                Err(Errno::AGAIN) => {}
                result => {
                    self.false_wakes = 0;
                    return Poll::Ready(self.note_move(result));
                }
            }
            if self.readable.poll_readable(cx, self.receiver.socket()).is_pending() {
                self.streak = 0;
                return Poll::Pending;
            }
            self.false_wakes += 1;
        }
        self.worker.turns.join(Lane::Begun, cx.waker());
        Poll::Pending
    }

    /// The same for one that writes. It is tried at every poll, because a socket counts as
    /// writable only when much of its buffer is free, and a slow reader is still a moving one.
    #[inline]
    pub fn poll_write_with(
        &mut self,
        cx: &mut Context,
        mut write: impl FnMut(&Socket) -> Result<usize, Errno>,
    ) -> Poll<io::Result<usize>> {
        loop {
            match write(self.receiver.socket()) {
                Err(Errno::AGAIN) => {
                    ready!(self.writable.poll_writable(cx, self.receiver.socket()))
                }
                result => return Poll::Ready(self.note_move(result)),
            }
        }
    }

    /// Gives up the buffers of a wire that has gone quiet. A pending receive then wakes its task.
    pub fn rest(&mut self) {
        if !mem::replace(&mut self.resting, true) {
            if self.receiver.is_pending() {
                self.group.cancel();
            }
            self.spare = Vec::new();
            self.input = self.received().to_vec();
            self.consumed = 0;
            self.buffer_bytes = BUFFER_BYTES;
        }
    }

    /// Whether the wire can be dropped, and its socket kept, with nothing lost.
    pub fn is_at_rest(&self) -> bool {
        self.resting && self.is_clear() && self.tls.as_ref().is_none_or(|tls| !tls.has_records())
    }

    #[inline]
    fn poll_turn(&mut self, cx: &mut Context) -> Poll<()> {
        if self.resting {
            ready!(self.readable.poll_readable(cx, self.receiver.socket()));
            self.resting = false;
        }
        self.streak += 1;
        if self.streak > READS_PER_TURN {
            self.streak = 0;
            self.worker.turns.join(Lane::Begun, cx.waker());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    #[inline]
    fn take_buffer(&mut self) -> Vec<u8> {
        if mem::take(&mut self.was_full) {
            self.buffer_bytes = (self.buffer_bytes * 4).min(MAX_BUFFER_BYTES);
        }
        let buffer = if self.received().is_empty() {
            self.consumed = 0;
            mem::take(&mut self.input)
        } else {
            mem::take(&mut self.spare)
        };
        match self.buffer_bytes {
            wanted if buffer.capacity() >= wanted => buffer,
            BUFFER_BYTES => self.worker.spares.take_buffer(),
            wanted => Vec::with_capacity(wanted),
        }
    }

    /// Returns whether the outcome of a receive added anything to what has been received.
    #[inline]
    fn take_in(&mut self, result: io::Result<usize>, buffer: Vec<u8>) -> bool {
        let Ok(1..) = result else {
            let is_orderly = result.is_ok() && !self.was_reset;
            self.end = Some(if is_orderly { End::Closed } else { End::Broken });
            return false;
        };
        self.was_full = buffer.len() == buffer.capacity();
        self.is_drained = !self.was_full;
        (self.resting, self.false_wakes) = (false, 0);
        self.moved_at = self.worker.now();
        self.decode(buffer)
    }

    #[inline]
    fn decode(&mut self, raw: Vec<u8>) -> bool {
        let Some(tls) = &mut self.tls else {
            self.keep(raw);
            return true;
        };
        let mut plain = mem::replace(&mut self.spare, raw);
        if plain.capacity() == 0 {
            plain = self.worker.spares.take_buffer();
        }
        plain.clear();
        if tls.is_unheard() && self.spare.first().is_some_and(u8::is_ascii_uppercase) {
            self.end = Some(End::NotTls);
            return false;
        }
        self.end = tls.decrypt(&self.spare, &mut plain).err();
        let has_more = !plain.is_empty();
        self.keep(plain);
        has_more
    }

    #[inline]
    fn keep(&mut self, buffer: Vec<u8>) {
        if self.received().is_empty() {
            self.input = buffer;
        } else {
            self.input.drain(..self.consumed);
            self.input.extend_from_slice(&buffer);
            self.spare = buffer;
        }
        self.consumed = 0;
    }

    #[inline]
    fn note_move(&mut self, result: Result<usize, Errno>) -> io::Result<usize> {
        self.moved_at = self.worker.now();
        self.was_reset |= result == Err(Errno::CONNRESET);
        Ok(result?)
    }
}
