//! The Fission router's metrics under their own names, labels and buckets.

use std::collections::HashMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use super::kubernetes::Counts;
use super::metrics::{Labels, Page, labels};
use crate::fission::grants::Counters;
use crate::link::{Histogram, RouterStats, Series, SeriesKey, WorkerStats};

const BUCKETS_MICROS: [u64; 11] = [
    5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000,
    10_000_000,
];

#[derive(Debug)]
pub struct RouterScrape {
    pub calls: RouterStats,
    pub cluster: Option<Counts>,
    pub executor: Option<Counters>,
    pub wants_slices: bool,
    pub endpoint_lb: bool,
    pub feature_failures: u64,
}

impl RouterScrape {
    pub fn merge(workers: &[WorkerStats]) -> RouterStats {
        let mut series = HashMap::<&SeriesKey, Series>::new();
        let mut merged = RouterStats::default();
        for WorkerStats { router, .. } in workers {
            for (key, more) in &router.series {
                series.entry(key).or_default().merge(more);
            }
            merged.failures.merge(&router.failures);
            merged.index_hits += router.index_hits;
            merged.deployment_picks += router.deployment_picks;
        }
        merged.series = series.into_iter().map(|(key, it)| (key.clone(), it)).collect();
        merged
    }

    /// Each function series, with its status.
    fn function_series(&self) -> impl Iterator<Item = (Labels, u16, &Histogram)> {
        self.calls.series.iter().flat_map(|(key, series)| {
            let rows = series.latency.iter();
            rows.filter_map(move |((method, status), latency)| {
                let SeriesKey::Calls { namespace, name, version, path } = key else {
                    return None;
                };
                let labels = labels([
                    ("function_namespace", namespace),
                    ("function_name", name),
                    ("function_version", version),
                    ("path", path),
                    ("method", method),
                    ("code", &status.to_string()),
                ]);
                Some((labels, *status, latency))
            })
        })
    }

    fn http_series(&self) -> impl Iterator<Item = (&str, &Series)> {
        self.calls.series.iter().filter_map(|(key, series)| match key {
            SeriesKey::Http { path } => Some((&**path, series)),
            SeriesKey::Calls { .. } => None,
        })
    }

    fn encode_functions(&self, page: &mut Page) -> fmt::Result {
        let count = |(labels, _, latency): (_, _, &Histogram)| (labels, latency.count());
        let calls = self.function_series().map(count);
        page.counter("fission_function_calls", "Calls of functions", calls)?;
        let errors = self.function_series().filter(|it| it.1 >= 400).map(count);
        let help = "Calls that ended with a status of 400 or more";
        page.counter("fission_function_errors", help, errors)?;
        let times = self.function_series().map(|(labels, _, latency)| (labels, latency.clone()));
        let help = "Time to the head of the reply, the function's own included";
        page.histogram("fission_function_overhead_seconds", help, &BUCKETS_MICROS, times)?;
        let failures = self.calls.failures.iter().map(|((component, reason), count)| {
            (labels([("component", component), ("reason", reason)]), count)
        });
        let help = "Calls that the router failed, by who was at fault and why";
        page.counter("fission_invocation_failures", help, failures)
    }

    fn encode_requests(&self, page: &mut Page) -> fmt::Result {
        let requests = self.http_series().flat_map(|(path, series)| {
            series.latency.iter().map(move |((method, status), latency)| {
                let code = &*status.to_string();
                let labels = labels([("path", path), ("method", method), ("code", code)]);
                (labels, latency.count())
            })
        });
        page.counter("http_requests", "Requests on the public listener", requests)?;

        let times = self.http_series().flat_map(|(path, series)| {
            let mut by_method = HashMap::<&str, Histogram>::new();
            for ((method, _), latency) in &series.latency {
                by_method.entry(method).or_default().merge(latency);
            }
            let rows = by_method.into_iter();
            rows.map(move |(method, it)| (labels([("path", path), ("method", method)]), it))
        });
        let help = "Time to the end of the reply";
        page.histogram("http_requests_duration_seconds", help, &BUCKETS_MICROS, times)?;

        let in_flight = self.http_series().flat_map(|(path, series)| {
            let rows = series.in_flight.iter();
            rows.map(move |(method, count)| (labels([("path", path), ("method", method)]), count))
        });
        page.gauge("http_requests_in_flight", "Requests begun and not ended", in_flight)
    }

