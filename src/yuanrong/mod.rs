//! The protocols of openYuanrong's faas manager, without I/O or clocks. See `docs/yuanrong.md`.
//!
//! An [`operation`], a [`protobuf`] request and an [`event`] all become a [`Call`], which the
//! [`ledger`] decides. [`record`] is how we store a lease, and [`snapshot`] how upstream does.
//! [`pat`] decides about Pat resources.

mod call;
pub mod event;
pub mod kill;
pub mod ledger;
pub mod operation;
pub mod pat;
pub mod protobuf;
pub mod record;
mod settings;
pub mod snapshot;

pub use call::{Call, ClientId, KeyPrint, MAX_ID_BYTES, Origin, Verb};
pub use settings::{PatSettings, Settings};
