//! `serve` and `run`: opens all that can fail, starts the workers, and becomes the control thread.

use std::net::TcpListener;
use std::path::Path;

use super::args::{Driver, GatewayFlags};
use super::fission::FissionFlags;
use super::logging::Log;
use super::{Error, admin_token};
use crate::config::{Config, FILE_NAME};
use crate::control::{self, Extension, Setup, Snapshot, StateDir};
use crate::{link, sys, worker};

const DEFAULT_STATE_FOLDER: &str = ".fngate";

/// What a command has opened for the gateway.
pub struct Opened {
    pub snapshot: Option<Snapshot>,
    pub state: Option<StateDir>,
    pub public: TcpListener,
    pub has_admin: bool,
    pub has_executor: bool,
    pub extension: Option<Extension>,
}

pub fn serve(path: &Path, flags: &GatewayFlags, fission: &FissionFlags) -> Result<(), Error> {
    let is_all_in_cluster = fission.kubernetes && path.is_dir() && !path.join(FILE_NAME).exists();
    let snapshot = (!is_all_in_cluster).then(|| Snapshot::load(path)).transpose()?;
    let config = snapshot.as_ref().map(|it| &it.config);
    let beside_config = config.map(|it| it.dir.join(DEFAULT_STATE_FOLDER));
    let state = flags.state.clone().or(beside_config);
    let opened = Opened {
        state: state.map(|folder| StateDir::open(&folder)).transpose()?,
        public: control::bind(flags.listen, "--listen")?,
        has_admin: true,
        has_executor: fission.has_executor(),
        extension: super::yuanrong::extend(config, fission.extension(config)?)?,
        snapshot,
    };
    start(opened, flags)
}

pub fn run(command: Vec<String>, flags: &GatewayFlags) -> Result<(), Error> {
    let config = Config::for_command(command, std::env::current_dir()?);
    let snapshot = Snapshot::unchanging(config);
    let public = control::bind(flags.listen, "--listen")?;
    let address = public.local_addr()?;
    let with = |state| Opened {
        snapshot: Some(snapshot),
        state: Some(state),
        public,
        has_admin: true,
        has_executor: false,
        extension: None,
    };
    if let Some(folder) = &flags.state {
        return start(with(StateDir::open(folder)?), flags);
    }
    // Named after the address, so that a run that follows a crash finds what was left.
    let state = StateDir::temporary(&format!("run-{}-{}", address.ip(), address.port()))?;
    let folder = state.path().to_owned();
    start(with(state), flags)?;
    // A successor may be using it.
    match StateDir::open(&folder) {
        Ok(_locked) => Ok(std::fs::remove_dir_all(folder)?),
        Err(_) => Ok(()),
    }
}

pub fn start(opened: Opened, flags: &GatewayFlags) -> Result<(), Error> {
    let admin_token = admin_token(&flags.admin)?;
    if admin_token.is_none() && !flags.admin.address.ip().is_loopback() {
        return Err(Error::OpenAdmin(flags.admin.address));
    }
    let admin = (opened.has_admin).then(|| control::bind(flags.admin.address, "--admin"));
    let admin = admin.transpose()?;
    let log = Log::start(flags.log_format, flags.log_level);
    let observation = flags.observe.open(flags.log_format)?;
    let replication = flags.replica.open(flags.listen.ip(), opened.state.is_some())?;
    if let Err(error) = sys::process::raise_file_limit() {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let io = match flags.io {
        Driver::Auto => worker::Io::Auto,
        Driver::Uring => worker::Io::Uring,
        Driver::Epoll => worker::Io::Epoll,
    };
    let (reporter, reports) = link::report_channel();
    let worker::Started { workers, driver } = worker::start(flags.workers, io, reporter.clone())?;
    let outcome = control::run(Setup {
        snapshot: opened.snapshot,
        state: opened.state,
        public: opened.public,
        admin,
        extension: opened.extension,
        has_executor: opened.has_executor,
        observation,
        retention: flags.records.retention(),
        replication,
        admin_token,
        workers,
        driver,
        reporter,
        reports,
        drain: flags.drain,
        dropped_log_lines: log.dropped_lines.clone(),
    });
    log.flush();
    Ok(outcome?)
}
