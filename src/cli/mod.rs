//! The command line, and the wiring of workers to control.

mod args;
mod completions;
mod explain;
mod fission;
mod leases;
mod logging;
mod logs;
mod observe;
mod records;
mod replay;
mod replicas;
mod serve;
mod status;
mod terminal;
mod with_lease;
mod yuanrong;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;

use crate::control::{AdminClient, AdminError, AdminToken, BindError, StateError};
use crate::fission::settings::{FlagError, SettingError};
use crate::model::{Listener, Route};
use crate::{config, worker};
use args::{AdminFlags, Cli, Command};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Workers(#[from] worker::StartError),
    #[error(transparent)]
    Admin(#[from] AdminError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "--admin {0} is not on loopback, so it needs a token; set FNGATE_ADMIN_TOKEN, --admin-token or --admin-token-file"
    )]
    OpenAdmin(SocketAddr),
    #[error("cannot read the admin token from {0}: {1}")]
    TokenFile(PathBuf, io::Error),
    #[error("{0}")]
    Usage(&'static str),
    #[error("cannot open the access log {0}: {1}")]
    AccessLog(PathBuf, io::Error),
    #[error("that is no request that the gateway takes: {0}")]
    BadRequest(String),
    #[error("{0}")]
    Replica(String),
    #[error("cannot take a lease: {0}")]
    NoLease(String),
    #[error(transparent)]
    Flag(#[from] FlagError),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("METRICS_ADDR is {0:?}: {1}")]
    MetricsAddress(String, String),
    #[error(
        "--kubernetes takes triggers from the cluster, but the folder has Fission manifests too; name the config file instead"
    )]
    TwoSources,
}

pub fn main() -> ExitCode {
    let outcome = match fission::is_bundle() {
        _ if let Err(error) = crate::control::inherit() => Err(error.into()),
        true => fission::bundle().map(|()| ExitCode::SUCCESS),
        false => obey(Cli::parse().command),
    };
    let error = match outcome {
        Ok(status) => return status,
        Err(error) => error,
    };
    // With standard error closed, the exit status is all that can be told.
    let _ = match error {
        Error::Config(report) => writeln!(io::stderr(), "{report}"),
        error => writeln!(io::stderr(), "error: {error}"),
    };
    ExitCode::FAILURE
}

fn obey(command: Command) -> Result<ExitCode, Error> {
    let done = match command {
        Command::Serve { path, flags, fission } => serve::serve(&path, &flags, &fission),
        Command::Run { command, flags } => serve::run(command, &flags),
        Command::Check { path } => check(&path),
        Command::Restart { name, admin } => restart(&name, &admin),
        Command::Yuanrong(command) => yuanrong::obey(command),
        Command::Status(args) => status::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Logs(args) => logs::run(&args),
        Command::Completions { shell } => completions::run(shell),
        Command::Records(args) => records::run(&args),
        Command::Replay(args) => return replay::run(&args),
        Command::Leases(args) => leases::run(&args),
        Command::WithLease(args) => return with_lease::run(&args),
    };
    done.map(|()| ExitCode::SUCCESS)
}

fn check(path: &Path) -> Result<(), Error> {
    let config = config::load(path)?;
    let count = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let functions = count(config.functions.len(), "function");
    let is_public = |it: &&Route| (it.trigger.iter()).all(|it| it.listener == Listener::Public);
    let routes = count(config.routes.iter().filter(is_public).count(), "route");
    for warning in config.warnings.iter().chain(&config.unrun) {
        writeln!(io::stderr(), "{warning}\n")?;
    }
    Ok(writeln!(io::stdout(), "ok: {functions}, {routes}")?)
}

fn restart(function: &str, admin: &AdminFlags) -> Result<(), Error> {
    admin_client(admin)?.restart(function)?;
    Ok(writeln!(io::stdout(), "restarted {function}")?)
}

fn admin_client(flags: &AdminFlags) -> Result<AdminClient, Error> {
    Ok(AdminClient { address: flags.address, token: admin_token(flags)? })
}

fn admin_token(flags: &AdminFlags) -> Result<Option<AdminToken>, Error> {
    let text = match &flags.token_file {
        Some(path) => {
            let bytes = config::read_file(path).map_err(|it| Error::TokenFile(path.clone(), it))?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        }
        None => flags.token.clone(),
    };
    text.map(|text| AdminToken::new(&text).map_err(Error::Usage)).transpose()
}
