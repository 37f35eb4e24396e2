//! The paths that the router answers itself.

use std::time::SystemTime;

use http::StatusCode;

use super::errors::{self, line};
use super::reply::ROUTE_MISS;
use crate::http1::Answer;
use crate::model::{Readiness, Router};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnRoute {
    Health,
    Ready,
    Version,
    Login,
    /// A load balancer's health check. It alone gives way to a trigger.
    Root,
}

impl OwnRoute {
    #[inline]
    pub fn at(path: &[u8], router: &Router) -> Option<Self> {
        Some(match path {
            b"/router-healthz" => Self::Health,
            b"/readyz" => Self::Ready,
            b"/_version" => Self::Version,
            _ if router.login.as_ref().is_some_and(|login| login.path.as_bytes() == path) => {
                Self::Login
            }
            b"/" => Self::Root,
            _ => return None,
        })
    }

    /// As a value of `Allow`.
    pub fn methods(self) -> &'static str {
        if self == Self::Login { "POST, OPTIONS" } else { "GET, OPTIONS" }
    }

    pub fn takes(self, method: &str) -> bool {
        self.methods().split(", ").any(|allowed| allowed == method)
    }

    pub fn needs_token(self, method: &str) -> bool {
        self == Self::Version || (self == Self::Root && !self.takes(method))
    }
}

/// The internal listener's answer where no function is. The CLI asks there about async invocations,
/// and shows its user why there are none.
pub fn internal(method: &str, path: &[u8]) -> Answer {
    let only =
        |allowed, answer| if method == allowed { answer } else { errors::wrong_method(allowed) };
    let eventing_is_off = || {
        let text = "eventing is not enabled on this cluster (requires the statestore)";
        line(StatusCode::NOT_IMPLEMENTED, text)
    };
    match path {
        b"/v1/async/dlq/list" | b"/v1/async/dlq/show" => only("GET", errors::async_is_off()),
        b"/v1/async/dlq/redrive" | b"/v1/async/dlq/purge" => only("POST", errors::async_is_off()),
        b"/v1/eventing/topic/peek" => only("GET", eventing_is_off()),
        b"/v1/eventing/topic/publish" => only("POST", eventing_is_off()),
        _ if path.starts_with(b"/fission-function/") => errors::not_found().with(ROUTE_MISS, "1"),
        _ => errors::not_found(),
    }
}

pub fn readiness(readiness: Readiness) -> Answer {
    let waiting = |text| line(StatusCode::SERVICE_UNAVAILABLE, text);
    match readiness {
        Readiness::LoadingRoutes => waiting("router mux not yet built"),
        Readiness::LoadingEndpoints => waiting("endpoint index not yet synced"),
        Readiness::Ready => Answer::new(StatusCode::OK),
    }
}

pub fn version(now: SystemTime) -> Answer {
    let body = serde_json::json!({
        "Build": {"Version": concat!("fngate-", env!("CARGO_PKG_VERSION"))},
        "ServerTime": {"Timezone": "UTC", "CurrentTime": humantime::format_rfc3339_nanos(now).to_string()},
    });
    Answer { body: body.to_string().into_bytes(), ..Answer::new(StatusCode::OK) }
        .with("Content-Type", "application/json; charset=utf-8")
}
