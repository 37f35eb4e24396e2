//! Stream sockets on one io_uring, as a queue of events. Needs Linux 6.1.
//!
//! A socket stays in the table, with its descriptor and the bytes being sent, until the kernel has
//! finished every operation on it. So no completion can meet a reused id or freed memory.

use std::{
    collections::VecDeque,
    io,
    ops::{Index, IndexMut},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use bytes::{Buf, Bytes, BytesMut};
use io_uring::{
    EnterFlags, IoUring, cqueue, opcode, squeue,
    types::{CancelBuilder, Fd},
};
use slab::Slab;

use super::buffers::{GROUP, ProvidedBuffers};

const SUBMISSIONS: u32 = 1024;
const COMPLETIONS: u32 = 8192;
const MAX_DISCARD: usize = 1 << 20;
const ARENA_SIZE: usize = 16 << 10;

// A completion's tag is the socket's id above one of these.
const ACCEPT: u64 = 0;
const RECEIVE: u64 = 1;
const SEND: u64 = 2;
const CANCEL: u64 = 3;
const OPERATION_BITS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SocketId(usize);

/// How a socket reads next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Read {
    /// Everything that arrives from now on.
    Always,
    /// One buffer.
    Once,
    /// Up to this many bytes, which TCP then drops without copying.
    Discard(usize),
}

pub enum Event {
    Accepted(OwnedFd),
    Received(SocketId, Bytes),
    Discarded(SocketId, usize),
    /// The peer closed or reset the connection. The socket stays until [`Ring::close`].
    Ended(SocketId),
}

struct Socket<T> {
    fd: OwnedFd,
    reading: Option<Read>,
    /// The first is in flight. One at a time keeps them in order.
    sends: VecDeque<Bytes>,
    closing: bool,
    state: T,
}

/// Indexing by a socket's id gives the `T` that it was added with.
pub struct Ring<T> {
    ring: IoUring,
    buffers: ProvidedBuffers,
    listeners: Vec<OwnedFd>,
    sockets: Slab<Socket<T>>,
    arena: BytesMut,
    /// Where a socket that cannot discard puts the bytes. Never read.
    sink: Vec<u8>,
}

