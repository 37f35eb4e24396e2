//! Runs the control thread. `wiring` builds its parts, `opening` brings them to serving, and `life`
//! sees them through to the end.

mod life;
mod opening;
mod signals;
mod wiring;

use std::io;
use std::time::Duration;

use tokio::task::LocalSet;
use tokio::time::sleep;

use super::{off_thread, panics};
pub use wiring::Setup;

/// How long a thread for blocking work waits for more.
const THREAD_IDLE: Duration = Duration::from_secs(10);

/// Makes the calling thread the control thread. Returns when the gateway has shut down.
pub fn run(setup: Setup) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("fngate-blocking")
        .thread_keep_alive(THREAD_IDLE)
        .build()?;
    // The tasks that are left end with the set, and dropping them may need the runtime.
    let (context, tasks) = (runtime.enter(), LocalSet::new());
    tasks.spawn_local(keep_a_thread());
    let live = async {
        let (life, opening) = setup.wire()?;
        life.live(opening).await
    };
    let outcome = tasks.block_on(&runtime, panics::supervise(live));
    drop((tasks, context));
    // A look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Tokio panics if it has no thread for blocking work and cannot start one, as when a function has
/// used up the limit on processes.
async fn keep_a_thread() {
    loop {
        off_thread(|| ()).await;
        sleep(THREAD_IDLE / 2).await;
    }
}
