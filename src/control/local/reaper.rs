//! Collects the exit status of every child, so that none stays a zombie.
//!
//! The gateway is a subreaper: descendants whose parent dies become its children too. Nothing else
//! in the process may wait for a child.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;

use rustix::process::{Pid, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::chores::in_turn;

pub type Exit = oneshot::Receiver<ExitStatus>;

#[derive(Default)]
pub struct Reaper {
    awaited: RefCell<HashMap<Pid, oneshot::Sender<ExitStatus>>>,
    spawns_under_way: Cell<usize>,
    /// A child can exit before the thread that spawned it has reported its pid.
    unclaimed: RefCell<HashMap<Pid, ExitStatus>>,
}

impl Reaper {
    pub fn start() -> io::Result<Rc<Self>> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let mut exits = signal(SignalKind::child())?;
        let reaper = Rc::new(Self::default());
        let shared = reaper.clone();
        tokio::task::spawn_local(async move {
            while exits.recv().await.is_some() {
                shared.reap();
            }
        });
        Ok(reaper)
    }

    /// Runs `spawn` on a thread that may block. The future must not be dropped before it ends.
    pub async fn spawn(
        &self,
        spawn: impl FnOnce() -> io::Result<(Pid, OwnedFd)> + Send + 'static,
    ) -> io::Result<(Pid, OwnedFd, Exit)> {
        self.spawns_under_way.update(|count| count + 1);
        let spawned = in_turn(spawn).await.map(|(pid, pidfd)| {
            let (sender, exit) = oneshot::channel();
            match self.unclaimed.borrow_mut().remove(&pid) {
                Some(status) => _ = sender.send(status),
                None => _ = self.awaited.borrow_mut().insert(pid, sender),
            }
            (pid, pidfd, exit)
        });
        self.spawns_under_way.update(|count| count - 1);
        if self.spawns_under_way.get() == 0 {
            self.unclaimed.take();
        }
        spawned
    }

    /// The living children that the gateway started itself.
    pub fn spawned(&self) -> HashSet<Pid> {
        self.awaited.borrow().keys().copied().collect()
    }

    pub fn reap(&self) {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            let status = ExitStatus::from_raw(status.as_raw());
            if let Some(sender) = self.awaited.borrow_mut().remove(&pid) {
                let _ = sender.send(status);
            } else if self.spawns_under_way.get() > 0 {
                self.unclaimed.borrow_mut().insert(pid, status);
            }
        }
    }
}
