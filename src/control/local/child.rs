//! One instance's processes and files, from the spawn or the adoption until nothing is left.
//!
//! This knows nothing of why the instance exists, or of who may call it.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use super::chores::in_turn;
use super::command::{self, Environment};
use super::family::{Family, Origin};
use super::output::Output;
use super::ports::{Port, Ports};
use super::reaper::{Exit, Reaper};
use super::record::{self, Leftover, Record};
use crate::control::pidfd::Pidfd;
use crate::control::state::StateDir;
use crate::model::{Address, FunctionName, Seat, Transport};
use crate::scaling::Spec;
use crate::sys::procfs;

/// How long SIGKILL may take. A process that frees much memory, or a GPU, needs seconds.
const KILL_LIMIT: Duration = Duration::from_secs(30);

/// A `stop` command that fails is run this often at most, within `stopGrace`.
const STOP_ATTEMPTS: u32 = 3;
const STOP_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What all children share.
pub struct Host {
    pub state: StateDir,
    reaper: Rc<Reaper>,
    ports: Ports,
    boot_id: String,
    /// The first processes of the instances that an earlier gateway started.
    adopted: RefCell<HashSet<Pid>>,
}

impl Host {
    pub fn new(state: StateDir) -> io::Result<Rc<Self>> {
        Ok(Rc::new(Self {
            state,
            reaper: Reaper::start()?,
            ports: Ports::default(),
            boot_id: procfs::boot_id()?,
            adopted: RefCell::default(),
        }))
    }

    /// The processes whose instance is known.
    fn leaders(&self) -> HashSet<Pid> {
        let mut leaders = self.reaper.spawned();
        leaders.extend(self.adopted.borrow().iter());
        leaders
    }
}

pub struct Child {
    pub record: Arc<Record>,
    pub output: Output,
    host: Rc<Host>,
    family: Family,
    /// `None` for an adopted process, whose status goes to its new parent.
    exit: Option<Exit>,
    _port: Option<Port>,
}

impl Child {
    pub async fn spawn(
        host: Rc<Host>,
        function: FunctionName,
        spec: &Spec,
        deadline: Instant,
    ) -> io::Result<Self> {
        let tag = format!("{:016x}", fastrand::u64(..));
        let port = match spec.process.launch.socket {
            Transport::FreePort => {
                Some(host.ports.claim_any().map_err(|cause| {
                    io::Error::other(format!("cannot find a free port: {cause}"))
                })?)
            }
            Transport::FixedPort(number) => Some(host.ports.claim_fixed(number, deadline).await?),
            Transport::Unix => None,
        };
        let address = match &port {
            Some(port) => port.address(),
            None => Address::Unix(host.state.socket(&tag)?),
        };
        let record = Record::new(function, spec, tag, address, host.boot_id.clone());
        let mut child = Self::new(host, record, port);

        let (record, output) = (child.record.clone(), child.output.clone());
        let folder = child.host.state.records();
        let scratch =
            Seat::parse(&record.function).map(|seat| child.host.state.scratch_of(seat.lease));
        let spawned = child.host.reaper.spawn(move || {
            let environment = Environment::new(&record, command::read_env_file(&record)?);
            let launch = &record.launch;
            let made = scratch.map_or(Ok(()), std::fs::create_dir_all);
            let file = made.and_then(|()| record.create(&folder)).map_err(|cause| {
                io::Error::other(format!("cannot write to the state folder: {cause}"))
            })?;
            command::spawn(&launch.command, &launch.dir, &environment, &output, Some(&file))
        });
        match spawned.await {
            Ok((pid, pidfd, exit)) => {
                let leader = Some(Pidfd::new(pid, pidfd));
                child.family = Family::new(&child.record.tag, Origin::Spawned, leader);
                child.exit = Some(exit);
                Ok(child)
            }
            Err(error) => {
                child.remove_files().await;
                Err(error)
            }
        }
    }

    /// Takes over what is left of an instance. It has a [`pid`](Self::pid) if it still runs.
    pub fn inherit(host: Rc<Host>, leftover: Leftover) -> Self {
        let Leftover { record, process, .. } = leftover;
        let same_boot = record.boot_id == host.boot_id;
        let leader = same_boot.then(|| Pidfd::hold(&process)).flatten();
        host.adopted.borrow_mut().extend(leader.as_ref().map(|it| it.pid));
        let port = match record.address {
            Address::Tcp(address) => host.ports.claim(address.port()),
            Address::Unix(_) => None,
        };
        let mut child = Self::new(host, record, port);
        child.family = Family::new(&child.record.tag, Origin::Inherited, leader);
        child
    }

