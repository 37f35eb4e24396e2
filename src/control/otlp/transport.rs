//! Posts one message to the collector, as gRPC or as plain HTTP.

use std::error::Error;
use std::iter::successors;
use std::path::Path;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::settings::{Protocol, Settings};
use crate::control::client::{AnyError, tls_with};

const MAX_REPLY_BYTES: usize = 64 * 1024;
/// The answers after which OTLP has a client try again.
const PASSING_STATUSES: [u16; 4] = [429, 502, 503, 504];
const PASSING_GRPC_CODES: [&str; 6] = ["1", "4", "10", "11", "14", "15"];

pub struct Transport {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    protocol: Protocol,
    url: Uri,
    headers: HeaderMap,
}

pub enum Setback {
    /// Worth another attempt.
    Passing(String),
    Final(String),
}

impl Transport {
    /// Blocks while it reads certificates.
    pub fn new(settings: &Settings) -> Result<Self, AnyError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls(settings)?).https_or_http();
        let mut headers = settings.headers.clone();
        let mut set = |name, value| headers.insert(name, HeaderValue::from_static(value));
        set(USER_AGENT, concat!("fngate/", env!("CARGO_PKG_VERSION")));
        let connector = match settings.protocol {
            Protocol::Grpc => {
                set(CONTENT_TYPE, "application/grpc");
                set(TE, "trailers");
                connector.enable_http2().wrap_connector(tcp)
            }
            Protocol::HttpProtobuf => {
                set(CONTENT_TYPE, "application/x-protobuf");
                connector.enable_http1().wrap_connector(tcp)
            }
        };
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .http2_only(settings.protocol == Protocol::Grpc)
            .build(connector);
        Ok(Self { client, protocol: settings.protocol, url: settings.url.clone(), headers })
    }

    /// The body that carries `message`.
    pub fn frame(&self, message: Vec<u8>) -> Bytes {
        let (uncompressed, length) = ([0], (message.len() as u32).to_be_bytes());
        match self.protocol {
            Protocol::Grpc => [&uncompressed[..], &length, &message].concat().into(),
            Protocol::HttpProtobuf => message.into(),
        }
    }

    pub async fn send(&self, body: Bytes) -> Result<(), Setback> {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.url.clone();
        *request.headers_mut() = self.headers.clone();
        let reply = self.client.request(request).await;
        let (head, body) = reply.map_err(|error| broken(&error))?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
        let refusal = |is_passing, cause| match is_passing {
            true => Setback::Passing(cause),
            false => Setback::Final(cause),
        };
        if !head.status.is_success() {
            let is_passing = PASSING_STATUSES.contains(&head.status.as_u16());
            return Err(refusal(is_passing, format!("the collector answered {}", head.status)));
        }
        if self.protocol == Protocol::HttpProtobuf {
            return Ok(());
        }
        // A refusal may come with no body, and then has its status in the head.
        let body = body.map_err(|error| broken(&*error))?;
        let code = body.trailers().unwrap_or(&head.headers).get("grpc-status");
        match code.and_then(|it| it.to_str().ok()).unwrap_or("none") {
            "0" => Ok(()),
            code => Err(refusal(
                PASSING_GRPC_CODES.contains(&code),
                format!("the collector answered with the gRPC status {code}"),
            )),
        }
    }
}

fn broken(error: &dyn Error) -> Setback {
    let causes = successors(Some(error), |&it| it.source()).map(ToString::to_string);
    Setback::Passing(causes.collect::<Vec<_>>().join(": "))
}

fn tls(settings: &Settings) -> Result<ClientConfig, AnyError> {
    let unreadable =
        |path: &Path, error: &dyn Error| format!("cannot use {}: {error}", path.display());
    let read =
        |path: &Path| crate::config::read_file(path).map_err(|error| unreadable(path, &error));
    let certificates = |path: &Path| {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
        found.map_err(|error| unreadable(path, &error))
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &settings.roots {
        Some(path) => certificates(path)?,
        None if settings.url.scheme_str() == Some("http") => Vec::new(),
        None => rustls_native_certs::load_native_certs().certs,
    });
    let Some((chain, key)) = &settings.identity else {
        return Ok(tls_with(roots).with_no_client_auth());
    };
    let key =
        PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|error| unreadable(key, &error))?;
    Ok(tls_with(roots).with_client_auth_cert(certificates(chain)?, key)?)
}
