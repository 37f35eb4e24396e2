//! Every way that a request fails in the gateway's hands, and how each is told.

use std::sync::Arc;

use http::StatusCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Failure {
    MalformedRequest,
    AmbiguousFraming,
    UnsupportedCoding,
    UnsupportedMethod,
    UnsupportedExpectation,
    BadPath,
    BadRequestBody,
    HeadTooLarge,
    HeadTimeout,
    /// The client stopped sending its body, or stopped reading the reply.
    ClientStalled,
    ClientLeft,
    TlsRequired,
    NoCredentials,
    BadCredentials,
    TokenOutOfTime,
    NoRoute,
    WrongMethod,
    QueueFull,
    QueueTimeout,
    StartFailed,
    StartTimeout,
    Unreachable,
    ConnectTimeout,
    ClosedBeforeReply,
    BadReply,
    ReplyTimeout,
    /// The function broke off after its reply had begun.
    ReplyCut,
    /// The function fell silent after its reply had begun.
    ReplyStalled,
    /// The function left the config while the request waited for it.
    FunctionRemoved,
    /// Fission's executor said that the function is at its cap.
    CapacityExceeded,
    ExecutorFailed,
    /// Fission's executor named no instance. The request asks again.
    NoAddress,
    /// Connecting failed, and not by a refusal.
    DialFailed,
    StreamIdle,
    StreamTooLong,
    BodyTooLarge,
    BadLeaseRequest,
    TokenMissing,
    TokenMalformed,
    TokenWrong,
    TokenOfAnotherLease,
    /// A create showed none of `leases.keys`.
    KeyRefused,
    OriginRefused,
    TooManyLeases,
    /// An invocation under a lease that has ended.
    LeaseEnded,
    /// A renewal of one.
    NothingToRenew,
    InstanceLost,
    StoreDown,
    /// The request is to be served anew, by this process or its successor, if that can be done.
    HandingOver,
    /// The replica that owns the lease does not answer, or the lease is changing hands.
    OwnerUnavailable,
    /// A request on the peer listener did not show the replicas' secret.
    NoReplica,
    Overloaded,
    Draining,
}

/// A failure, with the words of the service that caused it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub failure: Failure,
    pub cause: Option<Arc<Cause>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// The status that the service answered with, if it answered.
    pub status: Option<u16>,
    pub text: String,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self { failure, cause: None }
    }
}

/// How a failure appears in replies, logs and metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub status: StatusCode,
    /// Who is to blame: `client`, `gateway` or `function`.
    pub component: &'static str,
    pub reason: &'static str,
    /// The config key to raise, if a limit was met.
    pub limit: Option<&'static str>,
}

impl Failure {
    pub fn verdict(self) -> Verdict {
        const CLIENT: &str = "client";
        const GATEWAY: &str = "gateway";
        const FUNCTION: &str = "function";
        let (status, component, reason, limit) = match self {
            Self::MalformedRequest => (400, CLIENT, "malformed_request", None),
            Self::AmbiguousFraming => (400, CLIENT, "ambiguous_framing", None),
            Self::UnsupportedCoding => (501, CLIENT, "unsupported_transfer_coding", None),
            Self::UnsupportedMethod => (501, CLIENT, "unsupported_method", None),
            Self::UnsupportedExpectation => (417, CLIENT, "unsupported_expectation", None),
            Self::BadPath => (400, CLIENT, "bad_path", None),
            Self::BadRequestBody => (400, CLIENT, "bad_request_body", None),
            Self::HeadTooLarge => (431, CLIENT, "head_too_large", None),
            Self::HeadTimeout => (408, CLIENT, "head_timeout", Some("headTimeout")),
            Self::ClientStalled => (408, CLIENT, "client_stalled", Some("timeout")),
            Self::ClientLeft => (499, CLIENT, "client_disconnect", None),
            Self::TlsRequired => (400, CLIENT, "tls_required", None),
            Self::NoCredentials => (401, CLIENT, "no_credentials", None),
            Self::BadCredentials => (401, CLIENT, "bad_credentials", None),
            Self::TokenOutOfTime => (401, CLIENT, "token_out_of_time", None),
            Self::NoRoute => (404, GATEWAY, "no_route", None),
            Self::WrongMethod => (405, GATEWAY, "method_not_allowed", None),
            Self::QueueFull => (429, GATEWAY, "queue_full", Some("queue")),
            Self::QueueTimeout => (504, GATEWAY, "queue_timeout", Some("timeout")),
            Self::StartFailed => (502, FUNCTION, "start_failed", None),
            Self::StartTimeout => (504, FUNCTION, "start_timeout", Some("startTimeout")),
            Self::Unreachable => (502, FUNCTION, "unreachable", None),
            Self::ConnectTimeout => (504, FUNCTION, "connect_timeout", Some("timeout")),
            Self::ClosedBeforeReply => (502, FUNCTION, "closed_before_reply", None),
            Self::BadReply => (502, FUNCTION, "bad_reply", None),
            Self::ReplyTimeout => (504, FUNCTION, "function_timeout", Some("timeout")),
            Self::ReplyCut => (502, FUNCTION, "reply_cut", None),
            Self::ReplyStalled => (504, FUNCTION, "reply_stalled", Some("timeout")),
            Self::FunctionRemoved => (503, GATEWAY, "function_removed", None),
            Self::CapacityExceeded => (429, GATEWAY, "capacity_exceeded", None),
            Self::ExecutorFailed => (502, GATEWAY, "executor_failed", None),
            Self::NoAddress => (502, GATEWAY, "no_address", None),
            Self::DialFailed => (502, FUNCTION, "dial_failed", None),
            Self::StreamIdle => (504, FUNCTION, "stream_idle", Some("idleTimeoutSeconds")),
            Self::StreamTooLong => (504, FUNCTION, "stream_too_long", Some("maxDurationSeconds")),
            Self::BodyTooLarge => (413, CLIENT, "body_too_large", None),
            Self::BadLeaseRequest => (400, CLIENT, "bad_lease_request", None),
            Self::TokenMissing => (401, CLIENT, "lease_token_missing", None),
            Self::TokenMalformed => (401, CLIENT, "lease_token_malformed", None),
            Self::TokenWrong => (401, CLIENT, "lease_token_wrong", None),
            Self::TokenOfAnotherLease => (401, CLIENT, "token_of_another_lease", None),
            Self::KeyRefused => (401, CLIENT, "lease_key_missing_or_wrong", None),
            Self::OriginRefused => (403, CLIENT, "origin_not_allowed", None),
            Self::TooManyLeases => (429, GATEWAY, "too_many_leases", Some("leases.max")),
            Self::LeaseEnded => (410, CLIENT, "lease_ended", None),
            Self::NothingToRenew => (404, CLIENT, "lease_ended", None),
            Self::InstanceLost => (410, FUNCTION, "instance_lost", None),
            Self::StoreDown => (503, GATEWAY, "store_down", None),
            Self::OwnerUnavailable => (503, GATEWAY, "owner_unavailable", None),
            Self::NoReplica => (403, CLIENT, "not_a_replica", None),
            Self::Overloaded => (503, GATEWAY, "overloaded", None),
            Self::Draining | Self::HandingOver => (503, GATEWAY, "draining", None),
        };
        let status = StatusCode::from_u16(status).expect("three digits");
        Verdict { status, component, reason, limit }
    }
}
