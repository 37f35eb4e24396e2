//! What is said to Fission's executor, and how its answers read.

mod failure;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::uri::Authority;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

pub use failure::{CallError, Effect, retry_after};

use super::objects::{self, FunctionSpec, Metadata};
use crate::model::{Function, Provider};

pub const TAP_PATH: &str = "/v2/tapServices";
pub const UNTAP_PATH: &str = "/v2/unTapService";
/// The executor's own limit on starting a pod, unless the function sets a longer one.
const SPECIALIZATION_TIMEOUT: Duration = Duration::from_secs(120);
/// How much longer than that the executor may take to say that it has given up.
const VERDICT_MARGIN: Duration = Duration::from_secs(30);

/// A request for an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// The Service of a Deployment. Asking changes nothing that must be undone.
    Service,
    /// A slot on any pod of a pool.
    Slot,
    /// A slot on a new pod, because none of these ready ones has room.
    NewPod { ready: usize },
}

impl Question {
    pub fn path(self) -> &'static str {
        match self {
            Self::Service | Self::Slot => "/v2/getServiceForFunction",
            Self::NewPod { .. } => "/v2/ensureCapacity",
        }
    }

    pub fn body(self, function: &Function) -> String {
        let object = object_of(function);
        match self {
            Self::Service | Self::Slot => object,
            Self::NewPod { ready } => format!(
                r#"{{"function":{object},"observedReadyEndpoints":{ready},"observedBusyEndpoints":{ready}}}"#
            ),
        }
    }

    pub fn effect(self) -> Effect {
        match self {
            Self::Service => Effect::Repeatable,
            Self::Slot | Self::NewPod { .. } => Effect::TakesSlot,
        }
    }

    /// How long a request waits for the answer.
    pub fn wait(self, function: &Function) -> Duration {
        let spec = Parts::of(function).spec();
        match (self, seconds(spec.function_timeout)) {
            (Self::NewPod { .. }, _) | (_, Duration::ZERO) => patience(&spec),
            (_, timeout) => timeout,
        }
    }

    /// How long the call may take. One that takes a slot outlasts its request, because only the
    /// answer tells which slot to give back.
    pub fn time_limit(self, function: &Function) -> Duration {
        match self.effect() {
            Effect::Repeatable => self.wait(function),
            _ => patience(&Parts::of(function).spec()),
        }
    }
}

/// An address as the executor wrote it, taken apart.
#[derive(Debug, PartialEq, Eq)]
pub enum Location {
    Address(SocketAddr),
    Name(String, u16),
}

impl Location {
    pub fn parse(text: &str) -> Option<Self> {
        let authority: Authority = text.parse().ok()?;
        let host = authority.host();
        let port = match text.strip_prefix(host)? {
            "" => 80,
            rest => rest.strip_prefix(':')?.parse().ok()?,
        };
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => Some(Self::Address(SocketAddr::new(ip, port))),
            Err(_) if host.is_empty() || host.starts_with('[') => None,
            Err(_) => Some(Self::Name(host.to_owned(), port)),
        }
    }
}

/// One entry of a tap call, or the whole of an untap call.
#[derive(Serialize)]
struct Notice<'a, M> {
    #[serde(rename = "FnMetadata")]
    metadata: M,
    #[serde(rename = "FnExecutorType")]
    executor_type: &'a str,
    #[serde(rename = "ServiceURL")]
    url: String,
}

pub fn tap_body<'a>(taps: impl IntoIterator<Item = (&'a Function, &'a str)>) -> String {
    let notice = |(function, authority)| {
        let parts = Parts::of(function);
        let Metadata { name, namespace, uid, resource_version: version, .. } = parts.metadata();
        to_json(&Notice {
            metadata: json!({
                "name": name, "namespace": namespace, "uid": uid, "resourceVersion": version,
            }),
            executor_type: &parts.spec().invoke_strategy.execution_strategy.executor_type,
            url: format!("http://{authority}"),
        })
    };
    let notices: Vec<_> = taps.into_iter().map(notice).collect();
    format!("[{}]", notices.join(","))
}

/// `function` must be the very object that the slot was asked for with.
pub fn untap_body(function: &Function, authority: &str) -> String {
    let metadata = Parts::of(function).metadata;
    to_json(&Notice { metadata, executor_type: "poolmgr", url: authority.to_owned() })
}

/// Whether the executor would name the same Service for both.
pub fn share_a_service(one: &Function, other: &Function) -> bool {
    let [one, other] = [one, other].map(|function| Parts::of(function).metadata());
    (one.uid, one.generation) == (other.uid, other.generation)
}

/// A Function object's parts. They are read anew for each call, so the many functions that are never
/// called cost no memory here. Lowering has read them the same way, and refused a flawed object.
#[derive(Default, Deserialize)]
struct Parts {
    metadata: Option<Box<RawValue>>,
    spec: Option<Box<RawValue>>,
}

impl Parts {
    fn of(function: &Function) -> Self {
        serde_json::from_str(&object_of(function)).unwrap_or_default()
    }

    fn metadata(&self) -> Metadata {
        objects::read("metadata", self.metadata.as_deref()).unwrap_or_default()
    }

    fn spec(&self) -> FunctionSpec {
        objects::read("spec", self.spec.as_deref()).unwrap_or_default()
    }
}

/// How long the executor may take to start a pod, or to say that it cannot.
fn patience(spec: &FunctionSpec) -> Duration {
    let start = seconds(spec.invoke_strategy.execution_strategy.specialization_timeout);
    (start.max(SPECIALIZATION_TIMEOUT) + VERDICT_MARGIN).max(seconds(spec.function_timeout))
}

fn object_of(function: &Function) -> String {
    match &function.provider {
        Provider::Executor(executed) => executed.object.json(),
        _ => "{}".into(),
    }
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.clamp(0, u32::MAX.into()).unsigned_abs())
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("strings and JSON always serialize")
}

#[cfg(test)]
mod tests;
