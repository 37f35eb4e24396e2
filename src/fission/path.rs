//! Request paths as the Fission router reads them: decoded or not, and never cleaned.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use crate::model::{Failure, Rewrite};

/// The bytes that Go does not let stand in a URL's path.
const ILLEGAL: &AsciiSet = &CONTROLS
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// The path as Fission signs it and reports it, in pieces.
pub fn escape(path: &str) -> impl Iterator<Item = &str> {
    utf8_percent_encode(path, ILLEGAL)
}

/// The same in one piece. Only a path with an illegal byte is copied.
#[inline]
pub fn escaped(path: &str) -> Cow<'_, str> {
    utf8_percent_encode(path, ILLEGAL).into()
}

/// The path that routes are matched against.
#[inline]
pub fn matched<'a>(
    raw: &'a [u8],
    keep_encoded: bool,
    scratch: &'a mut Vec<u8>,
) -> Result<&'a [u8], Failure> {
    let mut escapes = memchr::memchr_iter(b'%', raw).peekable();
    if escapes.peek().is_none() {
        return Ok(raw);
    }
    let is_escape =
        |at: usize| raw.get(at + 1..at + 3).is_some_and(|d| d.iter().all(u8::is_ascii_hexdigit));
    if !escapes.all(is_escape) {
        return Err(Failure::BadPath);
    }
    if keep_encoded {
        return Ok(raw);
    }
    scratch.clear();
    scratch.extend(percent_decode(raw));
    Ok(scratch)
}

/// The part of `raw`, which [`matched`] has accepted, that the function sees. Escapes stay as sent.
#[inline]
pub fn rewrite(raw: &[u8], rewrite: Rewrite, keep_encoded: bool) -> &[u8] {
    match rewrite {
        Rewrite::Root => b"/",
        Rewrite::Keep => raw,
        Rewrite::Cut(count) => {
            let rest = (0..count).fold(raw, |rest, _| match rest {
                [b'%', _, _, rest @ ..] if !keep_encoded => rest,
                [_, rest @ ..] | rest => rest,
            });
            match rest {
                // It was matched as the slash that ends the prefix, which the head's writer puts back.
                [b'%', b'2', b'F' | b'f', rest @ ..] if !keep_encoded => rest,
                rest => rest,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_cut_once_however_it_was_spelled() {
        assert_eq!(rewrite(b"/%61pi/api/a%2Fb", Rewrite::Cut(4), false), b"/api/a%2Fb");
        assert_eq!(rewrite(b"/a%20b/c", Rewrite::Cut(6), true), b"/c");
        assert_eq!(rewrite(b"/api", Rewrite::Cut(5), false), b"");
        assert_eq!(rewrite(b"/api%2Fa%2Fb", Rewrite::Cut(4), false), b"a%2Fb");
    }

    #[test]
    fn a_broken_escape_is_refused_in_both_modes() {
        for keep_encoded in [false, true] {
            assert_eq!(matched(b"/a%2", keep_encoded, &mut Vec::new()), Err(Failure::BadPath));
        }
        assert_eq!(matched(b"//a%2F..%41", false, &mut Vec::new()).unwrap(), b"//a/..A");
    }
}
