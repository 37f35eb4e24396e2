//! Leases, without I/O or clocks. `docs/leases.md` states the promises that this keeps.
//!
//! Three parts work for any kind of key and record:
//!
//! - A [`Shard`] decides whether a lease lives. Each create and each end leaves it unsettled.
//! - A [`Journal`] batches those changes for a store. Once one is durable, the shard is told.
//! - [`Chores`] retries the clean-up of ended leases. Only then is the record forgotten.
//!
//! The rest is fngate's own protocol: [`token`], the stored [`Record`] and the HTTP [`api`].
//! Replicas add [`ownership`] and [`peer`].

pub mod api;
mod backoff;
mod chores;
mod journal;
pub mod ownership;
pub mod peer;
mod record;
mod shard;
#[cfg(test)]
mod simulation;
pub mod token;
mod wheel;

pub use chores::{Chore, Chores};
pub use journal::{Journal, Write};
pub use record::{BadRecord, Record, Terms};
pub use shard::{Due, Lease, Refusal, Shard};
