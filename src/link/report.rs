//! Messages to the control thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::mpsc;

use super::{LeaseReport, Parcel, Ticket};
use crate::fission::errors::ProxyError;
use crate::model::{Address, Failure, FunctionName, InstanceId, RouteKey, Verdict};

/// Incidents past this many unread ones are counted, not kept.
const MAX_UNREAD_INCIDENTS: usize = 4096;

/// What control must act on. Never dropped; their number is bounded by functions and connections.
#[derive(Debug)]
pub enum Report {
    /// From the owner of the function's queue, whenever the queue's length or the function's
    /// instances change while more instances could start.
    Demand {
        function: FunctionName,
        /// Requests for which no instance has a slot.
        waiting: u32,
        /// The highest [`Loan::serial`](super::Loan::serial) that the owner has had for this
        /// function, or 0. If control has lent a newer one, `waiting` is stale and another report
        /// follows unless the queue has emptied.
        newest_loan: u64,
    },
    /// One [`Loan`](super::Loan) of this instance has been dropped by everyone.
    Returned {
        function: FunctionName,
        instance: InstanceId,
    },
    /// A connection to this instance was refused. The request is being tried again.
    Unreachable {
        function: FunctionName,
        instance: InstanceId,
    },
    /// About a function whose instances come from Fission's executor.
    Executor(FunctionName, ExecutorReport),
    Lease(LeaseReport),
    /// For the successor.
    Parcel(Parcel),
    /// A worker's thread or one of its lasting tasks has ended, which only a bug can cause.
    WorkerLost,
}

#[derive(Debug)]
pub enum ExecutorReport {
    /// None of the function's lent instances has room for this request. Control answers with
    /// [`PeerOrder::Admit`](super::PeerOrder::Admit), and bounds the time until it does.
    Lookup { ticket: Ticket, request_id: String },
    /// That request no longer waits. An answer that crosses this is dropped, which returns its loan.
    Abandoned(Ticket),
    /// Connecting failed at once, or timed out as often as the ladder allows one address.
    Unreachable(InstanceId),
    /// Connecting timed out. Each request reports an instance once.
    TimedOut(InstanceId),
}

/// A failed request, for the log.
#[derive(Debug)]
pub struct Incident {
    pub failure: Failure,
    /// The client was answered in Fission's dialect.
    pub is_fission: bool,
    pub request_id: String,
    /// The method and the path, without the query. The client's own text: escape it.
    pub request: String,
    pub route: Option<RouteKey>,
    pub function: Option<FunctionName>,
    pub address: Option<Address>,
}

impl Incident {
    /// In the words that the client got.
    pub fn verdict(&self) -> Verdict {
        let native = self.failure.verdict();
        match ProxyError::of(self.failure).filter(|_| self.is_fission) {
            Some(error) => Verdict {
                status: error.status,
                component: error.component,
                reason: error.reason,
                ..native
            },
            None => native,
        }
    }
}

/// The sending side. It never blocks, so a stalled control thread stalls no worker.
#[derive(Clone, Debug)]
pub struct Reporter {
    reports: mpsc::UnboundedSender<Report>,
    incidents: mpsc::Sender<Incident>,
    dropped_incidents: Arc<AtomicU64>,
}

/// The receiving side, which control owns.
#[derive(Debug)]
pub struct Reports {
    pub reports: mpsc::UnboundedReceiver<Report>,
    pub incidents: mpsc::Receiver<Incident>,
    pub dropped_incidents: Arc<AtomicU64>,
}

pub fn report_channel() -> (Reporter, Reports) {
    let (report_sender, reports) = mpsc::unbounded_channel();
    let (incident_sender, incidents) = mpsc::channel(MAX_UNREAD_INCIDENTS);
    let dropped_incidents = Arc::<AtomicU64>::default();
    let reporter = Reporter {
        reports: report_sender,
        incidents: incident_sender,
        dropped_incidents: dropped_incidents.clone(),
    };
    (reporter, Reports { reports, incidents, dropped_incidents })
}

impl Reporter {
    pub fn send(&self, report: Report) {
        // Control stops listening only when the process is about to exit.
        let _ = self.reports.send(report);
    }

    /// `describe` runs only if there is room.
    pub fn incident(&self, describe: impl FnOnce() -> Incident) {
        match self.incidents.try_reserve() {
            Ok(place) => place.send(describe()),
            Err(_) => _ = self.dropped_incidents.fetch_add(1, Ordering::Relaxed),
        }
    }
}
