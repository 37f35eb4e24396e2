//! The flags that make a gateway one of several replicas.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::Error;
use super::args::address;
use crate::control::{self, Replication};
use crate::model::{EtcdAccess, EtcdTls, Secret};

/// No flag takes it, because every user of the machine can read a process's flags.
const PASSWORD_VARIABLE: &str = "FNGATE_ETCD_PASSWORD";
/// etcd keeps no lease for less.
const SHORTEST_SESSION: Duration = Duration::from_secs(2);
const LONGEST_SESSION: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct ReplicaFlags {
    /// Share leases with other replicas through these etcd endpoints
    #[arg(long, env = "FNGATE_ETCD", value_name = "URL,...", value_delimiter = ',', value_parser = endpoint)]
    etcd: Vec<String>,
    /// Where this replica takes calls from the others [default: a free port, if --listen is on loopback]
    #[arg(long, env = "FNGATE_PEER", value_name = "ADDR", value_parser = address, requires = "etcd")]
    peer: Option<SocketAddr>,
    /// Where the others reach that listener [default: --peer]
    #[arg(long, env = "FNGATE_PEER_ADVERTISE", value_name = "ADDR", value_parser = address, requires = "peer")]
    peer_advertise: Option<SocketAddr>,
    /// Goes before every key; replicas with the same prefix share their leases
    #[arg(long, env = "FNGATE_ETCD_PREFIX", value_name = "PREFIX", requires = "etcd")]
    etcd_prefix: Option<String>,
    /// How long a replica may be silent before the others adopt its leases
    #[arg(long, env = "FNGATE_ETCD_SESSION", value_name = "TIME", default_value = "5s", value_parser = session)]
    etcd_session: Duration,
    /// The certificate authority of etcd, as PEM [default: the system's, for https endpoints]
    #[arg(long, env = "FNGATE_ETCD_CA", value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// A certificate to show to etcd, as PEM
    #[arg(long, env = "FNGATE_ETCD_CERT", value_name = "FILE", requires_all = ["etcd", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// Its key, as PEM
    #[arg(long, env = "FNGATE_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// A user of etcd, whose password is in $FNGATE_ETCD_PASSWORD or --etcd-password-file
    #[arg(long, env = "FNGATE_ETCD_USER", value_name = "NAME", requires = "etcd")]
    etcd_user: Option<String>,
    /// A file that holds that password
    #[arg(long, env = "FNGATE_ETCD_PASSWORD_FILE", value_name = "FILE", requires = "etcd_user")]
    etcd_password_file: Option<PathBuf>,
}

impl ReplicaFlags {
    /// `None` without `--etcd`.
    pub fn open(&self, listen: IpAddr, has_state: bool) -> Result<Option<Replication>, Error> {
        let refuse = |problem: &str| Err(Error::Replica(problem.to_owned()));
        let peer = match self.peer {
            _ if self.etcd.is_empty() => return Ok(None),
            _ if !cfg!(feature = "etcd") => return refuse(EtcdAccess::NOT_BUILT),
            _ if !has_state => {
                return refuse("--etcd needs --state, where a replica keeps its name");
            }
            Some(peer) => peer,
            None if listen.is_loopback() => {
                tracing::warn!("without --peer, only replicas on this machine can reach this one");
                (listen, 0).into()
            }
            None => {
                return refuse(
                    "--etcd needs --peer, an address at which the others reach this replica",
                );
            }
        };
        let listener = control::bind(peer, "--peer")?;
        let peer = self.peer_advertise.map_or_else(|| listener.local_addr(), Ok)?;
        if peer.ip().is_unspecified() || peer.port() == 0 {
            return refuse(&format!(
                "the other replicas cannot call {peer}; name this machine's own address in --peer or --peer-advertise"
            ));
        }
        let tls = EtcdTls {
            authority: self.etcd_ca.clone(),
            identity: self.etcd_cert.clone().zip(self.etcd_key.clone()),
        };
        let login = |user: &String| self.password().map(|password| (user.clone(), password));
        let access = EtcdAccess {
            endpoints: self.etcd.clone(),
            prefix: self.etcd_prefix.clone().unwrap_or_default(),
            tls: (tls != EtcdTls::default()).then_some(tls),
            login: self.etcd_user.as_ref().map(login).transpose()?,
        };
        if access.tls.is_some() && self.etcd.iter().any(|it| it.starts_with("http://")) {
            return refuse(
                "--etcd-ca and --etcd-cert are for TLS, but --etcd names an http:// endpoint",
            );
        }
        Ok(Some(Replication { access, session: self.etcd_session, peer, listener }))
    }

    fn password(&self) -> Result<Secret, Error> {
        let text = match &self.etcd_password_file {
            Some(file) => crate::config::read_file(file)
                .and_then(|bytes| String::from_utf8(bytes).map_err(std::io::Error::other))
                .map_err(|cause| {
                    format!("cannot read etcd's password from {}: {cause}", file.display())
                }),
            None => std::env::var(PASSWORD_VARIABLE).map_err(|_| {
                format!("--etcd-user needs {PASSWORD_VARIABLE} or --etcd-password-file")
            }),
        };
        let text = text.map_err(Error::Replica)?;
        let password = text.trim_start_matches('\u{feff}');
        Ok(Secret::new(password.trim_end_matches(['\r', '\n'])))
    }
}

fn endpoint(text: &str) -> Result<String, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    EtcdAccess::check_endpoint(&text).map(|()| text)
}

fn session(text: &str) -> Result<Duration, &'static str> {
    let span = humantime::parse_duration(text).ok();
    span.filter(|it| (SHORTEST_SESSION..=LONGEST_SESSION).contains(it) && it.subsec_nanos() == 0)
        .ok_or("expected whole seconds from 2s to 60s")
}
