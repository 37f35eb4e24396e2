//! The control loop: passes what sources, workers and people say to the catalog and the providers.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;

use tokio::sync::mpsc;
use tracing::{error, info, warn};

use super::catalog::{Catalog, Edit, Holdings};
use super::extension::{Batch, Metrics, Notice};
use super::files::Reload;
use super::fixed::Fixed;
use super::handover::{Bequest, Predecessor};
use super::leases::{Around, LeaseView, Leases, Replication, Stored};
use super::local::Local;
use super::outbox::{Outbox, Outstanding};
use super::state::StateDir;
use super::view::{FunctionView, Query, Refusal, ReloadCounts, Status};
use crate::config::Config;
use crate::link::{Change, LeaseOrder, Order, Parcel, Report};
use crate::model::{Failure, Function, LeaseSettings, Provider, Readiness};
use crate::scaling::{Event, Spec};

mod succession;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Loading,
    Serving,
    /// For a handover: finishing what has been begun, and beginning nothing new.
    Settling,
    /// The store is closed, and no instance is started or stopped.
    Frozen,
    /// The same for good, because a successor has taken over.
    Left,
    Draining,
}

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
        if let Some(Err(cause)) = self.state().map(StateDir::sign) {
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
        loop {
            let reloads = matches!(self.stage.get(), Stage::Loading | Stage::Serving);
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
            }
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

    fn reload(&mut self, reload: Reload) {
        let reload = reload.map_err(|it| it.to_string()).and_then(|it| self.check_exposure(it));
        let was_stale = std::mem::replace(&mut self.reload_counts.stale, reload.is_err());
        match reload {
            Ok(config) => {
                if config.is_spec_folder && !self.catalog.has_router() {
                    warn!("the folder now has Fission manifests; restart to serve their triggers");
                }
                let changes = self.apply_config(config);
                if changes > 0 || was_stale {
                    self.reload_counts.applied += 1;
                    info!(changes, "config reloaded");
                }
            }
            Err(problem) => {
                self.reload_counts.rejected += 1;
                error!("the config is broken, so the running one stays\n{problem}");
            }
        }
        // Reading a config frees much, and an idle allocator would keep it.
        mimalloc::collect(true);
    }

    fn check_exposure(&self, config: Config) -> Result<Config, String> {
        let leases = config.settings.leases.as_ref();
        if leases.is_some_and(LeaseSettings::is_only_for_loopback)
            && !self.listen.ip().to_canonical().is_loopback()
        {
            return Err(format!(
                "--listen {} is not on loopback, so anyone could create a lease and start a process; {}",
                self.listen,
                LeaseSettings::HOW_TO_EXPOSE
            ));
        }
        Ok(config)
    }

    /// Returns how many things changed.
    fn apply_config(&mut self, config: Config) -> usize {
        if config.yuanrong != self.yuanrong {
            warn!("the `yuanrong` section has changed, which takes a restart");
        }
        let edits = self.from_files.replace(config.functions, config.routes);
        let changes = self.apply([Edit::Settings(config.settings)].into_iter().chain(edits));
        if changes > 0 {
            let unrun = config.unrun.iter().filter(|_| !self.has_executor);
            (config.warnings.iter().chain(unrun)).for_each(|it| warn!("{it}"));
        }
        changes
    }

    fn apply(&mut self, edits: impl Iterator<Item = Edit>) -> usize {
        let changes: Vec<_> = edits.filter_map(|edit| self.catalog.apply(edit)).collect();
        let count = changes.len();
        for change in changes {
            match change {
                Change::PutFunction(function) => {
                    self.outbox.push(Change::PutFunction(function.clone()));
                    self.provide(&function);
                    self.notify(Notice::PutFunction(function));
                }
                Change::RemoveFunction(name) => {
                    self.local.remove(&name);
                    self.fixed.remove(&name, &mut self.outbox);
                    self.outbox.push(Change::RemoveFunction(name.clone()));
                    self.notify(Notice::RemoveFunction(name));
                }
                Change::Router(router) => {
                    let readiness = router.as_ref().map(|it| it.readiness).unwrap_or_default();
                    self.is_router_loading.set(readiness != Readiness::Ready);
                    self.outbox.push(Change::Router(router));
                }
                other => self.outbox.push(other),
            }
        }
        count
    }

    fn provide(&mut self, function: &Function) {
        let Function { name, concurrency, .. } = function;
        match &function.provider {
            Provider::Process(_) if function.has_seats() => {
                self.local.remove(name);
                self.fixed.remove(name, &mut self.outbox);
                self.outbox.push(Change::FailWaiters(name.clone(), Failure::FunctionRemoved));
            }
            Provider::Process(process) => {
                self.fixed.remove(name, &mut self.outbox);
                let spec = Spec { process: (**process).clone(), concurrency: *concurrency };
                self.local.define(name, spec);
            }
            Provider::Fixed(upstreams) => {
                self.local.remove(name);
                self.fixed.define(name, upstreams, *concurrency, &mut self.outbox);
            }
            Provider::Executor(_) => {
                self.local.remove(name);
                self.fixed.remove(name, &mut self.outbox);
            }
        }
    }

    fn answer(&mut self, query: Query) {
        // A failed send means that the client has left.
        match query {
            Query::Status(reply) => {
                let functions = self.catalog.functions().map(|it| self.describe(it)).collect();
                let _ = reply.send(Status {
                    functions,
                    reloads: self.reload_counts,
                    leases: self.leases.counts(),
                });
            }
            Query::Routes(reply) => _ = reply.send(self.catalog.routes().cloned().collect()),
            Query::Describe(leases, reply) => {
                let describe = |lease: crate::link::Living| {
                    let instances = self.leases.seats.instances_of(lease.id, &self.local);
                    LeaseView::new(lease, instances)
                };
                let _ = reply.send(leases.into_iter().map(describe).collect());
            }
            Query::Restart(name, accepted, outcome) => {
                let has_seats = self.catalog.function(&name).is_some_and(|it| it.has_seats());
                let _ = accepted.send(match self.catalog.function(&name).map(|it| &it.provider) {
                    None => Err(Refusal::UnknownFunction),
                    Some(_) if has_seats => Err(Refusal::Leased),
                    Some(Provider::Fixed(_) | Provider::Executor(_)) => Err(Refusal::NotLocal),
                    Some(Provider::Process(_)) if self.stage.get() != Stage::Serving => {
                        Err(Refusal::Draining)
                    }
                    Some(Provider::Process(_)) => {
                        self.local.restart(&name, outcome);
                        Ok(())
                    }
                });
            }
        }
    }

    fn describe(&self, function: &Function) -> FunctionView {
        let name = &function.name;
        FunctionView {
            name: name.clone(),
            kind: match function.provider {
                Provider::Process(_) => "run",
                Provider::Fixed(_) => "upstream",
                Provider::Executor(_) => "executor",
            },
            instances: self
                .local
                .instances(name)
                .chain(self.fixed.instances(name))
                .chain(self.leases.seats.instances_at(name, &self.local))
                .collect(),
            counts: function
                .has_seats()
                .then(|| self.leases.seats.counts(name))
                .or(self.local.counts(name)),
            trouble: self.local.trouble(name),
        }
    }
}
