//! The request fields that a Fission function receives.

use super::path;
use crate::forwarding::{Sender, claims_a_replay, speaks_for_a_proxy, write_forwarded_for};
use crate::http1::{Framing, RequestHead, has_prefix, put_field};
use crate::lease::api::bears_token;
use crate::model::{Callee, Failure};
use crate::trace::Span;

pub const REQUEST_ID: &str = "X-Fission-Request-Id";

/// The fields that name the function. They are the same for every request.
pub fn callee_fields(callee: &Callee) -> Vec<u8> {
    let mut out = Vec::new();
    for (name, value) in [
        ("X-Fission-Function-Uid", &*callee.uid),
        ("X-Fission-Function-Name", &callee.name),
        ("X-Fission-Function-Namespace", &callee.namespace),
        ("X-Fission-Function-Resourceversion", &callee.resource_version),
    ] {
        put_field(&mut out, name, value.replace(char::is_control, "").as_bytes());
    }
    out
}

/// Writes all but the function's own fields and the route's parameters. `span` is `None` for a
/// request whose trace context passes untouched.
#[inline]
pub fn write_fields(
    head: &RequestHead,
    sender: Sender,
    id: &[u8],
    span: Option<&Span>,
    out: &mut Vec<u8>,
) {
    let mut names_a_host = false;
    for field in head.fields.iter() {
        let is = |name| field.name.eq_ignore_ascii_case(name);
        if speaks_for_a_proxy(field.name) && !is("x-request-id") {
            let is_host = is("forwarded") || is("x-forwarded-host");
            if !sender.trusted || is("x-forwarded-for") || (is_host && field.value.is_empty()) {
                continue;
            }
            names_a_host |= is_host;
        } else if is_the_routers(field.name)
            || bears_token(field)
            || claims_a_replay(field.name)
            || (span.is_some() && is("traceparent"))
            || (is("trailer") && !matches!(head.framing, Framing::Chunked))
        {
            continue;
        }
        put_canonical(out, "", field.name, field.value);
    }
    if !names_a_host {
        let quote: &[u8] = if head.host.starts_with('[') { b"\"" } else { b"" };
        for piece in [b"Forwarded: host=", quote, head.host.as_bytes(), quote, b";\r\n"] {
            out.extend_from_slice(piece);
        }
        put_field(out, "X-Forwarded-Host", head.host.as_bytes());
    }
    write_forwarded_for(head.fields, sender, out);
    out.extend_from_slice(b"X-Fission-Full-Url: ");
    path::escape(&head.target[..head.target.len() - head.query.len()])
        .for_each(|piece| out.extend_from_slice(piece.as_bytes()));
    out.extend_from_slice(head.query.as_bytes());
    out.extend_from_slice(b"\r\n");
    put_field(out, REQUEST_ID, id);
    if let Some(span) = span {
        span.write(out);
    }
}

/// The fields of Fission's former recorder.
pub fn write_marks(record_id: Option<&str>, is_replay: bool, out: &mut Vec<u8>) {
    if let Some(id) = record_id {
        for piece in ["X-Fission-Requid: REQ", id, "\r\n"] {
            out.extend_from_slice(piece.as_bytes());
        }
    }
    if is_replay {
        put_field(out, "X-Fission-Replayed", b"true");
    }
}

/// A decoded value can hold bytes that would end the field, and is then refused.
pub fn write_parameter(name: &str, value: &[u8], out: &mut Vec<u8>) -> Result<(), Failure> {
    if value.iter().any(|&byte| byte != b'\t' && byte.is_ascii_control()) {
        return Err(Failure::BadPath);
    }
    put_canonical(out, "X-Fission-Params-", name, value.trim_ascii());
    Ok(())
}

/// Whether only the router may send a field of this name.
#[inline]
fn is_the_routers(name: &str) -> bool {
    const FAMILY: &str = "x-fission-";
    const NAMES: [&str; 8] = [
        "requid",
        "replayed",
        "request-id",
        "full-url",
        "function-uid",
        "function-name",
        "function-namespace",
        "function-resourceversion",
    ];
    has_prefix(name, FAMILY) && {
        let rest = &name[FAMILY.len()..];
        has_prefix(rest, "params-")
            || has_prefix(rest, "auth-")
            || NAMES.iter().any(|known| rest.len() == known.len() && has_prefix(rest, known))
    }
}

/// Spells the name as Go does. Functions exist that compare names by case.
#[inline]
fn put_canonical(out: &mut Vec<u8>, prefix: &str, name: &str, value: &[u8]) {
    out.extend_from_slice(prefix.as_bytes());
    let start = out.len();
    put_field(out, name, value);
    let mut previous = b'-';
    for byte in &mut out[start..start + name.len()] {
        *byte =
            if previous == b'-' { byte.to_ascii_uppercase() } else { byte.to_ascii_lowercase() };
        previous = *byte;
    }
}
