//! A process or thread, as `/proc` shows it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{Message, ms, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process(pub u32);

impl Process {
    pub fn this() -> Self {
        Self(std::process::id())
    }

    /// The `function.py` that gave this reply.
    #[track_caller]
    pub fn behind(reply: Message) -> Self {
        Self(reply.ok().json()["pid"].as_u64().expect("a pid") as u32)
    }

    /// The live processes whose working folder is inside `folder`.
    pub fn working_in(folder: &Path) -> Vec<Self> {
        let is_inside = |process: &Self| {
            fs::read_link(process.path("cwd")).is_ok_and(|cwd| cwd.starts_with(folder))
        };
        numbered(Path::new("/proc")).filter(is_inside).collect()
    }

    fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    fn pid(self) -> Pid {
        Pid::from_raw(self.0 as i32).unwrap()
    }

    /// One field of `/proc/PID/status`, if the process exists.
    pub fn status(self, field: &str) -> Option<String> {
        let status = fs::read_to_string(self.path("status")).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Some(value?.trim().to_owned())
    }

    pub fn parent(self) -> Self {
        Self(self.status("PPid").expect("a live process").parse().unwrap())
    }

    pub fn is_running(self) -> bool {
        self.status("State").is_some_and(|state| !state.starts_with(['Z', 'X']))
    }

    /// For a process that the gateway cannot reap, since it is not the parent.
    #[track_caller]
    pub fn wait_until_dead(self) {
        wait_until(&format!("{self:?} end"), || !self.is_running());
    }

    #[track_caller]
    pub fn wait_until_reaped(self) {
        wait_until(&format!("{self:?} end and be reaped"), || self.status("State").is_none());
    }

    pub fn signal(self, signal: Signal) {
        // It may have ended by itself.
        let _ = kill_process(self.pid(), signal);
    }

    /// What each open descriptor refers to. A socket's name is unique.
    pub fn descriptors(self) -> Vec<String> {
        let entries = fs::read_dir(self.path("fd")).expect("a live process").flatten();
        let targets = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.map(|target| target.display().to_string()).collect()
    }

    /// Resident memory that no file backs.
    pub fn memory_bytes(self) -> usize {
        let kibibytes = self.status("RssAnon").expect("a live process");
        kibibytes.trim_end_matches(" kB").parse::<usize>().unwrap() * 1024
    }

    pub fn cpu_time(self) -> Duration {
        let stat = fs::read_to_string(self.path("stat")).expect("a live process");
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        ms(10 * user_and_system.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
    }

    pub fn allowed_cpus(self) -> Vec<usize> {
        let set = sched_getaffinity(Some(self.pid())).expect("a live process");
        (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
    }

    pub fn threads_named(self, prefix: &str) -> Vec<Self> {
        let is_named = |thread: &Self| thread.status("Name").is_some_and(|n| n.starts_with(prefix));
        numbered(&self.path("task")).filter(is_named).collect()
    }
}

fn numbered(folder: &Path) -> impl Iterator<Item = Process> + use<> {
    let entries = fs::read_dir(folder).unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Process))
}
