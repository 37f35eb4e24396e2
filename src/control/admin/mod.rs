//! The admin listener: the status page, health, metrics and the JSON API.

mod client;
mod guard;
mod leases;
mod listings;
mod logs;
mod metrics;
mod records;
mod reply;
mod status_page;
mod window;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use http::header::{self, HeaderValue};
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tracing_appender::non_blocking::ErrorCounter;

use super::failures::RecentFailures;
use super::metrics::Metrics;
use super::records::Records;
use super::stage::Stage;
use super::view::{Query, Refusal};
use super::{off_thread, server};
use crate::link::{Order, WorkerStats, Workers};
use crate::model::LeaseId;
pub use client::{AdminClient, AdminError};
pub use guard::AdminToken;
use guard::{Access, Denial};
pub use listings::About;
pub use logs::{LogLine, LogPage};
use metrics::Scrape;
use records::RecordPath;
use reply::{Problem, Reply, json_reply, reply, with_status};
use status_page::Asset;
use window::Parameters;

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 256;
/// For a request's head, and so also for an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 * 1024;

enum Endpoint {
    Health,
    Readiness,
    Metrics,
    Page,
    Asset(Asset),
    Status,
    Logs,
    Functions,
    Routes,
    Restart(String),
    Leases,
    Lease(LeaseId),
    Records(RecordPath),
}

/// What one listener offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    Everything,
    /// With no guard.
    MetricsOnly,
}

pub struct Admin {
    pub token: Option<AdminToken>,
    pub queries: mpsc::Sender<Query>,
    pub workers: Workers,
    pub stage: Rc<Cell<Stage>>,
    /// A cluster's routes or endpoints have not all arrived.
    pub is_router_loading: Rc<Cell<bool>>,
    pub collectors: Metrics,
    pub dropped_log_lines: ErrorCounter,
    /// The tasks that accept connections. Clearing it ends them.
    pub acceptors: RefCell<tokio::task::JoinSet<()>>,
    pub failures: Rc<RefCell<RecentFailures>>,
    /// Where instances write their output.
    pub logs: Option<PathBuf>,
    pub records: Records,
    pub about: About,
}

impl Admin {
    pub fn spawn(
        self: Rc<Self>,
        listener: std::net::TcpListener,
        exposure: Exposure,
    ) -> io::Result<()> {
        let admin = self.clone();
        let converse = move |stream| admin.clone().converse(stream, exposure);
        let accept = server::accept(listener, MAX_CONNECTIONS, converse)?;
        self.acceptors.borrow_mut().spawn_local(accept);
        Ok(())
    }

