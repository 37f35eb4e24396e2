//! What is counted, and the warnings that go with it.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use tokio::sync::watch;
use tracing::warn;

use super::{Context, Role};
use crate::control::Metrics;
use crate::control::metrics::{Page, labels};
use crate::link;
use crate::model::Tick;

/// Beyond this many warnings of one kind in [`WARNING_WINDOW`], mishaps are only counted.
const WARNINGS_PER_WINDOW: u32 = 20;
const WARNING_WINDOW: Duration = Duration::from_secs(10);
const MAX_SHOWN_BYTES: usize = 256;

#[derive(Default)]
pub struct Tallies {
    pub kills: Cell<u64>,
    pub failed_kills: Mishaps,
    pub malformed: Mishaps,
}

#[derive(Default)]
pub struct Mishaps {
    count: Cell<u64>,
    /// When the window ends, and how many warnings it has had.
    window: Cell<(Tick, u32)>,
}

impl Mishaps {
    /// `subject` is a key or an id, and may be anything.
    pub fn report(&self, subject: &[u8], what: impl fmt::Display) {
        self.count.update(|count| count + 1);
        let (end, warnings) = match (self.window.get(), link::now()) {
            ((end, warnings), now) if now < end => (end, warnings),
            (_, now) => (now + WARNING_WINDOW, 0),
        };
        if warnings < WARNINGS_PER_WINDOW {
            self.window.set((end, warnings + 1));
            let subject = String::from_utf8_lossy(&subject[..subject.len().min(MAX_SHOWN_BYTES)]);
            warn!(subject = &*subject, "{what}");
        }
    }
}

pub fn register(metrics: &Metrics, context: &Rc<Context>, role: watch::Receiver<Role>) {
    let (etcd, context) = (context.etcd.clone(), context.clone());
    metrics.add_collector(Box::new(move |_| etcd.staleness()));
    metrics.add_collector(Box::new(move |_| {
        let mut counts = Counts {
            kills: context.tallies.kills.get(),
            failed_kills: context.tallies.failed_kills.count.get(),
            malformed: context.tallies.malformed.count.get(),
            ..Counts::default()
        };
        if let Role::Owner(owner, _) = &*role.borrow() {
            let ledger = owner.ledger.borrow();
            counts.owner = ledger.is_authorized(link::now()).into();
            counts.leases = ledger.leases() as u64;
            counts.pending_kills = ledger.pending_kills() as u64;
        }
        Box::new(counts)
    }));
}

#[derive(Debug, Default)]
struct Counts {
    owner: u64,
    leases: u64,
    pending_kills: u64,
    kills: u64,
    failed_kills: u64,
    malformed: u64,
}

impl Collector for Counts {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (mut page, one) = (Page(encoder), |value| [(Vec::new(), value)]);
        let help = "Whether this replica owns the leases, and may act on them.";
        page.gauge("fngate_yuanrong_owner", help, one(self.owner))?;
        let help = "Leases that this replica owns.";
        page.gauge("fngate_yuanrong_leases", help, one(self.leases))?;
        let help = "Ended leases whose job has not been killed yet.";
        let pending = one(self.pending_kills);
        page.gauge("fngate_yuanrong_pending_kills", help, pending)?;
        let kills = [("ok", self.kills), ("failed", self.failed_kills)];
        let kills = kills.map(|(outcome, count)| (labels([("outcome", outcome)]), count));
        page.counter("fngate_yuanrong_kills", "Attempts to kill a job.", kills)?;
        let help = "Events, snapshots, records, instances and Pats that were skipped.";
        page.counter("fngate_yuanrong_malformed", help, one(self.malformed))
    }
}
