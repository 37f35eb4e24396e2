//! What the access log and the export of spans share: ended requests in batches, and counts of
//! those that were lost.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::metrics::{Labels, Page};
use crate::link::Visit;

/// While a batch fills, its channel is read this often. In between, a worker wakes nobody.
const GATHER_GAP: Duration = Duration::from_millis(10);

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

impl Batches {
    pub fn new(visits: mpsc::Receiver<Visit>, is_finishing: watch::Receiver<bool>) -> Self {
        Self { visits, is_finishing }
    }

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
