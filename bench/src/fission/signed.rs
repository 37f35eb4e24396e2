//! A call to the internal listener, signed as Fission's components sign theirs.

use std::time::SystemTime;

use bytes::Bytes;
use ring::{digest, hkdf, hmac};

use super::router::{INTERNAL_SECRET, WARM};
use crate::load::traffic::request;

/// It is good for a minute.
pub fn call(namespace: &str, body: &[u8]) -> Bytes {
    let path = format!("/fission-function/{namespace}/{WARM}");
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let seed = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(INTERNAL_SECRET.as_bytes());
    let key = seed.expand(&[b"fission-internal-v1:router-internal"], hmac::HMAC_SHA256);
    let body_hash = hex(digest::digest(&digest::SHA256, body).as_ref());
    let text = format!("POST\n{path}\n{body_hash}\n{}", now - now % 60);
    let signature = hmac::sign(&key.expect("one block").into(), text.as_bytes());
    let headers = [
        format!("X-Fission-Auth-Timestamp: {now}"),
        format!("X-Fission-Auth-Signature: {}", hex(signature.as_ref())),
    ];
    request("POST", &path, &headers.each_ref().map(String::as_str), body)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
