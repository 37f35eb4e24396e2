//! Waiting on conditions.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// The longest wait for anything. Only a failing test spends it, so it suits the busiest machine.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// For a test that is about the passing of time. Any other waits for a condition.
pub fn let_pass(span: Duration) {
    std::thread::sleep(span);
}

/// Repeats `attempt` until it succeeds, and fails with its last error if it never does.
#[track_caller]
pub fn eventually<T, E: Debug>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) if start.elapsed() > PATIENCE => panic!("never saw {what}; last: {last:?}"),
            Err(_) => std::thread::sleep((start.elapsed() / 4).clamp(ms(3), ms(100))),
        }
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()).ok_or(false));
}

#[track_caller]
pub fn wait_for_value<T: PartialEq + Debug>(what: &str, wanted: T, mut read: impl FnMut() -> T) {
    eventually(&format!("{what} at {wanted:?}"), || match read() {
        value if value == wanted => Ok(()),
        value => Err(value),
    });
}

/// Checks that a timer which began after `start` did not fire early. The gateway reads its clock
/// once per batch of events, hence the allowance.
#[track_caller]
pub fn assert_lasted(start: Instant, limit: Duration) {
    let elapsed = start.elapsed();
    assert!(elapsed + ms(100) >= limit, "a limit of {limit:?} ended after {elapsed:?}");
}
