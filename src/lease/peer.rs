//! What one replica tells another about a request that it passes on.
//!
//! It stands in `Proxy-Authorization`, which belongs to one hop: no client's reaches a replica's
//! peer, and no replica's reaches a function. The rest of the head is as the client sent it.

use std::net::IpAddr;

use crate::model::Secret;

const SCHEME: &str = "Fngate-Peer";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// The client's IP address, as text.
    pub client: &'a [u8],
    pub uses_tls: bool,
    pub request_id: &'a [u8],
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn write(&self, secret: &Secret, out: &mut Vec<u8>) {
        let protocol: &[u8] = if self.uses_tls { b"https" } else { b"http" };
        out.extend_from_slice(b"Proxy-Authorization: ");
        out.extend_from_slice(SCHEME.as_bytes());
        for word in [secret.expose(), self.client, protocol, self.request_id] {
            out.push(b' ');
            out.extend_from_slice(word);
        }
        out.extend_from_slice(b"\r\n");
    }

    /// `None` unless the field's value shows the secret. The client's address comes parsed too.
    #[inline]
    pub fn open(value: &'a [u8], secret: &Secret) -> Option<(Self, IpAddr)> {
        let mut words = value.split(|&byte| byte == b' ');
        (words.next()? == SCHEME.as_bytes() && secret.matches(words.next()?)).then_some(())?;
        let envelope = Self {
            client: words.next()?,
            uses_tls: words.next()? == b"https",
            request_id: words.next()?,
        };
        Some((envelope, str::from_utf8(envelope.client).ok()?.parse().ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_envelope_opens_only_with_the_secret() {
        let (secret, mut field) = (Secret::new("sesame"), Vec::new());
        let envelope = Envelope { client: b"2001:db8::1", uses_tls: true, request_id: b"r-1" };
        envelope.write(&secret, &mut field);
        let value = field["Proxy-Authorization:".len()..].trim_ascii();
        let address = "2001:db8::1".parse().unwrap();
        assert_eq!(Envelope::open(value, &secret), Some((envelope, address)));
        for other in ["", "sesam", "sesame ", "Sesame"] {
            assert_eq!(Envelope::open(value, &Secret::new(other)), None);
        }
        for length in 0..value.len() - "r-1".len() {
            assert_eq!(Envelope::open(&value[..length], &secret), None);
        }
    }
}
