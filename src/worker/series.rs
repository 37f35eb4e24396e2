//! One worker's counts for Fission's metrics. They outlive the routes that feed them, because
//! the canary controller reads differences and a route is replaced at every step of a rollout.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use crate::fission::errors::ProxyError;
use crate::link::{RouterStats, Series, SeriesKey, Tally};
use crate::model::{ExecutorKind, Tick};

/// A series that no route has held for this long is dropped.
const RETENTION: Duration = Duration::from_secs(3600);

pub type SharedSeries = Rc<RefCell<Series>>;

#[derive(Default)]
pub struct RouterCounts {
    /// With the time when each was last known to be in use.
    series: RefCell<HashMap<SeriesKey, (SharedSeries, Tick)>>,
    failures: RefCell<Tally<(&'static str, &'static str)>>,
    index_hits: Cell<u64>,
    deployment_picks: Cell<u64>,
}

impl RouterCounts {
    pub fn series(&self, key: SeriesKey, now: Tick) -> SharedSeries {
        let mut all = self.series.borrow_mut();
        let (series, used) = all.entry(key).or_default();
        *used = now;
        series.clone()
    }

    pub fn count_failure(&self, error: ProxyError) {
        self.failures.borrow_mut().add((error.component, error.reason), 1);
    }

    /// A request was admitted without asking control.
    #[inline]
    pub fn count_pick(&self, kind: ExecutorKind) {
        let count = if kind == ExecutorKind::Deployment {
            &self.deployment_picks
        } else {
            &self.index_hits
        };
        count.update(|count| count + 1);
    }

    pub fn snapshot(&self, now: Tick) -> RouterStats {
        let mut all = self.series.borrow_mut();
        all.retain(|_, (series, used)| {
            if Rc::strong_count(series) > 1 {
                *used = now;
            }
            now < *used + RETENTION
        });
        RouterStats {
            series: all
                .iter()
                .map(|(key, (series, _))| (key.clone(), series.borrow().clone()))
                .collect(),
            failures: self.failures.borrow().clone(),
            index_hits: self.index_hits.get(),
            deployment_picks: self.deployment_picks.get(),
        }
    }
}
