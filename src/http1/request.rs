//! A request's head: parsing it, and writing it for the next hop.

use std::ops::Range;

use httparse::Status;

use super::body::Framing;
use super::fields::{Coding, FieldSpace, Fields, Hop, list, put_field};
use crate::model::Failure;

#[derive(Debug)]
pub struct RequestHead<'a> {
    pub method: &'a str,
    /// The request target as it was sent.
    pub target: &'a str,
    /// Still encoded. Starts with `/`, or is the `*` of `OPTIONS *`.
    pub path: &'a str,
    /// Empty, or starts with `?`.
    pub query: &'a str,
    /// Empty only if the client named none.
    pub host: &'a str,
    pub fields: Fields<'a>,
    pub framing: Framing,
    /// The protocols that the client would switch to.
    pub upgrade: Option<&'a [u8]>,
    pub proxy_authorization: Option<&'a [u8]>,
    /// The head's size on the wire.
    pub len: usize,
    pub(super) is_http11: bool,
    pub(super) persists: bool,
    pub(super) expects_continue: bool,
    accepts_trailers: bool,
}

impl<'a> RequestHead<'a> {
    /// `None` until the whole head is in `input`.
    #[inline]
    pub fn parse<'i: 'a>(
        input: &'i [u8],
        max_len: usize,
        space: &'a mut FieldSpace<'i>,
    ) -> Result<Option<Self>, Failure> {
        let bounded = &input[..input.len().min(max_len)];
        let parsed = space.parse(bounded, |slots| {
            let mut request = httparse::Request::new(&mut []);
            Ok(match request.parse_with_uninit_headers(bounded, slots)? {
                Status::Complete(len) => Status::Complete((len, request)),
                Status::Partial => Status::Partial,
            })
        });
        let (len, request) = match parsed {
            Ok(Status::Complete(parsed)) => parsed,
            Ok(Status::Partial) if input.len() >= max_len => return Err(Failure::HeadTooLarge),
            Ok(Status::Partial) => return Ok(None),
            Err(_) => return Err(Failure::MalformedRequest),
        };
        let (Some(method), Some(target)) = (request.method, request.path) else {
            return Err(Failure::MalformedRequest);
        };
        let is_http11 = request.version == Some(1);
        let (hop, fields) = Hop::split(request.headers).ok_or(Failure::MalformedRequest)?;

        let framing = framing(&hop, is_http11)?;
        let (authority, path, query) = split_target(method, target)?;
        let named_host = match hop.host {
            Some(host) if !hop.several_hosts => valid_host(host)?,
            None if !is_http11 => "",
            _ => return Err(Failure::MalformedRequest),
        };
        let expects_continue = match hop.expect {
            Some(expectation) if is_http11 => {
                if !expectation.eq_ignore_ascii_case(b"100-continue") {
                    return Err(Failure::UnsupportedExpectation);
                }
                !framing.is_empty()
            }
            _ => false,
        };
        // A tunnel that speaks HTTP/2 would carry requests past every route.
        let upgrade = hop.upgrade.filter(|protocols| {
            let is_http2 =
                |name: &[u8]| name.get(..2).is_some_and(|n| n.eq_ignore_ascii_case(b"h2"));
            is_http11 && framing.is_empty() && !list(protocols).any(is_http2)
        });
        Ok(Some(Self {
            method,
            target,
            path,
            query,
            host: authority.unwrap_or(named_host),
            fields,
            framing,
            upgrade,
            proxy_authorization: hop.proxy_authorization,
            len,
            is_http11,
            persists: hop.persists(is_http11),
            expects_continue,
            accepts_trailers: hop.accepts_trailers,
        }))
    }

    /// Writes the head for the next hop, with `path` in place of its own. `fields` writes the
    /// end-to-end fields. Returns where the value of `Host` stands in `out`.
    #[inline]
    pub fn write(
        &self,
        path: &[u8],
        out: &mut Vec<u8>,
        fields: impl FnOnce(&mut Vec<u8>),
    ) -> Range<usize> {
        out.extend_from_slice(self.method.as_bytes());
        out.push(b' ');
        if !path.starts_with(b"/") {
            out.push(b'/');
        }
        out.extend_from_slice(path);
        out.extend_from_slice(self.query.as_bytes());
        out.extend_from_slice(b" HTTP/1.1\r\nHost: ");
        let host = out.len()..out.len() + self.host.len();
        out.extend_from_slice(self.host.as_bytes());
        out.extend_from_slice(b"\r\n");
        fields(out);
        self.framing.write(out);
        if self.expects_continue {
            out.extend_from_slice(b"Expect: 100-continue\r\n");
        }
        if self.accepts_trailers {
            out.extend_from_slice(b"TE: trailers\r\n");
        }
        if let Some(protocols) = self.upgrade {
            out.extend_from_slice(b"Connection: Upgrade\r\n");
            put_field(out, "Upgrade", protocols);
        }
        out.extend_from_slice(b"\r\n");
        host
    }

    #[inline]
    pub fn asks_for_websocket(&self) -> bool {
        self.upgrade.is_some_and(|to| list(to).any(|name| name.eq_ignore_ascii_case(b"websocket")))
    }

    /// Whether it may be sent again although a function may have seen it.
    pub(super) fn is_repeatable(&self) -> bool {
        self.framing.is_empty()
            && (matches!(self.method, "GET" | "HEAD" | "OPTIONS" | "TRACE")
                || self.fields.first("idempotency-key").is_some())
    }
}

fn framing(hop: &Hop, is_http11: bool) -> Result<Framing, Failure> {
    match (hop.coding, hop.length) {
        _ if hop.bad_length => Err(Failure::AmbiguousFraming),
        (Coding::Absent, None) => Ok(Framing::None),
        (Coding::Absent, Some(length)) => Ok(Framing::Length(length)),
        (Coding::Chunked, None) if is_http11 => Ok(Framing::Chunked),
        (Coding::OtherThenChunked, None) if is_http11 => Err(Failure::UnsupportedCoding),
        _ => Err(Failure::AmbiguousFraming),
    }
}

/// The authority of an absolute target, the path and the query.
#[inline]
fn split_target<'a>(
    method: &str,
    target: &'a str,
) -> Result<(Option<&'a str>, &'a str, &'a str), Failure> {
    if method == "CONNECT" {
        return Err(Failure::UnsupportedMethod);
    }
    if memchr::memchr(b'#', target.as_bytes()).is_some() {
        return Err(Failure::MalformedRequest);
    }
    let query_start = memchr::memchr(b'?', target.as_bytes()).unwrap_or(target.len());
    let (path, query) = target.split_at(query_start);
    if path.starts_with('/') || (target == "*" && method == "OPTIONS") {
        return Ok((None, path, query));
    }
    let (scheme, rest) = path.split_once("://").ok_or(Failure::MalformedRequest)?;
    let (authority, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
    let is_http = ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    if !is_http || authority.is_empty() {
        return Err(Failure::MalformedRequest);
    }
    Ok((Some(valid_host(authority.as_bytes())?), path, query))
}

#[inline]
fn valid_host(host: &[u8]) -> Result<&str, Failure> {
    // RFC 3986's host and port, less the separators that would split a forwarding header.
    let allowed = |byte: &u8| {
        byte.is_ascii_alphanumeric()
            || matches!(byte, b'.' | b'-' | b':' | b'_' | b'[' | b']' | b'~' | b'%' | b'+' | b'*')
    };
    str::from_utf8(host).ok().filter(|_| host.iter().all(allowed)).ok_or(Failure::MalformedRequest)
}
