//! One HTTP request on one connection, for control's own rare calls.

use std::error::Error;

use http::{Response, request};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::client::WantsClientCert;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};

pub type AnyError = Box<dyn Error + Send + Sync>;

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

/// Sends a request without a body. The connection lasts while `read` does.
pub async fn send<T>(
    stream: impl Stream,
    request: request::Builder,
    read: impl AsyncFnOnce(Response<Incoming>) -> Result<T, AnyError>,
) -> Result<T, AnyError> {
    send_with(stream, request, String::new(), read).await
}

pub async fn send_with<T>(
    stream: impl Stream,
    request: request::Builder,
    body: String,
    read: impl AsyncFnOnce(Response<Incoming>) -> Result<T, AnyError>,
) -> Result<T, AnyError> {
    let request = request
        .header(http::header::USER_AGENT, "fngate")
        .header(http::header::CONNECTION, "close")
        .body(body)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let drive = async {
        // The exchange sees any error too, and may have more to read after the close.
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = async { read(sender.send_request(request).await?).await } => outcome,
        never = drive => never,
    }
}

pub fn tls_with(roots: RootCertStore) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let provider = crate::certificates::provider();
    ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .expect("ring has cipher suites for them")
        .with_root_certificates(roots)
}
