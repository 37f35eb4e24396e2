//! Crashes, standbys, and an etcd that stalls, forgets or goes silent.

use super::*;

#[test]
fn leases_and_pending_kills_survive_a_crash() {
    let platform = Platform::new();
    let manager = platform.manager(json!({}));
    let create = |number| manager.begin_operation("", "NewLease", &format!("job-{number}"));
    for mut call in (0..300).map(create).collect::<Vec<_>>() {
        assert_eq!(call.reply().ok().json()["code"], 6030);
    }
    platform.refuse_kills(true);
    manager.delete("job-0");
    wait_until("a second attempt", || platform.attempts() > 1);
    manager.crash();

    let manager = platform.manager(json!({}));
    assert!((1..300).all(|number| manager.has(&format!("job-{number}"))));
    assert!(!manager.has("job-0"));
    let mut hasty = manager.begin_operation("Fngate-Timeout: 50ms|", "NewLease", "job-0");
    assert_eq!(hasty.reply().status(), 503);

    platform.refuse_kills(false);
    eventually("the next generation", || {
        let reply = manager.operate("NewLease", "job-0");
        (reply.status() == 200).then_some(()).ok_or(reply)
    });
    assert_eq!(platform.killed(), ["job-0"]);
    assert!(manager.has("job-0"));
}

#[test]
fn a_standby_forwards_and_takes_over_from_an_owner_that_hangs() {
    let platform = Platform::new();
    let (first, second) = (platform.manager(json!({})), platform.manager(json!({})));
    second.create("a");
    second.create("b");
    assert!(first.has("a") && second.health() == 200);
    assert_eq!(second.metric("fngate_yuanrong_owner"), 0);

    first.process.signal(Signal::STOP);
    second.wait_for_metric("fngate_yuanrong_owner", 1);
    second.delete("b");
    let mut held = first.begin_operation("", "KeepAlive", "b");
    first.process.signal(Signal::CONT);
    assert_eq!(held.reply().json()["code"], 6031);
    first.wait_for_log(&["standing by"]);
    assert!(first.has("a") && !first.has("b"));

    drop(second);
    assert!(first.has("a"));
    assert_eq!(platform.killed(), ["b"]);
}

#[test]
fn a_successor_takes_over_the_listener_and_the_leases() {
    let platform = Platform::new();
    let manager = platform.manager(json!({}));
    manager.create("a");
    manager.process.signal(Signal::USR2);
    wait_until("the successor own the leases", || {
        assert!(manager.has("a"));
        manager.log().matches("now the owner").count() == 2
    });
    manager.process.wait_until_dead();
    assert!(manager.has("a"));
    let successor = manager.sandbox.read_lines("state/lock");
    Process(successor.trim().parse().unwrap()).signal(Signal::TERM);
}

#[test]
fn an_owner_that_was_replaced_unseen_drops_what_it_remembers() {
    let platform = Platform::new();
    let link = platform.store.members[0].new_relay();
    let first = platform.manager(json!({"routerEtcd": {"servers": link.address}}));
    first.create("a");
    link.cut();
    assert_eq!(first.operate("NewLease", "unstored").status(), 503);
    let second = platform.manager(json!({}));
    wait_for_value("the health", 503, || first.health());
    second.wait_for_metric("fngate_yuanrong_owner", 1);
    second.delete("a");
    drop(second);

    link.restore();
    wait_for_value("the health", 200, || first.health());
    assert!(!first.has("a") && !first.has("unstored"));
}

/// Pauses etcd until the session has lapsed and every deadline has passed.
fn outlast_a_stall(afterwards: impl FnOnce(&Store)) {
    const TTL: std::time::Duration = ms(5000);
    let platform = Platform::new();
    let manager = platform.manager(json!({"leaseTtl": "5s"}));
    let ids: Vec<_> = (0..20).map(|number| format!("job-{number:02}")).collect();
    let ids: Vec<_> = ids.iter().map(String::as_str).collect();
    let renew_all = || {
        for id in &ids {
            let reply = manager.operate("KeepAlive", id);
            assert!(reply.status() == 503 || reply.json()["code"] == 6030);
        }
    };
    ids.iter().for_each(|id| manager.create(id));
    manager.create("left");

    platform.store.members[0].relay.stall();
    wait_until("a refusal", || {
        renew_all();
        manager.health() == 503
    });
    let refusal = manager.begin("PUT /client/v1/lease", "", b"\x0a\x01x").reply();
    assert!(refusal.ok().body.starts_with(b"\x08\xbd\x17"), "not 3005");
    let_pass(TTL + ms(500));
    assert_eq!(platform.attempts(), 0);
    afterwards(&platform.store);

    platform.store.members[0].relay.restore();
    wait_until("a kill", || {
        renew_all();
        platform.attempts() > 0
    });
    assert_eq!(platform.killed(), ["left"]);
    wait_until("the records", || {
        renew_all();
        platform.store.list(RECORDS).len() == ids.len()
    });
}

