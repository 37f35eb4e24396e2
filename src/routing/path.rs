//! Request paths as native routes see them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPath {
    #[error("the path has a `.` or `..` segment")]
    DotSegment,
    #[error("the path has a `%` that is not followed by two hex digits")]
    BadEscape,
}

/// The one spelling of a path (without its query) that native routes are matched against.
///
/// Escapes of unreserved and non-ASCII bytes are decoded, other escapes get upper-case digits, and
/// repeated slashes are merged. A path that needs none of this is returned as it is.
#[inline]
pub fn normalize<'a>(raw: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<&'a [u8], BadPath> {
    // No early exit, so that the compiler checks many bytes at a time.
    let pairs = raw.iter().zip(raw.get(1..).unwrap_or_default());
    let suspect = pairs.fold(false, |suspect, (&first, &second)| {
        let opens_oddly = (first == b'/') & ((second == b'/') | (second == b'.'));
        suspect | opens_oddly | (second == b'%') | (second == b'\\')
    });
    if suspect { respell(raw, scratch) } else { Ok(raw) }
}

fn respell<'a>(raw: &[u8], path: &'a mut Vec<u8>) -> Result<&'a [u8], BadPath> {
    path.clear();
    let mut bytes = raw.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'/' if path.last() == Some(&b'/') => {}
            b'%' => {
                let (high, low) = bytes.next().zip(bytes.next()).ok_or(BadPath::BadEscape)?;
                let decoded = hex_value(high)? << 4 | hex_value(low)?;
                if !decoded.is_ascii() || is_unreserved(decoded) {
                    path.push(decoded);
                } else {
                    path.extend([b'%', high.to_ascii_uppercase(), low.to_ascii_uppercase()]);
                }
            }
            _ => path.push(byte),
        }
    }
    if has_dot_segment(path) {
        return Err(BadPath::DotSegment);
    }
    Ok(path)
}

fn hex_value(digit: u8) -> Result<u8, BadPath> {
    let value = char::from(digit).to_digit(16).ok_or(BadPath::BadEscape)?;
    Ok(value as u8)
}

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

/// Whether any common server would see a dot segment: some decode slashes before they resolve
/// dots, some take a backslash for a slash, and servlet containers drop `;` and what follows it.
fn has_dot_segment(path: &[u8]) -> bool {
    const SEPARATORS: [&[u8]; 4] = [b"/", b"\\", b"%2F", b"%5C"];
    memchr::memchr_iter(b'.', path).any(|dot| {
        let (before, after) = (&path[..dot], &path[dot + 1..]);
        let after = after.strip_prefix(b".").unwrap_or(after);
        SEPARATORS.iter().any(|mark| before.ends_with(mark))
            && (matches!(after, [] | [b';', ..])
                || SEPARATORS.iter().any(|mark| after.starts_with(mark)))
    })
}

/// A normal path as a lax server reads it, if that makes a difference: with every escape decoded,
/// and without `;parameters`.
#[inline]
pub fn lax_reading(path: &[u8]) -> Option<Vec<u8>> {
    memchr::memchr2(b'%', b';', path)?;
    let (mut lax, mut in_parameters) = (Vec::with_capacity(path.len()), false);
    for byte in percent_encoding::percent_decode(path) {
        in_parameters = byte == b';' || (in_parameters && byte != b'/');
        match byte {
            _ if in_parameters => {}
            b'/' if lax.last() == Some(&b'/') => {}
            // A route can spell these only as escapes.
            ..=b' ' | 0x7f | b'%' | b'?' | b'#' | b'*' | b'{' | b'}' => {
                lax.extend(percent_encoding::percent_encode_byte(byte).bytes());
            }
            _ => lax.push(byte),
        }
    }
    (lax != path).then_some(lax)
}

/// A raw path without its first `count` segments: either empty, or starting with a slash.
///
/// Repeated slashes before a segment count as one, as they do in [`normalize`].
pub fn strip_segments(raw: &[u8], count: usize) -> &[u8] {
    (0..count).fold(raw, |rest, _| {
        let slashes = rest.iter().take_while(|&&byte| byte == b'/').count();
        &rest[slashes + segment_len(&rest[slashes..])..]
    })
}

/// How many bytes precede the first slash or the end.
#[inline]
pub(super) fn segment_len(text: &[u8]) -> usize {
    let slash = text.iter().position(|&byte| byte == b'/');
    slash.unwrap_or(text.len())
}
