//! The paths that the router answers itself, on its public listener.

use std::time::SystemTime;

use http::StatusCode;

use super::errors::line;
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
