//! JSON calls to a URL, over HTTP or HTTPS, on connections that are kept.

use std::time::Duration;

use bytes::Bytes;
use http::{StatusCode, header, request};
use http_body_util::{BodyExt, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};

use crate::control::client::{AnyError, tls_with};

const CALL_LIMIT: Duration = Duration::from_secs(15);
/// Shorter than the 5 s after which common servers close theirs.
const CONNECTION_IDLE: Duration = Duration::from_secs(4);
/// A longer body is ignored.
const MAX_REPLY_BYTES: usize = 64 * 1024;

pub struct Caller(Client<HttpsConnector<HttpConnector>, String>);

impl Caller {
    /// Blocks while it reads the system's certificates. Without any, only HTTPS fails.
    pub fn with_system_roots() -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let tls = tls_with(roots).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .build();
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(CONNECTION_IDLE);
        Self(client.build(connector))
    }

    pub async fn call(
        &self,
        request: request::Builder,
        body: Option<serde_json::Value>,
    ) -> Result<(StatusCode, Bytes), AnyError> {
        let request = request.header(header::USER_AGENT, "fngate");
        let request = match body {
            Some(body) => {
                request.header(header::CONTENT_TYPE, "application/json").body(body.to_string())?
            }
            None => request.body(String::new())?,
        };
        let exchange = async {
            let reply = self.0.request(request).await.map_err(|error| super::root_cause(&error))?;
            let status = reply.status();
            let body = Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect().await;
            Ok((status, body.map(|it| it.to_bytes()).unwrap_or_default()))
        };
        let late = |_| format!("no reply within {}", humantime::format_duration(CALL_LIMIT));
        tokio::time::timeout(CALL_LIMIT, exchange).await.map_err(late)?
    }
}
