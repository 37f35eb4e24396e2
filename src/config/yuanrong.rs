//! The `yuanrong` section. Upstream's settings keep their names, so its JSON can be pasted in.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use http::uri::Authority;
use schemars::{Schema, json_schema};

use super::auth::{SecretValue, resolve_keys};
use super::problem::{Problem, Problems};
use super::scalars::{Count, FilePath, Scalar, Time};
use super::section::{Field, Value, section};
use super::sources::Sources;
use super::yaml::{Content, Entry};
use crate::model::{EtcdAccess, EtcdTls, Secret};
use crate::yuanrong::{PatSettings, Settings};

const DEFAULT_PORT: u16 = 8892;
const DEFAULT_TTL_MINUTES: u32 = 5;
const DEFAULT_MAX_LEASES: u32 = 1_000_000;
const DEFAULT_PAT: PatSettings =
    PatSettings { grace: Duration::from_secs(60), delete_after: Duration::from_secs(600) };
/// Where upstream's chart mounts etcd's certificates.
const SECRET_FOLDER: &str = "/home/snuser/resource/etcd";

section! {
    pub(super) struct YuanrongKeys {
        /// The listener for the lease routes and `/operations`. Default: 127.0.0.1:8892.
        "listen" => listen: SocketAddr,
        /// The host by which other replicas reach `listen`. Default: its address, `$POD_IP` or the host's name.
        "advertise" => advertise: Host,
        /// Secrets, one of which each call must show. A lease answers only to the one that created it.
        "keys" => keys: Vec<SecretValue>,
        /// The frontend's base URL, which kills are sent to.
        "frontend" => frontend: Uri,
        /// A file with the token that goes with each kill.
        "frontendTokenFile" => frontend_token_file: FilePath,
        /// The etcd that holds the leases and the frontend's events.
        "routerEtcd" => router_etcd: EtcdKeys,
        /// A lease's TTL in minutes. Default, and for 0: 5.
        "leaseRenewMinute" => ttl_minutes: Count<0, 43_200>,
        /// The TTL as a duration, instead of `leaseRenewMinute`.
        "leaseTtl" => ttl: Time<1000>,
        /// The most leases and pending kills. Default: 1000000.
        "maxLeases" => max_leases: Count<1, 100_000_000>,
        /// The lease routes answer with success and do nothing.
        "leaseBypass" => is_bypassed: bool,
        /// Serves `/healthcheck` on `$POD_IP:9994` too.
        "enableHealthCheck" => has_health_listener: bool,
        /// Turns on `CreatePATService` and the VPC manager, which need Kubernetes.
        "enableVPCManage" => manages_vpc: bool,
        /// How long after a Pat is handed out none of its pods is marked idle. Default: 1m.
        "patGrace" => pat_grace: Time,
        /// How long a Pat stays without pods before it is deleted. Default: 10m.
        "patDeleteAfter" => pat_delete_after: Time,
        /// Upstream's. It has no effect.
        "metaEtcd" => _meta_etcd: Ignored,
        /// Upstream's. It has no effect: losing etcd is always logged.
        "alarmConfig" => _alarms: Ignored,
        /// Upstream's. It has no effect.
        "httpsEnable" => _https: Ignored,
        /// Upstream's. It has no effect: see `keys`.
        "authenticationEnable" => _authentication: Ignored,
        /// Upstream's. It has no effect.
        "functionCapability" => _capability: Ignored,
        /// Upstream's. It has no effect.
        "sccConfig" => _scc: Ignored,
    }
}

