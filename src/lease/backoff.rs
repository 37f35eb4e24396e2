//! The pause before an attempt is repeated.

use std::time::Duration;

/// The pause after this many failures in a row: it doubles from `first` up to `longest`.
pub fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    let doublings = failures.saturating_sub(1).min(20);
    (first * (1 << doublings)).min(longest)
}
