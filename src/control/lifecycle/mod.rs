//! Runs the control thread. `wiring` builds its parts, `opening` brings them to serving, and `life`
//! sees them through to the end.

mod life;
mod opening;
mod signals;
mod wiring;

use std::io;

use tokio::task::LocalSet;

use super::{blocking, panics};
pub use wiring::Setup;

/// Makes the calling thread the control thread. Returns when the gateway has shut down.
pub fn run(setup: Setup) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("fngate-blocking")
        .thread_keep_alive(blocking::THREAD_IDLE)
        .build()?;
    // The tasks that are left end with the set, and dropping them may need the runtime.
    let (context, tasks) = (runtime.enter(), LocalSet::new());
    tasks.spawn_local(blocking::keep_a_thread());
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
