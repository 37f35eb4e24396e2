//! `/api/records`: searching, showing, replaying and clearing them.

use std::time::{Duration, Instant};

use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::Admin;
use super::reply::{Problem, Reply, json_reply};
use crate::control::off_thread;
use crate::control::records::{Miss, Store, now, resend};
use crate::control::stage::Stage;
use crate::model::Recording;
use crate::record::{Amendments, Page, Record, Replay, ReplayError, Search};

const DEFAULT_REPLAY_TIMEOUT_MS: u32 = 120_000;
/// Room for the largest body in base64, and for headers.
const MAX_AMENDMENT_BYTES: usize = 2 * Recording::LARGEST_BODY;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub enum RecordPath {
    All,
    One(String),
    Replay(String),
}

impl RecordPath {
    pub fn at(path: &str) -> Option<Self> {
        let name = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
        match path.strip_prefix("/api/records")?.split('/').collect::<Vec<_>>()[..] {
            [""] => Some(Self::All),
            ["", id] => name(id).map(Self::One),
            ["", id, "replay"] => name(id).map(Self::Replay),
            _ => None,
        }
    }

    pub fn methods(&self) -> &'static str {
        match self {
            Self::All => "GET, HEAD, DELETE",
            Self::One(_) => "GET, HEAD",
            Self::Replay(_) => "POST",
        }
    }
}

impl Admin {
    pub(super) async fn records(
        &self,
        path: RecordPath,
        request: Request<Incoming>,
    ) -> Result<Reply, Problem> {
        match path {
            RecordPath::All if request.method() == Method::DELETE => {
                self.records.ask(Store::clear).await.map_err(unavailable)?;
                json_reply(json!({"cleared": true})).await
            }
            RecordPath::All => self.search(request.uri().query().unwrap_or_default()).await,
            RecordPath::One(name) => json_reply(self.find(name).await?).await,
            RecordPath::Replay(name) => self.replay(name, request.into_body()).await,
        }
    }

    async fn search(&self, query: &str) -> Result<Reply, Problem> {
        let search = Search::parse(query, now()).map_err(bad_request)?;
        let found = self.records.ask(move |store| store.search(&search, now()));
        let (records, next) = found.await.map_err(unavailable)?;
        let dropped = self.records.counts.dropped().iter().map(|(_, count)| count).sum();
        json_reply(Page { records, next: next.map(|key| key.to_string()), dropped }).await
    }

    async fn find(&self, name: String) -> Result<Record, Problem> {
        let wanted = name.clone();
        let found = self.records.ask(move |store| store.find(&wanted, now()));
        found.await.map_err(unavailable)?.map_err(|miss| match miss {
            Miss::Unknown => {
                Problem::new(StatusCode::NOT_FOUND, format!("there is no record {name:?}"))
            }
            Miss::Ambiguous => Problem::new(
                StatusCode::CONFLICT,
                format!("several records match {name:?}; give a whole id"),
            ),
        })
    }

    async fn replay(&self, name: String, body: Incoming) -> Result<Reply, Problem> {
        let body =
            tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_AMENDMENT_BYTES).collect())
                .await;
        let body =
            body.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body is too slow"))?;
        let body = body.map_err(bad_request)?.to_bytes();
        let record = self.find(name).await?;
        let prepare = move || {
            let amendments: Amendments = match body.trim_ascii() {
                [] => Amendments::default(),
                json => serde_json::from_slice(json).map_err(bad_request)?,
            };
            let timeout = amendments.timeout_ms.unwrap_or(DEFAULT_REPLAY_TIMEOUT_MS);
            Ok::<_, Problem>((
                Replay::new(record, amendments)?,
                Duration::from_millis(timeout.into()),
            ))
        };
        let (replay, timeout) = off_thread(prepare).await?;
        if self.stage.get() != Stage::Serving {
            return Err(Problem::not_serving());
        }
        let began = Instant::now();
        let tape = resend(&replay, &self.workers, timeout).await.map_err(Problem::internal)?;
        let micros = began.elapsed().as_micros() as u64;
        json_reply(off_thread(move || replay.judge(&tape, micros)).await?).await
    }
}

impl From<ReplayError> for Problem {
    fn from(error: ReplayError) -> Self {
        let status = match error {
            ReplayError::NotWhole | ReplayError::Redacted(_) => StatusCode::CONFLICT,
            ReplayError::NothingToSet(_) | ReplayError::BadHeader(_) => StatusCode::BAD_REQUEST,
            ReplayError::UnknownFunction(_) => StatusCode::NOT_FOUND,
            ReplayError::NoReply => StatusCode::GATEWAY_TIMEOUT,
        };
        Self::new(status, error.to_string())
    }
}

fn bad_request(cause: impl ToString) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, cause.to_string())
}

fn unavailable(cause: String) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, cause)
}
