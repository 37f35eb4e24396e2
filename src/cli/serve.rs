//! `serve` and `run`: opens all that can fail, starts the workers, and becomes the control thread.

use std::net::TcpListener;
use std::path::Path;

use super::args::{Driver, GatewayFlags};
use super::logging::Log;
use super::{Error, admin_token};
use crate::config::Config;
use crate::control::{self, Setup, Snapshot, StateDir};
use crate::{link, sys, worker};

const DEFAULT_STATE_FOLDER: &str = ".fngate";

pub fn serve(path: &Path, flags: &GatewayFlags) -> Result<(), Error> {
    let snapshot = Snapshot::load(path)?;
    let beside_config = snapshot.config.dir.join(DEFAULT_STATE_FOLDER);
    let state = StateDir::open(flags.state.as_ref().unwrap_or(&beside_config))?;
    let public = control::bind(flags.listen, "--listen")?;
    start(snapshot, state, public, flags)
}

pub fn run(command: Vec<String>, flags: &GatewayFlags) -> Result<(), Error> {
    let config = Config::for_command(command, std::env::current_dir()?);
    let snapshot = Snapshot::unchanging(config);
    let public = control::bind(flags.listen, "--listen")?;
    if let Some(folder) = &flags.state {
        return start(snapshot, StateDir::open(folder)?, public, flags);
    }
    // Named after the address, so that a run that follows a crash finds what was left.
    let address = public.local_addr()?;
    let state = StateDir::temporary(&format!("run-{}-{}", address.ip(), address.port()))?;
    let folder = state.path().to_owned();
    start(snapshot, state, public, flags)?;
    Ok(std::fs::remove_dir_all(folder)?)
}

fn start(
    snapshot: Snapshot,
    state: StateDir,
    public: TcpListener,
    flags: &GatewayFlags,
) -> Result<(), Error> {
    let admin_token = admin_token(&flags.admin)?;
    if admin_token.is_none() && !flags.admin.address.ip().is_loopback() {
        return Err(Error::OpenAdmin(flags.admin.address));
    }
    let admin = control::bind(flags.admin.address, "--admin")?;
    let log = Log::start(flags.log_format, flags.log_level);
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
        snapshot: Some(snapshot),
        state: Some(state),
        public,
        admin: Some(admin),
        extension: None,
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
