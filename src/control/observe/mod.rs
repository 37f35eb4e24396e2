//! Those who hear of requests from the workers: the access log and the export of spans.
//!
//! Each has a bounded channel of its own, so a slow one loses visits and holds up nobody.

mod access_log;
mod lines;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::otlp::{self, Exporter};
use super::panics::contained;
use super::visits::{Batches, Counts};
use crate::link::{Interest, Order, ServerTiming, Workers, visit_channel};
pub use access_log::AccessLog;
pub use lines::AccessFormat;

/// How long the last lines and spans may hold up the exit.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);

/// What the command line and the environment have asked for.
#[derive(Default)]
pub struct Observation {
    pub access_log: Option<AccessLog>,
    pub traces: Option<otlp::Settings>,
    pub server_timing: ServerTiming,
}

pub struct Observers {
    workers: Workers,
    tasks: RefCell<JoinSet<()>>,
    is_finishing: watch::Sender<bool>,
    pub counts: Counts,
}

impl Observers {
    pub fn start(workers: Workers, observation: Observation) -> Self {
        workers.tell(|| Order::Time(observation.server_timing));
        let observers = Self {
            workers,
            tasks: RefCell::default(),
            is_finishing: watch::Sender::new(false),
            counts: Counts::default(),
        };
        if let Some(log) = observation.access_log {
            observers.log_access(log);
        }
        if let Some(settings) = observation.traces {
            let (interest, counts) = (Interest::Traced(settings.sampler), &observers.counts);
            let batches = observers.subscribe(interest, settings.queue, &counts.spans_dropped);
            let task = Exporter::run(settings, batches, counts.clone());
            observers.tasks.borrow_mut().spawn_local(contained(task));
        }
        observers
    }

    pub fn log_access(&self, log: AccessLog) {
        let dropped = &self.counts.lines_dropped;
        let batches = self.subscribe(Interest::Every, access_log::MAX_UNWRITTEN_LINES, dropped);
        let task = log.run(batches, dropped.clone());
        self.tasks.borrow_mut().spawn_local(contained(task));
    }

    /// Returns when every request so far has been written and exported.
    pub async fn finish(&self) {
        self.is_finishing.send_replace(true);
        let mut tasks = self.tasks.take();
        // Not `join_all`, which would repeat a task's panic.
        let _ = timeout(FLUSH_LIMIT, async { while tasks.join_next().await.is_some() {} }).await;
    }

    fn subscribe(&self, interest: Interest, capacity: usize, dropped: &Arc<AtomicU64>) -> Batches {
        let (observer, visits) = visit_channel(interest, capacity, dropped.clone());
        self.workers.tell(|| Order::Observe(observer.clone()));
        Batches::new(visits, self.is_finishing.subscribe())
    }
}
