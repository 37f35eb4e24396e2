//! The Fission router's variables, flags and feature config. Unset variables have the chart's values.

mod features;
mod flags;
mod variables;

use std::collections::BTreeSet;
use std::time::Duration;

pub use features::{FEATURE_CONFIG_PATH, FeatureError};
pub use flags::{FlagError, Flags};
pub use variables::{SettingError, go_duration};

use super::objects::ParentRef;
use crate::model::{self, Ladder, Router, Secret};
use variables::Variables;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Without `login`, which comes from the feature config.
    pub router: Router,
    pub gateway: model::Settings,
    pub executor: ExecutorSettings,
    pub cluster: ClusterSettings,
    pub calls: CallSettings,
    pub credentials: Credentials,
    /// `METRICS_ADDR`: a port, or `host:port`.
    pub metrics_address: String,
    pub access_log: bool,
    pub drain: Duration,
    /// Variables whose bad values gave way to the default, for the log.
    pub warnings: Vec<String>,
}

/// How instances are found.
#[derive(Clone, Debug, PartialEq)]
pub struct ExecutorSettings {
    /// With no final slash.
    pub url: String,
    /// The master secret that calls to the executor are signed with.
    pub secret: Option<Secret>,
    /// How long a request waits for a lookup that another request began.
    pub shared_lookup_timeout: Duration,
    pub untap_timeout: Duration,
    /// Admit pods from EndpointSlices, if the cluster allows reading them.
    pub slices: bool,
    /// Dial the pods of a Deployment directly.
    pub endpoint_lb: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSettings {
    pub tenancy: Tenancy,
    /// Where the router runs, and keeps its Ingress and HTTPRoute objects.
    pub own_namespace: String,
    /// Where triggers and functions are read, beside the namespaces of tenants. Never empty.
    pub namespaces: BTreeSet<String>,
    /// Where the pods of functions in `default` run, if elsewhere.
    pub default_pods_namespace: Option<String>,
    pub gateway_api: bool,
    pub default_parent: Option<ParentRef>,
    /// Writes to the API server: how many a second, and how many at once after a pause.
    pub writes_per_second: u32,
    pub write_burst: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenancy {
    Static,
    Dynamic,
    Cluster,
}

/// What lowering puts into every function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallSettings {
    pub stream_idle: Duration,
    /// Zero for one connection per request.
    pub upstream_idle: Duration,
}

/// What logging in takes, should the feature config turn it on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credentials {
    pub username: String,
    pub password: Secret,
    pub signing_key: Secret,
}

impl Default for CallSettings {
    fn default() -> Self {
        Self { stream_idle: Duration::from_secs(60), upstream_idle: Duration::from_secs(30) }
    }
}

impl ClusterSettings {
    /// Where the pods, and so the EndpointSlices, of the functions in `namespace` are.
    pub fn pods_namespace<'a>(&'a self, namespace: &'a str) -> &'a str {
        match &self.default_pods_namespace {
            Some(elsewhere) if namespace == "default" => elsewhere,
            _ => namespace,
        }
    }

    fn read(variables: &mut Variables) -> Result<Self, SettingError> {
        let listed = variables.text("FISSION_RESOURCE_NAMESPACES");
        let mut namespaces: BTreeSet<_> = listed
            .iter()
            .flat_map(|list| list.split(','))
            .chain(variables.text("FISSION_DEFAULT_NAMESPACE").as_deref())
            .map(|name| name.trim().to_owned())
            .filter(|name| !name.is_empty())
            .collect();
        if namespaces.is_empty() {
            namespaces.insert("default".into());
        }
        let gateway_api = variables.lenient("GATEWAY_API_ENABLED", variables::BOOLEAN, false);
        Ok(Self {
            tenancy: variables.lenient("FISSION_TENANCY_MODE", variables::TENANCY, Tenancy::Static),
            own_namespace: variables.text("POD_NAMESPACE").unwrap_or("fission".into()),
            namespaces,
            default_pods_namespace: variables.text("FISSION_FUNCTION_NAMESPACE"),
            gateway_api,
            default_parent: match gateway_api {
                true => variables.strict("GATEWAY_DEFAULT_PARENTREF", variables::PARENT)?,
                false => None,
            },
            writes_per_second: variables.lenient("KUBE_CLIENT_QPS", variables::RATE, 200),
            write_burst: variables.lenient("KUBE_CLIENT_BURST", variables::COUNT, 500),
        })
    }
}

