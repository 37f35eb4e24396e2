//! All the processes of one instance, wherever they have moved.
//!
//! A process belongs if it is in the instance's session, carries its tag in the environment, or
//! descends from one that belongs.

use std::collections::HashSet;

use rustix::process::{self, Pid, Signal};

use super::command::TAG_VARIABLE;
use crate::control::pidfd::Pidfd;
use crate::sys::procfs::{self, Stat};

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
    members: Vec<Pidfd>,
    /// Descriptors were short at the last look, which may thus have missed members.
    is_unsure: bool,
}

impl Family {
    pub fn new(tag: &str, origin: Origin, leader: Option<Pidfd>) -> Self {
        Self {
            tag_entry: format!("{TAG_VARIABLE}={tag}"),
            origin,
            leader: leader.as_ref().map(|it| it.pid),
            members: leader.into_iter().collect(),
            is_unsure: false,
        }
    }

    pub fn add(&mut self, member: Pidfd) {
        self.members.push(member);
    }

    pub fn leader(&self) -> Option<&Pidfd> {
        self.members.first().filter(|it| Some(it.pid) == self.leader)
    }

    /// As of the last [`refresh`](Self::refresh).
    pub fn members(&self) -> &[Pidfd] {
        &self.members
    }

    pub fn is_gone(&self) -> bool {
        self.members.is_empty() && !self.is_unsure
    }

    /// Drops the members that have exited, and looks for new ones. Blocks.
    ///
    /// `leaders` need no look. With them, stopping all instances would take quadratic time.
    pub fn refresh(&mut self, leaders: &HashSet<Pid>) {
        self.members.retain(Pidfd::is_alive);
        self.is_unsure = are_descriptors_short();
        // The search through all of /proc is slow on a busy machine, so it is the fallback.
        let candidates = match self.origin {
            Origin::Spawned if procfs::lists_children() => procfs::children(process::getpid()),
            _ => procfs::all_pids(),
        };
        let candidates = candidates.into_iter().filter(|pid| !leaders.contains(pid));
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
        self.is_unsure |= are_descriptors_short();
    }

    /// Sends the signal to each member once: many servers take a second SIGTERM as an order to abort.
    pub fn signal(&self, signal: Signal) {
        let mut group_signalled = false;
        for member in self.members.iter().filter(|it| it.is_alive()) {
            match self.leader {
                Some(group) if process::getpgid(Some(member.pid)) == Ok(group) => {
                    // To the group, so as to reach a child that is being forked right now.
                    if !std::mem::replace(&mut group_signalled, true) {
                        let _ = process::kill_process_group(group, signal);
                    }
                }
                _ => member.signal(signal),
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
            self.members.extend(Pidfd::hold(process));
        }
    }
}

/// A look needs two at once: a folder of `/proc` and a file in it, or a file and a pidfd.
fn are_descriptors_short() -> bool {
    std::io::pipe().is_err()
}