    fn encode_cluster(&self, page: &mut Page, counts: &Counts) -> fmt::Result {
        let routes = [("public", counts.public), ("internal", counts.internal)];
        let routes = routes.map(|(it, count)| (labels([("listener", it)]), count as u64));
        page.gauge("fission_router_routes", "Triggers and functions served", routes)?;

        let applies = &counts.applies;
        let results = [
            ("no_change", applies.no_change),
            ("handler_swapped", applies.handler_swapped),
            ("shape_changed", applies.shape_changed),
            ("rejected", applies.rejected),
        ];
        let results = results.map(|(result, count)| (labels([("result", result)]), count));
        let help = "Objects applied to the route table";
        page.counter("fission_router_route_table_applies", help, results)?;

        let rebuilds =
            [("public", applies.public_rebuilds), ("internal", applies.internal_rebuilds)];
        let rebuilds = rebuilds
            .map(|(it, count)| (labels([("listener", it), ("reason", "shape_change")]), count));
        let help = "Batches that added, moved or removed routes";
        page.counter("fission_router_mux_rebuilds", help, rebuilds)?;

        #[rustfmt::skip]
        let counters = [
            ("mux_materialize_failures", "Feature configs that were refused", self.feature_failures),
            ("route_resync_drift", "Deletions that only a new list showed", counts.drift),
            ("route_resync_failures", "Lists and watches that failed", counts.watch_failures),
        ];
        plain_counters(page, counters)?;
        let help =
            "Since the quietest watch heard from the API server; at most 20 when all is well";
        let silence = [(Labels::new(), counts.silence.as_secs())];
        page.gauge("fngate_cluster_silence_seconds", help, silence)
    }

    fn encode_executor(&self, page: &mut Page, counters: &Counters) -> fmt::Result {
        let hits = counters.hits + self.calls.index_hits;
        let picks = self.calls.deployment_picks * u64::from(self.endpoint_lb);
        #[rustfmt::skip]
        plain_counters(page, [
            ("tap_flush_errors", "Batches of taps that failed", counters.tap_errors),
            ("tap_flush_notfound", "Batches with an unknown address", counters.taps_not_found),
            ("endpointcache_hits", "Requests admitted from the index", hits),
            ("endpointcache_misses", "Requests that the index had no pod for", counters.misses),
            ("endpointcache_endpointlb_picks", "Requests sent to a Deployment's pod", picks),
            ("endpointcache_quarantines", "Pods set aside", counters.quarantines),
            ("endpointcache_dial_timeout_strikes", "Connect timeouts of pods", counters.strikes),
        ])?;
        let fallbacks = counters.fallbacks().map(|(it, count)| (labels([("reason", it)]), count));
        let help = "Requests that went to the executor instead";
        page.counter("fission_router_endpointcache_fallbacks", help, fallbacks)?;
        let size = [(Labels::new(), counters.indexed_functions as u64)];
        page.gauge("fission_router_endpointcache_size", "Functions indexed", size)?;
        let switch = |is_on| if is_on { "on" } else { "off" };
        let mode = labels([
            ("requested", switch(self.wants_slices)),
            ("effective", switch(counters.is_indexing)),
            ("endpoint_lb", &self.endpoint_lb.to_string()),
        ]);
        page.gauge("fission_router_endpointcache_mode", "Always 1", [(mode, 1)])
    }
}

fn plain_counters<const N: usize>(page: &mut Page, all: [(&str, &str, u64); N]) -> fmt::Result {
    all.into_iter().try_for_each(|(name, help, count)| {
        page.counter(&format!("fission_router_{name}"), help, [(Labels::new(), count)])
    })
}

impl Collector for RouterScrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        self.encode_functions(&mut page)?;
        self.encode_requests(&mut page)?;
        if let Some(counts) = &self.cluster {
            self.encode_cluster(&mut page, counts)?;
        }
        if let Some(counters) = &self.executor {
            self.encode_executor(&mut page, counters)?;
        }
        Ok(())
    }
}
