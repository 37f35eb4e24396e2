//! Lets children have the transparent huge pages that the gateway does without.
//!
//! mimalloc's `no_thp` bans them for this process: each partly used one costs 2 MiB, and they more
//! than double the memory of an idle gateway. A model server, on the other hand, gains much from them.

use std::sync::{Mutex, PoisonError};

use rustix::thread::disable_transparent_huge_pages;

/// How many spawns have lifted the ban.
static SPAWNS: Mutex<usize> = Mutex::new(0);

/// A child inherits the setting of the memory that it borrows, so the ban is lifted for the moment.
pub(super) fn allowed_during<T>(spawn: impl FnOnce() -> T) -> T {
    count(|spawns| spawns + 1);
    let outcome = spawn();
    count(|spawns| spawns - 1);
    outcome
}

fn count(change: fn(usize) -> usize) {
    let mut spawns = SPAWNS.lock().unwrap_or_else(PoisonError::into_inner);
    *spawns = change(*spawns);
    // Where a sandbox forbids this, it has forbidden the ban too.
    let _ = disable_transparent_huge_pages(*spawns == 0);
}
