//! Who may call which instance now, and who waits. Pure, but for one atomic word per instance.

mod queue;
mod slots;

// `tests/atomics.rs` builds `slots` on loom's atomics instead.
use std::sync::atomic;

pub use queue::{Queue, wait_deadline, waiting_room};
pub use slots::{Claimant, Released, Slots};
