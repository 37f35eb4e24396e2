//! What is counted, and the warnings that go with it.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use tracing::warn;

use crate::link;
use crate::model::Tick;

/// Beyond this many warnings of one kind in [`WARNING_WINDOW`], mishaps are only counted.
const WARNINGS_PER_WINDOW: u32 = 20;
const WARNING_WINDOW: Duration = Duration::from_secs(10);
const MAX_SHOWN_BYTES: usize = 256;

#[derive(Default)]
pub struct Tallies {
    pub kills: Cell<u64>,
    pub failed_kills: Mishaps,
    pub malformed: Mishaps,
}

#[derive(Default)]
pub struct Mishaps {
    count: Cell<u64>,
    /// When the window ends, and how many warnings it has had.
    window: Cell<(Tick, u32)>,
}

impl Mishaps {
    pub fn count(&self) -> u64 {
        self.count.get()
    }

    /// `subject` is a key or an id, and may be anything.
    pub fn report(&self, subject: &[u8], what: impl fmt::Display) {
        self.count.update(|count| count + 1);
        let (end, warnings) = match (self.window.get(), link::now()) {
            ((end, warnings), now) if now < end => (end, warnings),
            (_, now) => (now + WARNING_WINDOW, 0),
        };
        if warnings < WARNINGS_PER_WINDOW {
            self.window.set((end, warnings + 1));
            let subject = String::from_utf8_lossy(&subject[..subject.len().min(MAX_SHOWN_BYTES)]);
            warn!(subject = &*subject, "{what}");
        }
    }
}
