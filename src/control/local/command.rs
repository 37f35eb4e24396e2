//! Turns a record into a running command: its environment, its arguments and its program.
//!
//! Everything here blocks.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::process::Pid;

use super::output::Output;
use super::record::Record;
use crate::config;
use crate::control::{otlp, systemd};
use crate::model::Address;
use crate::sys::process::{self, Program};

/// Holds the instance's tag. Descendants inherit it, which is how those that left are found.
pub const TAG_VARIABLE: &str = "FNGATE_INSTANCE";
const PORT_VARIABLE: &str = "PORT";
const SOCKET_VARIABLE: &str = "FNGATE_SOCKET";
/// What passes without `inheritEnv`.
const BASIC_VARIABLES: [&str; 3] = ["PATH", "HOME", "LANG"];
/// The kernel passes no longer variable.
const MAX_VALUE_BYTES: usize = 128 * 1024;
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Clone, Debug)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// Later ones win: the gateway's variables, those `from_file`, `env`, the instance's own.
    pub fn new(record: &Record, from_file: Vec<(String, String)>) -> Self {
        let passes = |name: &OsStr| match record.launch.inherit_env {
            true => name.to_str().is_none_or(|name| {
                let is_secret = name.starts_with("FNGATE_")
                    || record.launch.withheld.contains(name)
                    || otlp::SECRET_VARIABLES.contains(&name)
                    || name.starts_with("FISSION_INTERNAL_AUTH_");
                !is_secret && name != PORT_VARIABLE && name != systemd::SOCKET_VARIABLE
            }),
            false => BASIC_VARIABLES.iter().any(|basic| name == *basic),
        };
        let mut environment = Self(std::env::vars_os().filter(|(name, _)| passes(name)).collect());
        for (name, value) in from_file.into_iter().chain(record.launch.env.clone()) {
            environment.set(name, value);
        }
        environment.set(TAG_VARIABLE, &record.tag);
        match &record.address {
            Address::Tcp(address) => environment.set(PORT_VARIABLE, address.port().to_string()),
            Address::Unix(path) => environment.set(SOCKET_VARIABLE, path),
        }
        environment
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// A list has no shell to expand `$PORT`, so a word that ends in it is completed here.
    fn complete(&self, argument: &str) -> OsString {
        if let Some((prefix, name @ (PORT_VARIABLE | SOCKET_VARIABLE))) = argument.rsplit_once('$')
            && !prefix.contains(char::is_whitespace)
            && let Some(value) = self.get(name)
        {
            return [OsStr::new(prefix), value].into_iter().collect();
        }
        argument.into()
    }

    fn find_program(&self, name: &str, dir: &Path) -> io::Result<PathBuf> {
        if name.contains('/') {
            return Ok(dir.join(name));
        }
        std::env::split_paths(self.get("PATH").unwrap_or(DEFAULT_PATH.as_ref()))
            .map(|folder| dir.join(folder).join(name))
            .find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok())
            .ok_or_else(|| io::Error::other("no such program on PATH"))
    }
}

pub fn read_env_file(record: &Record) -> io::Result<Vec<(String, String)>> {
    let Some(path) = &record.launch.env_file else {
        return Ok(Vec::new());
    };
    let problem = |why: String| io::Error::other(format!("`envFile` {}: {why}", path.display()));
    // Opening one could block for ever.
    if path.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
        return Err(problem("it is a pipe, and must be a file".into()));
    }
    let bytes = config::read_file(path).map_err(|error| problem(error.to_string()))?;
    let text = str::from_utf8(&bytes).map_err(|_| problem("it is not UTF-8 text".into()))?;
    let text = text.trim_start_matches('\u{feff}');
    let entries = dotenvy::from_read_iter(text.as_bytes()).enumerate();
    let check = |(index, entry): (usize, dotenvy::Result<(String, String)>)| {
        let why = match entry {
            // At once, since values that quote each other can double with every line.
            Ok((_, value)) if value.len() > MAX_VALUE_BYTES => "is longer than 128 KiB",
            Ok(entry) => return Ok(entry),
            // The library's error quotes the line, which may hold a secret.
            Err(_) => "is not NAME=value; quote a value that has spaces",
        };
        Err(problem(format!("entry {} {why}", index + 1)))
    };
    entries.map(check).collect()
}

pub fn spawn(
    command: &[String],
    dir: &Path,
    environment: &Environment,
    output: &Output,
    record: Option<&File>,
) -> io::Result<(Pid, OwnedFd)> {
    let name = command.first().map_or("", String::as_str);
    let attempt = || {
        let arguments = command.iter().map(|it| c_string(environment.complete(it)));
        let variables = environment.0.iter();
        let variables =
            variables.map(|(name, value)| c_string([&**name, value].join(OsStr::new("="))));
        process::spawn(&Program {
            path: &c_string(environment.find_program(name, dir)?)?,
            arguments: &arguments.collect::<io::Result<Vec<_>>>()?,
            environment: &variables.collect::<io::Result<Vec<_>>>()?,
            dir: &c_string(dir)?,
            output: output.open()?.as_fd(),
            record: record.map(File::as_fd),
        })
    };
    attempt().map_err(|error| match dir.is_dir() {
        true => io::Error::other(format!("cannot run `{name}`: {error}")),
        false => io::Error::other(format!("`dir` {} is not a folder", dir.display())),
    })
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}
