//! Starts the worker threads, all on one driver.

use std::num::NonZeroUsize;
use std::sync::mpsc;
use std::{io, thread};

use super::{Worker, alarms, mail, turns};
use crate::link::{Inbox, Report, Reporter, Workers};
use crate::sys::cpu;
use crate::sys::reactor::{Reactor, Socket, spawn};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Io {
    /// io_uring if every worker can have a ring, else epoll
    #[default]
    Auto,
    Uring,
    Epoll,
}

#[derive(Debug)]
pub struct Started {
    pub workers: Workers,
    /// Which driver they use, and why.
    pub driver: String,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("io_uring is unavailable ({}); use --io auto or --io epoll", explain(.0))]
    NoRing(io::Error),
    #[error("cannot start the workers: {0}")]
    System(#[from] io::Error),
}

/// Starts `count` workers, or one for each CPU that affinity and quota allow.
pub fn start(
    count: Option<NonZeroUsize>,
    io: Io,
    reporter: Reporter,
) -> Result<Started, StartError> {
    let count = count.map_or_else(thread::available_parallelism, Ok)?.get();
    let on_epoll = |reason: String| {
        let workers = start_all(count, Reactor::epoll, &reporter)??;
        Ok(Started { workers, driver: format!("epoll ({reason})") })
    };
    if io == Io::Epoll {
        return on_epoll("asked for".into());
    }
    match start_all(count, Reactor::uring, &reporter)? {
        Ok(workers) => {
            let reason = if io == Io::Uring { "asked for" } else { "available" };
            Ok(Started { workers, driver: format!("io_uring ({reason})") })
        }
        Err(error) if io == Io::Uring => Err(StartError::NoRing(error)),
        Err(error) => on_epoll(format!("io_uring is unavailable: {}", explain(&error))),
    }
}

fn explain(error: &io::Error) -> String {
    let hint = match error.raw_os_error() {
        Some(libc::EPERM | libc::ENOSYS) => ", as under a container's default seccomp profile",
        Some(libc::EINVAL) => ", as on Linux before 6.1",
        Some(libc::ENOMEM) => ", as under a low limit on locked memory",
        _ => "",
    };
    format!("{error}{hint}")
}

/// Starts every worker or none. The inner error is that of a reactor that could not be built.
fn start_all(
    count: usize,
    build: fn() -> io::Result<Reactor>,
    reporter: &Reporter,
) -> io::Result<io::Result<Workers>> {
    let (workers, inboxes) = Workers::new(count)?;
    let cpus = cpu::allowed()?;
    let mut go_aheads = Vec::new();
    for ((number, inbox), &cpu) in inboxes.into_iter().enumerate().zip(cpus.iter().cycle()) {
        let (built, outcome) = mpsc::channel();
        let (go_ahead, permission) = mpsc::channel();
        let (workers, reporter) = (workers.clone(), reporter.clone());
        thread::Builder::new().name(format!("worker-{number}")).spawn(move || {
            // A sandbox may forbid pinning. The worker is only slower without it.
            let _ = cpu::pin_this_thread(cpu);
            match build() {
                Ok(reactor) => {
                    if built.send(Ok(())).is_ok() && permission.recv().is_ok() {
                        run(reactor, Worker::new(number, workers, reporter), inbox);
                    }
                }
                Err(error) => _ = built.send(Err(error)),
            }
        })?;
        if let Err(error) = outcome.recv().map_err(io::Error::other)? {
            return Ok(Err(error));
        }
        go_aheads.push(go_ahead);
    }
    for go_ahead in go_aheads {
        go_ahead.send(()).map_err(io::Error::other)?;
    }
    Ok(Ok(workers))
}

fn run(mut reactor: Reactor, worker: &'static Worker, inbox: Inbox) {
    struct LastWord(&'static Worker);
    impl Drop for LastWord {
        fn drop(&mut self) {
            self.0.reporter.send(Report::WorkerLost);
        }
    }
    let _last_word = LastWord(worker);
    reactor.run(async move {
        spawn(turns::close_each(worker));
        spawn(alarms::sweep(worker));
        worker.spawn_vital(move || super::leases::keep_time(worker));
        if let Ok(bell) = Socket::new(inbox.bell) {
            mail::read(worker, bell, inbox.orders).await;
        }
    });
}
