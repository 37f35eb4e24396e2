//! Leases across stops, crashes and failures of the store.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

#[apply(both_drivers)]
fn after_a_crash_instances_are_adopted_and_the_dead_are_reported(io: Io) {
    let gateway = Lessor::serve(io, "", "");
    let (lease, deleted) = (gateway.lease(""), gateway.lease(""));
    let [alive, dead] = ["/a", "/b"].map(|target| gateway.instance(&lease, target));
    let doomed = gateway.instance(&deleted, "/a");
    assert_eq!(gateway.delete(&deleted).status(), 204);
    let sandbox = gateway.crash();
    dead.signal(Signal::KILL);
    dead.wait_until_dead();

    let gateway = Lessor::start(Setup::within(io, sandbox).flag("--workers", 3));
    assert_eq!(gateway.instance(&lease, "/a?print=100"), alive);
    let listing = gateway.admin("/api/leases").json();
    let log = listing["leases"][0]["instances"][0]["log"].as_str().unwrap();
    assert!(std::fs::read_to_string(log).unwrap().contains("a line on standard error"));
    gateway.call(&lease, "/b").assert_failure(410, "function", "instance_lost");
    assert_ne!(gateway.instance(&lease, "/b"), dead);
    assert_eq!(gateway.renew(&deleted).status(), 404);
    doomed.wait_until_dead();
    gateway.delete(&lease);
    alive.wait_until_dead();
}

