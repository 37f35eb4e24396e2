//! `/api/status`, `/api/functions` and `/api/routes`. They are filtered, sorted and written off the
//! control thread, since they may have a hundred thousand entries.

use std::cmp::Reverse;
use std::net::SocketAddr;

use serde::Serialize;
use serde_json::json;

use super::Admin;
use super::reply::{Problem, Reply, json_reply};
use super::window::{Parameters, Window};
use crate::control::off_thread;
use crate::control::stage::Stage;
use crate::control::view::{FunctionView, InstanceState, Query};
use crate::link::{self, FunctionStats, Histogram, Order};
use crate::model::{Listener, Route, Tick};

/// What does not change while the gateway runs.
pub struct About {
    pub listen: SocketAddr,
    pub driver: String,
    pub started: Tick,
}

#[derive(Clone, Copy)]
enum Sort {
    Name,
    Requests,
    Errors,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    view: FunctionView,
    #[serde(flatten)]
    traffic: Traffic,
}

/// Counted since the gateway started.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Traffic {
    in_flight: u64,
    queued: u64,
    requests: u64,
    errors: u64,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
    latency_counts: [u64; Histogram::BOUNDS_MICROS.len() + 1],
}

impl Admin {
    pub(super) async fn status(&self, query: Parameters<'_>) -> Result<Reply, Problem> {
        let (window, sort) = (query.window()?, Sort::of(query)?);
        let scrape = self.scrape(&self.workers.ask(Order::Stats).await).await?;
        let mut status = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "stage": match self.stage.get() {
                Stage::Loading => "loading",
                Stage::Serving if self.is_router_loading.get() => "loading",
                Stage::Serving | Stage::Settling | Stage::Frozen => "serving",
                Stage::Left | Stage::Draining => "draining",
            },
            "uptimeMs": link::now().since(self.about.started).as_millis() as u64,
            "listen": self.about.listen,
            "workers": self.workers.mailboxes().len(),
            "io": self.about.driver,
            "configStale": scrape.reloads.stale,
            "connections": scrape.connections,
            "leases": scrape.leases.live,
            "latencyBoundsMs": Histogram::BOUNDS_MICROS.map(millis),
            "failures": self.failures.borrow().newest_first(),
        });
        listing(move || {
            let (mut all, mut instances) = (FunctionStats::default(), 0);
            for (view, stats) in &scrape.functions {
                all.merge(stats);
                let is_ready = |state| state == InstanceState::Ready;
                instances += view.instances.iter().filter(|it| is_ready(it.state)).count();
            }
            status["traffic"] = json!(Traffic::of(&all));
            status["readyInstances"] = instances.into();
            status["functionCount"] = scrape.functions.len().into();
            let (matched, entries) = select(scrape.functions, &window, sort);
            status["functions"] = json!(entries);
            (matched, status)
        })
        .await
    }

    pub(super) async fn functions(&self, query: Parameters<'_>) -> Result<Reply, Problem> {
        let (window, sort) = (query.window()?, Sort::of(query)?);
        let scrape = self.scrape(&self.workers.ask(Order::Stats).await).await?;
        listing(move || select(scrape.functions, &window, sort)).await
    }

    pub(super) async fn routes(&self, query: Parameters<'_>) -> Result<Reply, Problem> {
        let (window, mut routes) = (query.window()?, self.ask(Query::Routes).await?);
        listing(move || {
            routes.retain(|route| {
                let mut functions = route.targets.iter().map(|it| &it.function);
                window.admits(&route.key)
                    || functions.any(|name| window.admits(name))
                    || route.trigger.iter().any(|it| window.admits(&it.label))
            });
            let matched = routes.len();
            let entries = window.cut(routes).map(|route| describe(&route));
            (matched, entries.collect::<Vec<_>>())
        })
        .await
    }
}

fn select(
    mut functions: Vec<(FunctionView, FunctionStats)>,
    window: &Window,
    sort: Sort,
) -> (usize, Vec<Entry>) {
    functions.retain(|(view, _)| window.admits(&view.name));
    // They come in the order of their names, which settles ties.
    functions.sort_by_cached_key(|(_, stats)| match sort {
        Sort::Name => Reverse(0),
        Sort::Requests => Reverse(ended(stats, 0) + stats.in_flight),
        Sort::Errors => Reverse(ended(stats, 500)),
    });
    let matched = functions.len();
    let entries =
        window.cut(functions).map(|(view, stats)| Entry { view, traffic: Traffic::of(&stats) });
    (matched, entries.collect())
}

fn describe(route: &Route) -> serde_json::Value {
    let to: Vec<_> = (route.targets.iter())
        .map(|it| json!({"function": it.function, "weight": it.weight}))
        .collect();
    let mut entry =
        json!({"route": route.key, "to": to, "strip": route.strip > 0, "probe": route.probe});
    if let Some(trigger) = &route.trigger {
        entry["trigger"] = json!({
            "methods": route.pattern.methods.to_string(),
            "host": String::from_utf8_lossy(&route.pattern.host),
            "path": trigger.label,
            "internal": trigger.listener == Listener::Internal,
        });
    }
    entry
}

/// `make` also tells how many entries matched, in or out of the window.
async fn listing<T: Serialize + Send + 'static>(
    make: impl FnOnce() -> (usize, T) + Send + 'static,
) -> Result<Reply, Problem> {
    let (matched, entries) = off_thread(make).await;
    let mut reply = json_reply(entries).await?;
    reply.headers_mut().insert("x-total-count", matched.into());
    Ok(reply)
}

impl Traffic {
    fn of(stats: &FunctionStats) -> Self {
        let quantile = |share| stats.latency.quantile_micros(share).map(millis);
        Self {
            in_flight: stats.in_flight,
            queued: stats.queued,
            requests: ended(stats, 0),
            errors: ended(stats, 500),
            p50_ms: quantile(0.5),
            p99_ms: quantile(0.99),
            latency_counts: stats.latency.counts,
        }
    }
}

fn ended(stats: &FunctionStats, least_status: u16) -> u64 {
    let statuses = stats.statuses.iter().filter(|it| it.0 >= least_status);
    statuses.map(|(_, count)| count).sum()
}

fn millis(micros: u64) -> f64 {
    micros as f64 / 1000.0
}

impl Sort {
    fn of(query: Parameters) -> Result<Self, Problem> {
        let sort = query.read("sort", "name, requests or errors", |text| match text {
            "name" => Some(Self::Name),
            "requests" => Some(Self::Requests),
            "errors" => Some(Self::Errors),
            _ => None,
        })?;
        Ok(sort.unwrap_or(Self::Name))
    }
}