impl<T> Ring<T> {
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS)
            .build(SUBMISSIONS)?;
        // SAFETY: `drop` cancels every operation before the fields go.
        let buffers = unsafe { ProvidedBuffers::register(&ring.submitter())? };
        Ok(Self {
            ring,
            buffers,
            listeners: Vec::new(),
            sockets: Slab::new(),
            arena: BytesMut::with_capacity(ARENA_SIZE),
            sink: Vec::with_capacity(MAX_DISCARD),
        })
    }

    pub fn listen(&mut self, listener: OwnedFd) -> io::Result<()> {
        self.listeners.push(listener);
        self.accept(self.listeners.len() - 1)
    }

    pub fn add(&mut self, fd: OwnedFd, state: T, read: Read) -> io::Result<SocketId> {
        let id = SocketId(self.sockets.insert(Socket {
            fd,
            reading: None,
            sends: VecDeque::new(),
            closing: false,
            state,
        }));
        self.read(id, read)?;
        Ok(id)
    }

    /// Starts a read, unless one is under way.
    pub fn read(&mut self, id: SocketId, read: Read) -> io::Result<()> {
        let socket = &mut self.sockets[id.0];
        if socket.reading.is_some() {
            return Ok(());
        }
        socket.reading = Some(read);
        let fd = Fd(socket.fd.as_raw_fd());
        let entry = match read {
            Read::Always => opcode::RecvMulti::new(fd, GROUP).build(),
            Read::Once => opcode::Recv::new(fd, std::ptr::null_mut(), 0)
                .buf_group(GROUP)
                .build()
                .flags(squeue::Flags::BUFFER_SELECT),
            Read::Discard(length) => {
                opcode::Recv::new(fd, self.sink.as_mut_ptr(), length.min(MAX_DISCARD) as u32)
                    .flags(libc::MSG_TRUNC)
                    .build()
            }
        };
        self.push(entry, id.0, RECEIVE)
    }

    /// Sends `bytes` in a write of their own, after those queued before.
    pub fn send(&mut self, id: SocketId, bytes: Bytes) -> io::Result<()> {
        let sends = &mut self.sockets[id.0].sends;
        sends.push_back(bytes);
        if sends.len() == 1 {
            self.send_first(id)?;
        }
        Ok(())
    }

    /// Closes the socket once its sends are out. It yields no more events, and `id` is void.
    pub fn close(&mut self, id: SocketId) -> io::Result<()> {
        let socket = &mut self.sockets[id.0];
        socket.closing = true;
        if socket.reading.is_some() {
            let cancel = opcode::AsyncCancel::new(tag(id.0, RECEIVE)).build();
            self.push(cancel.flags(squeue::Flags::SKIP_SUCCESS), id.0, CANCEL)?;
        }
        self.remove_if_finished(id);
        Ok(())
    }

    /// Submits what is queued and collects what has completed, without sleeping.
    pub fn poll(&mut self) -> io::Result<()> {
        self.enter(0)
    }

    /// Submits what is queued and sleeps until something completes.
    pub fn wait(&mut self) -> io::Result<()> {
        self.enter(1)
    }

    /// The next of the events that `poll` or `wait` collected.
    pub fn next_event(&mut self) -> io::Result<Option<Event>> {
        loop {
            let Some(completion) = self.ring.completion().next() else {
                return Ok(None);
            };
            let index = (completion.user_data() >> OPERATION_BITS) as usize;
            let event = match completion.user_data() & ((1 << OPERATION_BITS) - 1) {
                ACCEPT => Some(self.accepted(index, &completion)?),
                RECEIVE => self.received(SocketId(index), &completion)?,
                SEND => self.sent(SocketId(index), completion.result())?,
                _ => None,
            };
            if event.is_some() {
                return Ok(event);
            }
        }
    }

    fn accept(&mut self, listener: usize) -> io::Result<()> {
        let accept = opcode::AcceptMulti::new(Fd(self.listeners[listener].as_raw_fd()));
        self.push(accept.flags(libc::SOCK_CLOEXEC).build(), listener, ACCEPT)
    }

    fn accepted(&mut self, listener: usize, completion: &cqueue::Entry) -> io::Result<Event> {
        if completion.result() < 0 {
            return Err(io::Error::from_raw_os_error(-completion.result()));
        }
        // SAFETY: a successful accept returns a new descriptor that nothing else owns.
        let fd = unsafe { OwnedFd::from_raw_fd(completion.result()) };
        if !cqueue::more(completion.flags()) {
            self.accept(listener)?;
        }
        Ok(Event::Accepted(fd))
    }

    fn received(&mut self, id: SocketId, completion: &cqueue::Entry) -> io::Result<Option<Event>> {
        let length = usize::try_from(completion.result()).unwrap_or(0);
        if let Some(buffer) = cqueue::buffer_select(completion.flags()) {
            let keep = |bytes: &[u8]| self.arena.extend_from_slice(bytes);
            // SAFETY: both come from this completion, which is seen once.
            unsafe { self.buffers.consume(buffer, length, keep) };
        }
        let bytes = self.arena.split().freeze();
        let socket = &mut self.sockets[id.0];
        let read = socket.reading.expect("a read was in flight");
        if !cqueue::more(completion.flags()) {
            socket.reading = None;
        }
        if socket.closing {
            self.remove_if_finished(id);
            return Ok(None);
        }
        if completion.result() == -libc::ENOBUFS {
            return self.read(id, read).map(|()| None);
        }
        Ok(Some(match read {
            _ if length == 0 => Event::Ended(id),
            Read::Discard(_) => Event::Discarded(id, length),
            Read::Once => Event::Received(id, bytes),
            Read::Always => {
                self.read(id, read)?;
                Event::Received(id, bytes)
            }
        }))
    }

    fn send_first(&mut self, id: SocketId) -> io::Result<()> {
        let socket = &self.sockets[id.0];
        let Some(bytes) = socket.sends.front() else {
            self.remove_if_finished(id);
            return Ok(());
        };
        let length = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        let send = opcode::Send::new(Fd(socket.fd.as_raw_fd()), bytes.as_ptr(), length);
        let send = send.flags(libc::MSG_WAITALL | libc::MSG_NOSIGNAL);
        self.push(send.build(), id.0, SEND)
    }

    fn sent(&mut self, id: SocketId, result: i32) -> io::Result<Option<Event>> {
        let sends = &mut self.sockets[id.0].sends;
        match usize::try_from(result) {
            Ok(length) if length < sends[0].len() => sends[0].advance(length),
            Ok(_) => drop(sends.pop_front()),
            // The socket's read reports the broken connection.
            Err(_) => sends.clear(),
        }
        self.send_first(id).map(|()| None)
    }

    fn remove_if_finished(&mut self, id: SocketId) {
        let socket = &self.sockets[id.0];
        if socket.closing && socket.reading.is_none() && socket.sends.is_empty() {
            self.sockets.remove(id.0);
        }
    }

    fn push(&mut self, entry: squeue::Entry, index: usize, operation: u64) -> io::Result<()> {
        let entry = entry.user_data(tag(index, operation));
        // SAFETY: entries point only to the sink and to a socket's first send. Both stay in place
        // until the completion is seen or `drop` has cancelled the operation.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.poll()?;
        }
        Ok(())
    }

    fn enter(&mut self, completions: u32) -> io::Result<()> {
        let queued = self.ring.submission().len() as u32;
        // With deferred task work, nothing completes unless this flag is set.
        let flags = EnterFlags::GETEVENTS.bits();
        let submitter = self.ring.submitter();
        // SAFETY: no argument is passed, and `push` vouches for the queued entries.
        match unsafe { submitter.enter::<libc::sigset_t>(queued, completions, flags, None) } {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => Ok(()),
        }
    }
}

fn tag(index: usize, operation: u64) -> u64 {
    (index as u64) << OPERATION_BITS | operation
}

impl<T> Index<SocketId> for Ring<T> {
    type Output = T;

    fn index(&self, id: SocketId) -> &T {
        &self.sockets[id.0].state
    }
}

impl<T> IndexMut<SocketId> for Ring<T> {
    fn index_mut(&mut self, id: SocketId) -> &mut T {
        &mut self.sockets[id.0].state
    }
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        let submitter = self.ring.submitter();
        if let Err(error) = submitter.register_sync_cancel(None, CancelBuilder::any())
            && error.kind() != io::ErrorKind::NotFound
        {
            // Going on would free memory that the kernel may still write to.
            eprintln!("cannot cancel io_uring operations: {error}");
            std::process::abort();
        }
        // Cancelled operations hold their sockets open until their completions are collected.
        // SAFETY: nothing is submitted and no argument is passed.
        let _ =
            unsafe { submitter.enter::<libc::sigset_t>(0, 0, EnterFlags::GETEVENTS.bits(), None) };
    }
}
