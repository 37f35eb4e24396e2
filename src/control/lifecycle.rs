//! The gateway's life in order: load, listen, serve, perhaps hand over, drain, stop.

use std::cell::RefCell;
use std::io;
use std::net::TcpListener;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet, LocalSet, spawn_local};
use tokio::time::{sleep, timeout};
use tracing::{field, info, warn};
use tracing_appender::non_blocking::ErrorCounter;

use super::admin::{About, Admin, AdminToken, Exposure};
use super::extension::{Attachment, Extension, Metrics, Notice, Source};
use super::files::{self, Snapshot};
use super::gateway::{Gateway, Inputs, Stage};
use super::handover::{self, Predecessor, systemd};
use super::incidents;
use super::leases::Replication;
use super::local::Local;
use super::observe::{Observation, Observers};
use super::outbox::Outbox;
use super::records::{Records, Retention};
use super::state::StateDir;
use crate::link::{self, Handover, LeaseOrder, Order, Reporter, Reports, Workers};

/// How long the workers get to close what they were told to cut.
const CUT_LIMIT: Duration = Duration::from_secs(1);
/// How long an extension gets for its last words after the drain.
const EXTENSION_LIMIT: Duration = Duration::from_secs(10);

const LOADING_CHECK_GAP: Duration = Duration::from_millis(10);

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

enum Told {
    Stop,
    Upgrade,
}

