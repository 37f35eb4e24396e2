//! What the threads say to each other, and the channels that carry it.
//!
//! Control sends [`Order`]s to workers, and workers send them to each other. Workers send
//! [`Report`]s to control.

mod doorbell;
mod handover;
mod instance;
mod lease;
mod mailbox;
mod order;
mod report;
mod spool;
mod stats;
mod visit;

// `tests/atomics.rs` builds `doorbell` on loom's atomics instead.
use std::sync::atomic;

pub use handover::*;
pub use instance::*;
pub use lease::*;
pub use mailbox::*;
pub use order::*;
pub use report::*;
pub use spool::*;
pub use stats::*;
pub use visit::*;

use crate::model::Tick;

/// The clock that all threads share.
#[inline]
pub fn now() -> Tick {
    Tick::from_micros(crate::sys::clock::monotonic_micros())
}
