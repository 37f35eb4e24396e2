//! Brings an operation to the owner: in this process, or through that replica's `/operations`.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, StatusCode, request};
use http_body_util::{BodyExt, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{debug, warn};

use super::context::Context;
use super::owner::Owner;
use super::pats::Pats;
use super::role::Role;
use crate::control::client::AnyError;
use crate::link;
use crate::yuanrong::ledger::Outcome;
use crate::yuanrong::operation::{Operation, Reply, Task};
use crate::yuanrong::pat::{self, Failure};
use crate::yuanrong::{Call, KeyPrint, Origin};

/// Marks a call from a standby, so that it is never passed on again.
pub const FORWARDED: HeaderName = HeaderName::from_static("fngate-forwarded");
/// How long the caller will wait, such as `25s`.
pub const TIMEOUT: HeaderName = HeaderName::from_static("fngate-timeout");
pub const KEY: HeaderName = HeaderName::from_static("x-auth");

/// Longer than a change of owner takes, and shorter than the 10 s that upstream's frontend waits.
const LEASE_LIMIT: Duration = Duration::from_secs(8);
const PAT_LIMIT: Duration = Duration::from_secs(60);
/// For the owner's answer to arrive, when it gives one at the deadline.
const FORWARD_ALLOWANCE: Duration = Duration::from_millis(500);
const FORWARD_PAUSE: Duration = Duration::from_millis(100);
const PROBE_LIMIT: Duration = Duration::from_secs(1);
const CONNECTION_IDLE: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 4 << 20;

/// What the request's head says.
pub struct Envelope {
    pub key: Option<HeaderValue>,
    pub timeout: Option<Duration>,
    pub is_forwarded: bool,
}

pub struct Dispatch {
    pub context: Rc<Context>,
    role: watch::Receiver<Role>,
    http: Client<HttpConnector, String>,
    is_owner_unreachable: Cell<bool>,
}

impl Dispatch {
    pub fn new(context: Rc<Context>, role: watch::Receiver<Role>) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let mut http = Client::builder(TokioExecutor::new());
        http.pool_timer(TokioTimer::new());
        Self {
            context,
            role,
            http: http.pool_idle_timeout(CONNECTION_IDLE).build(connector),
            is_owner_unreachable: false.into(),
        }
    }

    pub async fn perform(&self, operation: &Operation, envelope: &Envelope) -> Reply {
        let limit = match operation.task {
            Task::Lease(..) => LEASE_LIMIT,
            Task::CreatePat(_) => PAT_LIMIT,
        };
        let deadline = Instant::now() + envelope.timeout.map_or(limit, |it| it.min(limit));
        let mut roles = self.role.clone();
        while Instant::now() < deadline {
            let role = roles.borrow_and_update().clone();
            let attempt = async {
                match role {
                    Role::Owner(owner, pats) => {
                        Some(serve(&owner, pats, operation, envelope, deadline).await)
                    }
                    Role::Stopped => Some(Reply::unavailable("the gateway is shutting down")),
                    _ if envelope.is_forwarded => Some(Reply::refusal(
                        StatusCode::MISDIRECTED_REQUEST,
                        "this replica is not the owner",
                    )),
                    Role::Standby(owner) => {
                        self.forward(&owner, operation, envelope, deadline).await
                    }
                    Role::Unknown => None,
                }
            };
            let attempt_or_pause = async {
                let reply = attempt.await;
                if reply.is_none() {
                    sleep(FORWARD_PAUSE).await;
                }
                reply
            };
            // Each operation may be repeated, so a new owner is asked without waiting for the old.
            tokio::select! {
                biased;
                reply = attempt_or_pause => if let Some(reply) = reply {
                    return reply;
                },
                Ok(()) = roles.changed() => {}
            }
        }
        Reply::unavailable("the replica that owns the leases cannot be reached")
    }

    /// Whether this replica is an owner that can store leases.
    pub fn is_healthy_owner(&self) -> bool {
        let role = self.role.borrow();
        matches!(&*role, Role::Owner(it, _) if it.ledger.borrow().is_healthy(link::now()))
    }

    /// Whether calls to this replica can succeed.
    pub async fn is_healthy(&self) -> bool {
        let Role::Standby(owner) = self.role.borrow().clone() else {
            return self.is_healthy_owner();
        };
        let probe = Request::get(format!("http://{owner}/healthcheck"));
        let answer = timeout(PROBE_LIMIT, self.call(&owner, probe, String::new())).await;
        matches!(answer, Ok(Some((StatusCode::OK, _))))
    }

    async fn forward(
        &self,
        owner: &str,
        operation: &Operation,
        envelope: &Envelope,
        deadline: Instant,
    ) -> Option<Reply> {
        let left = deadline.duration_since(Instant::now()).as_millis();
        let mut request = Request::post(format!("http://{owner}/operations"));
        request = request.header(TIMEOUT, format!("{}ms", left.max(1)));
        if let Some(key) = &envelope.key {
            request = request.header(KEY, key);
        }
        let body = serde_json::to_string(&operation.arguments()).ok()?;
        let call = self.call(owner, request, body);
        let (status, body) = timeout_at(deadline + FORWARD_ALLOWANCE, call).await.ok()??;
        let reply: Reply = serde_json::from_slice(&body).ok()?;
        (status != StatusCode::MISDIRECTED_REQUEST).then_some(Reply { status, ..reply })
    }

    async fn call(
        &self,
        owner: &str,
        request: request::Builder,
        body: String,
    ) -> Option<(StatusCode, Bytes)> {
        let exchange = async {
            let request = request.header(FORWARDED, "1").body(body)?;
            let (head, body) = self.http.request(request).await?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?;
            Ok::<_, AnyError>((head.status, body.to_bytes()))
        };
        let answer = exchange.await.ok();
        let is_reached =
            (answer.as_ref()).is_some_and(|it| it.0 != StatusCode::MISDIRECTED_REQUEST);
        if !self.is_owner_unreachable.replace(!is_reached) && !is_reached {
            warn!(owner, "cannot reach the owner; if it runs, check its `listen` and `advertise`");
        }
        answer
    }
}

async fn serve(
    owner: &Owner,
    pats: Result<Rc<Pats>, String>,
    operation: &Operation,
    envelope: &Envelope,
    deadline: Instant,
) -> Reply {
    let reply = match &operation.task {
        Task::Lease(verb, id) => {
            let key = envelope.key.as_ref().map(|it| KeyPrint::of(it.as_bytes()));
            let call = Call { verb: *verb, id: id.clone(), origin: Origin::Caller(key) };
            let outcome = owner.perform(&call, deadline).await;
            if outcome == Outcome::Deleted {
                owner.kill_tried(id, deadline).await;
            }
            Reply::about_lease(outcome, id)
        }
        Task::CreatePat(data) => Reply::about_pat(match (pat::Request::read(data), pats) {
            (Ok(request), Ok(pats)) => pats.provide(&request, deadline).await,
            (Ok(_), Err(why)) => Err(Failure::Refused(why)),
            (Err(failure), _) => Err(failure),
        }),
    };
    let [name, data, trace_id] = operation.arguments();
    debug!(name, data, trace_id, code = reply.code, "operation");
    reply
}
