//! `/metrics`: the workers' counts and control's, merged for one scrape.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::registry::Registry;

use crate::control::metrics::{self, Labels, Page};
use crate::control::view::{
    FunctionView, InstanceState, LeaseCounts, ProcessCounts, ReloadCounts, Status,
};
use crate::link::{FunctionStats, Histogram, Tally, WorkerStats};
use crate::model::{Failure, FunctionName};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug)]
pub struct Scrape {
    pub functions: Vec<(FunctionView, FunctionStats)>,
    pub reloads: ReloadCounts,
    pub leases: LeaseCounts,
    lease_renewals: u64,
    pub connections: u64,
    connections_accepted: u64,
    refusals: Tally<Failure>,
    dropped_log_lines: u64,
}

impl Scrape {
    pub fn new(status: Status, workers: &[WorkerStats], dropped_log_lines: u64) -> Self {
        let mut merged = BTreeMap::<FunctionName, FunctionStats>::new();
        let mut refusals = Tally::default();
        for worker in workers {
            refusals.merge(&worker.refusals);
            for (name, stats) in &worker.functions {
                merged.entry(name.clone()).or_default().merge(stats);
            }
        }
        let functions = status.functions.into_iter().map(|view| {
            let stats = merged.remove(&view.name).unwrap_or_default();
            (view, stats)
        });
        Self {
            functions: functions.collect(),
            reloads: status.reloads,
            leases: status.leases,
            lease_renewals: workers.iter().map(|it| it.lease_renewals).sum(),
            connections: workers.iter().map(|it| it.connections).sum(),
            connections_accepted: workers.iter().map(|it| it.connections_accepted).sum(),
            refusals,
            dropped_log_lines,
        }
    }

    pub fn render(mut self, others: Vec<Box<dyn Collector>>) -> Result<String, fmt::Error> {
        // These have Fission's metrics, and there may be many thousands that nobody calls.
        self.functions.retain(|(view, _)| view.kind != "executor");
        let mut registry = Registry::default();
        registry.sub_registry_with_prefix("fngate").register_collector(Box::new(self));
        others.into_iter().for_each(|other| registry.register_collector(other));
        let mut page = String::new();
        text::encode(&mut page, &registry).map(|()| page)
    }

    fn encode_requests(&self, page: &mut Page) -> fmt::Result {
        let functions = || self.functions.iter();
        let statuses = functions().flat_map(|(view, stats)| {
            let counts = stats.statuses.iter();
            counts.map(|(code, count)| (labels(view, [("code", &code.to_string())]), count))
        });
        page.counter(
            "requests",
            "Requests that have ended, by status; 499 if the client left first",
            statuses,
        )?;

        let failures = functions().map(|(view, stats)| (&*view.name, &stats.failures));
        let failures = failures.chain([("", &self.refusals)]).flat_map(|(function, tally)| {
            tally.iter().map(move |(failure, count)| {
                let verdict = failure.verdict();
                let labels = [
                    ("function", function),
                    ("component", verdict.component),
                    ("reason", verdict.reason),
                ];
                (metrics::labels(labels), count)
            })
        });
        page.counter(
            "failures",
            "Requests that the gateway failed or cut, by who was at fault and why",
            failures,
        )?;

        let in_flight = functions().map(|(view, stats)| (labels(view, []), stats.in_flight));
        page.gauge(
            "requests_in_flight",
            "Requests begun and not ended, queued ones included",
            in_flight,
        )?;
        let queued = functions().map(|(view, stats)| (labels(view, []), stats.queued));
        page.gauge("requests_queued", "Requests that wait for an instance", queued)?;

        let help = "Time from the head of a request to the head of its reply";
        let times = functions().filter(|(_, stats)| stats.latency.count() > 0);
        let times = times.map(|(view, stats)| (labels(view, []), stats.latency.clone()));
        page.histogram("request_duration_seconds", help, &Histogram::BOUNDS_MICROS, times)
    }

    fn encode_instances(&self, page: &mut Page) -> fmt::Result {
        let views = || self.functions.iter().map(|(view, _)| view);
        let instances = views().flat_map(|view| {
            InstanceState::ALL.map(|state| {
                let count = view.instances.iter().filter(|it| it.state == state).count();
                (labels(view, [("state", state.into())]), count as u64)
            })
        });
        page.gauge("instances", "Instances, by state", instances)?;
        let counts = |pick: fn(ProcessCounts) -> u64| {
            views().filter_map(move |view| Some((labels(view, []), pick(view.counts?))))
        };
        page.counter("instance_starts", "Starts begun", counts(|it| it.starts))?;
        page.counter(
            "instance_start_failures",
            "Starts that never became ready",
            counts(|it| it.start_failures),
        )?;
        page.counter(
            "instance_crashes",
            "Ready instances that exited or stopped listening",
            counts(|it| it.crashes),
        )
    }

    fn encode_leases(&self, page: &mut Page) -> fmt::Result {
        let counts = self.leases;
        page.gauge("leases", "Leases that live", only(counts.live))?;
        page.counter("leases_granted", "Leases created", only(counts.created))?;
        page.counter("lease_renewals", "Renewals by PUT", only(self.lease_renewals))?;
        let ends = [("expired", counts.expired), ("deleted", counts.deleted)];
        page.counter("leases_ended", "Leases whose end is durable", by("reason", ends))?;
        page.gauge("lease_cleanups", "Ended leases not yet cleaned up", only(counts.cleaning))?;
        page.counter("lease_hook_failures", "Failed calls to onEnd", only(counts.hook_failures))?;
        let commits = [("ok", counts.commits), ("failed", counts.commit_failures)];
        page.counter("lease_commits", "Commits to the lease store", by("result", commits))?;
        page.gauge(
            "lease_store_failing",
            "1 while commits fail",
            only(counts.store_is_failing.into()),
        )
    }

    fn encode_gateway(&self, page: &mut Page) -> fmt::Result {
        page.gauge("connections", "Open client connections", only(self.connections))?;
        page.counter(
            "connections_accepted",
            "Client connections accepted",
            only(self.connections_accepted),
        )?;
        let reloads = [("applied", self.reloads.applied), ("rejected", self.reloads.rejected)];
        page.counter("config_reloads", "Changes to the config's files", by("result", reloads))?;
        page.gauge(
            "config_stale",
            "1 while the files are broken and an older config runs",
            only(self.reloads.stale.into()),
        )?;
        page.counter(
            "log_lines_dropped",
            "Log lines lost because standard error was not read",
            only(self.dropped_log_lines),
        )?;
        let version = metrics::labels([("version", env!("CARGO_PKG_VERSION"))]);
        page.gauge("build_info", "Always 1", [(version, 1)])
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        self.encode_requests(&mut page)?;
        self.encode_instances(&mut page)?;
        self.encode_leases(&mut page)?;
        self.encode_gateway(&mut page)
    }
}

fn only(value: u64) -> [(Labels, u64); 1] {
    [(Labels::new(), value)]
}

fn by(label: &'static str, counts: [(&str, u64); 2]) -> [(Labels, u64); 2] {
    counts.map(|(value, count)| (metrics::labels([(label, value)]), count))
}

fn labels<const N: usize>(function: &FunctionView, more: [(&'static str, &str); N]) -> Labels {
    let all = [("function", &*function.name)].into_iter().chain(more);
    all.map(|(name, value)| (name, value.to_owned())).collect()
}
