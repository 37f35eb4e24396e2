//! The protocols of openYuanrong's faas manager, without I/O or clocks. See `docs/yuanrong.md`.
//!
//! An [`operation`], a [`protobuf`] request and an [`event`] all become a [`Call`], which the
//! [`ledger`] decides. [`record`] is how we store a lease, and [`snapshot`] how upstream does.
//! [`pat`] decides about Pat resources.

pub mod event;
pub mod kill;
pub mod ledger;
pub mod operation;
pub mod pat;
pub mod protobuf;
pub mod record;
mod settings;
pub mod snapshot;

use std::sync::Arc;

pub use settings::{PatSettings, Settings};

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
