//! Host names as routes compare them: without case, port or final dot.

/// No DNS name is longer, so no route may name a longer host.
pub(super) const MAX_HOST_BYTES: usize = 253;

/// A `Host` value without its port.
pub(super) fn without_port(host: &[u8]) -> &[u8] {
    let digits = host.iter().rev().take_while(|b| b.is_ascii_digit());
    let before_digits = &host[..host.len() - digits.count()];
    before_digits.strip_suffix(b":").unwrap_or(host)
}

/// The form in which a `Host` value is compared, or `None` if it is too long for any route.
pub(super) fn canonical<'a>(host: &str, buffer: &'a mut [u8; MAX_HOST_BYTES]) -> Option<&'a [u8]> {
    let name = without_port(host.as_bytes());
    let name = name.strip_suffix(b".").unwrap_or(name);
    let lowered = buffer.get_mut(..name.len())?;
    for (lower, byte) in lowered.iter_mut().zip(name) {
        *lower = byte.to_ascii_lowercase();
    }
    Some(lowered)
}
