//! How far each watch can be trusted.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::link;
use crate::model::Tick;

pub struct Freshness {
    pub prefix: String,
    confirmed_at: Cell<Tick>,
    /// etcd is known to have come this far. If it shows less, it has been restored from a backup.
    pub newest_revision: Cell<i64>,
}

#[derive(Default)]
pub struct Watches(RefCell<Vec<Weak<Freshness>>>);

impl Freshness {
    pub fn confirm(&self, revision: i64) {
        self.confirmed_at.set(link::now());
        self.newest_revision.update(|newest| newest.max(revision));
    }
}

impl Watches {
    pub fn add(&self, prefix: &str) -> Rc<Freshness> {
        let freshness = Rc::new(Freshness {
            prefix: prefix.to_owned(),
            confirmed_at: Cell::new(link::now()),
            newest_revision: Cell::new(0),
        });
        let mut watches = self.0.borrow_mut();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Rc::downgrade(&freshness));
        freshness
    }

    /// So that the loss of this write is noticed, though no watch covers its keys.
    pub fn note_write(&self, revision: i64) {
        for watch in self.0.borrow().iter().filter_map(Weak::upgrade) {
            watch.newest_revision.update(|newest| newest.max(revision));
        }
    }

    pub fn staleness(&self) -> Box<dyn Collector> {
        let (watches, now) = (self.0.borrow(), link::now());
        let watches = watches.iter().filter_map(Weak::upgrade);
        let ages = watches.map(|it| (it.prefix.clone(), now.since(it.confirmed_at.get())));
        Box::new(Staleness(ages.collect()))
    }
}

#[derive(Debug)]
struct Staleness(Vec<(String, Duration)>);

impl Collector for Staleness {
    fn encode(&self, mut page: DescriptorEncoder) -> std::fmt::Result {
        let name = "fngate_etcd_watch_staleness_seconds";
        let help = "Time since etcd last confirmed our view of the keys under a prefix.";
        let mut family = page.encode_descriptor(name, help, None, MetricType::Gauge)?;
        self.0.iter().try_for_each(|(prefix, age)| {
            let labels = [("prefix", prefix.as_str())];
            let mut series = family.encode_family(&labels)?;
            series.encode_gauge(&age.as_secs_f64())
        })
    }
}
