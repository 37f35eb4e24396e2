//! A call about a lease, whichever way it came.

use std::sync::Arc;

use crate::model::Tick;

/// A longer id is refused.
pub const MAX_ID_BYTES: usize = 1024;

/// The job's id, which its client chooses.
pub type ClientId = Arc<str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub enum Verb {
    NewLease,
    KeepAlive,
    DelLease,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub verb: Verb,
    pub id: ClientId,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// With the key that it showed, if the listener asks for one.
    Caller(Option<KeyPrint>),
    Event {
        /// When etcd stored it.
        revision: i64,
        /// The deadline that it asks for, which may have passed.
        deadline: Tick,
    },
}

/// Tells one key from another, and does not give it away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct KeyPrint(u64);

impl KeyPrint {
    pub fn of(key: &[u8]) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, key);
        let start = digest.as_ref().first_chunk().copied();
        Self(u64::from_be_bytes(start.unwrap_or_default()))
    }
}
