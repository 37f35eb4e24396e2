//! How replicas share the partitions. `docs/replicas.md` tells what follows from it.
//!
//! One stored [`Table`] names the owner of each partition, and is only ever replaced by
//! compare-and-swap. Each replica reads it, and its [`Standing`] says what it has lost and what the
//! table should become. [`Calm`] says when a replica that is absent may be taken for dead.

mod calm;
mod standing;
mod table;
#[cfg(test)]
mod tests;

pub use calm::Calm;
pub use standing::{Proposal, Standing};
pub use table::{BadTable, Partitions, ReplicaId, Share, Table};
