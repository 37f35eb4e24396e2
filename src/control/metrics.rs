//! Where each part of control offers its metrics, and how it writes them from plain counts.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::link::{Histogram, WorkerStats};

/// Turns the workers' counts, and its own, into further metrics for one scrape.
type MakeCollector = Box<dyn Fn(&[WorkerStats]) -> Box<dyn Collector>>;

#[derive(Clone, Default)]
pub struct Metrics(Rc<RefCell<Vec<MakeCollector>>>);

impl Metrics {
    /// `make` is called at each scrape. The names of its metrics get no prefix.
    pub fn add_collector(&self, make: MakeCollector) {
        self.0.borrow_mut().push(make);
    }

    pub fn collect(&self, workers: &[WorkerStats]) -> Vec<Box<dyn Collector>> {
        self.0.borrow().iter().map(|make| make(workers)).collect()
    }
}

pub type Labels = Vec<(&'static str, String)>;

pub struct Page<'a>(pub DescriptorEncoder<'a>);

impl Page<'_> {
    pub fn counter(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        self.family(MetricType::Counter, name, help, series)
    }

    pub fn gauge(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        self.family(MetricType::Gauge, name, help, series)
    }

    /// `bounds_micros` are some of [`Histogram::BOUNDS_MICROS`].
    pub fn histogram(
        &mut self,
        name: &str,
        help: &str,
        bounds_micros: &[u64],
        series: impl IntoIterator<Item = (Labels, Histogram)>,
    ) -> fmt::Result {
        let mut family = (self.0).encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (labels, times) in series {
            let bounds = bounds_micros.iter().copied().map(seconds).chain([f64::MAX]);
            let mut buckets: Vec<_> = bounds.map(|bound| (bound, 0)).collect();
            let own_bounds = Histogram::BOUNDS_MICROS.into_iter().chain([u64::MAX]);
            for (own, count) in own_bounds.zip(times.counts) {
                buckets[bounds_micros.partition_point(|&bound| bound < own)].1 += count;
            }
            let sum = seconds(times.sum_micros);
            let mut series = family.encode_family(&labels)?;
            series.encode_histogram::<NoLabelSet>(sum, times.count(), &buckets, None)?;
        }
        Ok(())
    }

    fn family(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        let write = |encoder: &mut MetricEncoder, value: u64| match kind {
            MetricType::Counter => encoder.encode_counter::<NoLabelSet, _, u64>(&value, None),
            _ => encoder.encode_gauge(&value),
        };
        series.into_iter().try_for_each(|(labels, value)| match labels.is_empty() {
            true => write(&mut family, value),
            false => write(&mut family.encode_family(&labels)?, value),
        })
    }
}

pub fn labels<const N: usize>(all: [(&'static str, &str); N]) -> Labels {
    all.map(|(name, value)| (name, value.to_owned())).into()
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}
