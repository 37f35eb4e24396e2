//! Lets many senders wake one reader with one system call.

use super::atomic::{AtomicBool, Ordering};

/// Set from a press until the reader begins to read.
#[derive(Debug, Default)]
pub struct Doorbell(AtomicBool);

impl Doorbell {
    /// Call it after sending. Returns whether the caller has to wake the reader.
    #[must_use]
    pub fn press(&self) -> bool {
        !self.0.swap(true, Ordering::AcqRel)
    }

    /// Call it before reading. What was sent before a press that woke nobody is then visible.
    pub fn answer(&self) {
        self.0.swap(false, Ordering::AcqRel);
    }
}
