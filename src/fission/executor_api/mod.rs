//! What is said to Fission's executor, how its answers read, and which calls may be sent again.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::uri::Authority;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::model::{Cause, Function, Provider};

pub const TAP_PATH: &str = "/v2/tapServices";
pub const UNTAP_PATH: &str = "/v2/unTapService";
/// The pauses before the second to fifth attempt of a call.
const RETRY_PAUSES: [u64; 4] = [1, 2, 4, 8];
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);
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
        let json = object_of(function);
        let spec = Object::read(&json).spec;
        match (self, seconds(spec.function_timeout)) {
            (Self::NewPod { .. }, _) | (_, Duration::ZERO) => spec.patience(),
            (_, timeout) => timeout,
        }
    }

    /// How long the call may take. One that takes a slot outlasts its request, because only the
    /// answer tells which slot to give back.
    pub fn time_limit(self, function: &Function) -> Duration {
        match self.effect() {
            Effect::Repeatable => self.wait(function),
            _ => Object::read(&object_of(function)).spec.patience(),
        }
    }
}

/// What a call does to the executor's count of busy slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Repeatable,
    TakesSlot,
    FreesSlot,
}

/// Why a call brought no 200.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("cannot reach the executor: {0}")]
    NotSent(String),
    /// The executor may have acted on the call.
    #[error("no answer from the executor: {0}")]
    NoAnswer(String),
    #[error("the executor answered {status}: {text:?}")]
    Refused { status: StatusCode, text: String, retry_after: Option<Duration> },
}

impl CallError {
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }

    pub fn cause(&self) -> Cause {
        Cause {
            status: self.status().map(|status| status.as_u16()),
            text: match self {
                Self::Refused { text, .. } => text.clone(),
                other => other.to_string(),
            },
        }
    }

    /// The pause before another attempt, if there is to be one after this many `retries`.
    pub fn retry_pause(&self, effect: Effect, retries: usize) -> Option<Duration> {
        let usual = Duration::from_secs(*RETRY_PAUSES.get(retries)?);
        match self {
            Self::NotSent(_) => Some(usual),
            Self::NoAnswer(_) => (effect == Effect::Repeatable).then_some(usual),
            Self::Refused { status, retry_after, .. } => match status.as_u16() {
                429 | 503 => Some(retry_after.map_or(usual, |it| it.min(LONGEST_RETRY_AFTER))),
                // A proxy's words: a second untap could free the slot of another request.
                502 | 504 if effect == Effect::FreesSlot => None,
                500 | 502.. => Some(usual),
                _ => None,
            },
        }
    }
}

/// A `Retry-After` value, if it lies in the future.
pub fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let span = match value.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => (httpdate::parse_http_date(value).ok()?.duration_since(now)).ok()?,
    };
    (!span.is_zero()).then_some(span)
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
        let json = object_of(function);
        let object = Object::read(&json);
        to_json(&Notice {
            metadata: object.identity(),
            executor_type: object.spec.strategy.execution.executor_type,
            url: format!("http://{authority}"),
        })
    };
    let notices: Vec<_> = taps.into_iter().map(notice).collect();
    format!("[{}]", notices.join(","))
}

/// `function` must be the very object that the slot was asked for with.
pub fn untap_body(function: &Function, authority: &str) -> String {
    to_json(&Notice {
        metadata: Object::read(&object_of(function)).metadata,
        executor_type: "poolmgr",
        url: authority.to_owned(),
    })
}

/// Whether the executor would name the same Service for both.
pub fn share_a_service(one: &Function, other: &Function) -> bool {
    let objects = [one, other].map(object_of);
    let [one, other] = objects.each_ref().map(|it| Object::read(it).identity());
    (one.uid, one.generation) == (other.uid, other.generation)
}

/// The parts of a Function object that calls are made from. It is read anew for each call, so
/// the many functions that are never called cost no memory here.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object<'a> {
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
    spec: Spec<'a>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity<'a> {
    name: &'a str,
    namespace: &'a str,
    uid: &'a str,
    resource_version: &'a str,
    #[serde(skip_serializing)]
    generation: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec<'a> {
    function_timeout: i64,
    #[serde(borrow, rename = "InvokeStrategy")]
    strategy: Strategy<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Strategy<'a> {
    #[serde(borrow, rename = "ExecutionStrategy")]
    execution: Execution<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Execution<'a> {
    executor_type: &'a str,
    specialization_timeout: i64,
}

impl<'a> Object<'a> {
    /// Lowering has refused the objects whose fields have the wrong types.
    fn read(json: &'a str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    fn identity(&self) -> Identity<'a> {
        let read = |metadata: &'a RawValue| serde_json::from_str(metadata.get()).ok();
        self.metadata.and_then(read).unwrap_or_default()
    }
}

impl Spec<'_> {
    fn patience(&self) -> Duration {
        let start = seconds(self.strategy.execution.specialization_timeout);
        (start.max(SPECIALIZATION_TIMEOUT) + VERDICT_MARGIN).max(seconds(self.function_timeout))
    }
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
