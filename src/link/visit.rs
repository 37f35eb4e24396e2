//! An account of each request, for whoever has asked to observe them.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::mpsc;

use crate::model::{Failure, Route, Tick};

/// Visits past this many unread ones are counted, not kept.
const MAX_UNREAD_VISITS: usize = 32_768;

/// A request that was bound for a function, and has ended.
#[derive(Debug)]
pub struct Visit {
    pub request_id: String,
    /// Zero if the request had no trace context.
    pub trace_id: u128,
    pub client: IpAddr,
    /// The method and the path, without the query. The client's own text: escape it.
    pub request: String,
    pub route: Arc<Route>,
    /// Which of the route's targets was chosen.
    pub target: usize,
    /// The authority of the last instance tried, or empty.
    pub instance: String,
    pub failed_attempts: u32,
    /// What the client got, or 499 if it left first.
    pub status: u16,
    pub failure: Option<Failure>,
    pub arrived: Tick,
    /// When the reply's head came, or the failure.
    pub replied: Tick,
    pub ended: Tick,
}

/// The sending side. It never blocks.
#[derive(Clone, Debug)]
pub struct Observer {
    visits: mpsc::Sender<Visit>,
    dropped: Arc<AtomicU64>,
}

#[derive(Debug)]
pub struct Visits {
    pub visits: mpsc::Receiver<Visit>,
    pub dropped: Arc<AtomicU64>,
}

pub fn visit_channel() -> (Observer, Visits) {
    let (sender, visits) = mpsc::channel(MAX_UNREAD_VISITS);
    let dropped = Arc::<AtomicU64>::default();
    (
        Observer {
            visits: sender,
            dropped: dropped.clone(),
        },
        Visits { visits, dropped },
    )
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
