//! The control loop: passes what sources, workers and people say to the catalog and the providers.

mod edits;
mod queries;
mod succession;

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::error;

use super::catalog::{Catalog, Holdings};
use super::extension::{Batch, Notice};
use super::files::Reload;
use super::fixed::Fixed;
use super::handover::{Bequest, Predecessor};
use super::leases::{Around, Leases, Replication, Stored};
use super::local::Local;
use super::metrics::Metrics;
use super::outbox::{Outbox, Outstanding};
use super::stage::Stage;
use super::state::StateDir;
use super::view::{Query, ReloadCounts};
use crate::config::Config;
use crate::link::{LeaseOrder, Order, Parcel, Report};
use crate::scaling::Event;

/// With nothing to do for this long, the loop frees the memory that its work has left.
const QUIET: Duration = Duration::from_secs(1);

pub struct Inputs {
    pub reports: mpsc::UnboundedReceiver<Report>,
    pub queries: mpsc::Receiver<Query>,
    pub reloads: mpsc::Receiver<Reload>,
    pub batches: mpsc::Receiver<Batch>,
    /// What a predecessor still holds.
    pub borrowed: mpsc::UnboundedReceiver<Vec<Outstanding>>,
}

pub struct Gateway {
    pub stage: Rc<Cell<Stage>>,
    pub is_router_loading: Rc<Cell<bool>>,
    pub has_executor: bool,
    inputs: Inputs,
    catalog: Catalog,
    from_files: Holdings,
    local: Local,
    fixed: Fixed,
    leases: Leases,
    /// The public listener's address.
    listen: SocketAddr,
    outbox: Outbox,
    notices: mpsc::UnboundedSender<Notice>,
    reload_counts: ReloadCounts,
    /// A successor has read the config. An edit that applied here now would be undone by it.
    is_handing_over: bool,
    /// Connections for the successor.
    parcels: Vec<Parcel>,
    /// As it was at the start.
    yuanrong: Option<crate::yuanrong::Settings>,
}

impl Gateway {
    pub fn new(
        inputs: Inputs,
        listen: SocketAddr,
        local: Local,
        outbox: Outbox,
        notices: mpsc::UnboundedSender<Notice>,
    ) -> Self {
        Self {
            stage: Rc::default(),
            is_router_loading: Rc::default(),
            has_executor: false,
            inputs,
            catalog: Catalog::default(),
            from_files: Holdings::default(),
            local,
            fixed: Fixed::new(),
            leases: Leases::new(outbox.workers().clone()),
            listen,
            outbox,
            notices,
            reload_counts: ReloadCounts::default(),
            is_handing_over: false,
            parcels: Vec::new(),
            yuanrong: None,
        }
    }

    /// Applies the first config, and takes over what an earlier gateway left. Returns whether the
    /// leases have kept their deadlines.
    pub async fn load(
        &mut self,
        config: Option<Config>,
        mut predecessor: Option<&mut Predecessor>,
        replica: Option<(&Replication, Metrics)>,
    ) -> io::Result<bool> {
        let config =
            config.map(|it| self.check_exposure(it)).transpose().map_err(io::Error::other)?;
        if let Some(predecessor) = &mut predecessor {
            predecessor.ask_for_store().await;
        }
        let leftovers = self.local.find_leftovers().await?;
        let mut stored = match (self.local.state(), replica) {
            (Some(state), Some(replica)) => self.leases.join(state, replica).await?,
            (Some(state), None) => self.leases.open(state).await?,
            (None, _) => Stored::default(),
        };
        let workers = self.outbox.workers().clone();
        self.leases.restore_living(&mut stored);
        workers.ask(Order::Confirm).await;
        let bequest = match predecessor {
            Some(predecessor) => predecessor.take_over().await,
            None => None,
        };
        let has_deadlines = bequest.is_some();
        if let Some(Bequest { deadlines, loans }) = bequest {
            workers.deal(deadlines, |it| it.id, LeaseOrder::Import);
            self.outbox.inherit(loans);
        }
        if let Some(Err(cause)) = self.local.state().map(StateDir::sign) {
            error!("cannot write this process's id to the state folder's lock: {cause}");
        }
        if let Some(config) = config {
            self.yuanrong.clone_from(&config.yuanrong);
            self.apply_config(config);
        }
        let (leases, mut around) = self.leases();
        leases.restore_seats(stored, &leftovers, &mut around);
        self.local.take_over(leftovers, &mut self.outbox);
        self.flush();
        Ok(has_deadlines)
    }