/// Makes the calling thread the control thread. Returns when the gateway has shut down.
pub fn run(setup: Setup) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("fngate-blocking")
        .build()?;
    // The tasks that are left end with the set, and dropping them may need the runtime.
    let (context, tasks) = (runtime.enter(), LocalSet::new());
    let outcome = tasks.block_on(&runtime, live(setup));
    drop((tasks, context));
    // A look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn live(setup: Setup) -> io::Result<()> {
    let mut stop_signals = StopSignals::new()?;
    let hangup = signal(SignalKind::hangup())?;
    let mut upgrade = signal(SignalKind::user_defined2())?;
    let mut predecessor = Predecessor::find()?;
    // Ignored, so that a limit on file size fails a write and does not end the gateway.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    let listen = setup.public.local_addr()?;
    let admin_address = setup.admin.as_ref().map(TcpListener::local_addr).transpose()?;
    let workers = setup.workers;
    if predecessor.is_some() {
        workers.tell(|| Order::Handover(Handover::Awaited));
    }

    let (query_sender, queries) = mpsc::channel(16);
    let (reload_sender, reloads) = mpsc::channel(1);
    let (batch_sender, batches) = mpsc::channel(1);
    let (notice_sender, notices) = mpsc::unbounded_channel();
    let (borrowed_sender, borrowed) = mpsc::unbounded_channel();
    let inputs = Inputs { borrowed, reports: setup.reports.reports, queries, reloads, batches };
    let logs = setup.state.as_ref().map(StateDir::all_logs);
    let records = Records::start(setup.state.as_ref(), setup.retention, &workers)?;
    let outbox = Outbox::new(workers.clone(), setup.reporter.clone());
    let mut gateway = Gateway::new(inputs, listen, Local::new(setup.state)?, outbox, notice_sender);
    gateway.has_executor = setup.has_executor;
    let admin = Rc::new(Admin {
        token: setup.admin_token,
        queries: query_sender,
        workers: workers.clone(),
        stage: gateway.stage.clone(),
        is_router_loading: gateway.is_router_loading.clone(),
        dropped_log_lines: setup.dropped_log_lines,
        collectors: Default::default(),
        acceptors: Default::default(),
        failures: Default::default(),
        logs,
        records: records.clone(),
        about: About { listen, driver: setup.driver.clone(), started: link::now() },
    });
    let observers = Rc::new(Observers::start(workers.clone(), setup.observation));
    let counts = observers.counts.clone();
    Metrics(admin.clone()).add_collector(Box::new(move |_| Box::new(counts.clone())));
    let counts = records.counts.clone();
    Metrics(admin.clone()).add_collector(Box::new(move |_| Box::new(counts.clone())));
    let serve_admin = |listener: Option<TcpListener>| {
        listener.map_or(Ok(()), |it| admin.clone().spawn(it, Exposure::Everything))
    };
    // A predecessor answers on the same socket, and `/readyz` must not fail by turns.
    let mut late_admin = setup.admin;
    serve_admin(late_admin.take_if(|_| predecessor.is_none()))?;
    spawn_local(incidents::log(
        setup.reports.incidents,
        setup.reports.dropped_incidents,
        admin.failures.clone(),
    ));

    let (loaded, on_loaded) = oneshot::channel();
    let attachment = Attachment {
        workers: workers.clone(),
        reporter: setup.reporter,
        source: Source { batches: batch_sender, workers: workers.clone() },
        notices,
        metrics: Metrics(admin.clone()),
        observers: observers.clone(),
        loaded,
    };
    let mut extension = JoinSet::new();
    extension.spawn_local(setup.extension.unwrap_or_else(|| Box::new(no_extension))(attachment));

    // A predecessor serves meanwhile, so an extension loads before anything is asked of it.
    let mut on_loaded = Some(on_loaded);
    if let Some(loaded) = on_loaded.take_if(|_| predecessor.is_some()) {
        if gateway.work_until(loaded).await?.is_err() {
            return outcome_of(&mut extension).await;
        }
        while gateway.is_router_loading.get() {
            gateway.work_until(sleep(LOADING_CHECK_GAP)).await?;
        }
    }
    let (config, origin) = setup.snapshot.map(Snapshot::into_parts).unzip();
    let peer = setup.replication.as_ref().map(|it| it.peer);
    let replica = setup.replication.as_ref().map(|it| (it, Metrics(admin.clone())));
    let has_deadlines = tokio::select! {
        biased;
        loaded = gateway.load(config, predecessor.as_mut(), replica) => loaded?,
        // A replica waits for etcd.
        () = stop_signals.next(), if peer.is_some() => return Ok(()),
    };
    if let Some(origin) = origin.flatten() {
        spawn_local(files::follow(origin, hangup, reload_sender));
    }

    let stage = gateway.stage.clone();
    // Finished once the predecessor, if there is one, holds nothing any more.
    let outliving = RefCell::new(None::<JoinHandle<()>>);
    let has_predecessor = || outliving.borrow().as_ref().is_some_and(|it| !it.is_finished());
    let begin = async {
        if let Some(loaded) = on_loaded
            && loaded.await.is_err()
        {
            return std::future::pending().await;
        }
        if !has_deadlines {
            workers.tell(|| Order::Lease(LeaseOrder::Reprieve));
        }
        workers.tell(|| Order::Handover(Handover::None));
        workers.tell(|| Order::Lease(LeaseOrder::Begin));
        workers.mailboxes()[0].send(Order::Listen(setup.public));
        if let Some(replication) = setup.replication {
            workers.mailboxes()[0].send(Order::ListenPeer(replication.listener));
        }
        if let Some(predecessor) = predecessor {
            let outlive = predecessor.outlive(workers.clone(), borrowed_sender);
            outliving.replace(Some(spawn_local(outlive)));
        }
        workers.ask(Order::Confirm).await;
        stage.set(Stage::Serving);
        serve_admin(late_admin)?;
        let (admin, count) = (admin_address.map(field::display), workers.mailboxes().len());
        let peer = peer.map(field::display);
        info!(%listen, admin, peer, workers = count, io = setup.driver, "listening");
        systemd::notify("READY=1");
        std::future::pending().await
    };
    let mut begin = pin!(begin);
    let served = loop {
        let until_told = async {
            tokio::select! {
                failure = &mut begin => failure,
                () = stop_signals.next() => Ok(Told::Stop),
                _ = upgrade.recv() => Ok(Told::Upgrade),
                Err(failure) = outcome_of(&mut extension) => Err(failure),
            }
        };
        match gateway.work_until(until_told).await.flatten() {
            Ok(Told::Upgrade) if peer.is_some() => {
                warn!("SIGUSR2 is refused with --etcd; restart the replicas one at a time instead");
                continue;
            }
            // Its slots and holds cannot be passed on a second time.
            Ok(Told::Upgrade) if has_predecessor() => {
                warn!(
                    "SIGUSR2 is refused until the previous process has drained; send it again then"
                );
                continue;
            }
            Ok(Told::Upgrade) if stage.get() == Stage::Serving => {}
            Ok(Told::Upgrade) => {
                warn!("SIGUSR2 is ignored until the gateway serves");
                continue;
            }
            Ok(Told::Stop) => break Ok(None),
            Err(failure) => break Err(failure),
        }
        let mut is_stopping = false;
        let stop = async {
            stop_signals.next().await;
            is_stopping = true;
        };
        let successor = handover::hand_over(&mut gateway, &workers, stop).await;
        if successor.is_some() || is_stopping {
            break Ok(successor);
        }
    };
    handover::forget_listeners();
    gateway.notify(Notice::Draining);
    let drain = drain(&workers, outliving.take(), setup.drain, &mut stop_signals);
    let (served, drained) = match served {
        Ok(Some(successor)) => {
            admin.acceptors.take();
            (Ok(()), successor.serve_until(&mut gateway, drain).await)
        }
        served => {
            // Instances still start meanwhile, for the requests that wait for them.
            gateway.begin_drain();
            (served.map(drop), gateway.work_until(drain).await)
        }
    };
    let (_, _, (), ()) = tokio::join!(
        timeout(EXTENSION_LIMIT, records.close()),
        timeout(EXTENSION_LIMIT, outcome_of(&mut extension)),
        observers.finish(),
        gateway.stop()
    );
    served.and(drained).inspect(|()| info!("stopped"))
}

async fn drain(
    workers: &Workers,
    outliving: Option<JoinHandle<()>>,
    limit: Duration,
    stop_signals: &mut StopSignals,
) {
    info!(limit = %humantime::format_duration(limit), "draining");
    let mut drained = pin!(async {
        workers.ask(Order::Drain).await;
        // A predecessor's requests use instances that this process is about to stop.
        if let Some(outliving) = outliving {
            let _ = outliving.await;
            // It may have passed on connections meanwhile.
            workers.ask(Order::Drain).await;
        }
    });
    tokio::select! {
        biased;
        _ = &mut drained => return,
        () = sleep(limit) => warn!("--drain has passed; cutting what is in flight"),
        () = stop_signals.next() => warn!("signalled again; cutting what is in flight"),
    }
    workers.tell(|| Order::Cut);
    let _ = timeout(CUT_LIMIT, drained).await;
}

pub(super) fn no_extension(
    attachment: Attachment,
) -> Pin<Box<dyn Future<Output = io::Result<()>>>> {
    let _ = attachment.loaded.send(());
    Box::pin(std::future::ready(Ok(())))
}

async fn outcome_of(extension: &mut JoinSet<io::Result<()>>) -> io::Result<()> {
    extension.join_next().await.unwrap_or(Ok(Ok(())))?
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
