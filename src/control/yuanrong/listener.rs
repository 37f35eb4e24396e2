//! The HTTP side: the SDKs' protobuf routes, `/operations` and `/healthcheck`.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, AUTHORIZATION, CONNECTION, CONTENT_TYPE, ORIGIN};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::dispatch::{Dispatch, Envelope, FORWARDED, KEY, TIMEOUT};
use crate::control::server;
use crate::model::Secret;
use crate::yuanrong::operation::{Operation, Reply, Task};
use crate::yuanrong::{Verb, protobuf};

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 50_000;
/// For a request's head, and so for an idle connection. The SDKs call every 60 s.
const HEAD_TIMEOUT: Duration = Duration::from_secs(90);
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_BODY_BYTES: usize = 64 * 1024;

type Answer = Response<Full<Bytes>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Routes {
    All,
    HealthOnly,
}

/// Serves until `stop` changes. Each connection holds a copy of it until its last reply.
pub fn spawn(
    listener: std::net::TcpListener,
    dispatch: Rc<Dispatch>,
    routes: Routes,
    mut stop: watch::Receiver<()>,
) -> io::Result<()> {
    let copy = stop.clone();
    let converse = move |stream| converse(stream, dispatch.clone(), routes, copy.clone());
    let accept = server::accept(listener, MAX_CONNECTIONS, converse)?;
    spawn_local(async move {
        tokio::select! {
            () = accept => {}
            _ = stop.changed() => {}
        }
    });
    Ok(())
}

async fn converse(
    stream: TcpStream,
    dispatch: Rc<Dispatch>,
    routes: Routes,
    mut stop: watch::Receiver<()>,
) -> hyper::Result<()> {
    let _ = stream.set_nodelay(true);
    let is_used = Notify::new();
    let service = hyper::service::service_fn(|request| async {
        is_used.notify_one();
        let mut answer = answer(&dispatch, routes, request).await;
        // During an upgrade two processes share the address, and the next try may reach the other.
        if answer.status() == StatusCode::MISDIRECTED_REQUEST {
            (answer.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok::<_, Infallible>(answer)
    });
    let mut connection = pin!(
        hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_header_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service)
    );
    // A connection that was just accepted still gets its first request answered.
    let stopping = async {
        let _ = stop.changed().await;
        is_used.notified().await;
    };
    tokio::select! {
        ended = &mut connection => return ended,
        () = stopping => connection.as_mut().graceful_shutdown(),
    }
    connection.await
}

async fn answer(dispatch: &Dispatch, routes: Routes, request: Request<Incoming>) -> Answer {
    let verb = match (request.uri().path(), request.method().clone()) {
        ("/healthcheck", Method::GET | Method::HEAD) => {
            return empty(health(dispatch, request.headers()).await);
        }
        ("/healthcheck", _) => return not_allowed("GET, HEAD"),
        _ if routes == Routes::HealthOnly => return empty(StatusCode::NOT_FOUND),
        ("/client/v1/lease", Method::PUT) => Verb::NewLease,
        ("/client/v1/lease", Method::DELETE) => Verb::DelLease,
        ("/client/v1/lease", _) => return not_allowed("PUT, DELETE"),
        ("/client/v1/lease/keepalive", Method::POST) => Verb::KeepAlive,
        ("/operations", Method::POST) => {
            let (Ok(reply) | Err(reply)) = operate(dispatch, request).await;
            let body = serde_json::to_vec(&reply).expect("plain fields");
            return full(reply.status, "application/json", body);
        }
        ("/client/v1/lease/keepalive" | "/operations", _) => return not_allowed("POST"),
        _ => return empty(StatusCode::NOT_FOUND),
    };
    match lease(dispatch, verb, request).await {
        Ok((status, body)) => full(status, "application/protobuf", body),
        Err(refusal) => empty(refusal.status),
    }
}

async fn health(dispatch: &Dispatch, headers: &HeaderMap) -> StatusCode {
    match headers.contains_key(FORWARDED) {
        true if dispatch.is_healthy_owner() => StatusCode::OK,
        true => StatusCode::MISDIRECTED_REQUEST,
        false if dispatch.is_healthy().await => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    }
}

async fn operate(dispatch: &Dispatch, request: Request<Incoming>) -> Result<Reply, Reply> {
    let (envelope, body) = open(dispatch, request).await?;
    let arguments: Vec<String> = serde_json::from_slice(&body)
        .map_err(|_| bad_request("the body must be a JSON array of strings"))?;
    let operation = Operation::read(&arguments)?;
    Ok(dispatch.perform(&operation, &envelope).await)
}

async fn lease(
    dispatch: &Dispatch,
    verb: Verb,
    request: Request<Incoming>,
) -> Result<(StatusCode, Vec<u8>), Reply> {
    let headers = request.headers();
    let trace_id = headers.get("x-trace-id").or_else(|| headers.get("traceid"));
    let trace_id = trace_id.and_then(|it| it.to_str().ok());
    let trace_id = trace_id.unwrap_or_default().to_owned();
    let (envelope, body) = open(dispatch, request).await?;
    if dispatch.context.settings.is_bypassed {
        return Ok(protobuf::bypassed());
    }
    let id = protobuf::read_request(&body).ok_or_else(|| bad_request("no id"))?;
    let task = Task::Lease(verb, id);
    let operation = Operation { task, trace_id };
    let reply = dispatch.perform(&operation, &envelope).await;
    Ok(protobuf::response(&reply))
}

/// Checks who calls, and reads the body.
async fn open(dispatch: &Dispatch, request: Request<Incoming>) -> Result<(Envelope, Bytes), Reply> {
    let (head, body) = request.into_parts();
    // A browser adds it to each of these methods, and no page may kill a job.
    if head.headers.contains_key(ORIGIN) {
        let why = "requests from web pages are refused";
        return Err(Reply::refusal(StatusCode::FORBIDDEN, why));
    }
    let envelope = Envelope {
        key: shown_key(&head.headers, &dispatch.context.settings.keys)?,
        timeout: head.headers.get(TIMEOUT).map(duration).transpose()?,
        is_forwarded: head.headers.contains_key(FORWARDED),
    };
    match timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => Ok((envelope, body.to_bytes())),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            let why = format!("the body is longer than {MAX_BODY_BYTES} bytes");
            Err(Reply::refusal(StatusCode::PAYLOAD_TOO_LARGE, why))
        }
        _ => Err(bad_request("the body cannot be read")),
    }
}

