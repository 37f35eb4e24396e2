//! Builds the parts of control from what the command line has opened, and joins them.

use std::cell::RefCell;
use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, spawn_local};
use tracing_appender::non_blocking::ErrorCounter;

use super::life::Life;
use super::opening::Opening;
use super::signals::Signals;
use crate::control::admin::{About, Admin, AdminToken};
use crate::control::extension::{Attachment, Extension, Source, no_extension};
use crate::control::files::Snapshot;
use crate::control::gateway::{Gateway, Inputs};
use crate::control::handover::Predecessor;
use crate::control::incidents;
use crate::control::leases::Replication;
use crate::control::local::Local;
use crate::control::metrics::Metrics;
use crate::control::observe::{Observation, Observers};
use crate::control::outbox::Outbox;
use crate::control::panics::contained;
use crate::control::records::{Records, Retention};
use crate::control::state::StateDir;
use crate::link::{self, Handover, Order, Reporter, Reports, Workers};

/// All that the command line has opened and started.
pub struct Setup {
    pub snapshot: Option<Snapshot>,
    /// Without it, no file is written and no local process can start.
    pub state: Option<StateDir>,
    pub public: TcpListener,
    pub admin: Option<TcpListener>,
    pub admin_token: Option<AdminToken>,
    pub workers: Workers,
    /// Which I/O driver the workers use, and why.
    pub driver: String,
    pub reporter: Reporter,
    pub reports: Reports,
    pub drain: Duration,
    pub dropped_log_lines: ErrorCounter,
    pub extension: Option<Extension>,
    /// The extension gets instances from Fission's executor.
    pub has_executor: bool,
    pub observation: Observation,
    pub retention: Retention,
    pub replication: Option<Replication>,
}

impl Setup {
    pub(super) fn wire(self) -> io::Result<(Life, Opening)> {
        let (signals, hangup) = (Signals::new()?, signal(SignalKind::hangup())?);
        let (workers, listen) = (self.workers, self.public.local_addr()?);
        let predecessor = Predecessor::find()?;
        if predecessor.is_some() {
            workers.tell(|| Order::Handover(Handover::Awaited));
        }

        let (query_sender, queries) = mpsc::channel(16);
        let (reload_sender, reloads) = mpsc::channel(1);
        let (batch_sender, batches) = mpsc::channel(1);
        let (notice_sender, notices) = mpsc::unbounded_channel();
        let (borrowed_sender, borrowed) = mpsc::unbounded_channel();
        let Reports { reports, incidents, dropped_incidents } = self.reports;
        let inputs = Inputs { borrowed, reports, queries, reloads, batches };
        let logs = self.state.as_ref().map(StateDir::all_logs);
        let records = Records::start(self.state.as_ref(), self.retention, &workers)?;
        let outbox = Outbox::new(workers.clone(), self.reporter.clone());
        let local = Local::new(self.state)?;
        let mut gateway = Gateway::new(inputs, listen, local, outbox, notice_sender);
        gateway.has_executor = self.has_executor;

        let observers = Rc::new(Observers::start(workers.clone(), self.observation));
        let metrics = Metrics::default();
        let counts = observers.counts.clone();
        metrics.add_collector(Box::new(move |_| Box::new(counts.clone())));
        let counts = records.counts.clone();
        metrics.add_collector(Box::new(move |_| Box::new(counts.clone())));
        let admin = Rc::new(Admin {
            token: self.admin_token,
            queries: query_sender,
            workers: workers.clone(),
            stage: gateway.stage.clone(),
            is_router_loading: gateway.is_router_loading.clone(),
            dropped_log_lines: self.dropped_log_lines,
            collectors: metrics.clone(),
            acceptors: RefCell::default(),
            failures: Rc::default(),
            logs,
            records,
            about: About { listen, driver: self.driver, started: link::now() },
        });
        spawn_local(contained(incidents::log(
            incidents,
            dropped_incidents,
            admin.failures.clone(),
        )));

        let (loaded, on_loaded) = oneshot::channel();
        let mut extension = JoinSet::new();
        extension.spawn_local(self.extension.unwrap_or_else(no_extension)(Attachment {
            workers: workers.clone(),
            reporter: self.reporter,
            source: Source { batches: batch_sender, workers: workers.clone() },
            notices,
            metrics,
            admin: admin.clone(),
            observers: observers.clone(),
            loaded,
        }));

        let outliving = Rc::<RefCell<_>>::default();
        let is_replica = self.replication.is_some();
        let opening = Opening {
            admin: admin.clone(),
            admin_address: self.admin.as_ref().map(TcpListener::local_addr).transpose()?,
            admin_listener: self.admin,
            public: self.public,
            replication: self.replication,
            snapshot: self.snapshot,
            reloads: Some((hangup, reload_sender)),
            on_loaded: Some(on_loaded),
            predecessor,
            borrowed: borrowed_sender,
            outliving: outliving.clone(),
            has_deadlines: false,
        };
        let drain = self.drain;
        let life =
            Life { gateway, admin, observers, extension, signals, drain, is_replica, outliving };
        Ok((life, opening))
    }
}
