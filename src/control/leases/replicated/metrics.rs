//! A replica's rows in `/metrics`.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use crate::control::etcd::Etcd;
use crate::control::metrics::{Labels, Metrics, Page};
use crate::lease::ownership::Calm;
use crate::link;

pub type SharedGauges = Rc<RefCell<Gauges>>;

#[derive(Clone, Copy, Debug)]
pub struct Gauges {
    pub calm: Calm,
    pub replicas: u64,
    pub partitions: u64,
    pub vacant: u64,
    pub losses: u64,
    pub repairs: u64,
}

#[derive(Debug)]
struct Scrape {
    gauges: Gauges,
    forwarded: u64,
}

impl Gauges {
    pub fn new(calm: Calm) -> Self {
        Self { calm, replicas: 0, partitions: 0, vacant: 0, losses: 0, repairs: 0 }
    }
}

pub fn publish(metrics: &Metrics, etcd: Etcd, gauges: SharedGauges) {
    metrics.add_collector(Box::new(move |_| etcd.staleness()));
    metrics.add_collector(Box::new(move |workers| {
        Box::new(Scrape {
            gauges: *gauges.borrow(),
            forwarded: workers.iter().map(|it| it.forwarded).sum(),
        })
    }));
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (mut page, gauges) = (Page(encoder), &self.gauges);
        let only = |value: u64| [(Labels::new(), value)];
        page.gauge(
            "fngate_replicas",
            "Replicas that have a session in etcd",
            only(gauges.replicas),
        )?;
        page.gauge(
            "fngate_replica_session_valid",
            "1 while this replica may create, renew and end leases",
            only(gauges.calm.is_valid(link::now()).into()),
        )?;
        page.gauge(
            "fngate_replica_partitions",
            "Partitions that this replica holds",
            only(gauges.partitions),
        )?;
        page.gauge(
            "fngate_replica_vacant_partitions",
            "Partitions that no replica owns",
            only(gauges.vacant),
        )?;
        page.counter(
            "fngate_replica_losses",
            "Times that this replica found its leases adopted",
            only(gauges.losses),
        )?;
        page.counter(
            "fngate_replica_repairs",
            "Lease records that etcd had lost or changed, and that were written again",
            only(gauges.repairs),
        )?;
        page.counter(
            "fngate_replica_forwarded",
            "Requests that were passed to the replica that owns their lease",
            only(self.forwarded),
        )
    }
}
