//! SIGUSR2 replaces the process, and clients notice nothing.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use super::*;

/// A gateway through its upgrades. It runs `fngate` in its sandbox, which is a link at first.
struct Lineage {
    /// Its addresses and its log stay good.
    first: Lessor,
    present: Process,
    upgrades: usize,
}

impl Lineage {
    fn start(setup: Setup) -> Self {
        let link = setup.sandbox.path("fngate");
        symlink(BINARY, &link).unwrap();
        let by_the_link = r#"shift; exec "$0" "$@""#;
        let first = Lessor::start(setup.under(&["sh", "-c", by_the_link, link.to_str().unwrap()]));
        Self { present: first.process, first, upgrades: 0 }
    }

    fn count(&self, words: &str) -> usize {
        self.log().matches(words).count()
    }

    /// Returns the predecessor, which may still be draining.
    #[track_caller]
    fn upgrade(&mut self) -> Process {
        self.upgrades += 1;
        self.present.signal(Signal::USR2);
        wait_for_value("the starts", self.upgrades + 1, || self.count(r#""message":"listening""#));
        let successor = self.sandbox.read_lines("state/lock").trim().parse().unwrap();
        assert_ne!(Process(successor), self.present);
        std::mem::replace(&mut self.present, Process(successor))
    }

    #[track_caller]
    fn fail_to_upgrade(&self) {
        let before = self.count("the upgrade failed");
        self.present.signal(Signal::USR2);
        wait_for_value("failed upgrades", before + 1, || self.count("the upgrade failed"));
    }

    fn install(&self, script: &str) {
        self.sandbox.write("fngate", format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(self.sandbox.path("fngate"), PermissionsExt::from_mode(0o755))
            .unwrap();
    }
}

impl Deref for Lineage {
    type Target = Lessor;

    fn deref(&self) -> &Lessor {
        &self.first
    }
}

impl Drop for Lineage {
    fn drop(&mut self) {
        let mut first = self.first.0.take().unwrap();
        if !std::thread::panicking() {
            if self.present.is_running() {
                self.present.signal(Signal::TERM);
            }
            first.expect_clean_exit();
        }
    }
}

/// Ends the load also when the test fails.
struct Stopper<'a>(&'a AtomicBool);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

/// C40.
#[apply(both_drivers)]
fn upgrades_under_load_fail_no_request_and_restart_no_instance(io: Io) {
    let mut gateway = Lineage::start(Setup::new(io, &config("concurrency: 1", "")));
    let (address, lease, is_over) = (gateway.address, gateway.lease(""), AtomicBool::new(false));
    let (own, shared) = (gateway.instance(&lease, "/a"), Process::behind(gateway.get("/shared")));
    let mut idle = gateway.connect();
    idle.get("/shared").ok();
    let repeat = |step: &dyn Fn(&mut Wire)| {
        let mut client = Wire::connect(address);
        while !is_over.load(Ordering::SeqCst) {
            step(&mut client);
            let_pass(ms(2));
        }
    };
    // A reply that was under way at the handover ends its connection, and says so.
    let ask = |client: &mut Wire, request: &str| {
        let reply = client.send(request).reply();
        if reply.header("connection") == Some("close") {
            *client = Wire::connect(address);
        }
        reply
    };
    std::thread::scope(|scope| {
        let _stopper = Stopper(&is_over);
        scope.spawn(|| {
            repeat(&|_| assert_eq!(Process::behind(Wire::connect(address).get("/shared")), shared))
        });
        for _ in 0..3 {
            scope.spawn(|| {
                repeat(&|client| {
                    let post =
                        lease.request("POST", "/a?sleep=2").replace("||", "|Content-Length: 2||hi");
                    let account = ask(client, &post).ok().json();
                    assert_eq!((&account["pid"], &account["atOnce"]), (&own.0.into(), &1.into()));
                });
            });
        }
        scope.spawn(|| {
            repeat(&|client| {
                let passing = Lease::granted(&ask(client, &create_request("", r#"{"ttl":"1h"}"#)));
                for (method, status) in [("PUT", 200), ("DELETE", 204), ("PUT", 404)] {
                    assert_eq!(ask(client, &passing.change(method)).status(), status);
                }
            });
        });
        for _ in 0..4 {
            let_pass(ms(150));
            gateway.upgrade().wait_until_dead();
            gateway.admin("/readyz").ok();
        }
    });
    assert_eq!(Process::behind(idle.get("/shared")), shared);
    assert_eq!(gateway.sandbox.events("start").len(), 2);
    assert_eq!(gateway.metric("fngate_leases"), 1);
}

#[apply(both_drivers)]
fn deadlines_are_kept_and_an_open_stream_still_holds_its_lease(io: Io) {
    let mut gateway = Lineage::start(Setup::new(io, &config("", "")));
    let lease = gateway.lease("");
    let deadline =
        |lease: &Value| humantime::parse_rfc3339(lease["expiresAt"].as_str().unwrap()).unwrap();
    let promised: SystemTime = deadline(&gateway.renew(&lease).json());
    let streaming = gateway.lease(r#"{"ttl":"1s","renew":"use"}"#);
    let mut stream = gateway.send(
        &streaming.request("GET", "/a").replace("||", "|Connection: upgrade|Upgrade: echo||"),
    );
    assert_eq!(stream.reply().status(), 101);
    let_pass(ms(1000));

    let predecessor = gateway.upgrade();
    let kept = deadline(&gateway.admin("/api/leases").json()["leases"][0]);
    assert!(kept < promised + ms(500) && kept > promised - ms(500));
    let_pass(ms(1500));
    stream.send("still here").expect("still here");
    drop(stream);
    predecessor.wait_until_dead();
    gateway.wait_for_metric("fngate_leases_ended_total reason=expired", 1);
}

#[apply(both_drivers)]
fn a_slot_and_an_outdated_instance_stay_with_the_request_that_has_them(io: Io) {
    let mut gateway = Lineage::start(Setup::new(io, &config("concurrency: 1", "")));
    let lease = gateway.lease("");
    let mut running = gateway.send(&lease.request("GET", "/a?until=go"));
    let mut outdated = gateway.send_get("/shared?until=go");
    gateway.sandbox.wait_for_events("request", 2);
    let mut waiting = gateway.send(&lease.request("GET", "/a"));
    gateway.wait_for_metric("fngate_requests_queued function=a", 1);
    gateway.reload(
        &config("concurrency: 1", "").replace("\"exec $FUNCTION\"}", "\"exec $FUNCTION v2\"}"),
    );
    gateway.wait_for_log(&["instances replaced"]);

    gateway.upgrade();
    gateway.wait_for_metric("fngate_requests_queued function=a", 1);
    assert_eq!(gateway.sandbox.events("term"), []);
    gateway.sandbox.open_gate("go");
    assert_eq!(Process::behind(waiting.reply()), Process::behind(running.reply()));
    Process::behind(outdated.reply()).wait_until_dead();
}

#[test]
fn a_second_upgrade_is_refused_until_the_first_process_has_drained() {
    let mut gateway = Lineage::start(Setup::new(Io("auto"), &config("", "")));
    let mut running = gateway.send_get("/shared?until=go");
    gateway.sandbox.wait_for_events("request", 1);
    let first = gateway.upgrade();
    gateway.present.signal(Signal::USR2);
    gateway.wait_for_log(&["SIGUSR2 is refused until the previous process has drained"]);
    gateway.sandbox.open_gate("go");
    let instance = Process::behind(running.reply());
    drop(running);
    first.wait_until_dead();
    gateway.admin("/readyz").ok();
    gateway.upgrade();
    assert_eq!(Process::behind(gateway.get("/shared")), instance);
}

#[test]
fn a_stop_after_an_upgrade_waits_for_the_requests_of_the_old_process() {
    let mut gateway = Lineage::start(Setup::new(Io("auto"), &config("", "")));
    let mut running = gateway.send_get("/shared?until=go");
    gateway.sandbox.wait_for_events("request", 1);
    gateway.upgrade();
    gateway.present.signal(Signal::TERM);
    wait_for_value("the drains", 2, || gateway.count(r#""message":"draining""#));
    let_pass(ms(500));
    assert_eq!(gateway.sandbox.events("term"), []);
    gateway.sandbox.open_gate("go");
    running.reply().ok();
    drop(running);
    gateway.present.wait_until_dead();
}

#[test]
fn an_instance_whose_run_has_exited_is_kept() {
    let config = config("stop: 'true'", "").replacen("exec $FUNCTION", "$FUNCTION & exit 0", 1);
    let mut gateway = Lineage::start(Setup::new(Io("auto"), &config));
    let lease = gateway.lease("");
    let instance = gateway.instance(&lease, "/a");
    gateway.upgrade().wait_until_dead();
    assert_eq!(gateway.instance(&lease, "/a"), instance);
}

#[test]
fn if_the_new_binary_fails_the_old_one_carries_on() {
    let mut gateway = Lineage::start(Setup::new(Io("auto"), &config("", "")));
    let lease = gateway.lease("");
    let instance = gateway.instance(&lease, "/a");
    let carries_on = |gateway: &Lineage| {
        gateway.fail_to_upgrade();
        assert_eq!(gateway.instance(&lease, "/a"), instance);
        gateway.lease("");
    };
    gateway.install("exit 1");
    carries_on(&gateway);
    std::fs::remove_file(gateway.sandbox.path("fngate")).unwrap();
    carries_on(&gateway);

    gateway.install(&format!(r#"exec '{BINARY}' "$@""#));
    gateway.sandbox.configure("functions: [");
    carries_on(&gateway);
    gateway.sandbox.configure(&config("", ""));
    // This one fails late, when the store has been closed for it.
    gateway.sandbox.write("state/instances/newer.live", "{\"version\":99}\n");
    carries_on(&gateway);
    std::fs::remove_file(gateway.sandbox.path("state/instances/newer.live")).unwrap();

    gateway.upgrade();
    assert_eq!(gateway.instance(&lease, "/a"), instance);
    assert_eq!(gateway.metric("fngate_leases"), 5);
}

/// The socket stands in for systemd's, which cannot run here.
#[test]
fn systemd_hears_of_readiness_and_of_the_new_main_process() {
    let setup = Setup::new(Io("auto"), &config("", ""));
    let path = setup.sandbox.path("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = || {
        let mut state = [0; 64];
        let length = systemd.recv(&mut state).unwrap();
        String::from_utf8_lossy(&state[..length]).into_owned()
    };
    let mut gateway = Lineage::start(setup.env("NOTIFY_SOCKET", path.display()));
    assert_eq!(hear(), "READY=1");
    gateway.upgrade();
    assert_eq!([hear(), hear()], [format!("MAINPID={}", gateway.present.0), "READY=1".to_owned()]);
    assert_eq!(gateway.get("/shared").json()["env"].get("NOTIFY_SOCKET"), None);
}

#[apply(both_drivers)]
fn a_kept_tls_connection_is_served_once_more_and_then_told_to_close(io: Io) {
    const CLIENT: &str = "
import http.client, os, ssl, sys
context = ssl.create_default_context(cafile='a.pem')
context.check_hostname = False
kept = http.client.HTTPSConnection(sys.argv[1], context=context)
while not os.path.exists('../over.gate'):
    kept.request('POST', '/', 'body')
    assert kept.getresponse().read() == b'f'
";
    let server = Server::named("f");
    let setup = Setup::new(io, &(proxy_config(&server, "") + "tls: {cert: a.pem, key: a.key}"));
    crate::tls::certify(&setup.sandbox, "a", "a.test");
    let mut gateway = Lineage::start(setup);
    let mut client = gateway.sandbox.command(&PYTHON);
    let mut client = client.args(["-c", CLIENT, &gateway.address.to_string()]).spawn().unwrap();
    for _ in 0..3 {
        let seen = server.seen().len();
        wait_until("more requests", || server.seen().len() > seen + 3);
        gateway.upgrade().wait_until_dead();
    }
    gateway.sandbox.open_gate("over");
    assert!(client.wait().unwrap().success());
    assert!(server.seen().iter().all(|it| it.header("x-forwarded-proto") == Some("https")));
}