/// `None` if the listener is open.
fn shown_key(headers: &HeaderMap, keys: &[Secret]) -> Result<Option<HeaderValue>, Reply> {
    if keys.is_empty() {
        return Ok(None);
    }
    let bearer = headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, key) = value.to_str().ok()?.split_once(' ')?;
        let key = key.trim().parse().ok();
        key.filter(|_| scheme.eq_ignore_ascii_case("bearer"))
    });
    let mut shown = headers.get(KEY).cloned().into_iter().chain(bearer);
    let known = shown.find(|shown| keys.iter().any(|key| key.matches(shown.as_bytes())));
    let why = "X-Auth must hold one of `keys`";
    (known.map(Some)).ok_or_else(|| Reply::refusal(StatusCode::UNAUTHORIZED, why))
}

fn duration(value: &HeaderValue) -> Result<Duration, Reply> {
    let time = humantime::parse_duration(value.to_str().unwrap_or_default()).ok();
    let time = time.filter(|time| !time.is_zero());
    time.ok_or_else(|| bad_request("Fngate-Timeout must be a duration, such as 25s"))
}

fn bad_request(why: &str) -> Reply {
    Reply::refusal(StatusCode::BAD_REQUEST, why)
}

fn empty(status: StatusCode) -> Answer {
    let mut answer = Answer::default();
    *answer.status_mut() = status;
    answer
}

fn not_allowed(methods: &'static str) -> Answer {
    let mut answer = empty(StatusCode::METHOD_NOT_ALLOWED);
    (answer.headers_mut()).insert(ALLOW, HeaderValue::from_static(methods));
    answer
}

fn full(status: StatusCode, content_type: &'static str, body: Vec<u8>) -> Answer {
    let mut answer = empty(status).map(|_| body.into());
    (answer.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    answer
}
