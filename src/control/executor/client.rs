//! Calls to the executor, over pooled connections, each attempt signed afresh.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::{HttpConnector, dns::Name};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::dns::Resolver;
use crate::control::root_cause;
use crate::fission::executor_api::{
    CallError, Effect, Location, Question, TAP_PATH, UNTAP_PATH, retry_after, untap_body,
};
use crate::fission::grants::{Outcome, Place};
use crate::fission::settings::ExecutorSettings;
use crate::fission::signature::{Message, SIGNATURE_FIELD, SigningKey, TIMESTAMP_FIELD};
use crate::model::{Cause, Failure, Function, Refusal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection to an executor that has vanished fails after about this long.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// Shorter than the executor's own limit, so that no call meets a connection as it closes.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
const MAX_IDLE_CONNECTIONS: usize = 256;
/// Further untaps wait their turn.
const MAX_UNTAPS_AT_ONCE: usize = 256;
const TAP_TIMEOUT: Duration = Duration::from_secs(30);
/// The rest of an answer is not read.
const MAX_ANSWER_BYTES: usize = 16 * 1024;

pub struct Client {
    http: legacy::Client<HttpConnector<Resolver>, Full<Bytes>>,
    resolver: Resolver,
    url: String,
    key: Option<SigningKey>,
    untaps: Semaphore,
    untap_timeout: Duration,
}

struct Call<'a> {
    path: &'static str,
    body: Bytes,
    request_id: Option<&'a str>,
    effect: Effect,
    time_limit: Duration,
}