    fn new(host: Rc<Host>, record: Record, port: Option<Port>) -> Self {
        Self {
            output: Output::new(&host.state.logs(&record.function), &record.tag),
            record: Arc::new(record),
            host,
            family: Family::default(),
            exit: None,
            _port: port,
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.family.leader().map(|leader| leader.pid)
    }

    /// Waits for the first process to end, and must not be called again once it has returned.
    ///
    /// A command such as `docker compose up -d` succeeds and leaves its server running. That is
    /// allowed when there is a `stop` command, and then this never returns.
    pub async fn ended(&mut self) -> Option<ExitStatus> {
        if let Some(exit) = &mut self.exit {
            let status = exit.await.ok();
            self.exit = None;
            if self.record.launch.stop.is_none() || !status.is_some_and(|it| it.success()) {
                return status;
            }
            self.family = Family::new(&self.record.tag, Origin::Spawned, None);
        }
        match self.family.leader() {
            Some(leader) => leader.exited().await,
            None => std::future::pending().await,
        }
        None
    }

    pub async fn last_output(&self) -> String {
        let output = self.output.clone();
        in_turn(move || output.tail()).await
    }

    pub async fn listening_addresses(&mut self) -> Vec<SocketAddr> {
        self.refresh_family().await;
        let pids: Vec<_> = self.family.members().iter().map(|it| it.pid).collect();
        in_turn(|| pids.into_iter().flat_map(procfs::listening_addresses).collect()).await
    }

    /// From now on, a gateway that finds the instance stops it instead of adopting it.
    pub async fn retire(&self) {
        let (record, folder) = (self.record.clone(), self.host.state.records());
        in_turn(move || record.retire(&folder)).await;
    }

    /// Asks every process to end, kills those that are left after `grace`, and removes the record.
    pub async fn stop(mut self, grace: Duration) {
        self.retire().await;
        let function = self.record.function.clone();
        // First, while the links from parents to children are whole.
        self.refresh_family().await;
        let deadline = Instant::now() + grace;
        if self.record.launch.stop.is_some() {
            for attempt in 1..=STOP_ATTEMPTS {
                let Err(error) = self.run_stop_command(deadline).await else {
                    break;
                };
                warn!(%function, log = %self.output.path().display(), "the `stop` command failed: {error}");
                if attempt == STOP_ATTEMPTS || Instant::now() + STOP_RETRY_PAUSE >= deadline {
                    break;
                }
                tokio::time::sleep(STOP_RETRY_PAUSE).await;
            }
            self.refresh_family().await;
        }
        if !self.signal_until_gone(Signal::TERM, deadline).await {
            warn!(%function, "an instance outlasted `stopGrace`; killing it");
            if !self.signal_until_gone(Signal::KILL, Instant::now() + KILL_LIMIT).await {
                warn!(%function, "an instance survived SIGKILL; its record stays for the next start");
                return;
            }
        }
        self.host.reaper.reap();
        self.remove_files().await;
    }

    async fn run_stop_command(&mut self, deadline: Instant) -> io::Result<()> {
        let (record, output, pid) = (self.record.clone(), self.output.clone(), self.pid());
        let spawned = self.host.reaper.spawn(move || {
            // A broken `envFile` must not keep the instance alive.
            let from_file = command::read_env_file(&record).unwrap_or_default();
            let mut environment = Environment::new(&record, from_file);
            if let Some(pid) = pid {
                environment.set("FNGATE_PID", pid.to_string());
            }
            let stop = record.launch.stop.as_deref().unwrap_or_default();
            command::spawn(stop, &record.launch.dir, &environment, &output, None)
        });
        let (pid, pidfd, exit) = spawned.await?;
        self.family.add(Pidfd::new(pid, pidfd));
        match timeout_at(deadline, exit).await {
            Ok(Ok(status)) if status.success() => {}
            Ok(Ok(status)) => return Err(io::Error::other(status.to_string())),
            _ => return Err(io::Error::other("it did not end within `stopGrace`")),
        }
        if let Some(leader) = self.family.leader() {
            let _ = timeout_at(deadline, leader.exited()).await;
        }
        Ok(())
    }

    /// Returns whether all had gone by the deadline. Processes that appear meanwhile get the
    /// signal once the earlier ones have ended, since they may be doing the clean-up.
    async fn signal_until_gone(&mut self, signal: Signal, deadline: Instant) -> bool {
        while !self.family.is_gone() {
            if self.family.members().is_empty() {
                tokio::time::sleep(STOP_RETRY_PAUSE).await;
            }
            self.family.signal(signal);
            let _ = timeout_at(deadline, self.family.exited()).await;
            self.refresh_family().await;
            if Instant::now() >= deadline {
                break;
            }
        }
        self.family.is_gone()
    }

    async fn refresh_family(&mut self) {
        let leader = self.pid();
        let (mut family, leaders) = (std::mem::take(&mut self.family), self.host.leaders());
        self.family = in_turn(move || {
            family.refresh(&leaders);
            family
        })
        .await;
        if let Some(ended) = leader.filter(|_| self.pid().is_none()) {
            self.host.adopted.borrow_mut().remove(&ended);
        }
    }

    async fn remove_files(&self) {
        let (record, output) = (self.record.clone(), self.output.clone());
        let folder = self.host.state.records();
        in_turn(move || {
            record.remove(&folder);
            // Whatever fails here is tried again when the function's next instance ends.
            let _ = output.trim();
            let _ = output.prune_folder(|tag| !record::exists(&folder, tag));
        })
        .await;
    }
}
