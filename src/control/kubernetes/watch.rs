//! Follows one collection of the API server: a list in pages, then a watch, for ever.
//!
//! Objects come as raw JSON, so one that its reader cannot parse harms no other. kube's own watcher
//! is not used: it waits without limit for a list, and does not tell that a quiet watch is alive.

use std::pin::Pin;
use std::time::Duration;

use futures_util::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use kube::Client;
use kube::api::{GetParams, ListParams, WatchParams};
use kube::core::{Request, Status};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until, timeout};

use super::list::ListReader;

const PAGE_OBJECTS: u32 = 500;
/// The API server is asked to end each watch after this long, which shows that the link works.
const WATCH_SECONDS: u32 = 20;
/// A call that brings nothing for this long is given up, and made again on a new connection.
pub const MAX_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// Far above what etcd stores. A longer event ends the watch, and the collection is listed again.
const MAX_EVENT_BYTES: u64 = 16 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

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

#[derive(Debug)]
pub enum Seen {
    /// A list begins. It may begin again before it has ended.
    Listing,
    Page(Vec<Box<RawValue>>),
    /// The list has ended. An object that was on none of its pages is gone.
    Listed,
    Put(Box<RawValue>),
    Removed(Box<RawValue>),
    /// Nothing has changed, and the API server has just said so.
    Alive,
    /// What was seen so far stands. The next call tries again after a pause.
    Failed(ApiError),
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {}: {}", .0.code, .0.message)]
    Refused(Box<Status>),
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
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    /// Whether the same call may well work later.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Silent)
            || matches!(self.status(), Some(401 | 429 | 500 | 502 | 503))
    }

    /// Awaits a call to the API server, but not for ever.
    pub async fn bound<T, E>(call: impl Future<Output = Result<T, E>>) -> Result<T, Self>
    where
        E: Into<Self>,
    {
        let answer = timeout(MAX_SILENCE, call).await;
        answer.map_err(|_| Self::Silent)?.map_err(E::into)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return Self::Refused(status);
        }
        let first: &dyn std::error::Error = &error;
        let root = std::iter::successors(Some(first), |error| error.source()).last();
        Self::Unreachable(root.unwrap_or(first).to_string())
    }
}

impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

/// The object of this name, or `None` if there is none.
pub async fn get(client: &Client, of: &Request, name: &str) -> Result<Option<Value>, ApiError> {
    match ApiError::bound(client.request(of.get(name, &GetParams::default())?)).await {
        Err(error) if error.status() == Some(404) => Ok(None),
        answer => answer.map(Some),
    }
}

pub struct Watch {
    client: Client,
    requests: Request,
    labels: Option<String>,
    state: State,
    /// How far the collection's history has been seen.
    version: String,
    pause: Duration,
    not_before: Instant,
}

enum State {
    Unlisted,
    /// With the token of the next page, unless that is the first.
    Listing(Option<String>),
    Reading(Body, ListReader),
    Listed,
    Unwatched,
    Watching(Body),
}

type Body = Pin<Box<dyn AsyncBufRead + Send>>;

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    object: Box<RawValue>,
}

#[derive(Deserialize)]
struct Versioned {
    metadata: Position,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

impl Watch {
    /// `requests` comes from [`Resource::within`], and `labels` is a label selector.
    pub fn new(client: Client, requests: Request, labels: Option<&str>) -> Self {
        Self {
            client,
            requests,
            labels: labels.map(str::to_owned),
            state: State::Unlisted,
            version: String::new(),
            pause: FIRST_PAUSE,
            not_before: Instant::now(),
        }
    }

    /// Not safe to cancel and call again: give each watch a task.
    pub async fn next(&mut self) -> Seen {
        let error = match self.step().await {
            Ok(seen) => return seen,
            Err(error) => error,
        };
        // Replicas that lost the API server together should not all come back at once.
        self.not_before = Instant::now() + self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        self.state = match self.state {
            State::Unwatched | State::Watching(_) if error.is_passing() => State::Unwatched,
            _ => State::Unlisted,
        };
        Seen::Failed(error)
    }

    async fn step(&mut self) -> Result<Seen, ApiError> {
        match &mut self.state {
            State::Unlisted => {
                sleep_until(self.not_before).await;
                self.state = State::Listing(None);
                Ok(Seen::Listing)
            }
            State::Listing(token) => {
                let token = token.take();
                self.open_page(token).await?;
                Ok(Seen::Page(Vec::new()))
            }
            State::Reading(body, reader) => {
                let bytes = ApiError::bound(body.fill_buf()).await?;
                let (objects, length) = (reader.feed(bytes)?, bytes.len());
                body.consume_unpin(length);
                if length == 0 {
                    let Versioned { metadata } = serde_json::from_slice(reader.envelope())?;
                    self.version = metadata.resource_version;
                    self.state = match metadata.r#continue {
                        token if token.is_empty() => State::Listed,
                        token => State::Listing(Some(token)),
                    };
                }
                Ok(Seen::Page(objects))
            }
            State::Listed => {
                self.state = State::Unwatched;
                Ok(Seen::Listed)
            }
            State::Unwatched => self.open().await,
            State::Watching(events) => {
                let mut line = Vec::new();
                let mut bounded = events.take(MAX_EVENT_BYTES);
                ApiError::bound(bounded.read_until(b'\n', &mut line)).await?;
                self.read_event(&line)
            }
        }
    }

    async fn open_page(&mut self, continue_token: Option<String>) -> Result<(), ApiError> {
        let mut request = self.requests.list(&ListParams {
            label_selector: self.labels.clone(),
            limit: Some(PAGE_OBJECTS),
            continue_token,
            ..ListParams::default()
        })?;
        // The first list may come from the API server's cache, at a quarter of the cost. A later one
        // may not, since that could be older than what was seen. kube will not send this with a limit.
        if self.version.is_empty()
            && let Ok(uri) = format!("{}&resourceVersion=0", request.uri()).parse()
        {
            *request.uri_mut() = uri;
        }
        let body = ApiError::bound(self.client.request_stream(request)).await?;
        self.state = State::Reading(Box::pin(body), ListReader::new(MAX_EVENT_BYTES as usize));
        Ok(())
    }

    async fn open(&mut self) -> Result<Seen, ApiError> {
        sleep_until(self.not_before).await;
        // So that a server which ends every watch at once is not called in a tight loop.
        self.not_before = Instant::now() + FIRST_PAUSE;
        let parameters = WatchParams {
            label_selector: self.labels.clone(),
            timeout: Some(WATCH_SECONDS),
            ..WatchParams::default()
        };
        let request = self.requests.watch(&parameters, &self.version)?;
        let events = ApiError::bound(self.client.request_stream(request)).await?;
        self.state = State::Watching(Box::pin(events));
        Ok(Seen::Alive)
    }

    fn read_event(&mut self, line: &[u8]) -> Result<Seen, ApiError> {
        if line.trim_ascii().is_empty() {
            if line.is_empty() {
                self.state = State::Unwatched;
            }
            return Ok(Seen::Alive);
        }
        let Event { kind, object } = serde_json::from_slice(line)?;
        if kind == "ERROR" {
            return Err(ApiError::Refused(serde_json::from_str(object.get())?));
        }
        if let Ok(Versioned { metadata }) = serde_json::from_str(object.get())
            && !metadata.resource_version.is_empty()
        {
            self.version = metadata.resource_version;
        }
        self.pause = FIRST_PAUSE;
        Ok(match kind.as_str() {
            "ADDED" | "MODIFIED" => Seen::Put(object),
            "DELETED" => Seen::Removed(object),
            _ => Seen::Alive,
        })
    }
}