impl Client {
    pub fn new(settings: &ExecutorSettings) -> Self {
        let resolver = Resolver::system();
        let mut connector = HttpConnector::new_with_resolver(resolver.clone());
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_keepalive(Some(SILENCE_LIMIT / 2));
        connector.set_keepalive_interval(Some(SILENCE_LIMIT / 6));
        connector.set_tcp_user_timeout(Some(SILENCE_LIMIT));
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_LIMIT)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
            .http1_title_case_headers(true)
            .build(connector);
        Self {
            http,
            resolver,
            url: settings.url.clone(),
            key: settings.secret.as_ref().map(|secret| SigningKey::new(secret, "executor")),
            untaps: Semaphore::new(MAX_UNTAPS_AT_ONCE),
            untap_timeout: settings.untap_timeout,
        }
    }

    /// Once `unwanted` is ready, no further attempt begins.
    pub async fn ask(
        &self,
        question: Question,
        function: &Function,
        request_id: &str,
        unwanted: impl Future,
    ) -> Outcome {
        let call = Call {
            path: question.path(),
            body: question.body(function).into(),
            request_id: Some(request_id),
            effect: question.effect(),
            time_limit: question.time_limit(function),
        };
        match self.send(call, unwanted).await {
            Ok(text) if text.is_empty() => Outcome::Empty,
            Ok(text) => self.locate(text.into()).await,
            Err(error) => Outcome::Failed(error),
        }
    }

    pub async fn tap(&self, body: String) -> Result<(), CallError> {
        self.notify(TAP_PATH, body, Effect::Repeatable, TAP_TIMEOUT).await
    }

    pub async fn untap(&self, function: &Function, authority: &str) -> Result<(), CallError> {
        let _turn = self.untaps.acquire().await;
        let body = untap_body(function, authority);
        self.notify(UNTAP_PATH, body, Effect::FreesSlot, self.untap_timeout).await
    }

    pub fn doubt(&self, place: &Place) {
        if let Some(Location::Name(host, _)) = Location::parse(&place.authority) {
            self.resolver.doubt(&host, Some(place.address.ip()));
        }
    }

    async fn locate(&self, authority: Arc<str>) -> Outcome {
        let (failure, text) = match Location::parse(&authority) {
            Some(Location::Address(address)) => {
                return Outcome::Found(Place { authority, address });
            }
            Some(Location::Name(host, port)) => match self.resolver.resolve(&host).await {
                Ok(addresses) => {
                    let address = SocketAddr::new(addresses[0], port);
                    return Outcome::Found(Place { authority, address });
                }
                Err(text) => (Failure::DialFailed, text),
            },
            None => (
                Failure::ExecutorFailed,
                format!("the executor's answer is not an address: {authority:?}"),
            ),
        };
        let cause = Some(Arc::new(Cause { status: None, text }));
        Outcome::Unusable(authority, Refusal { failure, cause })
    }

    async fn notify(
        &self,
        path: &'static str,
        body: String,
        effect: Effect,
        time_limit: Duration,
    ) -> Result<(), CallError> {
        let call = Call { path, body: body.into(), request_id: None, effect, time_limit };
        self.send(call, std::future::pending::<()>()).await.map(drop)
    }

    async fn send(&self, call: Call<'_>, unwanted: impl Future) -> Result<String, CallError> {
        let mut unwanted = std::pin::pin!(unwanted);
        let attempts = async {
            let mut retries = 0;
            loop {
                let error = match self.attempt(&call).await {
                    Ok(text) => return Ok(text),
                    Err(error) => error,
                };
                let Some(pause) = error.retry_pause(call.effect, retries) else {
                    return Err(error);
                };
                tokio::select! {
                    _ = &mut unwanted => return Err(error),
                    () = sleep(pause) => retries += 1,
                }
            }
        };
        let late = |_| Err(CallError::NoAnswer("timed out".into()));
        timeout(call.time_limit, attempts).await.unwrap_or_else(late)
    }

    async fn attempt(&self, call: &Call<'_>) -> Result<String, CallError> {
        let request = self.request(call).map_err(|it| CallError::NotSent(it.to_string()))?;
        let uri = request.uri().clone();
        let (head, body) = match self.http.request(request).await {
            Ok(response) => response.into_parts(),
            Err(error) if was_never_sent(&error) => {
                self.resolver.doubt(uri.host().unwrap_or_default(), None);
                return Err(CallError::NotSent(root_cause(&error)));
            }
            Err(error) => return Err(CallError::NoAnswer(root_cause(&error))),
        };
        let text = read_text(body).await;
        if head.status == StatusCode::OK {
            return text.map_err(|error| CallError::NoAnswer(root_cause(&error)));
        }
        let pause = head.headers.get(RETRY_AFTER);
        Err(CallError::Refused {
            status: head.status,
            text: text.unwrap_or_default(),
            retry_after: pause.and_then(|it| retry_after(it.to_str().ok()?, SystemTime::now())),
        })
    }

    fn request(&self, call: &Call) -> http::Result<Request<Full<Bytes>>> {
        let uri = Uri::try_from([&self.url, call.path].concat())?;
        let mut request = Request::post(&uri);
        request = request.header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(id) = call.request_id {
            request = request.header("x-fission-request-id", id);
        }
        if let Some(key) = &self.key {
            let timestamp = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs() as i64);
            let signature = key.sign(&Message {
                method: "POST",
                path: uri.path(),
                query: "",
                body: &call.body,
                timestamp,
            });
            request =
                request.header(TIMESTAMP_FIELD, timestamp).header(SIGNATURE_FIELD, &signature[..]);
        }
        request.body(Full::new(call.body.clone()))
    }
}

async fn read_text(mut body: Incoming) -> hyper::Result<String> {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_ANSWER_BYTES
        && let Some(frame) = body.frame().await
    {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    bytes.truncate(MAX_ANSWER_BYTES);
    Ok(String::from_utf8_lossy(bytes.trim_ascii()).into_owned())
}

fn was_never_sent(error: &legacy::Error) -> bool {
    let inner = error.source().and_then(|it| it.downcast_ref());
    error.is_connect() || inner.is_some_and(hyper::Error::is_canceled)
}

/// How hyper finds the executor.
impl tower_service::Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = String;
    type Future = BoxFuture<'static, Result<Self::Response, String>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), String>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let resolver = self.clone();
        Box::pin(async move {
            let addresses = resolver.resolve(name.as_str()).await?;
            Ok(Vec::from_iter(addresses.iter().map(|&ip| SocketAddr::new(ip, 0))).into_iter())
        })
    }
}
