//! Who may call a route.

use super::Secret;

/// A request passes with one of the keys, or with a good token.
#[derive(Clone, Debug, PartialEq)]
pub struct Auth {
    pub keys: Keys,
    pub jwt: Option<Jwt>,
}

/// API keys. Only their hashes are kept, so how long a comparison takes tells nothing of a key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keys(Vec<[u8; 32]>);

impl Keys {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.0.binary_search(&hash(key)).is_ok()
    }
}

impl<K: AsRef<[u8]>> FromIterator<K> for Keys {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut hashes: Vec<_> = keys.into_iter().map(|key| hash(key.as_ref())).collect();
        hashes.sort_unstable();
        Self(hashes)
    }
}

fn hash(key: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, key).as_ref());
    hash
}

#[derive(Clone, Debug, PartialEq)]
pub struct Jwt {
    pub key: JwtKey,
    pub issuer: Option<String>,
    pub audience: Option<String>,
}

/// The key alone decides which algorithms count, so a token cannot choose a weaker one.
#[derive(Clone, Debug, PartialEq)]
pub enum JwtKey {
    Shared(Secret),
    /// PEM: RSA, P-256, P-384 or Ed25519.
    Public(Vec<u8>),
}
