//! All the processes of one instance, wherever they have moved.
//!
//! A process belongs if it is in the instance's session, carries its tag in the environment, or
//! descends from one that belongs. Each is held by a pidfd, so no signal reaches a stranger.

use std::collections::HashSet;
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{self, Pid, PidfdFlags, Signal};

use super::command::TAG_VARIABLE;
use crate::sys::procfs::{self, Stat};
use crate::sys::readable;

#[derive(Debug)]
pub struct Member {
    pub pid: Pid,
    pidfd: OwnedFd,
}

impl Member {
    pub fn new(pid: Pid, pidfd: OwnedFd) -> Self {
        Self { pid, pidfd }
    }

    /// `None` if that very process no longer runs.
    pub fn hold(process: &Stat) -> Option<Self> {
        let pidfd = process::pidfd_open(process.pid, PidfdFlags::empty()).ok()?;
        // Checked after the pidfd is open, so that the pid cannot change hands in between.
        Some(Self::new(process.pid, pidfd)).filter(|it| process.still_exists() && it.is_alive())
    }

    pub fn kill(&self) {
        // It may have exited already.
        let _ = process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    pub async fn exited(&self) {
        match self.pidfd.try_clone().and_then(readable::watch) {
            Ok(pidfd) => _ = pidfd.readable().await,
            // Descriptors are short.
            Err(_) => {
                while self.is_alive() {
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                }
            }
        }
    }

    fn is_alive(&self) -> bool {
        let mut polled = [PollFd::new(&self.pidfd, PollFlags::IN)];
        rustix::event::poll(&mut polled, Some(&Timespec::default())) != Ok(1)
    }
}

/// Where an instance's orphans have gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// To this gateway.
    Spawned,
    /// To whoever took over from the gateway that died.
    #[default]
    Inherited,
}

#[derive(Debug, Default)]
pub struct Family {
    tag_entry: String,
    origin: Origin,
    /// The first process, which leads the session and the process group. `None` if it ended while
    /// no gateway watched: its number may be a stranger's by now.
    leader: Option<Pid>,
    members: Vec<Member>,
}

impl Family {
    pub fn new(tag: &str, origin: Origin, leader: Option<Member>) -> Self {
        Self {
            tag_entry: format!("{TAG_VARIABLE}={tag}"),
            origin,
            leader: leader.as_ref().map(|it| it.pid),
            members: leader.into_iter().collect(),
        }
    }

    pub fn add(&mut self, member: Member) {
        self.members.push(member);
    }

    pub fn leader(&self) -> Option<&Member> {
        self.members.first().filter(|it| Some(it.pid) == self.leader)
    }

    /// As of the last [`refresh`](Self::refresh).
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Drops the members that have exited, and looks for new ones. Blocks.
    ///
    /// `spawned` are the gateway's own children, which need no look.
    pub fn refresh(&mut self, spawned: &HashSet<Pid>) {
        self.members.retain(Member::is_alive);
        // The search through all of /proc is slow on a busy machine, so it is the fallback.
        let candidates = match self.origin {
            Origin::Spawned if procfs::lists_children() => procfs::children(process::getpid()),
            _ => procfs::all_pids(),
        };
        let candidates = candidates.into_iter().filter(|pid| !spawned.contains(pid));
        for candidate in candidates.filter_map(Stat::of) {
            let in_session = self.leader.is_some() && candidate.session == self.leader;
            if in_session || procfs::has_in_environment(candidate.pid, &self.tag_entry) {
                self.admit(&candidate);
            }
        }
        let mut visited = 0;
        while let Some(parent) = self.members.get(visited) {
            for child in procfs::children(parent.pid).into_iter().filter_map(Stat::of) {
                self.admit(&child);
            }
            visited += 1;
        }
    }

    /// Sends the signal to each member once: many servers take a second SIGTERM as an order to abort.
    pub fn signal(&self, signal: Signal) {
        let mut group_signalled = false;
        for member in self.members.iter().filter(|it| it.is_alive()) {
            // An error means that it has just exited, or has become another user.
            match self.leader {
                Some(group) if process::getpgid(Some(member.pid)) == Ok(group) => {
                    // To the group, so as to reach a child that is being forked right now.
                    if !std::mem::replace(&mut group_signalled, true) {
                        let _ = process::kill_process_group(group, signal);
                    }
                }
                _ => _ = process::pidfd_send_signal(&member.pidfd, signal),
            }
        }
    }

    pub async fn exited(&self) {
        for member in &self.members {
            member.exited().await;
        }
    }

    fn admit(&mut self, process: &Stat) {
        let known = self.members.iter().any(|it| it.pid == process.pid);
        // A gateway that one of the instance's processes started carries the tag too.
        if !known && process.pid != process::getpid() {
            self.members.extend(Member::hold(process));
        }
    }
}
