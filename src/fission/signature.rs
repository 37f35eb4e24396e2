//! The HMAC that Fission's components put on their calls to each other.

use ring::{digest, hkdf, hmac};

use crate::model::Secret;

pub const TIMESTAMP_FIELD: &str = "X-Fission-Auth-Timestamp";
pub const SIGNATURE_FIELD: &str = "X-Fission-Auth-Signature";
/// How far a signer's clock may be from ours, in seconds.
const MAX_SKEW: u64 = 60;

/// The key for calls to one service.
#[derive(Clone, Debug)]
pub struct SigningKey(hmac::Key);

/// All that a signature covers.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub method: &'a str,
    /// Both as sent. The query is empty or starts with `?`.
    pub path: &'a str,
    pub query: &'a str,
    pub body: &'a [u8],
    /// Unix seconds.
    pub timestamp: i64,
}

impl SigningKey {
    /// `service` is the receiver: `router-internal` or `executor`.
    pub fn new(master: &Secret, service: &str) -> Self {
        let seed = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(master.expose());
        let info = [b"fission-internal-v1:", service.as_bytes()];
        Self(seed.expand(&info, hmac::HMAC_SHA256).expect("one block is never too long").into())
    }

    /// In lower-case hexadecimal.
    pub fn sign(&self, message: &Message) -> [u8; 64] {
        let mut text = hmac::Context::with_key(&self.0);
        text.update(message.method.as_bytes());
        text.update(b"\n");
        super::path::escape(message.path).for_each(|piece| text.update(piece.as_bytes()));
        text.update(message.query.as_bytes());
        text.update(b"\n");
        text.update(&hex(digest::digest(&digest::SHA256, message.body).as_ref()));
        text.update(b"\n");
        let minute = message.timestamp - message.timestamp % 60;
        text.update(itoa::Buffer::new().format(minute).as_bytes());
        hex(text.sign().as_ref())
    }

    pub fn verifies(&self, message: &Message, signature: &[u8]) -> bool {
        subtle::ConstantTimeEq::ct_eq(&self.sign(message)[..], signature).into()
    }
}

/// The timestamp in a field's value, if it is a number and near `now`.
pub fn fresh_timestamp(value: &[u8], now: i64) -> Option<i64> {
    let timestamp: i64 = str::from_utf8(value).ok()?.parse().ok()?;
    (timestamp.abs_diff(now) <= MAX_SKEW).then_some(timestamp)
}

fn hex(digest: &[u8]) -> [u8; 64] {
    let mut text = [0; 64];
    for (digits, &byte) in text.chunks_exact_mut(2).zip(digest) {
        crate::http1::fill_hex(digits, byte.into());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_the_one_that_fission_computes() {
        let key = SigningKey::new(&Secret::new("test-master"), "router-internal");
        let message = Message {
            method: "POST",
            path: "/fission-function/hello",
            query: "?a=1",
            body: b"hi",
            timestamp: 1_700_000_000,
        };
        let signature = b"e60254af7f9ced47e4cb04b20bb659894678b180d4a3bf4aaffd85233e970e32";
        assert!(key.verifies(&message, signature));
        assert!(!key.verifies(&Message { body: b"ho", ..message }, signature));
    }

    #[test]
    fn a_timestamp_counts_for_a_minute_either_way() {
        let fresh = |value: &str| fresh_timestamp(value.as_bytes(), 1000).is_some();
        assert!(fresh("940") && fresh("1060"));
        assert!(!fresh("939") && !fresh("1061") && !fresh("-9223372036854775808") && !fresh("1e3"));
    }
}
