//! Keeps transparent huge pages from the gateway, but not from its children.
//!
//! mimalloc asks for them, and each partly used one costs 2 MiB: they more than double the memory
//! of an idle gateway. A model server, on the other hand, gains much from them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

/// How many spawns have lifted the ban. `None` if the ban is not ours to lift.
static LIFTED: Mutex<Option<usize>> = Mutex::new(None);

/// Call it before much has been allocated.
pub fn ban() {
    if transparent_huge_pages_are_disabled() == Ok(false)
        && disable_transparent_huge_pages(true).is_ok()
    {
        *lifted() = Some(0);
    }
}

/// A child inherits the setting of the memory that it borrows, so the ban is lifted for the moment.
pub(super) fn allowed_during<T>(spawn: impl FnOnce() -> T) -> T {
    count(|spawns| spawns + 1);
    let outcome = spawn();
    count(|spawns| spawns - 1);
    outcome
}

fn count(change: fn(usize) -> usize) {
    if let Some(spawns) = lifted().as_mut() {
        *spawns = change(*spawns);
        // The same call succeeded in `ban`.
        let _ = disable_transparent_huge_pages(*spawns == 0);
    }
}

fn lifted() -> MutexGuard<'static, Option<usize>> {
    LIFTED.lock().unwrap_or_else(PoisonError::into_inner)
}
