//! What a panic does. It is a bug, so it goes to the log, which never blocks.
//!
//! A control task that died would leave its job undone and unnoticed: no reloads, or an instance
//! that never stops. So the gateway exits as in a crash, and the next one adopts the instances.
//! Only a [`contained`] task ends alone.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;

use futures_util::FutureExt;
use tokio::sync::Notify;
use tracing::{error, field};

tokio::task_local! {
    static CONTAINED: ();
}

/// For a task on which no other depends, such as one connection.
pub fn contained<F: Future>(task: F) -> impl Future<Output = F::Output> {
    CONTAINED.scope((), task)
}

/// Runs `main`, unless it or another task of this thread panics first.
pub async fn supervise(main: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    let (control, fatal) = (thread::current().id(), Arc::new(Notify::new()));
    let alarm = fatal.clone();
    panic::set_hook(Box::new(move |panic| {
        let (thread, trace) = (thread::current(), Backtrace::capture());
        let backtrace =
            (trace.status() == BacktraceStatus::Captured).then(|| field::display(trace));
        error!(thread = thread.name(), backtrace, "a bug: {panic}");
        if thread.id() == control && CONTAINED.try_get().is_err() {
            alarm.notify_one();
        }
    }));
    // No task may run once `main` is dropped: that of an instance would begin to stop it.
    let outcome = tokio::select! {
        biased;
        () = fatal.notified() => None,
        outcome = AssertUnwindSafe(main).catch_unwind() => outcome.ok(),
    };
    let bug = "a task panicked, which is a bug; the next start adopts the instances";
    outcome.unwrap_or_else(|| Err(io::Error::other(bug)))
}
