//! The addresses of servers that someone else runs.

use std::net::SocketAddr;
use std::os::unix::net::SocketAddr as UnixAddress;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;

use super::problem::{Problem, Span};
use super::scalars::Scalar;
use crate::model::{Address, Upstream};

impl Scalar for Upstream {
    const EXPECTED: &str = "an address";
    const EXAMPLE: &str = "127.0.0.1:9000";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            return Ok(Self::Address(Address::Unix(path.into())));
        }
        let (authority, default_port) = match text.split_once("://") {
            None => (&**text, None),
            Some(("http", rest)) => (rest.strip_suffix('/').unwrap_or(rest), Some("80")),
            Some(_) => return Err("upstreams speak plain HTTP: write `host:port`".into()),
        };
        let port_alone = authority.trim_start_matches(':');
        if port_alone.parse::<u16>().is_ok_and(|port| port != 0) {
            return Err(format!("add the host: `127.0.0.1:{port_alone}`"));
        }
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, Some(port)),
            _ => (authority, default_port),
        };
        let port = port.and_then(|port| port.parse().ok()).filter(|&port| port != 0);
        port.and_then(|port| tcp(host, port)).ok_or_else(|| {
            "write `host:port`, `[::1]:port` or `unix:/path`, with a port from 1 to 65535 \
             and nothing after it"
                .into()
        })
    }
}

fn tcp(host: &str, port: u16) -> Option<Upstream> {
    if let Ok(address) = format!("{host}:{port}").parse::<SocketAddr>() {
        return Some(Upstream::Address(Address::Tcp(address)));
    }
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    // Digits and dots alone are a mistyped IP address.
    let is_name = host.bytes().all(in_name) && host.contains(char::is_alphabetic);
    let host = host.to_ascii_lowercase();
    is_name.then_some(Upstream::Name { host, port })
}

/// Checks the list of the key at `span`, and makes its socket paths absolute.
pub(super) fn resolve(
    mut upstreams: Vec<Upstream>,
    span: Span,
    dir: &Path,
) -> Result<Vec<Upstream>, Problem> {
    let refuse = |message: &str, fix: &str| Err(Problem::new(span, message, fix));
    for upstream in &mut upstreams {
        if let Upstream::Address(Address::Unix(path)) = upstream {
            *path = dir.join(&*path).components().collect();
            if UnixAddress::from_pathname(&*path).is_err() {
                return refuse(
                    "a socket's full path is longer than 107 bytes, or holds a NUL",
                    "move the socket to a shorter path, such as one under `/run`",
                );
            }
        }
    }
    match upstreams.iter().collect::<HashSet<_>>().len() {
        0 => refuse("`upstream` lists no address", "add one, such as `127.0.0.1:9000`"),
        distinct if distinct < upstreams.len() => refuse(
            "`upstream` lists an address twice",
            "remove one; to share traffic unevenly, give a route weights",
        ),
        _ => Ok(upstreams),
    }
}
