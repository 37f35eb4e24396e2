//! monoio, reduced to what workers need: tasks, sleep, and sockets that can be polled.
//!
//! Receives go through the driver, which batches them under io_uring. Sends are direct system
//! calls: they almost never block, and a ring would only add a completion to wait for.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use monoio::io::{CancelHandle, CancelableAsyncReadRent, Canceller};
use monoio::net::UnixStream;
use monoio::time::TimeDriver;
use monoio::{IoUringDriver, LegacyDriver, RuntimeBuilder};

const SUBMISSION_ENTRIES: u32 = 1024;
const COMPLETION_ENTRIES: u32 = 8192;

/// One thread's event loop.
pub enum Reactor {
    Uring(monoio::Runtime<TimeDriver<IoUringDriver>>),
    Epoll(monoio::Runtime<TimeDriver<LegacyDriver>>),
}

impl Reactor {
    /// Needs Linux 6.1. Deferred completions are what make a ring cheaper than epoll.
    pub fn uring() -> io::Result<Self> {
        let mut ring = io_uring::IoUring::builder();
        ring.setup_cqsize(COMPLETION_ENTRIES)
            .setup_submit_all()
            .setup_single_issuer()
            .setup_coop_taskrun()
            .setup_defer_taskrun();
        let builder = RuntimeBuilder::<IoUringDriver>::new().uring_builder(ring);
        builder
            .with_entries(SUBMISSION_ENTRIES)
            .enable_timer()
            .build()
            .map(Self::Uring)
    }

    pub fn epoll() -> io::Result<Self> {
        RuntimeBuilder::<LegacyDriver>::new()
            .enable_timer()
            .build()
            .map(Self::Epoll)
    }

    pub fn block_on<T>(&mut self, future: impl Future<Output = T>) -> T {
        match self {
            Self::Uring(runtime) => runtime.block_on(future),
            Self::Epoll(runtime) => runtime.block_on(future),
        }
    }
}

/// A task must never wake itself: monoio would run it again before any I/O or timer.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    monoio::spawn(task);
}

pub async fn sleep(span: Duration) {
    monoio::time::sleep(span).await;
}

/// A non-blocking socket of any family, known to this thread's reactor.
// monoio's `UnixStream` is a bare descriptor, so it serves for TCP and for listeners too.
#[derive(Clone)]
pub struct Socket(Rc<UnixStream>);

impl Socket {
    pub fn new(descriptor: impl Into<OwnedFd>) -> io::Result<Self> {
        UnixStream::from_std(descriptor.into().into()).map(|stream| Self(Rc::new(stream)))
    }

    /// An error counts as readiness: the next system call reports it.
    pub async fn readable(&self) {
        let _ = self.0.readable(false).await;
    }

    pub async fn writable(&self) {
        let _ = self.0.writable(false).await;
    }

    async fn receive(self, buffer: Vec<u8>, cancel: CancelHandle) -> Received {
        // SAFETY: monoio 0.2.4's `UnixStream` is one `Rc`, which `cancelable_read` only clones. The
        // copy is never dropped, and `self` keeps the original alive for as long as it is used.
        let mut stream = ManuallyDrop::new(unsafe { std::ptr::read(&*self.0) });
        stream.cancelable_read(buffer, cancel).await
    }
}

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream owns the descriptor and outlives the borrow.
        unsafe { BorrowedFd::borrow_raw(self.0.as_raw_fd()) }
    }
}

/// The number of bytes, and the buffer that holds them.
pub type Received = (io::Result<usize>, Vec<u8>);

/// A socket's receive. It can stay pending from one exchange to the next, and restarts in place.
pub struct Receiver {
    operation: Operation<(Socket, Vec<u8>, CancelHandle), Received>,
    canceller: Option<Canceller>,
}

impl Default for Receiver {
    fn default() -> Self {
        let operation =
            Operation::new(|(socket, buffer, cancel)| Socket::receive(socket, buffer, cancel));
        Self {
            operation,
            canceller: None,
        }
    }
}

impl Receiver {
    pub fn is_pending(&self) -> bool {
        self.operation.pending
    }

    /// Receives over whatever `buffer` holds, up to its capacity.
    #[inline]
    pub fn start(&mut self, socket: &Socket, buffer: Vec<u8>) {
        let cancel = self.canceller.get_or_insert_default().handle();
        self.operation.start((socket.clone(), buffer, cancel));
    }

    /// `None` if the receive was cancelled before anything came.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context) -> Poll<Option<Received>> {
        let (result, buffer) = ready!(self.operation.poll(cx));
        let cancelled = matches!(&result, Err(e) if e.raw_os_error() == Some(libc::ECANCELED));
        Poll::Ready((!cancelled).then_some((result, buffer)))
    }

    /// Asks for the buffer back. Keep polling: the receive may have got bytes already.
    pub fn cancel(&mut self) {
        self.canceller.take().map(Canceller::cancel);
    }
}

/// A wait for a socket to be readable, or for it to be writable. It restarts in place.
#[derive(Default)]
pub struct Readiness(Option<Operation<Socket, ()>>);

impl Readiness {
    pub fn is_pending(&self) -> bool {
        self.0.as_ref().is_some_and(|operation| operation.pending)
    }

    pub fn poll_readable(&mut self, cx: &mut Context, socket: &Socket) -> Poll<()> {
        self.poll(cx, socket, |socket: Socket| async move {
            socket.readable().await
        })
    }

    pub fn poll_writable(&mut self, cx: &mut Context, socket: &Socket) -> Poll<()> {
        self.poll(cx, socket, |socket: Socket| async move {
            socket.writable().await
        })
    }

    fn poll<F: Future<Output = ()> + 'static>(
        &mut self,
        cx: &mut Context,
        socket: &Socket,
        wait: fn(Socket) -> F,
    ) -> Poll<()> {
        let operation = self.0.get_or_insert_with(|| Operation::new(wait));
        if !operation.pending {
            operation.start(socket.clone());
        }
        operation.poll(cx)
    }
}

/// The future of an async function, in a box that serves every call of it.
struct Operation<A, T> {
    slot: Box<dyn Slot<A, T>>,
    pending: bool,
}

trait Slot<A, T> {
    fn start(&mut self, argument: A);
    fn poll(&mut self, cx: &mut Context) -> Poll<T>;
}

impl<A, F: Future, M: Fn(A) -> F> Slot<A, F::Output> for (M, Pin<Box<Option<F>>>) {
    fn start(&mut self, argument: A) {
        self.1.set(Some(self.0(argument)));
    }

    fn poll(&mut self, cx: &mut Context) -> Poll<F::Output> {
        self.1
            .as_mut()
            .as_pin_mut()
            .map_or(Poll::Pending, |future| future.poll(cx))
    }
}

impl<A, T> Operation<A, T> {
    fn new<F: Future<Output = T> + 'static>(make: impl Fn(A) -> F + 'static) -> Self {
        Self {
            slot: Box::new((make, Box::pin(None))),
            pending: false,
        }
    }

    #[inline]
    fn start(&mut self, argument: A) {
        debug_assert!(!self.pending);
        self.slot.start(argument);
        self.pending = true;
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context) -> Poll<T> {
        debug_assert!(self.pending);
        let output = ready!(self.slot.poll(cx));
        self.pending = false;
        Poll::Ready(output)
    }
}
