//! The bytes that wait to be sent in one direction: first those in memory, then those in a pipe.

use std::task::{Context, Poll, ready};
use std::{io, mem};

use rustix::net::SendFlags;
use rustix::pipe::{SpliceFlags, splice};

use super::Worker;
use super::spares::{BUFFER_BYTES, Pipe};
use super::wire::Wire;

const SPLICE: SpliceFlags = SpliceFlags::NONBLOCK.union(SpliceFlags::MOVE);

pub struct Outgoing {
    worker: &'static Worker,
    bytes: Vec<u8>,
    sent: usize,
    /// The pipe, and how many bytes it holds.
    piped: Option<(Pipe, usize)>,
    /// Bytes that were sent since the last reset are no longer in `bytes`.
    has_forgotten: bool,
}

impl Outgoing {
    pub fn new(worker: &'static Worker) -> Self {
        Self { worker, bytes: Vec::new(), sent: 0, piped: None, has_forgotten: false }
    }

    /// Ends the message, sent or not. A buffer that has had to grow is kept for the next.
    #[inline]
    pub fn reset(&mut self) {
        self.bytes.clear();
        if self.bytes.capacity() == BUFFER_BYTES {
            self.worker.spares.return_buffer(mem::take(&mut self.bytes));
        }
        (self.sent, self.piped, self.has_forgotten) = (0, None, false);
    }

    /// Where to append. Nothing may be in the pipe, because it would be overtaken.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        debug_assert!(self.piped.is_none());
        if self.sent > 0 && self.sent == self.bytes.len() {
            self.discard();
        }
        if self.bytes.capacity() == 0 {
            self.bytes = self.worker.spares.take_buffer();
        }
        &mut self.bytes
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sent == self.bytes.len() && self.piped.is_none()
    }

    /// The memory that a direction holds while it is blocked.
    pub fn backlog(&self) -> usize {
        if self.is_empty() { 0 } else { self.bytes.len() }
    }

    pub fn is_piping(&self) -> bool {
        self.piped.is_some()
    }

    pub fn has_sent_nothing(&self) -> bool {
        self.sent == 0 && !self.has_forgotten
    }

    /// Goes back to the message's start, if all of it is still here.
    pub fn rewind(&mut self) -> Option<&mut Vec<u8>> {
        if self.has_forgotten {
            return None;
        }
        self.sent = 0;
        Some(&mut self.bytes)
    }

    pub fn discard(&mut self) {
        self.reset();
        self.has_forgotten = true;
    }

    /// Frees the buffer of a direction that has gone quiet. Returns whether there was one to free.
    pub fn rest(&mut self) -> bool {
        let has_buffer = self.is_empty() && self.bytes.capacity() > 0;
        if has_buffer {
            self.discard();
            self.bytes = Vec::new();
        }
        has_buffer
    }

    /// Moves up to `most` bytes from `source` into `pipe`, and takes the pipe if any came.
    pub fn poll_splice_from(
        &mut self,
        cx: &mut Context,
        source: &mut Wire,
        (pipe, most): (Pipe, u64),
    ) -> Poll<io::Result<usize>> {
        let most = most.min(isize::MAX as u64) as usize;
        let moved = source
            .poll_read_with(cx, |socket| splice(socket, None, &pipe.write, None, most, SPLICE));
        match moved {
            Poll::Ready(Ok(count @ 1..)) => self.piped = Some((pipe, count)),
            _ => self.worker.spares.return_pipe(self.worker, pipe),
        }
        moved
    }

    /// Sends everything. With `closing`, the last bytes wait for the close, to share its packet.
    #[inline]
    pub fn poll_flush(
        &mut self,
        cx: &mut Context,
        sink: &mut Wire,
        closing: bool,
    ) -> Poll<io::Result<()>> {
        let mut flags = SendFlags::empty();
        flags.set(SendFlags::MORE, closing || self.piped.is_some());
        while self.sent < self.bytes.len() {
            let unsent = &self.bytes[self.sent..];
            self.sent += ready!(sink.poll_send(cx, unsent, flags))?;
        }
        while let Some((pipe, count)) = &mut self.piped {
            let drain = |socket: &_| splice(&pipe.read, None, socket, None, *count, SPLICE);
            *count -= ready!(sink.poll_write_with(cx, drain))?;
            self.has_forgotten = true;
            if let Some((pipe, _)) = self.piped.take_if(|(_, count)| *count == 0) {
                self.worker.spares.return_pipe(self.worker, pipe);
            }
        }
        Poll::Ready(Ok(()))
    }
}
