//! What a native route adds to a request and its reply, and how it words the gateway's errors.

use crate::cors::Grant;
use crate::http1::{Field, Fields, ReplyHead, RequestHead, fill_hex, has_prefix, put_field};
use crate::lease;
use crate::model::Failure;
use crate::trace::Span;

/// Marks a replay, with the id of its record. Only the gateway may send it.
pub const REPLAY: &str = "Fngate-Replay";
const MAX_REQUEST_ID_BYTES: usize = 192;

/// Who sent a request.
#[derive(Clone, Copy, Debug)]
pub struct Sender<'a> {
    /// The peer's IP address, as text.
    pub address: &'a [u8],
    /// Whether it is a proxy whose forwarding headers are believed.
    pub trusted: bool,
    pub uses_tls: bool,
}

/// The id that a request came with, if it is fit for a header and a log line.
pub fn given_request_id<'a>(fields: Fields<'a>, name: &str) -> Option<&'a [u8]> {
    fields.first(name).filter(|id| {
        (1..=MAX_REQUEST_ID_BYTES).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic)
    })
}

/// A version 4 UUID made of these random bits.
#[inline]
pub fn uuid(high: u64, low: u64) -> [u8; 36] {
    let mut text = [b'-'; 36];
    fill_hex(&mut text[..8], high >> 32);
    fill_hex(&mut text[9..13], high >> 16);
    fill_hex(&mut text[14..18], high & 0x0fff | 0x4000);
    fill_hex(&mut text[19..23], low >> 48 & 0x3fff | 0x8000);
    fill_hex(&mut text[24..], low);
    text
}

/// Writes the end-to-end fields that the function receives, but for those named `withheld`. Without
/// a `span`, trace context passes untouched.
#[inline]
pub fn write_request_fields(
    head: &RequestHead,
    sender: Sender,
    id: &[u8],
    span: Option<&Span>,
    withheld: &[&str],
    out: &mut Vec<u8>,
) {
    let (mut has_proto, mut has_host) = (false, false);
    let is_secret = |field: &Field| {
        lease::api::bears_token(field)
            || withheld.iter().any(|name| field.name.eq_ignore_ascii_case(name))
    };
    for field in
        head.fields.iter().filter(|field| !is_secret(field) && !claims_a_replay(field.name))
    {
        if speaks_for_a_proxy(field.name) {
            let is = |name| field.name.eq_ignore_ascii_case(name);
            if !sender.trusted
                || is("x-forwarded-for")
                || is("x-request-id")
                || field.name.contains('_')
            {
                continue;
            }
            has_proto |= is("x-forwarded-proto");
            has_host |= is("x-forwarded-host");
        } else if span.is_some_and(|span| span.replaces(field.name)) {
            continue;
        }
        put_field(out, field.name, field.value);
    }
    write_forwarded_for(head.fields, sender, out);
    if !has_proto {
        out.extend_from_slice(match sender.uses_tls {
            true => b"X-Forwarded-Proto: https\r\n",
            false => b"X-Forwarded-Proto: http\r\n",
        });
    }
    if !has_host && !head.host.is_empty() {
        put_field(out, "X-Forwarded-Host", head.host.as_bytes());
    }
    put_field(out, "X-Request-Id", id);
    if let Some(span) = span {
        span.write(out);
    }
}

/// Writes `X-Forwarded-For`: the hops that a trusted sender named, then the sender.
#[inline]
pub fn write_forwarded_for(fields: Fields, sender: Sender, out: &mut Vec<u8>) {
    out.extend_from_slice(b"X-Forwarded-For: ");
    if sender.trusted {
        for hops in fields.all("x-forwarded-for").filter(|hops| !hops.is_empty()) {
            out.extend_from_slice(hops);
            out.extend_from_slice(b", ");
        }
    }
    out.extend_from_slice(sender.address);
    out.extend_from_slice(b"\r\n");
}

/// Writes the end-to-end fields that the client receives.
#[inline]
pub fn write_reply_fields(head: &ReplyHead, id: &[u8], cors: &Grant, out: &mut Vec<u8>) {
    let is_ours = |field: &&Field| {
        field.name.eq_ignore_ascii_case("x-request-id") || cors.removes(field.name)
    };
    for field in head.fields.iter().filter(|field| !is_ours(field)) {
        put_field(out, field.name, field.value);
    }
    cors.write(out);
    put_field(out, "X-Request-Id", id);
}

pub fn error_body(failure: Failure, id: &[u8], explanation: &str) -> Vec<u8> {
    let verdict = failure.verdict();
    let mut body = serde_json::json!({
        "component": verdict.component,
        "reason": verdict.reason,
        "requestId": String::from_utf8_lossy(id),
    });
    if !explanation.is_empty() {
        body["message"] = explanation.into();
    }
    format!("{body}\n").into_bytes()
}

/// Whether a server would take a field of this name as a proxy's word on where a request came from.
#[inline]
pub fn speaks_for_a_proxy(name: &str) -> bool {
    has_prefix(name, "x-forwarded-")
        || ["forwarded", "x-real-ip", "x-request-id"]
            .iter()
            .any(|known| name.len() == known.len() && has_prefix(name, known))
}

#[inline]
pub fn claims_a_replay(name: &str) -> bool {
    name.len() == REPLAY.len() && has_prefix(name, "fngate-replay")
}
