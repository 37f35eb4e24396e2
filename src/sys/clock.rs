//! The machine's monotonic clock, which, unlike `Instant`, can be stored and sent.

use rustix::time::{ClockId, clock_gettime};

#[inline]
pub fn monotonic_micros() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1_000
}
