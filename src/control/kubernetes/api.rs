//! Single calls to the API server, and what their failures mean for the next attempt.

use std::error::Error;
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::time::{Duration, SystemTime};

use futures_util::{AsyncBufRead, AsyncReadExt, TryStreamExt};
use http::header::{CONNECTION, HeaderValue, RETRY_AFTER, USER_AGENT};
use http_body_util::BodyExt;
use kube::api::GetParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::{Request, Status};
use kube::{Client, Config};
use serde_json::Value;
use tokio::time::timeout;

use crate::control::root_cause;
use crate::fission::executor_api::retry_after;

/// A call that brings nothing for this long is given up, and made again on a new connection.
pub const MAX_SILENCE: Duration = Duration::from_secs(25);
/// Far above what etcd stores. A longer object counts as garbled.
pub(super) const MAX_OBJECT_BYTES: usize = 16 << 20;
/// A longer `Retry-After` is cut to this, so that a proxy's mistake cannot freeze the routes.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);
/// A proxy may answer with a whole page, which is not for the log.
const MAX_MESSAGE_BYTES: usize = 1024;

pub(super) type Body = Pin<Box<dyn AsyncBufRead + Send>>;

/// A kind of object, as the API server's paths name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource {
    /// Such as `fission.io/v1`.
    pub api_version: &'static str,
    pub plural: &'static str,
}

impl Resource {
    /// Builds requests about the objects in one namespace, or in all.
    pub fn within(self, namespace: Option<&str>) -> Request {
        let scope = namespace.map_or(String::new(), |name| format!("namespaces/{name}/"));
        Request::new(format!("/apis/{}/{scope}{}", self.api_version, self.plural))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {status}: {message}")]
    Refused { status: u16, message: String, retry_after: Duration },
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
    #[error("the API server said nothing for {} s", MAX_SILENCE.as_secs())]
    Silent,
    #[error("the API server's answer makes no sense: {0}")]
    Garbled(#[from] serde_json::Error),
    #[error("the request cannot be made: {0}")]
    BadRequest(#[from] kube::core::request::Error),
}

impl ApiError {
    /// `body` is a Status object, or any text. Within a watch, only the object has a status.
    pub(super) fn refusal(head: Option<&http::response::Parts>, body: &[u8]) -> Self {
        let object: Status = serde_json::from_slice(body).unwrap_or_default();
        let header = head.and_then(|it| it.headers.get(RETRY_AFTER)?.to_str().ok());
        let pause = header.and_then(|value| retry_after(value, SystemTime::now()));
        let seconds = object.details.map_or(0, |it| it.retry_after_seconds);
        let mut message = match object.message.is_empty() {
            true => String::from_utf8_lossy(body.trim_ascii()).into_owned(),
            false => object.message,
        };
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self::Refused {
            status: head.map_or(object.code, |it| it.status.as_u16()),
            message,
            retry_after: pause.unwrap_or(Duration::from_secs(seconds.into())),
        }
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// Whether the same call may well work later. After 401 it may, since kube rereads a token's
    /// file every minute.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Silent)
            || matches!(self.status(), Some(401 | 408 | 429 | 500 | 502..=504))
    }

    /// The pause before the next attempt: `usual`, unless the API server has asked for more.
    pub fn pause(&self, usual: Duration) -> Duration {
        match self {
            Self::Refused { retry_after, .. } => usual.max(LONGEST_RETRY_AFTER.min(*retry_after)),
            _ => usual,
        }
    }
}

/// One for lists and watches, and one for single objects. The first reuses no connection: after one
/// has fallen silent, so may have all those in a pool.
///
/// Without a file: `KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
pub async fn clients(kubeconfig: Option<&Path>) -> Result<(Client, Client), Box<dyn Error>> {
    let mut config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path)?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
        }
        None => Config::infer().await?,
    };
    // kube's pauses grow to 1000 s, and each caller has its own way to try again.
    config.default_retry = false;
    let agent = concat!("fngate/", env!("CARGO_PKG_VERSION"));
    config.headers.push((USER_AGENT, HeaderValue::from_static(agent)));
    let writer = Client::try_from(config.clone())?;
    config.headers.push((CONNECTION, HeaderValue::from_static("close")));
    Ok((Client::try_from(config)?, writer))
}

/// A call whose answer is one object.
pub async fn call(client: &Client, request: http::Request<Vec<u8>>) -> Result<Value, ApiError> {
    Ok(serde_json::from_slice(&read_object(open(client, request).await?).await?)?)
}

/// The object of this name, or `None` if there is none.
pub async fn get(client: &Client, of: &Request, name: &str) -> Result<Option<Value>, ApiError> {
    unless_gone(call(client, of.get(name, &GetParams::default())?).await)
}

/// For a call about an object that may have been deleted.
pub(super) fn unless_gone<T>(answer: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match answer {
        Err(error) if error.status() == Some(404) => Ok(None),
        answer => answer.map(Some),
    }
}

/// The body of a successful answer. kube's own calls drop `Retry-After`, take a redirect for a
/// success, and lose the status of a proxy's error in JSON.
pub(super) async fn open(
    client: &Client,
    request: http::Request<Vec<u8>>,
) -> Result<Body, ApiError> {
    let (head, body) = bound(client.send(request.map(Into::into))).await?.into_parts();
    let body: Body = Box::pin(body.into_data_stream().map_err(io::Error::other).into_async_read());
    if head.status.is_success() {
        return Ok(body);
    }
    Err(ApiError::refusal(Some(&head), &read_object(body).await.unwrap_or_default()))
}

/// Awaits the API server, but not for ever.
pub(super) async fn bound<T, E: Error>(
    step: impl Future<Output = Result<T, E>>,
) -> Result<T, ApiError> {
    let outcome = timeout(MAX_SILENCE, step).await.map_err(|_| ApiError::Silent)?;
    outcome.map_err(|error| ApiError::Unreachable(root_cause(&error)))
}

async fn read_object(body: Body) -> Result<Vec<u8>, ApiError> {
    let mut bytes = Vec::new();
    bound(body.take(MAX_OBJECT_BYTES as u64).read_to_end(&mut bytes)).await?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(status: u16, retry_after: &str, body: &str) -> ApiError {
        let answer = http::Response::builder().status(status).header(RETRY_AFTER, retry_after);
        ApiError::refusal(Some(&answer.body(()).unwrap().into_parts().0), body.as_bytes())
    }

    #[test]
    fn an_answer_is_judged_by_its_head_whatever_a_proxy_puts_in_its_body() {
        let page = "é".repeat(MAX_MESSAGE_BYTES);
        for body in ["", r#"{"error": "upstream"}"#, r#"{"code": 404}"#, &page] {
            let error = refusal(504, "", body);
            assert!(error.is_passing() && error.to_string().len() < page.len(), "{error}");
            assert!(!refusal(302, "", body).is_passing());
        }
    }

    #[test]
    fn a_pause_is_the_longer_of_ours_and_the_servers_up_to_a_limit() {
        let pause = |asked| refusal(429, asked, "").pause(Duration::from_secs(2)).as_secs();
        assert_eq!(["soon", "1", "7", "86400"].map(pause), [2, 2, 7, 30]);
    }
}
