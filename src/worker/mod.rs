//! A worker: one pinned thread that serves connections from tables of its own.
//!
//! A request's way leads from `accept` to `connection`, which reads its head, to `front`, which
//! routes it, to `invoke`, which finds an instance, to `relay`, which moves the bytes, to
//! `conclude`, which counts it.

mod accept;
mod alarms;
mod call;
mod capture;
mod conclude;
mod connection;
mod dial;
mod front;
mod function;
mod gather;
mod handover;
mod instance;
mod invoke;
mod leases;
mod mail;
mod observe;
mod outgoing;
mod pool;
mod queue;
mod redial;
mod rehearsal;
mod relay;
mod request;
mod router;
mod series;
mod spares;
mod start;
mod tables;
mod tickets;
mod tls;
mod turns;
mod wire;

pub use rehearsal::{Fate, Rehearsal};
pub use start::{Io, StartError, Started, start};

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;

use crate::link::{self, Mailbox, Report, Reporter, Spool, Tally, Workers};
use crate::model::{Failure, Settings, Tick};
use crate::sys::reactor;

/// All that one worker knows. It lives as long as the process, and only its thread touches it.
struct Worker {
    number: usize,
    workers: Workers,
    reporter: Reporter,
    /// Read once each time that a task wakes.
    now: Cell<Tick>,
    phase: Cell<Phase>,
    handover: Cell<link::Handover>,
    settings: RefCell<Arc<Settings>>,
    tables: RefCell<tables::Tables>,
    path_scratch: RefCell<Vec<u8>>,
    random: RefCell<fastrand::Rng>,
    calendar: RefCell<request::Calendar>,
    alarms: alarms::Alarms,
    mail: mail::OwnMail,
    turns: turns::Turns,
    spares: spares::Spares,
    tickets: tickets::Tickets<tickets::Admission>,
    leases: leases::Leases,
    connections_accepted: Cell<u64>,
    refusals: RefCell<Tally<Failure>>,
    router_stats: series::RouterCounts,
    watchers: observe::Watchers,
    spool: OnceCell<Spool>,
    /// The size of the whole requests that wait in memory.
    gathered_bytes: Cell<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Serving,
    /// Exchanges in flight may end; no connection is kept for another.
    Draining,
    /// The drain's time is up.
    Cut,
}

impl Worker {
    fn new(number: usize, workers: Workers, reporter: Reporter) -> &'static Self {
        Box::leak(Box::new(Self {
            number,
            workers,
            reporter,
            now: Cell::new(link::now()),
            phase: Cell::new(Phase::Serving),
            handover: Cell::default(),
            settings: RefCell::default(),
            tables: RefCell::default(),
            path_scratch: RefCell::default(),
            random: fastrand::Rng::with_seed(RandomState::new().hash_one(number)).into(),
            calendar: RefCell::default(),
            alarms: alarms::Alarms::default(),
            mail: mail::OwnMail::default(),
            turns: turns::Turns::default(),
            spares: spares::Spares::default(),
            tickets: tickets::Tickets::default(),
            leases: leases::Leases::default(),
            connections_accepted: Cell::new(0),
            refusals: RefCell::default(),
            router_stats: series::RouterCounts::default(),
            watchers: observe::Watchers::default(),
            spool: OnceCell::new(),
            gathered_bytes: Cell::new(0),
        }))
    }

    #[inline]
    fn now(&self) -> Tick {
        self.now.get()
    }

    #[inline]
    fn read_clock(&self) -> Tick {
        self.now.set(link::now());
        self.now()
    }

    fn mailbox(&self) -> &Mailbox {
        &self.workers.mailboxes()[self.number]
    }

    /// Runs a task that the gateway cannot do without: if it panics, the gateway stops.
    fn spawn_vital<F: Future<Output = ()>>(&'static self, task: impl FnOnce() -> F + 'static) {
        self.spawn(move || async move {
            if AssertUnwindSafe(task()).catch_unwind().await.is_err() {
                self.reporter.send(Report::WorkerLost);
            }
        });
    }

    /// Runs a task that ends alone if it panics, and that a cut drain drops where it stands.
    /// It takes a closure because a future that is moved into another is stored twice.
    fn spawn<F: Future<Output = ()>>(&'static self, task: impl FnOnce() -> F + 'static) {
        reactor::spawn(async move {
            let mut task = pin!(task());
            poll_fn(move |cx| {
                self.read_clock();
                self.turns.note_task();
                if self.phase.get() == Phase::Cut {
                    return Poll::Ready(());
                }
                catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(cx))).unwrap_or(Poll::Ready(()))
            })
            .await;
        });
    }
}
