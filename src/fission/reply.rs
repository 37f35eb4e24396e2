//! The reply fields that a client of the Fission router receives.

use super::forward::REQUEST_ID;
use super::sniff::sniff;
use crate::cors::{ALLOW_ORIGIN, Grant};
use crate::http1::{Framing, ReplyHead, list, put_field};

/// Marks the router's own 404 on the internal listener, so no function may send it.
pub(super) const ROUTE_MISS: &str = "X-Fission-Route-Miss";

/// `id` is empty for a request that was refused before it got one.
#[inline]
pub fn write_fields(head: &ReplyHead, id: &[u8], cors: &Grant, out: &mut Vec<u8>) {
    let (mut is_typed, mut has_nosniff) = (false, false);
    let mut needs_vary = !cors.is_for_any_origin();
    for field in head.fields.iter() {
        let is = |name| field.name.eq_ignore_ascii_case(name);
        if is(REQUEST_ID)
            || (is(ROUTE_MISS) && !head.is_own)
            || (is("trailer") && head.framing != Framing::Chunked)
            || (is("content-type") && head.status == 304)
            || (is("x-content-type-options") && field.value.is_empty())
            || cors.removes(field.name)
        {
            continue;
        }
        is_typed |= is("content-type") || is("content-encoding");
        has_nosniff |= is("x-content-type-options");
        needs_vary &=
            !(is("vary") && list(field.value).any(|it| it.eq_ignore_ascii_case(b"origin")));
        needs_vary &= !(is(ALLOW_ORIGIN) && field.value == b"*");
        put_field(out, field.name, field.value);
    }
    cors.write(out);
    if !id.is_empty() {
        put_field(out, REQUEST_ID, id);
    }
    if head.status == 101 {
        return;
    }
    if !is_typed && !head.opening().is_empty() {
        put_field(out, "Content-Type", sniff(head.opening()).as_bytes());
    }
    if !has_nosniff {
        out.extend_from_slice(b"X-Content-Type-Options: nosniff\r\n");
    }
    if needs_vary {
        out.extend_from_slice(b"Vary: Origin\r\n");
    }
}
