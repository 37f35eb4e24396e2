//! Who may call which instance now, and who waits. Pure, but for one atomic word per instance.

mod slots;

pub use slots::{Claimant, Released, Slots};
