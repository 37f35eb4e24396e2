//! What a store keeps of a lease. It has no deadline, because renewals write nothing.
//!
//! The bytes are the format's version, the renewal, the end, the TTL in milliseconds (8, big end
//! first) and the token's digest (16). JSON follows if the lease has params or instances.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Digest, EndReason, FunctionName, Params, Renewal};

const VERSION: u8 = 1;

/// What was agreed at the create, beside the TTL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub digest: Digest,
    pub renew: Renewal,
    pub params: Option<Arc<Params>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub ttl: Duration,
    pub terms: Terms,
    /// The functions at which it has an instance. One that is not found after a restart was lost.
    pub started: Vec<FunctionName>,
    /// Set from its end until it has been cleaned up.
    pub ended: Option<EndReason>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadRecord {
    #[error("it has format {0}, and this fngate reads format {VERSION}")]
    Version(u8),
    #[error("it is damaged")]
    Damaged,
}

#[derive(Default, Serialize, Deserialize)]
struct Tail {
    params: Option<Arc<Params>>,
    started: Vec<FunctionName>,
}

impl Record {
    pub fn new(ttl: Duration, terms: Terms) -> Self {
        Self { ttl, terms, started: Vec::new(), ended: None }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let renew = match self.terms.renew {
            Renewal::Explicit => 0,
            Renewal::Use => 1,
        };
        let ended = match self.ended {
            None => 0,
            Some(EndReason::Expired) => 1,
            Some(EndReason::Deleted) => 2,
        };
        out.extend([VERSION, renew, ended]);
        out.extend((self.ttl.as_millis() as u64).to_be_bytes());
        out.extend(self.terms.digest.0);
        if self.terms.params.is_some() || !self.started.is_empty() {
            let (params, started) = (self.terms.params.clone(), self.started.clone());
            serde_json::to_writer(out, &Tail { params, started }).expect("strings, into memory");
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, BadRecord> {
        match bytes {
            [VERSION, rest @ ..] => Self::decode_fields(rest).ok_or(BadRecord::Damaged),
            [other, ..] => Err(BadRecord::Version(*other)),
            [] => Err(BadRecord::Damaged),
        }
    }

    fn decode_fields(bytes: &[u8]) -> Option<Self> {
        let ([renew, ended], rest) = bytes.split_first_chunk()?;
        let (ttl, rest) = rest.split_first_chunk()?;
        let (digest, rest) = rest.split_first_chunk()?;
        let Tail { params, started } = match rest {
            [] => Tail::default(),
            json => serde_json::from_slice(json).ok()?,
        };
        let renew = *[Renewal::Explicit, Renewal::Use].get(usize::from(*renew))?;
        let ends = [None, Some(EndReason::Expired), Some(EndReason::Deleted)];
        Some(Self {
            ttl: Duration::from_millis(u64::from_be_bytes(*ttl)),
            terms: Terms { digest: Digest(*digest), renew, params },
            started,
            ended: *ends.get(usize::from(*ended))?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed_and_no_part_of_it_passes_for_the_whole() {
        let params = Some(Arc::new(Params::from([("repo".into(), "x".into())])));
        let terms = Terms { digest: Digest(*b"0123456789abcdef"), renew: Renewal::Use, params };
        let record = Record {
            started: vec!["sandbox".into()],
            ended: Some(EndReason::Deleted),
            ..Record::new(Duration::from_millis(258), terms)
        };
        let stored = b"\x01\x01\x02\0\0\0\0\0\0\x01\x020123456789abcdef\
                       {\"params\":{\"repo\":\"x\"},\"started\":[\"sandbox\"]}";
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        assert_eq!(bytes, stored);
        assert_eq!(Record::decode(stored).as_ref(), Ok(&record));
        for length in 0..stored.len() {
            assert_ne!(Record::decode(&stored[..length]).as_ref(), Ok(&record));
        }
        assert_eq!(Record::decode(b"\x02"), Err(BadRecord::Version(2)));
    }
}
