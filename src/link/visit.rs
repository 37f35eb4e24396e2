//! An account of each request, for whoever has asked to observe them.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::mpsc;

use crate::model::{Failure, FunctionName, Route, Target, Tick};
use crate::trace::{Sampler, Span};

/// A request that has ended.
#[derive(Debug)]
pub struct Visit {
    pub request_id: String,
    /// All zero if the gateway took no part in a trace.
    pub span: Span,
    /// The peer, or whom a trusted proxy spoke for.
    pub client: IpAddr,
    pub uses_tls: bool,
    /// The method and the path, without the query. The client's own text: escape it.
    pub request: String,
    /// With the index of the chosen target. `None` if it was bound for no function.
    pub route: Option<(Arc<Route>, usize)>,
    /// The authority of the last instance tried, or empty.
    pub instance: String,
    pub failed_attempts: u32,
    /// What the client got, or 499 if it left first.
    pub status: u16,
    pub failure: Option<Failure>,
    pub arrived: Tick,
    pub waits: Waits,
    /// When the reply's head came, or the failure.
    pub replied: Tick,
    pub ended: Tick,
}

/// How long a request had no instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waits {
    /// While the instance that then took it was starting.
    pub cold: Duration,
    pub queue: Duration,
}

impl Waits {
    /// What is left of the time to a reply's head.
    pub fn rest_of(self, latency: Duration) -> Duration {
        latency.saturating_sub(self.cold + self.queue)
    }
}

impl Visit {
    /// Both are empty if the head could not be read.
    pub fn method_and_path(&self) -> (&str, &str) {
        self.request.split_once(' ').unwrap_or_default()
    }

    pub fn route(&self) -> Option<&Route> {
        self.route.as_ref().map(|(route, _)| &**route)
    }

    pub fn target(&self) -> Option<&Target> {
        let (route, target) = self.route.as_ref()?;
        route.targets.get(*target)
    }

    pub fn function(&self) -> Option<&FunctionName> {
        self.target().map(|target| &target.function)
    }
}

/// Which requests an observer hears of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interest {
    Every,
    /// Those that this samples. With such an observer, workers take part in every trace.
    Traced(Sampler),
}

/// Which replies get a `Server-Timing` field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ServerTiming {
    /// None
    Off,
    /// Those to requests with `Fngate-Timing` that come straight from this machine
    #[default]
    Local,
    /// Those to any request with `Fngate-Timing`
    Asked,
    /// All
    Always,
}

/// The sending side. It never blocks.
#[derive(Clone, Debug)]
pub struct Observer {
    pub interest: Interest,
    visits: mpsc::Sender<Visit>,
    dropped: Arc<AtomicU64>,
}

/// Visits past `capacity` unread ones are not kept, but counted in `dropped`.
pub fn visit_channel(
    interest: Interest,
    capacity: usize,
    dropped: Arc<AtomicU64>,
) -> (Observer, mpsc::Receiver<Visit>) {
    let (visits, receiver) = mpsc::channel(capacity);
    let observer = Observer { interest, visits, dropped };
    (observer, receiver)
}

impl Observer {
    /// `describe` runs only if there is room.
    pub fn tell(&self, describe: impl FnOnce() -> Visit) {
        match self.visits.try_reserve() {
            Ok(place) => place.send(describe()),
            Err(_) => _ = self.dropped.fetch_add(1, Ordering::Relaxed),
        }
    }
}
