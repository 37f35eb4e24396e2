//! How long a function that keeps failing is left alone.

use std::time::Duration;

use crate::model::{Failure, Tick};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// An instance that lived this long was not part of a crash loop.
const STABLE_LIFE: Duration = Duration::from_secs(10);
/// Early crashes in a row after which the next start still comes at once.
const FREE_CRASHES: u32 = 3;

#[derive(Debug, Default)]
pub struct Backoff {
    failed_starts: u32,
    crashes: u32,
    pause: Option<(Tick, Failure)>,
}

impl Backoff {
    /// When starts may resume, and what waiting requests are told until then.
    pub fn pause(&self, now: Tick) -> Option<(Tick, Failure)> {
        self.pause.filter(|(until, _)| now < *until)
    }

    pub fn start_failed(&mut self, failure: Failure, now: Tick) {
        // Starts that began together fail together, which is one failure and not many.
        if self.pause(now).is_none() {
            self.pause = Some((now + pause_after(self.failed_starts), failure));
            self.failed_starts = self.failed_starts.saturating_add(1);
        }
    }

    pub fn start_succeeded(&mut self) {
        self.failed_starts = 0;
    }

    pub fn crashed(&mut self, lived: Duration, now: Tick) {
        if lived >= STABLE_LIFE {
            self.crashes = 0;
        }
        if let Some(earlier) = self.crashes.checked_sub(FREE_CRASHES) {
            self.pause = Some((now + pause_after(earlier), Failure::StartFailed));
        }
        self.crashes = self.crashes.saturating_add(1);
    }

    pub fn ended_well(&mut self) {
        self.crashes = 0;
    }
}

fn pause_after(earlier_failures: u32) -> Duration {
    let factor = 2u32.saturating_pow(earlier_failures);
    FIRST_PAUSE.saturating_mul(factor).min(LONGEST_PAUSE)
}
