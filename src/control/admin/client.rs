//! The other side of the admin API, for commands that talk to a running gateway.

use std::io;
use std::net::SocketAddr;

use http::{Method, Request, header};
use http_body_util::{BodyExt, Limited};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;

use super::AdminToken;
use super::reply::Problem;
use crate::control::client;
use crate::control::view::LeasePage;
use crate::model::LeaseId;
use crate::record::{Amendments, Outcome, Record};

const MAX_REPLY_BYTES: usize = 256 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("cannot reach a gateway at {0}: {1}; is one running, with this --admin?")]
    Unreachable(SocketAddr, io::Error),
    #[error("{0} did not answer as a gateway's admin listener does: {1}")]
    BadReply(SocketAddr, String),
    #[error("{error}{}", quoted(.output))]
    Refused { error: String, output: String },
}

pub struct AdminClient {
    pub address: SocketAddr,
    pub token: Option<AdminToken>,
}

impl AdminClient {
    /// Blocks until the new instances serve, or one has failed.
    pub fn restart(&self, function: &str) -> Result<(), AdminError> {
        let name = utf8_percent_encode(function, NON_ALPHANUMERIC);
        self.call(Method::POST, &format!("/api/functions/{name}/restart")).map(drop)
    }

    /// Parameters without a value are left out.
    pub fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, Option<&str>)],
    ) -> Result<T, AdminError> {
        let pairs = query.iter().filter_map(|&(name, value)| Some((name, value?)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        serde_json::from_value(self.call(Method::GET, &format!("{path}?{query}"))?)
            .map_err(|why| AdminError::BadReply(self.address, why.to_string()))
    }

    pub fn leases(&self, after: Option<&str>) -> Result<LeasePage, AdminError> {
        let limit = super::leases::MAX_PAGE.to_string();
        self.get("/api/leases", &[("limit", Some(&limit)), ("after", after)])
    }

    pub fn end_lease(&self, id: LeaseId) -> Result<(), AdminError> {
        self.call(Method::DELETE, &format!("/api/leases/{id}")).map(drop)
    }

    pub fn record(&self, name: &str) -> Result<Record, AdminError> {
        self.get(&record_path(name), &[])
    }

    pub fn clear_records(&self) -> Result<serde_json::Value, AdminError> {
        self.call(Method::DELETE, "/api/records")
    }

    pub fn replay(&self, name: &str, amendments: &Amendments) -> Result<Outcome, AdminError> {
        let body = serde_json::json!(amendments).to_string();
        self.call_with(Method::POST, &format!("{}/replay", record_path(name)), body)
    }

    fn call(&self, method: Method, path: &str) -> Result<serde_json::Value, AdminError> {
        self.call_with(method, path, String::new())
    }

    fn call_with<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<T, AdminError> {
        let unreachable = |error| AdminError::Unreachable(self.address, error);
        let bad_reply = |why: String| AdminError::BadReply(self.address, why);
        let mut request = Request::builder().method(method).uri(path);
        request = request.header(header::HOST, self.address.to_string());
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, token.header());
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(unreachable)?;
        let stream = runtime.block_on(TcpStream::connect(self.address)).map_err(unreachable)?;
        let exchange = client::send_with(stream, request, body, async |reply| {
            let status = reply.status();
            let body = Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect().await?;
            Ok((status, body.to_bytes()))
        });
        let (status, body) = runtime.block_on(exchange).map_err(|it| bad_reply(it.to_string()))?;
        let not_ours = |_| bad_reply(format!("status {status}"));
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(not_ours);
        }
        let Problem { error, output, .. } = serde_json::from_slice(&body).map_err(not_ours)?;
        Err(AdminError::Refused { error, output })
    }
}

fn record_path(name: &str) -> String {
    format!("/api/records/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

/// Sets an instance's output off from ours, and keeps it from steering the terminal.
fn quoted(output: &str) -> String {
    let printable = |line: &str| line.replace(|it: char| it.is_control() && it != '\t', "\u{fffd}");
    output.lines().map(|line| format!("\n  | {}", printable(line))).collect()
}
