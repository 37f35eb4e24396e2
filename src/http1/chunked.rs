//! The chunked coding's own lines. Only CRLF ends one: proxies that disagree on that get smuggled.

use httparse::Status;

use super::body::BadBody;
use super::fields::{HopField, put_field};

const MAX_SIZE_LINE_BYTES: usize = 4096;
const MAX_TRAILER_BYTES: usize = 16 * 1024;
const MAX_TRAILER_FIELDS: usize = 96;

/// A chunk's size and the length of its line, or `None` until the whole line is in `input`.
/// Extensions are checked and dropped.
pub(super) fn parse_size(input: &[u8]) -> Result<Option<(u64, usize)>, BadBody> {
    let bounded = &input[..input.len().min(MAX_SIZE_LINE_BYTES)];
    let Some(end) = memchr::memchr(b'\n', bounded) else {
        return if input.len() < MAX_SIZE_LINE_BYTES { Ok(None) } else { Err(BadBody) };
    };
    let line = input[..end].strip_suffix(b"\r").ok_or(BadBody)?;
    let digits = line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
    let (size, extensions) = line.split_at(digits);
    let is_text = |&byte: &u8| byte == b'\t' || !byte.is_ascii_control();
    let well_formed = matches!(extensions.trim_ascii_start(), [] | [b';', ..]);
    if !well_formed || !extensions.iter().all(is_text) {
        return Err(BadBody);
    }
    let size = str::from_utf8(size).ok().and_then(|hex| u64::from_str_radix(hex, 16).ok());
    Ok(Some((size.ok_or(BadBody)?, end + 1)))
}

pub(super) fn put_size(out: &mut Vec<u8>, size: u64) {
    let digits = (size | 1).ilog(16) + 1;
    out.extend((0..digits).rev().map(|at| b"0123456789abcdef"[(size >> (4 * at)) as usize & 15]));
    out.extend_from_slice(b"\r\n");
}

/// Reads the trailer section and returns its length, or `None` until all of it is in `input`.
/// Only then is the last chunk written, because some clients take that for the end.
pub(super) fn relay_end(input: &[u8], out: Option<&mut Vec<u8>>) -> Result<Option<usize>, BadBody> {
    let bounded = &input[..input.len().min(MAX_TRAILER_BYTES)];
    let mut slots = [httparse::EMPTY_HEADER; MAX_TRAILER_FIELDS];
    let (len, fields) = match httparse::parse_headers(bounded, &mut slots) {
        Ok(Status::Complete(parsed)) => parsed,
        Ok(Status::Partial) if input.len() < MAX_TRAILER_BYTES => return Ok(None),
        _ => return Err(BadBody),
    };
    if memchr::memchr_iter(b'\n', &input[..len]).any(|at| !input[..at].ends_with(b"\r")) {
        return Err(BadBody);
    }
    if let Some(out) = out {
        put_size(out, 0);
        for field in fields.iter().filter(|field| HopField::named(field.name).is_none()) {
            put_field(out, field.name, field.value);
        }
        out.extend_from_slice(b"\r\n");
    }
    Ok(Some(len))
}
