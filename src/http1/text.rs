//! Two steps on header text that are too frequent for `fmt` or an allocation.

/// Fills `digits` with the low end of `value` in hexadecimal.
#[inline]
pub fn fill_hex(digits: &mut [u8], mut value: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789abcdef"[value as usize & 15];
        value >>= 4;
    }
}

/// Compares as CGI and WSGI servers do, for which `_` and `-` are one. `prefix` is in lower case.
#[inline]
pub fn has_prefix(name: &str, prefix: &str) -> bool {
    let fold = |byte: u8| {
        if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() }
    };
    name.len() >= prefix.len() && name.bytes().zip(prefix.bytes()).all(|(a, b)| fold(a) == b)
}
