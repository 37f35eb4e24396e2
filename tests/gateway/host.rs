//! Hosts as containers make them: no io_uring, a CPU quota, a few CPUs out of many.
//!
//! These tests need io_uring, two CPUs, and the right to make a cgroup (root or sudo).

use std::path::Path;
use std::process::Command;

use crate::support::*;

fn denying_rings(setup: Setup, errno: &str, allowed: u32) -> Setup {
    let script = format!("{SUPPORT}/deny_rings.py");
    setup.under(&[&PYTHON, "-IS", &script, errno, &allowed.to_string()])
}

fn rings(gateway: &Gateway) -> usize {
    gateway.process.descriptors().iter().filter(|target| target.contains("io_uring")).count()
}

#[test]
fn each_worker_has_a_ring_unless_epoll_is_asked_for() {
    for (io, expected) in [("auto", 2), ("uring", 2), ("epoll", 0)] {
        let gateway = Gateway::serve(Io(io), "functions: {}\nroutes: {}\n");
        assert_eq!(rings(&gateway), expected, "--io {io}");
    }
}

#[test]
fn without_io_uring_it_serves_on_epoll_and_says_why() {
    let server = Server::named("ok");
    for (errno, why) in [("EPERM", "not permitted"), ("ENOSYS", "not implemented")] {
        let setup = Setup::new(Io("auto"), &proxy_config(&server, ""));
        let gateway = denying_rings(setup, errno, 0).start();
        gateway.wait_for_log(&["listening", "epoll", why]);
        gateway.get("/").ok();
    }
}

#[test]
fn every_worker_serves_when_only_some_get_a_ring() {
    let server = Server::named("ok");
    for allowed in 1..4 {
        let setup = Setup::new(Io("auto"), &proxy_config(&server, "")).flag("--workers", 4);
        let gateway = denying_rings(setup, "ENOMEM", allowed).start();
        gateway.wait_for_log(&["listening", "epoll", "memory"]);
        assert_eq!(gateway.workers().len(), 4);
        let clients: Vec<_> = (0..8).map(|_| gateway.send_get("/")).collect();
        clients.into_iter().for_each(|mut client| _ = client.reply().ok());
    }
}

#[test]
fn io_uring_that_is_demanded_and_denied_is_one_clear_line() {
    for allowed in [0, 1] {
        let setup = Setup::new(Io("uring"), "functions: {}\nroutes: {}\n");
        let mut launched = denying_rings(setup, "EPERM", allowed).spawn();
        assert_eq!(launched.wait_for_exit(), Some(1));
        let log = launched.log();
        assert!(log.contains("io_uring") && log.contains("not permitted"), "{log}");
        assert_eq!(log.lines().count(), 1, "{log}");
    }
}

fn our_cpus() -> Vec<usize> {
    let cpus = Process::this().allowed_cpus();
    assert!(cpus.len() >= 2, "this test needs two CPUs");
    cpus
}

#[apply(both_drivers)]
fn workers_are_pinned_apart_and_functions_are_not_pinned(io: Io) {
    let gateway = Gateway::with_process(io, "", "");
    let pins: Vec<_> = gateway.workers().into_iter().map(Process::allowed_cpus).collect();
    assert!(pins.iter().all(|cpus| cpus.len() == 1) && pins[0] != pins[1], "{pins:?}");
    assert_eq!(Process::behind(gateway.get("/")).allowed_cpus(), our_cpus());
}

#[apply(both_drivers)]
fn workers_keep_to_the_cpus_that_are_allowed(io: Io) {
    let allowed = [*our_cpus().last().unwrap()];
    let confined = || {
        Setup::new(io, &process_config("", "")).under(&["taskset", "-c", &allowed[0].to_string()])
    };
    for (setup, workers) in [(confined().without_flag("--workers"), 1), (confined(), 2)] {
        let gateway = setup.start();
        let pins: Vec<_> = gateway.workers().into_iter().map(Process::allowed_cpus).collect();
        assert_eq!(pins, vec![allowed; workers]);
        assert_eq!(Process::behind(gateway.get("/")).allowed_cpus(), allowed);
    }
}

/// A new cgroup that may use one CPU's worth of time. It is removed when dropped.
struct OneCpuQuota(String);

impl OneCpuQuota {
    fn new(io: Io) -> Self {
        let (parent, quota) = match Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
            true => ("/sys/fs/cgroup", "echo 100000 100000 > cpu.max"),
            false => ("/sys/fs/cgroup/cpu", "cat cpu.cfs_period_us > cpu.cfs_quota_us"),
        };
        let group = Self(format!("{parent}/fngate-test-{}-{}", std::process::id(), io.0));
        let script = format!("mkdir {0} && cd {0} && {quota}", group.0);
        assert!(Self::as_root(&script), "this test needs to make a cgroup, as root or with sudo");
        group
    }

    fn root_shell() -> &'static str {
        if rustix::process::geteuid().is_root() { "sh" } else { "sudo -n sh" }
    }

    fn as_root(script: &str) -> bool {
        let command = format!("{} -c '{script}'", Self::root_shell());
        Command::new("sh").args(["-c", &command]).status().unwrap().success()
    }

    fn confine(&self, setup: Setup) -> Setup {
        let (shell, group) = (Self::root_shell(), &self.0);
        let join = format!(r#"{shell} -c "echo $$ > {group}/cgroup.procs" && exec "$@""#);
        setup.under(&["sh", "-c", &join, "sh"])
    }
}

impl Drop for OneCpuQuota {
    fn drop(&mut self) {
        Self::as_root(&format!("rmdir {}", self.0));
    }
}

#[apply(both_drivers)]
fn a_quota_of_one_cpu_means_one_worker(io: Io) {
    let server = Server::named("ok");
    let setup = || Setup::new(io, &proxy_config(&server, "")).without_flag("--workers");
    assert!(setup().start().workers().len() >= 2, "this test needs two CPUs");

    let quota = OneCpuQuota::new(io);
    let gateway = quota.confine(setup()).start();
    assert_eq!(gateway.workers().len(), 1);
    gateway.get("/").ok();
}
