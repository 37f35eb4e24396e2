//! Those who hear of requests from the workers: the access log and the export of spans.
//!
//! Each has a bounded channel of its own, so a slow one loses visits and holds up nobody.

mod access_log;
mod lines;

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::admin::page::{Labels, Page};
use super::otlp::{self, Exporter};
use crate::link::{Interest, Order, ServerTiming, Visit, Workers, visit_channel};
pub use access_log::AccessLog;
pub use lines::AccessFormat;

/// How long the last lines and spans may hold up the exit.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);
/// While a batch fills, its channel is read this often. In between, a worker wakes nobody.
const GATHER_GAP: Duration = Duration::from_millis(10);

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

#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub lines_dropped: Arc<AtomicU64>,
    pub spans_dropped: Arc<AtomicU64>,
    pub spans_exported: Arc<AtomicU64>,
}

/// One observer's end of its channel.
pub struct Batches {
    visits: mpsc::Receiver<Visit>,
    is_finishing: watch::Receiver<bool>,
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
            observers.tasks.borrow_mut().spawn_local(task);
        }
        observers
    }

    pub fn log_access(&self, log: AccessLog) {
        let dropped = &self.counts.lines_dropped;
        let batches = self.subscribe(Interest::Every, access_log::MAX_UNWRITTEN_LINES, dropped);
        let task = log.run(batches, dropped.clone());
        self.tasks.borrow_mut().spawn_local(task);
    }

    /// Returns when every request so far has been written and exported.
    pub async fn finish(&self) {
        self.is_finishing.send_replace(true);
        let _ = timeout(FLUSH_LIMIT, self.tasks.take().join_all()).await;
    }

    fn subscribe(&self, interest: Interest, capacity: usize, dropped: &Arc<AtomicU64>) -> Batches {
        let (observer, visits) = visit_channel(interest, capacity, dropped.clone());
        self.workers.tell(|| Order::Observe(observer.clone()));
        Batches { visits, is_finishing: self.is_finishing.subscribe() }
    }
}

impl Batches {
    /// Returns once there are `size` visits, or the first has waited for `delay`. `None` at the end.
    pub async fn next(&mut self, size: usize, delay: Duration) -> Option<Vec<Visit>> {
        let (mut batch, mut due) = (Vec::new(), None);
        loop {
            let room = size - batch.len();
            tokio::select! {
                biased;
                _ = self.visits.recv_many(&mut batch, room) => {}
                _ = self.is_finishing.wait_for(|it| *it) => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
            let (now, is_finishing) = (Instant::now(), self.is_finishing());
            let due = *due.get_or_insert(now + delay);
            if batch.len() == size || now >= due || is_finishing {
                return Some(batch).filter(|batch| !batch.is_empty());
            }
            sleep_until(due.min(now + GATHER_GAP)).await;
        }
    }

    pub fn is_finishing(&self) -> bool {
        *self.is_finishing.borrow()
    }
}

impl Collector for Counts {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        let only = |count: &AtomicU64| [(Labels::new(), count.load(Ordering::Relaxed))];
        page.counter(
            "fngate_access_log_dropped",
            "Lines that the access log could not write, or not in time",
            only(&self.lines_dropped),
        )?;
        page.counter(
            "fngate_traced_requests_exported",
            "Requests whose spans the collector took",
            only(&self.spans_exported),
        )?;
        page.counter(
            "fngate_traced_requests_dropped",
            "Requests whose spans the collector did not take, or not in time",
            only(&self.spans_dropped),
        )
    }
}
