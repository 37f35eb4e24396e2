//! `serve` with a `yuanrong` section, and the `yuanrong` commands.

use std::path::PathBuf;

use clap::Subcommand;

use super::Error;
use crate::config::{self, Config};
use crate::control::Extension;

#[derive(Subcommand)]
pub enum YuanrongCommand {
    /// Write the live leases to the key that openYuanrong's own manager starts from
    Export {
        /// A config file with a `yuanrong` section, or a folder that holds one as fngate.yaml
        #[arg(default_value = ".")]
        path: PathBuf,
    },
}

#[cfg(feature = "etcd")]
pub fn obey(YuanrongCommand::Export { path }: YuanrongCommand) -> Result<(), Error> {
    use std::io::{self, Write};

    let missing = || io::Error::other(format!("{} has no `yuanrong` section", path.display()));
    let settings = config::load(&path)?.yuanrong.ok_or_else(missing)?;
    let export = crate::control::yuanrong::export(settings.etcd)?;
    for warning in export.warnings {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    let (key, leases) = (export.key, export.leases);
    Ok(writeln!(io::stdout(), "wrote {key}; leases: {leases}")?)
}

/// Adds the manager to `other`, if the config asks for it.
#[cfg(feature = "etcd")]
pub fn extend(
    config: Option<&Config>,
    other: Option<Extension>,
) -> Result<Option<Extension>, Error> {
    use std::net::{IpAddr, Ipv4Addr};

    use crate::control::{bind, yuanrong};

    const HEALTH_PORT: u16 = 9994;

    let Some(settings) = config.and_then(|config| config.yuanrong.clone()) else {
        return Ok(other);
    };
    let pod = std::env::var("POD_IP").ok().filter(|it| !it.is_empty());
    let pod = pod.map(|text| text.parse::<IpAddr>().map_err(|_| text));
    let health = match (settings.has_health_listener, pod.clone().transpose()) {
        (false, _) => None,
        (true, Ok(ip)) => {
            let ip = ip.unwrap_or(Ipv4Addr::LOCALHOST.into());
            Some(bind((ip, HEALTH_PORT).into(), "POD_IP")?)
        }
        (true, Err(text)) => {
            let why = format!("POD_IP is {text:?}, but `enableHealthCheck` needs an IP address");
            return Err(std::io::Error::other(why).into());
        }
    };
    let setup = yuanrong::Setup {
        listener: bind(settings.listen, "`yuanrong.listen`")?,
        health,
        pod: pod.and_then(Result::ok),
        settings,
    };
    Ok(Some(setup.beside(other)))
}

#[cfg(not(feature = "etcd"))]
pub fn obey(YuanrongCommand::Export { path }: YuanrongCommand) -> Result<(), Error> {
    config::load(&path)?;
    Err(std::io::Error::other(crate::model::EtcdAccess::NOT_BUILT).into())
}

/// Without the feature, a config with that section does not load.
#[cfg(not(feature = "etcd"))]
pub fn extend(_: Option<&Config>, other: Option<Extension>) -> Result<Option<Extension>, Error> {
    Ok(other)
}
