//! Sticky keys, with Fission's hashes, so that both routers send a key to the same place.

use crate::http1::RequestHead;
use crate::model::Sticky;

/// A request's key, as 64-bit FNV-1a has digested it so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StickyKey(u64);

impl StickyKey {
    /// `None` if the request has no key, or an empty one.
    pub fn of(source: &Sticky, head: &RequestHead) -> Option<Self> {
        match source {
            Sticky::Header(name) => Self::new(head.fields.first(name)?),
            Sticky::QueryParameter(name) => {
                let mut pairs = form_urlencoded::parse(head.query.get(1..)?.as_bytes());
                Self::new(pairs.find(|(key, _)| **key == **name)?.1.as_bytes())
            }
        }
    }

    /// Whether an alias that gives its primary `weight` percent sends the key there.
    pub fn picks_primary(self, weight: u32) -> bool {
        self.0 % 100 < u64::from(weight)
    }

    /// The key goes to the pod with the highest score.
    pub fn score(self, authority: &str) -> u64 {
        self.digest(&[0]).digest(authority.as_bytes()).0
    }

    fn new(key: &[u8]) -> Option<Self> {
        (!key.is_empty()).then(|| Self(0xcbf2_9ce4_8422_2325).digest(key))
    }

    fn digest(self, bytes: &[u8]) -> Self {
        let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(bytes.iter().fold(self.0, step))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_fissions() {
        let key = StickyKey::new(b"user-1").unwrap();
        assert!(key.picks_primary(9) && !key.picks_primary(8));
        assert_eq!(key.score("10.0.0.1:8888"), 0xe018_b73c_6887_58de);
    }
}