impl Settings {
    /// `lookup` gives a variable's bytes. Without `executor_url`, it is the chart's Service.
    pub fn read(
        lookup: &dyn Fn(&str) -> Option<Vec<u8>>,
        executor_url: Option<&str>,
    ) -> Result<Self, SettingError> {
        use variables::{BOOLEAN, NETWORKS, POSITIVE_TIME, SWITCH};
        let seconds = Duration::from_secs;
        let mut variables = Variables::new(lookup);
        if variables.lenient("ASYNC_INVOCATION_ENABLED", BOOLEAN, false) {
            return Err(SettingError::Async);
        }
        let router = read_router(&mut variables)?;
        let cluster = ClusterSettings::read(&mut variables)?;

        let chart_url = format!("http://executor.{}", cluster.own_namespace);
        let url = executor_url.unwrap_or(&chart_url);
        let parsed = url.parse::<http::Uri>().ok();
        if parsed.is_none_or(|it| it.scheme_str() != Some("http") || it.host() == Some("")) {
            return Err(SettingError::Invalid {
                name: "the executor's URL".into(),
                value: url.into(),
                expected: "of the form http://host or http://host:port",
            });
        }
        let update_timeout = variables.spelling("ROUTER_SVC_ADDRESS_UPDATE_TIMEOUT");
        let slices = variables.strict("ROUTER_ENDPOINTSLICE_CACHE_MODE", SWITCH)?;
        let executor = ExecutorSettings {
            url: url.strip_suffix('/').unwrap_or(url).to_owned(),
            secret: router.internal_secrets.first().cloned(),
            shared_lookup_timeout: variables.lenient(&update_timeout, POSITIVE_TIME, seconds(30)),
            untap_timeout: variables.lenient(
                "ROUTER_UNTAP_SERVICE_TIMEOUT",
                POSITIVE_TIME,
                seconds(3600),
            ),
            slices: slices.unwrap_or(true),
            endpoint_lb: variables.lenient("ROUTER_ENDPOINTSLICE_ENDPOINT_LB", BOOLEAN, false),
        };

        let mut calls = CallSettings::default();
        if let Some(idle) = variables.strict("ROUTER_STREAM_IDLE_TIMEOUT", POSITIVE_TIME)? {
            calls.stream_idle = idle;
        }
        if variables.strict("ROUTER_ROUND_TRIP_DISABLE_KEEP_ALIVE", BOOLEAN)? == Some(true) {
            calls.upstream_idle = Duration::ZERO;
        }

        let trusted_proxies = variables.strict("FNGATE_TRUSTED_PROXIES", NETWORKS)?;
        let secret = |name| Secret::new(lookup(name).unwrap_or_default());
        Ok(Self {
            router,
            gateway: model::Settings {
                trusted_proxies: trusted_proxies.unwrap_or_default(),
                client_idle: seconds(120),
                head_timeout: seconds(10),
                leases: None,
                tls: None,
            },
            executor,
            cluster,
            calls,
            credentials: Credentials {
                username: variables.text("AUTH_USERNAME").unwrap_or_default(),
                password: secret("AUTH_PASSWORD"),
                signing_key: secret("JWT_SIGNING_KEY"),
            },
            metrics_address: variables.text("METRICS_ADDR").unwrap_or("8080".into()),
            access_log: variables.lenient("DISPLAY_ACCESS_LOG", BOOLEAN, false),
            drain: variables.lenient("GRACEFUL_SHUTDOWN_TIMEOUT", POSITIVE_TIME, seconds(30)),
            warnings: variables.warnings,
        })
    }
}

fn read_router(variables: &mut Variables) -> Result<Router, SettingError> {
    use variables::{BOOLEAN, COUNT, POSITIVE_TIME, TIME_OR_OFF};
    let chart = Ladder::default();
    let per_address = variables.spelling("ROUTER_SVC_ADDRESS_MAX_RETRIES");
    let first_step = variables.strict("ROUTER_ROUND_TRIP_TIMEOUT", POSITIVE_TIME)?;
    let exponent = variables.strict("ROUTER_ROUNDTRIP_TIMEOUT_EXPONENT", COUNT)?;
    let attempts = variables.strict("ROUTER_ROUND_TRIP_MAX_RETRIES", COUNT)?;
    let keepalive = variables.strict("ROUTER_ROUND_TRIP_KEEP_ALIVE_TIME", TIME_OR_OFF)?;
    let current = variables.secret("FISSION_INTERNAL_AUTH_SECRET")?;
    // The chart may mount an empty previous secret when no rotation is under way.
    let previous = variables.secret("FISSION_INTERNAL_AUTH_SECRET_OLD");
    let previous = previous.ok().flatten().filter(|_| current.is_some());
    Ok(Router {
        matches_encoded_path: variables.strict("USE_ENCODED_PATH", BOOLEAN)? == Some(true),
        plain_errors: !variables.lenient("ROUTER_STRUCTURED_ERRORS", BOOLEAN, true),
        debug: variables.strict("DEBUG_ENV", BOOLEAN)? == Some(true),
        ladder: Ladder {
            first_step: first_step.unwrap_or(chart.first_step),
            exponent: exponent.unwrap_or(chart.exponent),
            attempts: attempts.unwrap_or(chart.attempts),
            timeouts_per_address: variables.lenient(
                &per_address,
                COUNT,
                chart.timeouts_per_address,
            ),
        },
        tcp_keepalive: keepalive.unwrap_or(Some(Duration::from_secs(30))),
        internal_secrets: current.into_iter().chain(previous).collect(),
        ..Router::default()
    })
}

#[cfg(test)]
mod tests;
