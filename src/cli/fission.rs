//! The two ways to start as a Fission router: under the name `fission-bundle`, and `serve`'s flags.

use std::env;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use clap::{Args, Parser};

use super::Error;
use super::args::{GatewayFlags, address};
use super::serve::{Opened, start};
use crate::config::Config;
use crate::control::{self, RouterSetup};
use crate::fission::settings::{FEATURE_CONFIG_PATH, FlagError, Flags, Settings};

#[derive(Args)]
#[command(next_help_heading = "Fission")]
pub struct FissionFlags {
    /// Serve the triggers of the cluster that KUBECONFIG names, or of the one that this runs in
    #[arg(long, env = "FNGATE_KUBERNETES", value_parser = BoolishValueParser::new())]
    pub kubernetes: bool,
    /// The executor that provides instances [default with --kubernetes: the chart's]
    #[arg(long, env = "FNGATE_EXECUTOR", value_name = "URL")]
    executor: Option<String>,
    /// The listener for calls by function name [default: off]
    #[arg(long, env = "FNGATE_INTERNAL", value_name = "ADDR", value_parser = address)]
    internal: Option<SocketAddr>,
    /// The chart's feature config, which turns login on [default with --kubernetes: the chart's]
    #[arg(long, env = "FNGATE_FEATURE_CONFIG", value_name = "FILE")]
    feature_config: Option<PathBuf>,
}

/// What `fission-bundle` takes from the `FNGATE_…` variables.
#[derive(Parser)]
#[command(name = "fission-bundle")]
struct Variables {
    #[command(flatten)]
    gateway: GatewayFlags,
    #[command(flatten)]
    fission: FissionFlags,
}

pub fn is_bundle() -> bool {
    let program = env::args_os().next().unwrap_or_default();
    Path::new(&program).ends_with("fission-bundle")
}

pub fn bundle() -> Result<(), Error> {
    let arguments = env::args_os().skip(1);
    let flags = match Flags::parse(arguments.map(|it| it.to_string_lossy().into_owned())) {
        Err(FlagError::Help) => return Ok(writeln!(io::stdout(), "{}", Flags::USAGE)?),
        Err(FlagError::Version) => {
            return Ok(writeln!(io::stdout(), "fngate {}", env!("CARGO_PKG_VERSION"))?);
        }
        flags => flags?,
    };
    let Variables { mut gateway, mut fission } = Variables::parse_from(["fission-bundle"]);
    fission.kubernetes = true;
    fission.executor = fission.executor.or(flags.executor_url);
    fission.internal = fission.internal.or(Some(everywhere(flags.internal_port)));
    let mut router = fission.setup(None, "--routerInternalPort")?;
    router.cluster = Some(flags.kubeconfig);
    let metrics = metrics_address(&router.settings.metrics_address)?;
    router.metrics = Some(control::bind(metrics, "METRICS_ADDR")?);

    // Where fngate's own variable is unset, the router's default takes the place of fngate's.
    let is_unset = |name| env::var_os(name).is_none();
    if is_unset("FNGATE_LISTEN") {
        gateway.listen = everywhere(flags.public_port);
    }
    if is_unset("FNGATE_DRAIN") {
        gateway.drain = router.settings.drain;
    }
    if is_unset("FNGATE_LOG_FORMAT") {
        gateway.log_format = super::args::LogFormat::Json;
    }
    if is_unset("FNGATE_LOG_LEVEL") && router.settings.router.debug {
        gateway.log_level = super::args::LogLevel::Debug;
    }
    let opened = Opened {
        snapshot: None,
        state: gateway.state.as_deref().map(control::StateDir::open).transpose()?,
        public: control::bind(gateway.listen, "--routerPort")?,
        has_admin: !is_unset("FNGATE_ADMIN"),
        has_executor: router.has_executor,
        extension: Some(router.into_extension()?),
    };
    start(opened, &gateway)
}

impl FissionFlags {
    /// `None` if neither a flag nor the config has anything to do with Fission.
    pub fn extension(&self, config: Option<&Config>) -> Result<Option<control::Extension>, Error> {
        let is_spec_folder = config.is_some_and(|config| config.is_spec_folder);
        if self.kubernetes && is_spec_folder {
            return Err(Error::TwoSources);
        }
        let is_asked = self.has_executor() || self.internal.is_some();
        if !is_asked && !is_spec_folder {
            return Ok(None);
        }
        Ok(Some(self.setup(config, "--internal")?.into_extension()?))
    }

    pub fn has_executor(&self) -> bool {
        self.kubernetes || self.executor.is_some()
    }

    fn setup(&self, config: Option<&Config>, flag: &'static str) -> Result<RouterSetup, Error> {
        let charts = self.kubernetes.then(|| FEATURE_CONFIG_PATH.into());
        Ok(RouterSetup {
            settings: settings(self.executor.as_deref())?,
            cluster: self.kubernetes.then_some(None),
            has_executor: self.has_executor(),
            has_config_file: config.is_some(),
            feature_config: self.feature_config.clone().or(charts),
            internal: (self.internal.map(|it| control::bind(it, flag))).transpose()?,
            metrics: None,
        })
    }
}

pub fn settings(executor: Option<&str>) -> Result<Settings, Error> {
    let lookup = |name: &str| env::var_os(name).map(OsStringExt::into_vec);
    Ok(Settings::read(&lookup, executor)?)
}

/// All interfaces, with IPv6 if the machine has it.
fn everywhere(port: u16) -> SocketAddr {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)) {
        Ok(_) => (Ipv6Addr::UNSPECIFIED, port).into(),
        Err(_) => (Ipv4Addr::UNSPECIFIED, port).into(),
    }
}

fn metrics_address(text: &str) -> Result<SocketAddr, Error> {
    match text.strip_prefix(':').unwrap_or(text).parse() {
        Ok(port) => Ok(everywhere(port)),
        Err(_) => address(text).map_err(|why| Error::MetricsAddress(text.into(), why)),
    }
}
