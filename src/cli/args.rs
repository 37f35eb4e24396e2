//! The commands and their flags. The comments here are the text of `--help`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::fission::FissionFlags;

/// Far more than any machine has cores, and few enough to start.
const MAX_WORKERS: usize = 1024;

/// A function gateway: routes HTTP requests to functions, starts them on demand and stops idle ones
#[derive(Parser)]
#[command(name = "fngate", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve a config, and apply changes to it as they are saved
    Serve {
        /// A config file, or a folder that holds fngate.yaml, Fission manifests or both
        #[arg(default_value = ".")]
        path: PathBuf,
        #[command(flatten)]
        flags: GatewayFlags,
        #[command(flatten)]
        fission: FissionFlags,
    },
    /// Serve one command on every path, with no config file
    Run {
        #[command(flatten)]
        flags: GatewayFlags,
        /// A server that listens on 127.0.0.1:$PORT
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Validate a config, and exit with 0 or 1
    Check {
        /// A config file, or a folder that holds fngate.yaml, Fission manifests or both
        #[arg(default_value = ".")]
        path: PathBuf,
    },
    /// Show which route takes a request, which lost and why, and what the function would receive
    Explain(super::explain::ExplainArgs),
    /// Show a running gateway's functions and recent failures
    Status(super::status::StatusArgs),
    /// Show what a running gateway's instances have printed
    Logs(super::logs::LogsArgs),
    /// Replace a function's instances without failing a request
    ///
    /// Starts new instances, waits until they are ready, then drains the old ones. If a new one
    /// fails, the old ones stay and this exits with 1.
    Restart {
        /// The function
        name: String,
        #[command(flatten)]
        admin: AdminFlags,
    },
    /// List, show or export the requests and replies that a running gateway has recorded
    Records(super::records::RecordsArgs),
    /// Send a recorded request again, and show how the reply differs
    Replay(super::replay::ReplayArgs),
    /// List the leases of a running gateway, or end one
    Leases(super::leases::LeasesArgs),
    /// Hold a lease while a command runs
    ///
    /// The lease ends when the command does, and this exits with the command's status.
    WithLease(super::with_lease::WithLeaseArgs),
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Work with the leases of a `yuanrong` section
    #[command(subcommand)]
    Yuanrong(super::yuanrong::YuanrongCommand),
}

#[derive(Args)]
pub struct GatewayFlags {
    /// The public listener
    #[arg(long, env = "FNGATE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8888", value_parser = address)]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub admin: AdminFlags,
    /// Worker threads [default: the CPUs that affinity and quota allow]
    #[arg(long, env = "FNGATE_WORKERS", value_name = "N", value_parser = worker_count)]
    pub workers: Option<NonZeroUsize>,
    /// The I/O driver; auto takes io_uring where it is allowed
    #[arg(
        long,
        env = "FNGATE_IO",
        value_name = "DRIVER",
        default_value = "auto",
        ignore_case = true
    )]
    pub io: Driver,
    /// How long requests in flight may take at shutdown
    #[arg(long, env = "FNGATE_DRAIN", value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    pub drain: Duration,
    /// Where leases, records, sockets and function logs go [default: .fngate beside the config]
    #[arg(long, env = "FNGATE_STATE", value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// How the log on standard error is written
    #[arg(
        long,
        env = "FNGATE_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: LogFormat,
    /// The least that is logged; debug adds each 404 and 405
    #[arg(
        long,
        env = "FNGATE_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info",
        ignore_case = true
    )]
    pub log_level: LogLevel,
    #[command(flatten)]
    pub observe: super::observe::ObserveFlags,
    #[command(flatten)]
    pub records: super::records::RetentionFlags,
    #[command(flatten)]
    pub replica: super::replicas::ReplicaFlags,
}

#[derive(Args)]
pub struct AdminFlags {
    /// The admin listener: the status page, /metrics, /healthz, /readyz and the JSON API
    #[arg(global = true, long = "admin", env = "FNGATE_ADMIN", value_name = "ADDR", default_value = "127.0.0.1:8890", value_parser = address)]
    pub address: SocketAddr,
    /// The admin listener's bearer token, which it needs off loopback
    #[arg(
        global = true,
        long = "admin-token",
        env = "FNGATE_ADMIN_TOKEN",
        value_name = "TOKEN",
        hide_env_values = true
    )]
    pub token: Option<String>,
    /// A file that holds that token
    #[arg(
        global = true,
        long = "admin-token-file",
        env = "FNGATE_ADMIN_TOKEN_FILE",
        value_name = "FILE",
        conflicts_with = "token"
    )]
    pub token_file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Driver {
    Auto,
    Uring,
    Epoll,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Debug,
    Info,
    Warn,
    Error,
}

/// `HOST:PORT`, or a port on loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let advice = "write it as 127.0.0.1:8888, or as 0.0.0.0:8888 for all interfaces";
    let found = text.to_socket_addrs().map_err(|error| format!("{error}; {advice}"))?;
    // `localhost` is both, and clients that are given an address try IPv4.
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| advice.to_owned())
}

fn worker_count(text: &str) -> Result<NonZeroUsize, String> {
    let count = text.parse().ok().filter(|count: &NonZeroUsize| count.get() <= MAX_WORKERS);
    count.ok_or_else(|| format!("expected a number from 1 to {MAX_WORKERS}"))
}
