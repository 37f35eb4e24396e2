//! A hold on one process, so that no signal reaches a stranger that has reused its pid.

use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{self, Pid, PidfdFlags, Signal};

use crate::sys::procfs::Stat;
use crate::sys::readable;

#[derive(Debug)]
pub struct Pidfd {
    pub pid: Pid,
    fd: OwnedFd,
}

impl Pidfd {
    pub fn new(pid: Pid, fd: OwnedFd) -> Self {
        Self { pid, fd }
    }

    /// `None` if that very process no longer runs.
    pub fn hold(process: &Stat) -> Option<Self> {
        let pidfd = process::pidfd_open(process.pid, PidfdFlags::empty()).ok()?;
        // Checked after the pidfd is open, so that the pid cannot change hands in between.
        Some(Self::new(process.pid, pidfd)).filter(|it| process.still_exists() && it.is_alive())
    }

    pub fn signal(&self, signal: Signal) {
        // It may have exited, or have become another user.
        let _ = process::pidfd_send_signal(&self.fd, signal);
    }

    pub async fn exited(&self) {
        match self.fd.try_clone().and_then(readable::watch) {
            Ok(pidfd) => _ = pidfd.readable().await,
            // Descriptors are short.
            Err(_) => {
                while self.is_alive() {
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                }
            }
        }
    }

    pub fn is_alive(&self) -> bool {
        let mut polled = [PollFd::new(&self.fd, PollFlags::IN)];
        rustix::event::poll(&mut polled, Some(&Timespec::default())) != Ok(1)
    }
}
