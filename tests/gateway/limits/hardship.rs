//! No room on the disk, no descriptor for control, and readers that stall.

use std::fs;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::ANY_DRIVER;
use crate::support::*;

#[test]
fn a_full_disk_fails_starts_and_loses_log_lines_until_there_is_room() {
    let config = "functions:\n  warm: {run: exec $FUNCTION}\n  cold: {run: exec $FUNCTION}\n\
                  routes: {/warm: warm, /cold: cold}\n";
    let small_disk = r#"mkdir ../state && mount -t tmpfs -o size=256k tmpfs ../state && exec "$@""#;
    let gateway = Setup::new(ANY_DRIVER, config)
        .under(&["unshare", "--map-root-user", "--mount", "sh", "-c", small_disk, "sh"])
        .flag("--access-log", "../state/access")
        .flag("--access-log-format", "json")
        .start();
    let state = gateway.sandbox.path("state");
    let inside = |name| format!("/proc/{}/root{}/{name}", gateway.process.0, state.display());
    let warm = Process::behind(gateway.get("/warm"));
    wait_until("a first line", || fs::metadata(inside("access")).unwrap().len() > 0);
    fs::write(inside("filler"), [0; 256 * 1024]).unwrap_err();

    gateway.get("/cold").assert_failure(502, "function", "start_failed");
    gateway.wait_for_log(&["start failed", "state folder", "No space left"]);
    wait_until("lines lost", || {
        assert_eq!(Process::behind(gateway.get("/warm")), warm);
        gateway.metric("fngate_access_log_dropped_total") > 0
    });

    fs::remove_file(inside("filler")).unwrap();
    wait_for_value("the status", 200, || gateway.get("/cold").status());
    gateway.get("/last");
    let log = eventually("the last line", || {
        Some(fs::read_to_string(inside("access")).unwrap())
            .filter(|it| it.contains("/last"))
            .ok_or(())
    });
    assert!(log.lines().all(|line| line.matches(r#"{"timestamp""#).count() <= 1), "{log}");
}

#[test]
fn a_stop_without_descriptors_waits_and_leaves_no_descendant() {
    let run = "setsid sleep 600 & exec $FUNCTION";
    let config = format!("functions:\n  f: {{run: \"{run}\", stopGrace: 1m}}\nroutes:\n  /*: f\n");
    let gateway = Gateway::serve(ANY_DRIVER, &config);
    let instance = Process::behind(gateway.get("/"));
    let limit_descriptors = |current| {
        let limit = Rlimit { current, ..getrlimit(Resource::Nofile) };
        prlimit(Pid::from_raw(gateway.process.0 as i32), Resource::Nofile, limit).unwrap()
    };
    // Not less, or `poll` and `dup` would take their arguments for invalid.
    let usual = limit_descriptors(Some(4)).current;
    instance.signal(Signal::KILL);
    gateway.wait_for_log(&["instance lost"]);
    gateway.process.signal(Signal::USR2);
    gateway.wait_for_log(&["the upgrade failed", "Too many open files"]);
    let_pass(ms(200));

    limit_descriptors(usual);
    wait_for_value("the processes", vec![gateway.process], || gateway.sandbox.processes());
    gateway.get("/").ok();
}

#[test]
fn a_log_that_nobody_reads_costs_lines_and_nothing_else() {
    // The reader leaves the sandbox, takes the first line, and keeps the pipe open.
    let stall = r#"exec "$@" 2> >(cd /; sed -u /listening/q >&2; exec tail --pid $$ -f /dev/null)"#;
    let setup = Setup::new(ANY_DRIVER, "functions: {}\n").under(&["bash", "-c", stall, "bash"]);
    let gateway = setup.start();
    // Each failed start gets a line, and is tried again.
    let broken = (0..1500).map(|n| format!("  f{n}: {{run: [missing], socket: unix, min: 1}}\n"));
    gateway.reload(&format!("functions:\n{}", broken.collect::<String>()));
    wait_until("lines dropped", || {
        let_pass(ms(500));
        gateway.metric("fngate_log_lines_dropped_total") > 0
    });
    gateway.reload(&process_config("", ""));
    wait_for_value("the status", 200, || gateway.get("/").status());
}

#[test]
fn an_admin_client_that_stops_reading_loses_its_place() {
    let gateway = Gateway::serve(ANY_DRIVER, "functions: {}\n");
    let mut client = Wire::connect(gateway.admin_address);
    client.socket().set_recv_buffer_size(4096).unwrap();
    // More than any buffer takes, so that the gateway never gets to wait for the next head.
    client.send(&"GET /assets/page.js HTTP/1.1|Host: localhost||".repeat(1500));
    assert_eq!(client.head().status(), 200);
    gateway.wait_for_first_descriptors();
}
