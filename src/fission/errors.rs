//! The Fission router's words for what went wrong.

use http::StatusCode;
use serde::Serialize;

use crate::http1::Answer;
use crate::model::{Failure, Refusal, Router, TimeLimit};

/// A failure to get a reply from a function, as Fission classes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProxyError {
    pub status: StatusCode,
    pub component: &'static str,
    pub reason: &'static str,
}

impl ProxyError {
    /// `None` for a failure that is the client's, or that came after the reply's head.
    pub fn of(failure: Failure) -> Option<Self> {
        use Failure::*;
        const BROKEN: StatusCode = StatusCode::INTERNAL_SERVER_ERROR;
        const LATE: StatusCode = StatusCode::GATEWAY_TIMEOUT;
        let (status, component, reason) = match failure {
            CapacityExceeded | QueueFull => {
                (StatusCode::TOO_MANY_REQUESTS, "executor", "capacity_exceeded")
            }
            ExecutorFailed | StartFailed | StartTimeout | QueueTimeout | FunctionRemoved => {
                (BROKEN, "executor", "specialization_failed")
            }
            NoAddress => (BROKEN, "executor", "executor_unavailable"),
            Unreachable => (BROKEN, "function", "connection_refused"),
            ConnectTimeout | DialFailed => (BROKEN, "function", "dial_error"),
            ClosedBeforeReply | BadReply => (BROKEN, "function", "function_error"),
            ReplyTimeout => (LATE, "timeout", "function_timeout"),
            StreamIdle => (LATE, "timeout", "stream_idle"),
            StreamTooLong => (LATE, "timeout", "stream_max_duration"),
            _ => return None,
        };
        Some(Self { status, component, reason })
    }
}

/// What an error reply may tell of its request.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances<'a> {
    pub request_id: &'a [u8],
    pub trace_id: u128,
    /// The request has `X-Fission-Debug: true`.
    pub asks_for_cause: bool,
    pub time_limit: Option<TimeLimit>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Structured<'a> {
    component: &'a str,
    reason: &'a str,
    request_id: &'a str,
    trace_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
}

/// Go's `http.Error`: one line of text.
pub(super) fn line(status: StatusCode, text: &str) -> Answer {
    Answer::text(status, format!("{text}\n"))
}

pub fn cross_origin() -> Answer {
    line(StatusCode::FORBIDDEN, "cross-origin requests not permitted")
}

pub fn not_found() -> Answer {
    line(StatusCode::NOT_FOUND, "404 page not found")
}

pub fn async_is_off() -> Answer {
    line(StatusCode::NOT_IMPLEMENTED, "async invocation is not enabled on this cluster")
}

pub fn wrong_method(allowed: &str) -> Answer {
    line(StatusCode::METHOD_NOT_ALLOWED, "405 method not allowed").with("Allow", allowed)
}

pub fn answer(refusal: &Refusal, router: &Router, request: Circumstances) -> Answer {
    let Some(error) = ProxyError::of(refusal.failure) else {
        let status = refusal.failure.verdict().status;
        return Answer::text(status, status.to_string());
    };
    let cause = refusal.cause.as_deref();
    if router.debug
        && refusal.failure == Failure::ExecutorFailed
        && let Some(cause) = cause
    {
        let status = match cause.status {
            Some(400) => StatusCode::BAD_REQUEST,
            Some(401 | 403) => StatusCode::FORBIDDEN,
            Some(404) => StatusCode::NOT_FOUND,
            Some(409) => StatusCode::CONFLICT,
            _ => error.status,
        };
        return Answer::text(status, cause.text.as_str());
    }
    if router.plain_errors {
        return Answer::text(error.status, plain_text(refusal.failure, request.time_limit));
    }
    let message = cause.map_or(refusal.failure.verdict().reason, |cause| &cause.text);
    let body = Structured {
        component: error.component,
        reason: error.reason,
        request_id: &String::from_utf8_lossy(request.request_id),
        trace_id: format!("{:032x}", request.trace_id),
        message: (router.debug && request.asks_for_cause).then_some(message),
    };
    Answer::json(error.status, serde_json::to_vec(&body).unwrap_or_default())
        .with("X-Fission-Component", error.component)
}

fn plain_text(failure: Failure, limit: Option<TimeLimit>) -> String {
    let in_go = kube::core::Duration::from;
    match (failure, limit) {
        (Failure::StreamIdle, Some(TimeLimit::Stream { idle, .. })) => {
            format!("stream aborted: idle timeout ({})", in_go(idle))
        }
        (Failure::StreamTooLong, Some(TimeLimit::Stream { max: Some(max), .. })) => {
            format!("stream aborted: max duration ({})", in_go(max))
        }
        (Failure::ReplyTimeout, _) => "no response from function before timeout".to_owned(),
        _ => "error sending request to function".to_owned(),
    }
}