#[test]
fn a_stalled_store_ends_no_lease_whose_client_keeps_trying() {
    outlast_a_stall(|_| ());
}

#[test]
fn nor_does_a_store_that_loses_every_record() {
    outlast_a_stall(|store| store.delete_under("/"));
}

#[test]
fn a_pending_kill_outlasts_the_loss_of_every_key_and_then_of_the_owner() {
    let platform = Platform::new();
    let manager = platform.manager(json!({}));
    manager.create("live");
    platform.refuse_kills(true);
    manager.delete("ended");
    platform.store.delete_under("/");
    platform.wait_for_records(&["ended", "live"]);
    assert_eq!(manager.metric("fngate_yuanrong_pending_kills"), 1);
    manager.crash();

    // Spares the wait for its session to expire.
    platform.store.delete_under("/fngate/yuanrong/owner");
    platform.refuse_kills(false);
    let _manager = platform.manager(json!({}));
    platform.wait_for_killed(&["ended"]);
    platform.wait_for_records(&["live"]);
}

#[test]
fn the_owner_mends_a_store_that_was_restored_from_a_backup() {
    let platform = Platform::new();
    let manager = platform.manager(json!({}));
    ["gone", "ending", "kept"].iter().for_each(|id| manager.create(id));
    platform.store.back_up();
    manager.delete("gone");
    platform.wait_for_records(&["ending", "kept"]);
    platform.refuse_kills(true);
    manager.delete("ending");
    (0..20).for_each(|_| platform.store.put("raises the revision", ""));
    manager.create("new");

    platform.store.restore();
    platform.wait_for_records(&["ending", "kept", "new"]);
    let ending = || platform.store.get(&format!("{RECORDS}ending")).unwrap();
    wait_until("the stored end", || ending().contains("ended"));
    // Its revision is lower than that at which the lease began.
    platform.emit("DelLease", "new", 0);
    platform.refuse_kills(false);
    platform.wait_for_records(&["kept"]);
    assert_eq!(platform.killed(), ["ending", "gone", "new"]);
}

#[test]
fn a_full_store_ends_no_lease() {
    let platform = Platform::new();
    let manager = platform.manager(json!({"leaseTtl": "8s"}));
    manager.create("a");
    platform.store.set_full(true);
    let_pass(ms(8500));
    assert_eq!(manager.health(), 503);

    platform.store.set_full(false);
    wait_for_value("the health", 200, || manager.health());
    assert!(manager.has("a"));
    assert_eq!(platform.attempts(), 0);
}

#[test]
fn events_are_found_after_their_history_is_gone() {
    let platform = Platform::new();
    let manager = platform.manager(json!({}));
    platform.emit("NewLease", "a", 0);
    platform.emit("NewLease", "b", 0);
    platform.wait_until_events_are_handled();

    platform.store.members[0].relay.cut();
    platform.emit("DelLease", "a", 0);
    platform.emit("NewLease", "c", 0);
    platform.store.compact();
    platform.store.members[0].relay.restore();
    platform.wait_for_records(&["b", "c"]);
    assert!(manager.has("b") && manager.has("c"));
    assert_eq!(platform.killed(), ["a"]);
}

#[test]
fn a_silent_member_is_left_and_the_staleness_shows() {
    let platform = Platform::on(Store::start(3));
    let manager = platform.manager(json!({}));
    platform.emit("NewLease", "a", 0);
    platform.wait_until_events_are_handled();
    let staleness = || manager.metric("fngate_etcd_watch_staleness_seconds prefix=/sn/lease/");

    platform.store.members[0].relay.stall();
    platform.emit("NewLease", "b", 0);
    wait_until("a stale view", || staleness() >= 3);
    platform.wait_for_records(&["a", "b"]);
    wait_until("a fresh view", || staleness() < 3);
}
