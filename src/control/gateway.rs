//! The control loop, from the first config to the end of the drain.

use std::cell::Cell;
use std::io;
use std::net::TcpListener;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};
use tracing_appender::non_blocking::ErrorCounter;

use super::admin::{Admin, AdminToken};
use super::catalog::{Catalog, Edit, Holdings};
use super::files::{self, Reload, Snapshot};
use super::fixed::Fixed;
use super::incidents;
use super::local::Local;
use super::outbox::Outbox;
use super::state::StateDir;
use super::view::{FunctionView, Query, Refusal, ReloadCounts, Status};
use crate::config::Config;
use crate::link::{Change, Order, Report, Reporter, Reports, Workers};
use crate::model::{Function, Provider};
use crate::scaling::{Event, Spec};

/// How long the workers get to close what they were told to cut.
const CUT_LIMIT: Duration = Duration::from_secs(1);

/// All that the command line has opened and started.
pub struct Setup {
    pub snapshot: Snapshot,
    pub state: StateDir,
    pub public: TcpListener,
    pub admin: TcpListener,
    pub admin_token: Option<AdminToken>,
    pub workers: Workers,
    /// Which I/O driver the workers use, and why.
    pub driver: String,
    pub reporter: Reporter,
    pub reports: Reports,
    pub drain: Duration,
    pub dropped_log_lines: ErrorCounter,
}

/// Makes the calling thread the control thread. Returns when the gateway has shut down.
pub fn run(setup: Setup) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("fngate-blocking")
        .build()?;
    let outcome = LocalSet::new().block_on(&runtime, serve(setup));
    // A look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn serve(setup: Setup) -> io::Result<()> {
    let mut stop_signals = StopSignals::new()?;
    let hangup = signal(SignalKind::hangup())?;
    let (listen, admin_address) = (setup.public.local_addr()?, setup.admin.local_addr()?);
    let workers = setup.workers;
    let (query_sender, queries) = mpsc::channel(16);
    let (reload_sender, reloads) = mpsc::channel(1);
    let mut gateway = Gateway {
        catalog: Catalog::default(),
        from_files: Holdings::default(),
        local: Local::new(Arc::new(setup.state))?,
        fixed: Fixed::new(),
        outbox: Outbox::new(workers.clone(), setup.reporter),
        reports: setup.reports.reports,
        queries,
        reloads,
        reload_counts: ReloadCounts::default(),
        ready: Rc::default(),
        worker_lost: false,
    };
    let admin = Admin {
        token: setup.admin_token,
        queries: query_sender,
        workers: workers.clone(),
        ready: gateway.ready.clone(),
        dropped_log_lines: setup.dropped_log_lines,
    };
    spawn_local(admin.serve(tokio::net::TcpListener::from_std(setup.admin)?));
    spawn_local(incidents::log(
        setup.reports.incidents,
        setup.reports.dropped_incidents,
    ));

    let (config, origin) = setup.snapshot.into_parts();
    gateway.apply_config(config);
    gateway.local.recover(&mut gateway.outbox).await?;
    gateway.flush();
    workers.ask(Order::Confirm).await;
    workers.mailboxes()[0].send(Order::Listen(setup.public));
    gateway.ready.set(true);
    let count = workers.mailboxes().len();
    info!(%listen, admin = %admin_address, workers = count, io = setup.driver, "listening");
    if let Some(origin) = origin {
        spawn_local(files::follow(origin, hangup, reload_sender));
    }

    gateway.work_until(stop_signals.next()).await;
    gateway.drain(setup.drain, &mut stop_signals).await;
    gateway.local.stop_all(&mut gateway.outbox).await;
    if gateway.worker_lost {
        return Err(io::Error::other(
            "a worker thread ended; this is a bug in fngate",
        ));
    }
    info!("stopped");
    Ok(())
}

struct Gateway {
    catalog: Catalog,
    from_files: Holdings,
    local: Local,
    fixed: Fixed,
    outbox: Outbox,
    reports: mpsc::UnboundedReceiver<Report>,
    queries: mpsc::Receiver<Query>,
    reloads: mpsc::Receiver<Reload>,
    reload_counts: ReloadCounts,
    ready: Rc<Cell<bool>>,
    worker_lost: bool,
}

