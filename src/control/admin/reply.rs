//! The admin listener's replies and errors.

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::guard::Denial;
use crate::control::off_thread;

pub type Reply = Response<String>;

/// The body of every error of this API.
#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: String,
    /// The last output of an instance that failed to start.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

impl Problem {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into(), output: String::new() }
    }

    pub fn not_serving() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the gateway is starting or shutting down")
    }

    pub fn internal(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }

    pub fn into_reply(self) -> Reply {
        let body = format!("{}\n", json!(self));
        with_status(reply("application/json", body), self.status)
    }
}

impl From<Denial> for Problem {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::ForeignOrigin => {
                Self::new(StatusCode::FORBIDDEN, "requests from other origins are refused")
            }
            Denial::ForeignHost => {
                Self::new(StatusCode::FORBIDDEN, "`Host` must be localhost or a loopback address")
            }
            Denial::NoToken => {
                Self::new(StatusCode::UNAUTHORIZED, "the admin token is missing or wrong")
            }
        }
    }
}

pub fn with_status(mut reply: Reply, status: StatusCode) -> Reply {
    *reply.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static("Bearer");
        reply.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    reply
}

pub fn reply(content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(body);
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    reply
}

/// Written off the control thread, since a listing may be large.
pub async fn json_reply(value: impl Serialize + Send + 'static) -> Result<Reply, Problem> {
    let body = off_thread(move || serde_json::to_string(&value)).await;
    Ok(reply("application/json", body.map_err(Problem::internal)? + "\n"))
}