    /// Fails if a worker is lost first.
    pub async fn work_until<T>(&mut self, end: impl Future<Output = T>) -> io::Result<T> {
        let mut end = pin!(end);
        let mut has_worked = true;
        loop {
            let reloads = matches!(self.stage.get(), Stage::Loading | Stage::Serving)
                && !self.is_handing_over;
            let acts = self.acts();
            tokio::select! {
                outcome = &mut end => return Ok(outcome),
                Some(report) = self.inputs.reports.recv() => self.hear_all(report)?,
                event = self.leases.wait(), if acts => {
                    let (leases, mut around) = self.leases();
                    leases.handle(event, &mut around);
                }
                () = self.local.wait(), if acts => {}
                Some(loans) = self.inputs.borrowed.recv() => {
                    for (function, instance) in self.outbox.update_borrowed(loans) {
                        self.local.handle(&function, Event::Returned(instance));
                    }
                }
                Some(answer) = self.fixed.next_answer(), if acts => self.fixed.hear(answer, &mut self.outbox),
                Some(reload) = self.inputs.reloads.recv(), if reloads => self.reload(reload),
                Some((edits, sent)) = self.inputs.batches.recv() => {
                    self.apply(edits.into_iter());
                    // Its task runs only after the flush below.
                    let _ = sent.send(());
                }
                Some(query) = self.inputs.queries.recv() => self.answer(query),
                () = sleep(QUIET), if has_worked => {
                    // The allocator would wait for further calls before it gave anything back.
                    mimalloc::collect(true);
                    has_worked = false;
                    continue;
                }
            }
            has_worked = true;
            self.flush();
        }
    }

    /// Returns when no local instance is left.
    pub async fn stop(mut self) {
        while let Ok(report) = self.inputs.reports.try_recv() {
            // A lost worker no longer matters.
            let _ = self.hear(report);
        }
        self.notify(Notice::Drained);
        if self.stage.get() == Stage::Left {
            // An instance's task stops it when its handle goes.
            return std::mem::forget(self.local);
        }
        let (leases, mut around) = self.leases();
        if let Err(cause) = leases.close(&mut around).await {
            error!("{cause}");
        }
        drop(self.inputs);
        self.local.stop_all(&mut self.outbox).await;
    }

    pub fn begin_drain(&self) {
        self.stage.set(Stage::Draining);
        self.leases.note_drain();
    }

    pub fn notify(&self, notice: Notice) {
        // There may be no extension.
        let _ = self.notices.send(notice);
    }

    fn leases(&mut self) -> (&mut Leases, Around<'_>) {
        let around =
            Around { catalog: &self.catalog, local: &mut self.local, outbox: &mut self.outbox };
        (&mut self.leases, around)
    }

    fn acts(&self) -> bool {
        !matches!(self.stage.get(), Stage::Frozen | Stage::Left)
    }

    fn flush(&mut self) {
        if self.acts() {
            let (leases, mut around) = self.leases();
            leases.act(&mut around);
            self.local.act(&mut self.outbox);
        }
        self.outbox.flush();
    }

    /// Takes the reports that have arrived with `first` too, so that one commit covers them.
    fn hear_all(&mut self, first: Report) -> io::Result<()> {
        self.hear(first)?;
        self.hear_arrived()
    }

    fn hear_arrived(&mut self) -> io::Result<()> {
        for _ in 0..self.inputs.reports.len() {
            if let Ok(report) = self.inputs.reports.try_recv() {
                self.hear(report)?;
            }
        }
        Ok(())
    }

    /// Each provider ignores the functions and instances of the others.
    fn hear(&mut self, report: Report) -> io::Result<()> {
        match report {
            Report::Demand { function, waiting, newest_loan } => {
                if self.outbox.is_newest_loan(&function, newest_loan) {
                    self.local.handle(&function, Event::Demand(waiting));
                }
                if waiting > 0 {
                    self.fixed.look_again(&function, &mut self.outbox);
                } else {
                    let (leases, mut around) = self.leases();
                    leases.seats.note_no_demand(&function, &mut around);
                }
            }
            Report::Lease(report) => {
                let (leases, mut around) = self.leases();
                leases.hear(report, &mut around);
            }
            Report::Parcel(parcel) => self.parcels.push(parcel),
            Report::Returned { function, instance } => {
                self.outbox.note_return(instance);
                self.local.handle(&function, Event::Returned(instance));
                self.notify(Notice::Returned(instance));
            }
            Report::Unreachable { function, instance } => {
                self.local.check(instance);
                self.fixed.look_again(&function, &mut self.outbox);
            }
            Report::Executor(function, report) => self.notify(Notice::Executor(function, report)),
            Report::WorkerLost => return Err(io::Error::other("a worker ended, which is a bug")),
        }
        Ok(())
    }
}
