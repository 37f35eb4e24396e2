//! Blocking work, on Tokio's pool of threads.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// How long a thread waits for more work. The threads take turns, so with a long wait a trickle of
/// work would keep all that a burst has added, each with memory of its own.
pub const THREAD_IDLE: Duration = Duration::from_secs(2);
const TRIM_GAP: Duration = Duration::from_secs(1);

pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = tokio::task::spawn_blocking(|| {
        let value = work();
        trim_now_and_then();
        value
    });
    // A panic of its own, and not the same one resumed, so that `panics` hears of it.
    done.await.expect("blocking work does not panic")
}

/// With the limit on size that every file has that a person names.
#[cfg(feature = "etcd")]
pub async fn read_file(path: &std::path::Path) -> std::io::Result<Vec<u8>> {
    let path = path.to_owned();
    off_thread(move || crate::config::read_file(&path)).await
}

/// Tokio panics if it has no thread and cannot start one, as when a function has used up the limit
/// on processes. The same beat returns what any thread freed before the gateway fell idle.
pub async fn keep_a_thread() {
    loop {
        off_thread(|| ()).await;
        tokio::time::sleep(THREAD_IDLE / 2).await;
    }
}

/// The allocator would keep the empty pages of each thread.
fn trim_now_and_then() {
    thread_local!(static TRIMMED: Cell<Instant> = Cell::new(Instant::now()));
    if TRIMMED.get().elapsed() >= TRIM_GAP {
        mimalloc::collect(false);
        TRIMMED.set(Instant::now());
    }
}
