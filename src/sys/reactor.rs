//! monoio, reduced to what workers need: tasks, sleep, and sockets that can be polled.
//!
//! Receives go through the driver, which batches them under io_uring. Sends are direct system
//! calls: they almost never block, and a ring would only add a completion to wait for.

use std::cell::RefCell;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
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
        builder.with_entries(SUBMISSION_ENTRIES).enable_timer().build().map(Self::Uring)
    }

    pub fn epoll() -> io::Result<Self> {
        RuntimeBuilder::<LegacyDriver>::new().enable_timer().build().map(Self::Epoll)
    }

    /// Runs until `task` ends. As monoio's main future, it could starve the timers: whenever that has
    /// woken a task, epoll is asked for more without a look at them.
    pub fn run(&mut self, task: impl Future<Output = ()> + 'static) {
        let main = async { monoio::spawn(task).await };
        match self {
            Self::Uring(runtime) => runtime.block_on(main),
            Self::Epoll(runtime) => runtime.block_on(main),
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
#[derive(Clone)]
pub struct Socket {
    /// monoio's `UnixStream` is a bare descriptor, so it serves for TCP and for listeners too.
    stream: Rc<UnixStream>,
    descriptor: RawFd,
}

impl Socket {
    pub fn new(descriptor: impl Into<OwnedFd>) -> io::Result<Self> {
        let stream = UnixStream::from_std(descriptor.into().into())?;
        Ok(Self { descriptor: stream.as_raw_fd(), stream: Rc::new(stream) })
    }

    /// An error counts as readiness: the next system call reports it.
    pub async fn readable(&self) {
        let _ = self.stream.readable(false).await;
    }

    pub async fn writable(&self) {
        let _ = self.stream.writable(false).await;
    }
}

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: `stream` owns the descriptor and outlives the borrow.
        unsafe { BorrowedFd::borrow_raw(self.descriptor) }
    }
}

/// The number of bytes, and the buffer that holds them.
pub type Received = (io::Result<usize>, Vec<u8>);

/// Receives that are cancelled together. One group for many stays in the cache; one each would not.
#[derive(Default)]
pub struct ReceiveGroup(RefCell<Canceller>);

impl ReceiveGroup {
    /// Asks for their buffers back. Keep polling: a receive may have got bytes already.
    pub fn cancel(&self) {
        self.0.replace(self.0.take().cancel());
    }
}

/// A socket's receive. It can stay pending from one exchange to the next, and restarts in place.
pub struct Receiver {
    /// Holds a copy of the socket's stream, so it comes first and is dropped first.
    operation: Operation<(Vec<u8>, CancelHandle), Received>,
    socket: Socket,
}

impl Receiver {
    pub fn new(socket: Socket) -> Self {
        // Receiving takes `&mut`, while a wait for writability borrows the same stream.
        // SAFETY: monoio 0.2.4's `UnixStream` is one `Rc`, which `cancelable_read` only clones. No
        // copy is ever dropped, and `socket` keeps the original alive for longer than `operation`.
        let copy = |stream: &UnixStream| ManuallyDrop::new(unsafe { std::ptr::read(stream) });
        let stream = copy(&socket.stream);
        let operation = Operation::new(move |(buffer, cancel)| {
            let mut stream = copy(&stream);
            async move { stream.cancelable_read(buffer, cancel).await }
        });
        Self { operation, socket }
    }

    #[inline]
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    #[inline]
    pub fn is_pending(&self) -> bool {
        self.operation.pending
    }

    /// Receives over whatever `buffer` holds, up to its capacity.
    #[inline]
    pub fn start(&mut self, buffer: Vec<u8>, group: &ReceiveGroup) {
        self.operation.start((buffer, group.0.borrow().handle()));
    }

    /// `None` if the receive was cancelled before anything came.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context) -> Poll<Option<Received>> {
        let (result, buffer) = ready!(self.operation.poll(cx));
        let cancelled = matches!(&result, Err(e) if e.raw_os_error() == Some(libc::ECANCELED));
        Poll::Ready((!cancelled).then_some((result, buffer)))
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
        self.poll(cx, socket, |socket: Socket| async move { socket.readable().await })
    }

    pub fn poll_writable(&mut self, cx: &mut Context, socket: &Socket) -> Poll<()> {
        self.poll(cx, socket, |socket: Socket| async move { socket.writable().await })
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
    slot: Pin<Box<dyn Restart<A, T>>>,
    pending: bool,
}

trait Restart<A, T> {
    fn start(self: Pin<&mut Self>, argument: A);
    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<T>;
}

pin_project_lite::pin_project! {
    struct Slot<M, F> {
        make: M,
        #[pin]
        future: Option<F>,
    }
}

impl<A, F: Future, M: Fn(A) -> F> Restart<A, F::Output> for Slot<M, F> {
    fn start(self: Pin<&mut Self>, argument: A) {
        let mut slot = self.project();
        slot.future.set(Some((slot.make)(argument)));
    }

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<F::Output> {
        self.project().future.as_pin_mut().map_or(Poll::Pending, |future| future.poll(cx))
    }
}

impl<A, T> Operation<A, T> {
    fn new<F: Future<Output = T> + 'static>(make: impl Fn(A) -> F + 'static) -> Self {
        Self { slot: Box::pin(Slot { make, future: None }), pending: false }
    }

    #[inline]
    fn start(&mut self, argument: A) {
        debug_assert!(!self.pending);
        self.slot.as_mut().start(argument);
        self.pending = true;
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context) -> Poll<T> {
        debug_assert!(self.pending);
        let output = ready!(self.slot.as_mut().poll(cx));
        self.pending = false;
        Poll::Ready(output)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Instant;

    use super::*;

    #[test]
    fn timers_fire_although_there_is_always_more_to_do() {
        for build in [Reactor::uring, Reactor::epoll] {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
            let has_fired = Rc::new(Cell::new(false));
            let (timers, main_tasks) = (has_fired.clone(), has_fired.clone());
            build().unwrap().run(async move {
                spawn(async move {
                    sleep(Duration::from_millis(5)).await;
                    timers.set(true);
                });
                let (socket, began) = (Socket::new(ours).unwrap(), Instant::now());
                let mut readiness = Readiness::default();
                std::future::poll_fn(|cx| {
                    if main_tasks.get() || began.elapsed() > Duration::from_secs(20) {
                        return Poll::Ready(());
                    }
                    while readiness.poll_readable(cx, &socket).is_ready() {
                        rustix::io::read(&socket, &mut [0; 64]).unwrap();
                    }
                    rustix::io::write(&theirs, &[0]).unwrap();
                    spawn(async {});
                    Poll::Pending
                })
                .await;
            });
            assert!(has_fired.get());
        }
    }
}