section! {
    struct EtcdKeys {
        /// The endpoints.
        "servers" => servers: Vec<Endpoint>,
        /// Every key but the events' becomes `/<azPrefix><key>`.
        "azPrefix" => az_prefix: Text,
        /// Connects with TLS, using the three files.
        "sslEnable" => uses_tls: bool,
        /// The authority to trust. Default: the system's.
        "cafile" => authority: Text,
        /// The client certificate.
        "certfile" => certificate: Text,
        /// The client certificate's key.
        "keyfile" => key: Text,
        /// Takes the three files from where upstream's chart mounts them.
        "useSecret" => uses_secret: bool,
        /// With `password`, the login. It works with TLS too.
        "user" => user: Text,
        /// The user's password, or where to find it.
        "password" => password: Password,
        /// Upstream's. It has no effect.
        "authType" => _auth_type: Ignored,
        /// Upstream's. It has no effect.
        "secretName" => _secret_name: Ignored,
        /// Upstream's. It has no effect.
        "passphraseFile" => _passphrase_file: Ignored,
        /// Upstream's. It has no effect.
        "limitRate" => _limit_rate: Ignored,
        /// Upstream's. It has no effect.
        "limitBurst" => _limit_burst: Ignored,
        /// Upstream's. It has no effect.
        "limitTimeout" => _limit_timeout: Ignored,
    }
}

pub(super) fn lower(
    mut section: Field<YuanrongKeys>,
    dir: &Path,
    sources: &mut Sources,
    problems: &mut Problems,
) -> Option<Settings> {
    let keys = section.value.take()?;
    if cfg!(not(feature = "etcd")) {
        problems.add(section.problem("`yuanrong` needs etcd", EtcdAccess::NOT_BUILT));
    }
    for (name, span, example) in [
        ("frontend", keys.frontend.span, "http://frontend:8888"),
        ("routerEtcd", keys.router_etcd.span, "{servers: [etcd:2379]}"),
    ] {
        if span.is_none() {
            let message = format!("`yuanrong` needs `{name}`");
            problems.add(section.problem(message, format!("add `{name}: {example}`")));
        }
    }
    let minutes = keys.ttl_minutes.value.map(|it| it.0).filter(|&it| it > 0);
    if minutes.is_some() && keys.ttl.span.is_some() {
        let message = "`leaseTtl` and `leaseRenewMinute` both set the TTL";
        problems.add(keys.ttl.problem(message, "remove one"));
    }
    let minutes = Duration::from_secs(60) * minutes.unwrap_or(DEFAULT_TTL_MINUTES);
    let secrets = problems.check(resolve_keys(&keys.keys, sources)).unwrap_or_default();
    let or = |time: Field<Time>, default| time.value.map_or(default, |it| it.0);
    let pat = PatSettings {
        grace: or(keys.pat_grace, DEFAULT_PAT.grace),
        delete_after: or(keys.pat_delete_after, DEFAULT_PAT.delete_after),
    };
    Some(Settings {
        etcd: problems.check(lower_etcd(keys.router_etcd, dir, sources)?)?,
        listen: (keys.listen.value).unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()),
        advertise: keys.advertise.value.map(|host| host.0),
        keys: secrets,
        frontend: keys.frontend.value?,
        frontend_token_file: keys.frontend_token_file.value.map(|it| dir.join(&*it.0)),
        ttl: keys.ttl.value.map_or(minutes, |it| it.0),
        max_leases: keys.max_leases.value.map_or(DEFAULT_MAX_LEASES, |it| it.0) as usize,
        is_bypassed: keys.is_bypassed.value == Some(true),
        has_health_listener: keys.has_health_listener.value == Some(true),
        pat: (keys.manages_vpc.value == Some(true)).then_some(pat),
    })
}

