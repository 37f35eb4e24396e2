//! The manager's rows in `/metrics`.

use std::fmt;
use std::rc::Rc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use tokio::sync::watch;

use super::context::Context;
use super::role::Role;
use crate::control::Metrics;
use crate::control::metrics::{Page, labels};
use crate::link;

pub fn register(metrics: &Metrics, context: &Rc<Context>, role: watch::Receiver<Role>) {
    let (etcd, context) = (context.etcd.clone(), context.clone());
    metrics.add_collector(Box::new(move |_| etcd.staleness()));
    metrics.add_collector(Box::new(move |_| {
        let mut counts = Counts {
            kills: context.tallies.kills.get(),
            failed_kills: context.tallies.failed_kills.count(),
            malformed: context.tallies.malformed.count(),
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
