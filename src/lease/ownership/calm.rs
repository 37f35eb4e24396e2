//! Whether another replica's absence says anything about that replica.
//!
//! An outage of the store ends everybody's session. So a replica adopts only after it has itself
//! been in touch for a whole session period, in which the others can have come back too.

use std::time::Duration;

use crate::model::Tick;

#[derive(Clone, Copy, Debug)]
pub struct Calm {
    period: Duration,
    valid_until: Tick,
    since: Tick,
}

impl Calm {
    pub fn new(period: Duration) -> Self {
        Self { period, valid_until: Tick::ZERO, since: Tick::ZERO }
    }

    /// Our own session is now known to last until then.
    pub fn note(&mut self, valid_until: Tick, now: Tick) {
        if !self.is_in_touch(now) {
            self.since = now;
        }
        self.valid_until = valid_until;
    }

    pub fn is_valid(&self, now: Tick) -> bool {
        now < self.valid_until
    }

    pub fn allows_adoption(&self, now: Tick) -> bool {
        self.is_in_touch(now) && now >= self.since + self.period
    }

    /// An outage that our session barely survived may have ended one that was renewed earlier.
    fn is_in_touch(&self, now: Tick) -> bool {
        now + self.period / 2 <= self.valid_until
    }
}
