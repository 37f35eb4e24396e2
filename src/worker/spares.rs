//! What a worker keeps for reuse, and lets go when it stays unused: connections, pipes, buffers.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

use super::Worker;
use super::pool::Pool;
use crate::model::{Address, Tick};
use crate::sys::reactor::ReceiveGroup;

/// No power of two, because the first lines of such buffers would all compete for the same cache sets.
pub const BUFFER_BYTES: usize = 2560;
const MAX_SPARE_BUFFERS: usize = 32;
/// Receives that begin within this span are cancelled together. The groups come round again only
/// after longer than it takes a connection to go quiet, so a busy one is left alone.
const RECEIVE_GROUP_MICROS: u64 = 1 << 17;
const RECEIVE_GROUPS: usize = 16;
const PIPE_BYTES: usize = 1024 * 1024;
const MAX_SPARE_PIPES: usize = 64;
const PIPE_IDLE: Duration = Duration::from_secs(1);
/// Freed memory goes back to the system after this many connections have given theirs up.
const RESTS_PER_TRIM: usize = 64;

/// Carries a large body from socket to socket inside the kernel.
pub struct Pipe {
    pub read: OwnedFd,
    pub write: OwnedFd,
}

#[derive(Default)]
pub struct Spares {
    /// The pools that may hold connections.
    watched: RefCell<Vec<Rc<Pool>>>,
    by_address: RefCell<HashMap<Address, Weak<Pool>>>,
    /// The last returned is the first taken, because it is still in the cache.
    buffers: RefCell<Vec<Vec<u8>>>,
    receive_groups: [ReceiveGroup; RECEIVE_GROUPS],
    pipes: RefCell<Vec<Pipe>>,
    pipes_expire: Cell<Tick>,
    rests: Cell<usize>,
}

impl Spares {
    /// An empty buffer of [`BUFFER_BYTES`].
    #[inline]
    pub fn take_buffer(&self) -> Vec<u8> {
        self.buffers.borrow_mut().pop().unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES))
    }

    #[inline]
    pub fn return_buffer(&self, mut buffer: Vec<u8>) {
        let mut buffers = self.buffers.borrow_mut();
        if buffer.capacity() == BUFFER_BYTES && buffers.len() < MAX_SPARE_BUFFERS {
            buffer.clear();
            buffers.push(buffer);
        }
    }

    #[inline]
    pub fn receive_group(&self, now: Tick) -> &ReceiveGroup {
        &self.receive_groups[(now.as_micros() / RECEIVE_GROUP_MICROS) as usize % RECEIVE_GROUPS]
    }

    pub fn watch_pool(&self, pool: Rc<Pool>) {
        self.watched.borrow_mut().push(pool);
    }

    /// The pool that all who ask for this address share.
    pub fn pool_at(&self, address: &Address) -> Rc<Pool> {
        let mut pools = self.by_address.borrow_mut();
        pools.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            if pools.len() == pools.capacity() {
                pools.retain(|_, pool| pool.strong_count() > 0);
                let live = pools.len();
                pools.reserve(live);
            }
            let pool = Rc::default();
            pools.insert(address.clone(), Rc::downgrade(&pool));
            pool
        })
    }

    /// `None` if descriptors are short. The body is then copied.
    pub fn take_pipe(&self) -> Option<Pipe> {
        self.pipes.borrow_mut().pop().or_else(|| {
            let (read, write) = pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC).ok()?;
            // Past a user's allowance the kernel refuses, and makes pipes too small to be of use.
            fcntl_setpipe_size(&write, PIPE_BYTES).ok()?;
            Some(Pipe { read, write })
        })
    }

    /// The pipe must be empty.
    pub fn return_pipe(&self, worker: &Worker, pipe: Pipe) {
        let mut pipes = self.pipes.borrow_mut();
        if pipes.len() < MAX_SPARE_PIPES {
            pipes.push(pipe);
            self.pipes_expire.set(worker.now() + PIPE_IDLE);
            worker.alarms.expect(self.pipes_expire.get());
        }
    }

    /// A connection has freed its buffers.
    pub fn note_rest(&self, worker: &Worker) {
        self.rests.update(|rests| rests + 1);
        if self.rests.get() >= RESTS_PER_TRIM {
            worker.alarms.expect(worker.now() + Duration::from_millis(250));
        }
    }

    /// Returns when something next expires.
    pub fn expire(&self, now: Tick) -> Tick {
        let mut next = self.pipes_expire.get();
        if next <= now {
            self.pipes.borrow_mut().clear();
            next = Tick::NEVER;
        }
        self.watched.borrow_mut().retain(|pool| {
            let due = pool.expire(now);
            next = next.min(due.unwrap_or(Tick::NEVER));
            due.is_some()
        });
        if self.rests.get() >= RESTS_PER_TRIM {
            self.rests.set(0);
            // The allocator would wait for further calls, which an idle worker does not make.
            mimalloc::collect(true);
        }
        next
    }
}