#[apply(both_drivers)]
fn after_a_stop_a_lease_has_a_full_ttl_and_is_told_of_its_loss(io: Io) {
    let gateway = Lessor::serve(io, "", "");
    let lease = gateway.lease("");
    let instance = gateway.instance(&lease, "/a");
    let short = gateway.lease(r#"{"ttl":"1500ms"}"#);
    let sandbox = gateway.sandbox.clone();
    drop(gateway);
    let_pass(ms(500));

    let restarted = Instant::now();
    let gateway = Lessor::within(io, sandbox);
    gateway.call(&lease, "/a").assert_failure(410, "function", "instance_lost");
    assert_ne!(gateway.instance(&lease, "/a"), instance);
    gateway.wait_for_metric("fngate_leases_ended_total reason=expired", 1);
    assert_lasted(restarted, ms(1500));
    assert_eq!(gateway.renew(&short).status(), 404);
}

#[test]
fn a_hook_that_was_down_is_called_by_the_next_gateway() {
    let is_up = Arc::new(AtomicBool::new(false));
    let seen = is_up.clone();
    let hook = Hook::new(move |_| if seen.load(Ordering::SeqCst) { 200 } else { 503 });
    let gateway = Lessor::serve(Io("auto"), "", &hook.key());
    let lease = gateway.lease("");
    gateway.delete(&lease);
    gateway.wait_for_log(&["`onEnd` failed", "503"]);
    let sandbox = gateway.crash();
    is_up.store(true, Ordering::SeqCst);
    let _gateway = Lessor::within(Io("auto"), sandbox);
    wait_for_value("the hook's calls", [(lease.id, "deleted".to_owned())].into(), || hook.ended());
}

/// The disk is made full by a limit on the size of files.
fn limit_files(gateway: &Gateway, current: Option<u64>) {
    let limit = Rlimit { current, maximum: None };
    prlimit(Pid::from_raw(gateway.process.0 as i32), Resource::Fsize, limit).unwrap();
}

#[apply(both_drivers)]
fn a_full_disk_gives_503_and_never_a_false_success(io: Io) {
    let gateway = Lessor::serve(io, "", "");
    let (kept, deleted) = (gateway.lease(""), gateway.lease(""));
    let instances = [&kept, &deleted].map(|lease| gateway.instance(lease, "/a"));
    limit_files(&gateway, Some(0));
    for reply in [
        gateway.create("", ""),
        gateway.delete(&deleted),
        gateway.renew(&deleted),
        gateway.call(&kept, "/b"),
    ] {
        reply.assert_failure(503, "gateway", "store_down");
    }
    gateway.renew(&kept).ok();
    assert_eq!(gateway.instance(&kept, "/a"), instances[0]);
    assert!(instances[1].is_running(), "stopped before the end was durable");

    limit_files(&gateway, None);
    gateway.wait_for_metric("fngate_lease_store_failing", 0);
    assert_eq!(gateway.delete(&deleted).status(), 204);
    gateway.instance(&kept, "/b");
    let gateway = Lessor::within(io, gateway.crash());
    assert_eq!(gateway.metric("fngate_leases"), 1);
}

#[test]
fn a_gateway_that_crashed_starts_on_a_full_disk() {
    let gateway = Lessor::serve(Io("auto"), "", "");
    let lease = gateway.lease("");
    // Enough for the log, and too little for any page of the store.
    let setup = Setup::within(Io("auto"), gateway.crash()).under(&["prlimit", "--fsize=4096:"]);
    let gateway = Lessor::start(setup);
    gateway.renew(&lease).ok();
    gateway.create("", "").assert_failure(503, "gateway", "store_down");
    limit_files(&gateway, None);
    gateway.wait_for_metric("fngate_lease_store_failing", 0);
    gateway.lease("");
}

#[test]
fn a_damaged_store_stops_the_start_and_nothing_is_touched() {
    let gateway = Lessor::serve(Io("auto"), "", "");
    let instance = gateway.instance(&gateway.lease(""), "/a");
    let sandbox = gateway.crash();
    let store = sandbox.path("state/leases.redb");
    assert_eq!(store.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    std::fs::write(&store, "garbage").unwrap();
    let mut refused = Setup::within(Io("auto"), sandbox).spawn();
    assert_eq!(refused.wait_for_exit(), Some(1));
    assert!(refused.log().contains("leases.redb: it is damaged"), "{}", refused.log());
    assert_eq!(std::fs::read(&store).unwrap(), b"garbage");
    assert!(instance.is_running());

    std::fs::remove_file(store).unwrap();
    let gateway = Lessor::within(Io("auto"), refused.sandbox.clone());
    instance.wait_until_dead();
    wait_for_value("scratch folders", 0, || {
        gateway.sandbox.path("state/scratch").read_dir().unwrap().count()
    });
}

/// What one client has been told.
#[derive(Default)]
struct Ledger {
    /// With the instance that each has reached.
    living: Vec<(Lease, Option<Value>)>,
    /// The gateway died before it answered their deletes.
    in_doubt: Vec<Lease>,
    deleted: Vec<Lease>,
}

impl Ledger {
    /// `None` once the gateway has died.
    fn step(&mut self, gateway: SocketAddr, random: &mut fastrand::Rng) -> Option<()> {
        if self.living.len() < 8 {
            let (status, body) = try_call(gateway, &create_request("", ""))?;
            assert_eq!(status, 201);
            let text = |field: &str| body[field].as_str().unwrap().to_owned();
            self.living.push((Lease { id: text("id"), token: text("token") }, None));
        }
        let chosen = random.usize(..self.living.len());
        let (lease, instance) = &mut self.living[chosen];
        if instance.is_some() || random.u8(..25) == 0 {
            match try_call(gateway, &lease.request("GET", "/a"))? {
                (200, body) => {
                    assert_eq!(instance.get_or_insert(body["pid"].clone()), &body["pid"])
                }
                // Only a start that a crash cut short may count as a loss.
                (status, body) => assert!(
                    status == 410 && body["reason"] == "instance_lost" && instance.is_none(),
                    "{body}"
                ),
            }
        }
        if random.bool() {
            assert_eq!(try_call(gateway, &lease.change("PUT"))?.0, 200, "a create was lost");
            return Some(());
        }
        let (lease, _) = self.living.swap_remove(chosen);
        self.in_doubt.push(lease.clone());
        assert_eq!(try_call(gateway, &lease.change("DELETE"))?.0, 204);
        self.deleted.extend(self.in_doubt.pop());
        Some(())
    }
}

#[apply(both_drivers)]
fn kills_at_random_moments_lose_no_change_and_leak_no_process(io: Io) {
    let hook = Hook::new(|_| 200);
    let mut random = fastrand::Rng::with_seed(5);
    let mut ledgers = [(); 4].map(|()| Ledger::default());
    let mut gateway = Lessor::serve(io, "", &hook.key());
    for round in 0..12 {
        let (address, commits) = (gateway.address, "fngate_lease_commits_total");
        std::thread::scope(|scope| {
            for ledger in &mut ledgers {
                let mut random = random.fork();
                scope.spawn(move || while ledger.step(address, &mut random).is_some() {});
            }
            wait_until("some load", || gateway.metric(commits) > 10);
            let_pass(ms(random.u64(..250)));
            gateway.process.signal(Signal::KILL);
        });
        let sandbox = gateway.crash();
        if round % 3 == 0 {
            // This one dies while it recovers.
            let _killed_by_drop = Setup::within(io, sandbox.clone()).spawn();
            let_pass(ms(random.u64(..60)));
        }
        gateway = Lessor::within(io, sandbox);
        let mut client = gateway.connect();
        for ledger in &ledgers {
            for (lease, _) in &ledger.living {
                assert_eq!(
                    client.send(&lease.change("PUT")).reply().status(),
                    200,
                    "a create was lost"
                );
            }
            for lease in ledger.deleted.iter().rev().take(100) {
                assert_eq!(
                    client.send(&lease.change("PUT")).reply().status(),
                    404,
                    "a delete was lost"
                );
            }
        }
    }
    // The listing also has the leases whose creates were never answered.
    let listing = gateway.admin("/api/leases?limit=1000").json();
    let listed = listing["leases"].as_array().unwrap().iter();
    for id in listed.map(|lease| lease["id"].as_str().unwrap()) {
        assert!(ledgers.iter().flat_map(|it| &it.deleted).all(|it| it.id != id));
        let end = format!("DELETE /api/leases/{id} HTTP/1.1|Host: localhost||");
        Wire::connect(gateway.admin_address).send(&end).reply().ok();
    }
    gateway.wait_until_clean();
    assert!(!gateway.sandbox.events("start").is_empty());
    wait_for_value("the processes", vec![gateway.process], || gateway.sandbox.processes());
    assert_eq!(gateway.sandbox.path("state/scratch").read_dir().unwrap().count(), 0);
    let ended = hook.ended();
    for Ledger { living, in_doubt, deleted } in &ledgers {
        let mut leases = living.iter().map(|(lease, _)| lease).chain(in_doubt).chain(deleted);
        assert!(leases.all(|lease| ended.contains_key(&lease.id)), "a hook was never called");
    }
}