    async fn converse(self: Rc<Self>, stream: TcpStream, exposure: Exposure) {
        let Ok(local) = stream.local_addr() else {
            return;
        };
        let admin = &self;
        let service = hyper::service::service_fn(|request| async move {
            let reply = admin.answer(request, local.ip(), exposure).await;
            Ok::<_, Infallible>(reply.unwrap_or_else(Problem::into_reply))
        });
        // A broken connection is the client's affair.
        let _ = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_header_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        local: IpAddr,
        exposure: Exposure,
    ) -> Result<Reply, Problem> {
        let mut endpoint = Endpoint::at(request.uri().path());
        let access = match endpoint {
            Some(Endpoint::Health | Endpoint::Readiness | Endpoint::Asset(_)) => Access::Open,
            _ => Access::Restricted,
        };
        match exposure {
            Exposure::Everything => {
                match guard::check(request.headers(), local, self.token.as_ref(), access) {
                    // A browser cannot send a token by itself, so the page asks for it.
                    Err(Denial::NoToken) if matches!(endpoint, Some(Endpoint::Page)) => {
                        return Ok(with_status(Asset::PAGE.into_reply(), StatusCode::UNAUTHORIZED));
                    }
                    verdict => verdict?,
                }
            }
            Exposure::MetricsOnly => {
                endpoint = endpoint.filter(|it| matches!(it, Endpoint::Metrics))
            }
        }
        let endpoint =
            endpoint.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "no such path"))?;
        let allow = match &endpoint {
            Endpoint::Lease(_) => "DELETE",
            Endpoint::Restart(_) => "POST",
            Endpoint::Records(path) => path.methods(),
            _ => "GET, HEAD",
        };
        if !allow.split(", ").any(|method| method == request.method()) {
            let mut reply =
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {allow}")).into_reply();
            reply.headers_mut().insert(header::ALLOW, HeaderValue::from_static(allow));
            return Ok(reply);
        }
        let query = Parameters(request.uri().query().unwrap_or_default());
        match endpoint {
            Endpoint::Readiness
                if matches!(self.stage.get(), Stage::Loading | Stage::Draining)
                    || self.is_router_loading.get() =>
            {
                Err(Problem::not_serving())
            }
            Endpoint::Health | Endpoint::Readiness => Ok(reply("text/plain", "ok\n".to_owned())),
            Endpoint::Metrics => self.metrics().await,
            Endpoint::Page => Ok(Asset::PAGE.into_reply()),
            Endpoint::Asset(asset) => Ok(asset.into_reply()),
            Endpoint::Status => self.status(query).await,
            Endpoint::Logs => self.logs(query).await,
            Endpoint::Functions => self.functions(query).await,
            Endpoint::Routes => self.routes(query).await,
            Endpoint::Leases => self.leases(query).await,
            Endpoint::Records(path) => self.records(path, request).await,
            Endpoint::Lease(id) => self.end_lease(id).await,
            Endpoint::Restart(function) => self.restart(&function).await,
        }
    }

    async fn metrics(&self) -> Result<Reply, Problem> {
        let workers = self.workers.ask(Order::Stats).await;
        let others = self.collectors.collect(&workers);
        let scrape = self.scrape(&workers).await?;
        let page = off_thread(|| scrape.render(others)).await.map_err(Problem::internal)?;
        Ok(reply(metrics::CONTENT_TYPE, page))
    }

    async fn restart(&self, function: &str) -> Result<Reply, Problem> {
        let (sender, outcome) = oneshot::channel();
        let accepted = self.ask(|accepted| Query::Restart(function.into(), accepted, sender));
        accepted.await?.map_err(|refusal| match refusal {
            Refusal::UnknownFunction => {
                Problem::new(StatusCode::NOT_FOUND, format!("there is no function {function:?}"))
            }
            Refusal::NotLocal => Problem::new(
                StatusCode::CONFLICT,
                format!("{function:?} has no `run`, so there is nothing to restart"),
            ),
            Refusal::Leased => Problem::new(
                StatusCode::CONFLICT,
                format!("the instances of {function:?} run until their leases end"),
            ),
            Refusal::Draining => Problem::not_serving(),
        })?;
        match outcome.await {
            Ok(Ok(())) => {
                // So that a request sent after this reply reaches a new instance.
                self.workers.ask(Order::Confirm).await;
                json_reply(json!({"restarted": function})).await
            }
            Ok(Err(fault)) => Err(Problem {
                status: StatusCode::BAD_GATEWAY,
                error: format!("a new instance of {function:?} failed: {}", fault.cause),
                output: fault.output,
            }),
            Err(_) => Err(Problem::new(
                StatusCode::CONFLICT,
                format!("{function:?} was removed meanwhile"),
            )),
        }
    }

    async fn scrape(&self, workers: &[WorkerStats]) -> Result<Scrape, Problem> {
        let dropped = self.dropped_log_lines.dropped_lines() as u64;
        Ok(Scrape::new(self.ask(Query::Status).await?, workers, dropped))
    }

    async fn ask<T>(&self, query: impl FnOnce(oneshot::Sender<T>) -> Query) -> Result<T, Problem> {
        let (sender, answer) = oneshot::channel();
        // If this fails, the sender is dropped, which ends the wait.
        let _ = self.queries.send(query(sender)).await;
        answer.await.map_err(|_| Problem::not_serving())
    }
}

impl Endpoint {
    fn at(path: &str) -> Option<Self> {
        Some(match path {
            "/" => Self::Page,
            _ if let Some(asset) = Asset::at(path) => Self::Asset(asset),
            "/api/status" => Self::Status,
            "/api/logs" => Self::Logs,
            "/healthz" => Self::Health,
            "/readyz" => Self::Readiness,
            "/metrics" => Self::Metrics,
            "/api/functions" => Self::Functions,
            "/api/routes" => Self::Routes,
            _ if let Some(path) = RecordPath::at(path) => Self::Records(path),
            "/api/leases" => Self::Leases,
            _ if let Some(id) = path.strip_prefix("/api/leases/") => {
                Self::Lease(LeaseId::parse(id.as_bytes())?)
            }
            _ => {
                let name = path.strip_prefix("/api/functions/")?.strip_suffix("/restart")?;
                Self::Restart(percent_decode_str(name).decode_utf8().ok()?.into_owned())
            }
        })
    }
}
