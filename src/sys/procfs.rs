//! What `/proc` tells about processes. A process that has gone, or may not be read, yields nothing.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use rustix::process::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub pid: Pid,
    pub session: Option<Pid>,
    /// Clock ticks since boot. With the pid, it names one process of this boot.
    pub start_time: u64,
}

impl Stat {
    pub fn of(pid: Pid) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        let line = String::from_utf8_lossy(line);
        // The name in between may hold spaces and parentheses of its own.
        let (pid, _) = line.split_once(" (")?;
        let (_, after_name) = line.rsplit_once(") ")?;
        let field = |number: usize| after_name.split(' ').nth(number - 3);
        Some(Self {
            pid: parse_pid(pid)?,
            session: parse_pid(field(6)?),
            start_time: field(22)?.parse().ok()?,
        })
    }

    /// False once the process has been reaped, whoever has its pid now.
    pub fn still_exists(&self) -> bool {
        Self::of(self.pid).is_some_and(|now| now.start_time == self.start_time)
    }
}

pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

pub fn all_pids() -> Vec<Pid> {
    numbered_entries("/proc").collect()
}

/// Whether this kernel was built to answer [`children`].
pub fn lists_children() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

pub fn children(parent: Pid) -> Vec<Pid> {
    let mut children = Vec::new();
    for thread in numbered_entries(&format!("/proc/{parent}/task")) {
        let list = fs::read_to_string(format!("/proc/{parent}/task/{thread}/children"));
        children.extend(list.unwrap_or_default().split(' ').filter_map(parse_pid));
    }
    children
}

/// Whether the process was started with `entry`, given as `NAME=value`.
pub fn has_in_environment(pid: Pid, entry: &str) -> bool {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(|it| it == entry.as_bytes())
}

/// The TCP addresses on which the process listens.
pub fn listening_addresses(pid: Pid) -> Vec<SocketAddr> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten();
    let open: HashSet<_> =
        descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
    let listeners = ["tcp", "tcp6"].into_iter().flat_map(|table| {
        let table = File::open(format!("/proc/{pid}/net/{table}")).into_iter();
        let rows = table.flat_map(|file| BufReader::new(file).lines().skip(1));
        // Listeners come first, and the rest can take seconds to read on a busy machine.
        rows.map_while(|row| parse_listener(&row.ok()?))
    });
    listeners
        .filter(|(_, inode)| open.contains(Path::new(&format!("socket:[{inode}]"))))
        .map(|(address, _)| address)
        .collect()
}

/// The address and the inode, from a row of `/proc/net/tcp` in the listening state.
fn parse_listener(row: &str) -> Option<(SocketAddr, u64)> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, local, _, "0A", _, _, _, _, _, inode, ..] = columns[..] else {
        return None;
    };
    let (host, port) = local.split_once(':')?;
    let mut octets = Vec::new();
    for start in (0..host.len()).step_by(8) {
        let word = u32::from_str_radix(host.get(start..start + 8)?, 16).ok()?;
        octets.extend(word.to_ne_bytes());
    }
    let host = match <[u8; 4]>::try_from(&octets[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(octets).ok()?),
    };
    Some(((host, u16::from_str_radix(port, 16).ok()?).into(), inode.parse().ok()?))
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| parse_pid(entry.ok()?.file_name().to_str()?))
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|&number| number > 0)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_fields() {
        let line = b"71 (a) S 9 9 9 (\xff) S 1 70 69 0 -1 4 1 0 0 0 0 0 0 0 20 0 1 0 5150 8 3\n";
        let stat = Stat::parse(line).unwrap();
        assert_eq!(Some(stat.pid), Pid::from_raw(71));
        assert_eq!(stat.session, Pid::from_raw(69));
        assert_eq!(stat.start_time, 5150);
        assert_eq!(Stat::parse(&line[..40]), None);
    }

    #[test]
    fn a_reused_pid_is_another_process() {
        let mut stat = Stat::of(rustix::process::getpid()).unwrap();
        assert!(stat.still_exists());
        stat.start_time -= 1;
        assert!(!stat.still_exists());
    }

    #[test]
    fn finds_a_listening_socket() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let found = listening_addresses(rustix::process::getpid());
        assert!(found.contains(&listener.local_addr().unwrap()), "{found:?}");
    }
}
