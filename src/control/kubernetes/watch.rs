//! Follows one collection of the API server: a list in pages, then a watch, for ever.
//!
//! Objects come as raw JSON, so one that its reader cannot parse harms no other. kube's own watcher
//! is not used: it waits without limit for a list, and does not tell that a quiet watch is alive.

use std::time::Duration;

use futures_util::{AsyncBufReadExt, AsyncReadExt};
use kube::Client;
use kube::api::{ListParams, WatchParams};
use kube::core::Request;
use serde::Deserialize;
use serde::de::Error;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until};

use super::api::{self, ApiError, Body, MAX_OBJECT_BYTES, MAX_SILENCE};
use super::list::ListReader;

const PAGE_OBJECTS: u32 = 500;
/// The API server is asked to end each watch after this long, which shows that the link works.
const WATCH_SECONDS: u32 = MAX_SILENCE.as_secs() as u32 - 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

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

pub struct Watch {
    client: Client,
    requests: Request,
    labels: Option<String>,
    state: State,
    /// How far the collection's history has been seen.
    version: String,
    /// `None` after a list's pages have expired under it, until one has come whole.
    page_objects: Option<u32>,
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
    /// `requests` comes from [`api::Resource::within`], and `labels` is a label selector.
    pub fn new(client: Client, requests: Request, labels: Option<&str>) -> Self {
        Self {
            client,
            requests,
            labels: labels.map(str::to_owned),
            state: State::Unlisted,
            version: String::new(),
            page_objects: Some(PAGE_OBJECTS),
            pause: FIRST_PAUSE,
            not_before: Instant::now(),
        }
    }

    /// Not safe to cancel and call again: give each watch a task.
    pub async fn next(&mut self) -> Seen {
        loop {
            match self.step().await {
                Ok(seen) => return seen,
                // The history that a watch or a next page needed is gone, which is routine.
                Err(error) if error.status() == Some(410) && self.page_objects.is_some() => {
                    if matches!(self.state, State::Listing(_)) {
                        self.page_objects = None;
                    }
                    self.fall_back(&error);
                }
                Err(error) => {
                    self.fall_back(&error);
                    return Seen::Failed(error);
                }
            }
        }
    }

    fn fall_back(&mut self, error: &ApiError) {
        // Replicas that lost the API server together should not all come back at once.
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.not_before = Instant::now() + error.pause(pause);
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        // These two may be about the version: one after which an object cannot be decoded, or one
        // that a restored etcd has not reached. Asking from there again would fail for ever.
        let may_resume = error.is_passing() && !matches!(error.status(), Some(500 | 504));
        self.state = match self.state {
            State::Unwatched | State::Watching(_) if may_resume => State::Unwatched,
            _ => State::Unlisted,
        };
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
                let bytes = api::bound(body.fill_buf()).await?;
                let (objects, length) = (reader.feed(bytes)?, bytes.len());
                body.consume_unpin(length);
                if length == 0 {
                    let Versioned { metadata } = serde_json::from_slice(reader.envelope())?;
                    // Taken for an empty list, a stray answer would remove every object.
                    if metadata.resource_version.is_empty() {
                        return Err(serde_json::Error::custom("a list has no version").into());
                    }
                    self.version = metadata.resource_version;
                    self.state = match metadata.r#continue {
                        token if token.is_empty() => State::Listed,
                        token => State::Listing(Some(token)),
                    };
                }
                Ok(Seen::Page(objects))
            }
            State::Listed => {
                (self.state, self.page_objects) = (State::Unwatched, Some(PAGE_OBJECTS));
                Ok(Seen::Listed)
            }
            State::Unwatched => self.open().await,
            State::Watching(events) => {
                let mut line = Vec::new();
                let mut bounded = events.take(MAX_OBJECT_BYTES as u64);
                api::bound(bounded.read_until(b'\n', &mut line)).await?;
                self.read_event(&line)
            }
        }
    }

    async fn open_page(&mut self, continue_token: Option<String>) -> Result<(), ApiError> {
        let mut request = self.requests.list(&ListParams {
            label_selector: self.labels.clone(),
            limit: self.page_objects,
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
        let body = api::open(&self.client, request).await?;
        self.state = State::Reading(body, ListReader::new(MAX_OBJECT_BYTES));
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
        self.state = State::Watching(api::open(&self.client, request).await?);
        Ok(Seen::Alive)
    }

    fn read_event(&mut self, line: &[u8]) -> Result<Seen, ApiError> {
        if line.trim_ascii().is_empty() {
            if line.is_empty() {
                self.state = State::Unwatched;
            }
            return Ok(Seen::Alive);
        }
        let Event { kind, object } = serde_json::from_slice(line).map_err(|error| {
            match !line.ends_with(b"\n") && line.len() < MAX_OBJECT_BYTES {
                true => ApiError::Unreachable("the watch ended within an event".into()),
                false => error.into(),
            }
        })?;
        if kind == "ERROR" {
            return Err(ApiError::refusal(None, object.get().as_bytes()));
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