/// `None` if its problems have been told already.
fn lower_etcd(
    mut section: Field<EtcdKeys>,
    dir: &Path,
    sources: &mut Sources,
) -> Option<Result<EtcdAccess, Problem>> {
    let keys = section.value.take()?;
    let refuse = |message, fix| Some(Err(section.problem(message, fix)));
    let servers = match keys.servers.span {
        Some(_) => keys.servers.value?,
        None => Vec::new(),
    };
    let endpoints: Vec<_> = servers.into_iter().map(|it| it.0).collect();
    if endpoints.is_empty() {
        return refuse("`routerEtcd` has no server", "add `servers: [etcd:2379]`");
    }
    // Upstream's chart writes "" for what is not set.
    let set = |text: Field<Text>| text.value.map(|it| it.0).filter(|it| !it.is_empty());
    let file = |text, mounted| match keys.uses_secret.value {
        Some(true) => Some(Path::new(SECRET_FOLDER).join(mounted)),
        _ => set(text).map(|path| dir.join(path)),
    };
    let certificate = file(keys.certificate, "client.crt");
    let key = file(keys.key, "client.key");
    let uses_tls = keys.uses_tls.value == Some(true);
    if uses_tls && certificate.is_some() != key.is_some() {
        return refuse("`certfile` and `keyfile` go together", "add the other");
    }
    if uses_tls && endpoints.iter().any(|it| it.starts_with("http://")) {
        let message = "`sslEnable` is set, but a server begins with `http://`";
        return refuse(message, "write `https://`");
    }
    let tls = EtcdTls { authority: file(keys.authority, "ca.crt"), identity: certificate.zip(key) };
    let password = keys.password.value.map(|it| it.0.resolve(sources)).transpose();
    Some(password.map(|password| EtcdAccess {
        endpoints,
        prefix: set(keys.az_prefix).map_or(String::new(), |it| format!("/{it}")),
        tls: uses_tls.then_some(tls),
        login: set(keys.user).zip(password.and_then(without_line_end)),
    }))
}

/// Any text or none. No message shows it, as it may be secret.
struct Text(String);

impl Value for Text {
    fn read(entry: &Entry, problems: &mut Problems) -> Option<Self> {
        match &entry.value.content {
            Content::Scalar(text) => return Some(Self(text.to_string())),
            Content::Null(_) => return Some(Self(String::new())),
            _ => problems.add(entry.wrong_shape("text", "put it in quotes")),
        }
        None
    }

    fn schema() -> Schema {
        json_schema!({"type": ["string", "null"]})
    }
}

/// Upstream's settings are pasted in, so any text is the password itself.
struct Password(SecretValue);

impl Value for Password {
    fn read(entry: &Entry, problems: &mut Problems) -> Option<Self> {
        match entry.value.content {
            Content::Map(_) => SecretValue::read(entry, problems),
            _ => Text::read(entry, problems).map(|it| SecretValue::Written(Secret::new(it.0))),
        }
        .map(Self)
    }

    fn schema() -> Schema {
        json_schema!({"anyOf": [Text::schema(), SecretValue::schema()]})
    }
}

/// `None` if nothing else is there.
fn without_line_end(password: Secret) -> Option<Secret> {
    let last = password.expose().iter().rposition(|byte| !b"\r\n".contains(byte))?;
    Some(Secret::new(&password.expose()[..=last]))
}

struct Ignored;

impl Value for Ignored {
    fn read(_: &Entry, _: &mut Problems) -> Option<Self> {
        Some(Self)
    }

    fn schema() -> Schema {
        json_schema!({})
    }
}

struct Endpoint(String);

impl Scalar for Endpoint {
    const EXPECTED: &str = "an endpoint";
    const EXAMPLE: &str = "etcd:2379";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        EtcdAccess::check_endpoint(text)?;
        Ok(Self(text.to_string()))
    }
}

struct Host(String);

impl Scalar for Host {
    const EXPECTED: &str = "a host";
    const EXAMPLE: &str = "10.0.0.7";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        match text.parse::<Authority>() {
            Ok(parsed) if parsed.host() == &**text => Ok(Self(text.to_string())),
            _ => Err("write a name, an IPv4 address or `[IPv6]`, with no port".into()),
        }
    }
}

impl Scalar for SocketAddr {
    const EXPECTED: &str = "an address";
    const EXAMPLE: &str = "127.0.0.1:8892";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        let port = text.trim_start_matches("localhost:").parse();
        let on_loopback = port.map(|port| (Ipv4Addr::LOCALHOST, port).into());
        on_loopback
            .or_else(|_| text.parse())
            .map_err(|_| "write `127.0.0.1:8892`, or `0.0.0.0:8892` for all interfaces".into())
    }
}
