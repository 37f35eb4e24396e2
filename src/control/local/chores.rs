//! The blocking work of instances. Thousands may start or stop together, so they take turns, and
//! leave threads and CPU for the stores and the admin listener.

use tokio::sync::Semaphore;

use crate::control::off_thread;

static AT_ONCE: Semaphore = Semaphore::const_new(8);

pub async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let _turn = AT_ONCE.acquire().await;
    off_thread(work).await
}