impl Gateway {
    /// Also returns if a worker is lost.
    async fn work_until(&mut self, end: impl Future<Output = ()>) {
        let mut end = pin!(end);
        loop {
            tokio::select! {
                () = &mut end => return,
                Some(report) = self.reports.recv() => {
                    if matches!(report, Report::WorkerLost) {
                        self.worker_lost = true;
                        return;
                    }
                    self.hear(report);
                }
                () = self.local.wait() => {}
                Some(answer) = self.fixed.next_answer() => self.fixed.hear(answer, &mut self.outbox),
                Some(reload) = self.reloads.recv(), if self.ready.get() => self.reload(reload),
                Some(query) = self.queries.recv() => self.answer(query),
            }
            self.flush();
        }
    }

    /// Instances still start meanwhile, for the requests that wait for them.
    async fn drain(&mut self, limit: Duration, stop_signals: &mut StopSignals) {
        self.ready.set(false);
        info!(limit = %humantime::format_duration(limit), "draining");
        let workers = self.outbox.workers().clone();
        let mut drained = pin!(workers.ask(Order::Drain));
        self.work_until(async {
            tokio::select! {
                _ = &mut drained => return,
                () = sleep(limit) => warn!("--drain has passed; cutting what is in flight"),
                () = stop_signals.next() => warn!("signalled again; cutting what is in flight"),
            }
            workers.tell(|| Order::Cut);
            let _ = timeout(CUT_LIMIT, drained).await;
        })
        .await;
    }

    fn flush(&mut self) {
        self.local.act(&mut self.outbox);
        self.outbox.flush();
    }

    /// Each provider ignores the functions and instances of the others.
    fn hear(&mut self, report: Report) {
        match report {
            Report::Demand {
                function,
                waiting,
                newest_loan,
            } => {
                if self.outbox.is_newest_loan(&function, newest_loan) {
                    self.local.handle(&function, Event::Demand(waiting));
                }
                if waiting > 0 {
                    self.fixed.look_again(&function, &mut self.outbox);
                }
            }
            Report::Returned { function, instance } => {
                self.local.handle(&function, Event::Returned(instance))
            }
            Report::Unreachable { function, instance } => {
                self.local.check(instance);
                self.fixed.look_again(&function, &mut self.outbox);
            }
            Report::Executor(..) | Report::WorkerLost => {}
        }
    }

    fn reload(&mut self, reload: Reload) {
        let was_stale = std::mem::replace(&mut self.reload_counts.stale, reload.is_err());
        match reload {
            Ok(config) => {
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
    }

    /// Returns how many things changed.
    fn apply_config(&mut self, config: Config) -> usize {
        let edits = self.from_files.replace(config.functions, config.routes);
        self.apply([Edit::Settings(config.settings)].into_iter().chain(edits))
    }

    fn apply(&mut self, edits: impl Iterator<Item = Edit>) -> usize {
        let changes: Vec<_> = edits.filter_map(|edit| self.catalog.apply(edit)).collect();
        let count = changes.len();
        for change in changes {
            match change {
                Change::PutFunction(function) => {
                    self.outbox.push(Change::PutFunction(function.clone()));
                    self.provide(&function);
                }
                Change::RemoveFunction(name) => {
                    self.local.remove(&name);
                    self.fixed.remove(&name, &mut self.outbox);
                    self.outbox.push(Change::RemoveFunction(name));
                }
                other => self.outbox.push(other),
            }
        }
        count
    }

    fn provide(&mut self, function: &Function) {
        let Function {
            name, concurrency, ..
        } = function;
        match &function.provider {
            Provider::Process(process) => {
                self.fixed.remove(name, &mut self.outbox);
                let spec = Spec {
                    process: (**process).clone(),
                    concurrency: *concurrency,
                };
                self.local.define(name, spec);
            }
            Provider::Fixed(upstreams) => {
                self.local.remove(name);
                self.fixed
                    .define(name, upstreams, *concurrency, &mut self.outbox);
            }
            Provider::Executor(_) => {}
        }
    }

    fn answer(&mut self, query: Query) {
        // A failed send means that the client has left.
        match query {
            Query::Status(reply) => {
                let functions = self
                    .catalog
                    .functions()
                    .map(|it| self.describe(it))
                    .collect();
                let _ = reply.send(Status {
                    functions,
                    reloads: self.reload_counts,
                });
            }
            Query::Routes(reply) => _ = reply.send(self.catalog.routes().cloned().collect()),
            Query::Restart(name, accepted, outcome) => {
                let _ = accepted.send(match self.catalog.function(&name).map(|it| &it.provider) {
                    None => Err(Refusal::UnknownFunction),
                    Some(Provider::Fixed(_) | Provider::Executor(_)) => Err(Refusal::NotLocal),
                    Some(Provider::Process(_)) if !self.ready.get() => Err(Refusal::Draining),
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
                .collect(),
            counts: self.local.counts(name),
        }
    }
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn new() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
