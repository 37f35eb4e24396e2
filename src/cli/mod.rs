//! The command line, and the wiring of workers to control.

mod args;
mod logging;
mod serve;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;

use crate::control::{AdminClient, AdminError, AdminToken, BindError, StateError};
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
    BadToken(&'static str),
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve { path, flags } => serve::serve(&path, &flags),
        Command::Run { command, flags } => serve::run(command, &flags),
        Command::Check { path } => check(&path),
        Command::Restart { name, admin } => restart(&name, &admin),
    };
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    // With standard error closed, the exit status is all that can be told.
    let _ = match error {
        Error::Config(report) => writeln!(io::stderr(), "{report}"),
        error => writeln!(io::stderr(), "error: {error}"),
    };
    ExitCode::FAILURE
}

fn check(path: &Path) -> Result<(), Error> {
    let config = config::load(path)?;
    let count = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let functions = count(config.functions.len(), "function");
    let routes = count(config.routes.len(), "route");
    Ok(writeln!(io::stdout(), "ok: {functions}, {routes}")?)
}

fn restart(function: &str, admin: &AdminFlags) -> Result<(), Error> {
    let client = AdminClient {
        address: admin.address,
        token: admin_token(admin)?,
    };
    client.restart(function)?;
    Ok(writeln!(io::stdout(), "restarted {function}")?)
}

fn admin_token(flags: &AdminFlags) -> Result<Option<AdminToken>, Error> {
    let text = match &flags.token_file {
        Some(path) => {
            Some(std::fs::read_to_string(path).map_err(|it| Error::TokenFile(path.clone(), it))?)
        }
        None => flags.token.clone(),
    };
    text.map(|text| AdminToken::new(&text).map_err(Error::BadToken))
        .transpose()
}
