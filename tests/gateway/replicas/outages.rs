//! An etcd that stalls, forgets, compacts or falls silent.

use std::thread;

use super::*;

const TTL: &str = r#"{"ttl":"5s"}"#;

/// Pauses the store for three TTLs under 100 leases. `meanwhile` acts on it before the replicas
/// reach it again.
fn stall(meanwhile: impl Fn(&Store)) {
    let (store, hook) = (Store::start(1), Hook::new(|_| 200));
    let config = config("", &hook.key());
    let replicas = [(); 2].map(|()| Replica::join(&store, &config));
    let leases: Vec<_> = replicas.iter().flat_map(|it| it.many_leases(50, TTL)).collect();
    let (leaver, stayers) = leases.split_first().unwrap();
    let (has_left, is_over) = (AtomicBool::new(false), AtomicBool::new(false));
    thread::scope(|threads| {
        threads.spawn(|| {
            let mut clients = replicas.each_ref().map(|it| it.connect());
            while !is_over.load(Ordering::Relaxed) {
                for lease in &leases[usize::from(has_left.load(Ordering::Relaxed))..] {
                    let reply = clients[fastrand::usize(..2)].send(&lease.change("PUT")).reply();
                    assert!(matches!(reply.status(), 200 | 503), "{}", reply.text());
                }
                let_pass(ms(500));
            }
        });
        let _stops_the_renewals = Raise(&is_over);
        let warm = || [0, 98].map(|it| Process::behind(replicas[0].call(&stayers[it], "/a")));
        let (instances, left) = (warm(), replicas[1].instance(leaver));

        store.members[0].signal(Signal::STOP);
        for second in 0..15 {
            has_left.store(second > 2, Ordering::Relaxed);
            assert_eq!(warm(), instances);
            let_pass(ms(1000));
        }
        assert_eq!(replicas[0].send(&stayers[0].change("PUT")).reply().status(), 503);
        assert!(left.is_running() && hook.ended().is_empty(), "expiry pauses");
        replicas.iter().for_each(Replica::cut_off);
        store.members[0].signal(Signal::CONT);
        meanwhile(&store);
        replicas.iter().for_each(Replica::reconnect);

        left.wait_until_reaped();
        wait_for_value("the records", 99, || store.list(RECORDS).len());
        stayers.iter().for_each(|it| assert_eq!(replicas[1].renew(it), 200));
        assert_eq!(warm(), instances);
        assert_eq!(hook.ended(), [(leaver.id.clone(), "expired".to_owned())].into());
    });
}

#[test]
fn a_stalled_store_costs_no_renewing_client_its_lease_even_if_it_loses_every_key() {
    thread::scope(|threads| {
        threads.spawn(|| stall(|_| {}));
        stall(|store| store.delete_under("/"));
    });
}

#[test]
fn a_record_that_goes_missing_is_written_again_and_a_damaged_one_is_left_alone() {
    let store = Store::start(1);
    let first = Replica::start(&store, Setup::new(IO, &config("", "")).flag("--workers", 1));
    let lease = first.lease("");
    let records = store.list(RECORDS);
    store.delete_under(RECORDS);
    wait_for_value("the records", records, || store.list(RECORDS));

    let damaged = unknown_lease(u16::from_str_radix(&lease.id[13..], 16).unwrap());
    let key = format!("{RECORDS}{}/{}", &lease.id[13..], damaged.id);
    store.put(&key, "\x01 no record");
    let second = Replica::start(&store, Setup::within(IO, first.crash()));
    second.wait_for_log(&["skipped", &key, "damaged"]);
    assert_eq!([second.renew(&lease), second.renew(&damaged)], [200, 404]);
    assert!(store.get(&key).is_some());
}

/// The table and the number of records stay the same, so only the revision tells of the restore.
#[test]
fn a_store_that_was_restored_from_a_backup_is_mended() {
    let store = Store::start(1);
    let setup = Setup::new(IO, &config("", "")).flag("--workers", 1);
    let replica = Replica::start(&store, setup.flag("--etcd-session", "60s"));
    let deleted = replica.lease("");
    store.back_up();
    let created = replica.lease("");
    assert_eq!(replica.delete(&deleted), 204);
    wait_for_value("the records", 1, || store.list(RECORDS).len());
    let records = store.list(RECORDS);

    store.restore();
    wait_for_value("the records", records, || store.list(RECORDS));
    replica.wait_for_metric("fngate_replica_repairs_total", 2);
    let setup = Setup::within(IO, replica.crash());
    let restarted = Replica::start(&store, setup);
    assert_eq!([restarted.renew(&created), restarted.renew(&deleted)], [200, 404]);
}

#[test]
fn a_full_store_takes_no_new_lease_and_ends_none() {
    let store = Store::start(1);
    let setup = Setup::new(IO, &config("", "")).flag("--etcd-session", "60s");
    let replica = Replica::start(&store, setup);
    let lease = replica.lease("");
    store.set_full(true);
    replica.create("", "").assert_failure(503, "gateway", "store_down");
    replica.wait_for_log(&["database space exceeded", "alarm disarm"]);
    assert_eq!(replica.renew(&lease), 200);
    store.set_full(false);
    replica.lease("");
    assert_eq!(store.list(RECORDS).len(), 2);
}

#[test]
fn a_replica_catches_up_on_history_that_is_gone() {
    let (store, config) = (Store::start(1), config("", ""));
    let start =
        |session| Replica::start(&store, Setup::new(IO, &config).flag("--etcd-session", session));
    let [watcher, a, b] = ["60s", "5s", "2s"].map(start);
    let (of_a, of_b) = (a.lease(""), b.lease(""));
    let instance = watcher.instance(&of_b);
    assert_eq!(watcher.renew(&of_a), 200);

    watcher.cut_off();
    drop(a);
    wait_for_value("the shares", 2, || table(&store)["replicas"].as_object().unwrap().len());
    let c = start("5s");
    let of_c = c.lease("");
    store.compact();
    // It cannot know that nobody owns this lease.
    assert_eq!(watcher.send(&of_c.change("PUT")).reply().status(), 503);
    assert_eq!(Process::behind(watcher.call(&of_b, "/a")), instance);

    watcher.reconnect();
    wait_until("the newcomer", || {
        assert_eq!(Process::behind(watcher.call(&of_b, "/a")), instance);
        watcher.send(&of_c.change("PUT")).reply().status() == 200
    });
    assert_eq!(watcher.renew(&of_a), 200);
    watcher.wait_for_metric("fngate_etcd_watch_staleness_seconds", 0);
}

#[test]
fn a_replica_leaves_a_silent_member() {
    let (store, config) = (Store::start(3), config("", ""));
    let watcher = Replica::join(&store, &config);
    let lease = watcher.lease("");
    let staleness = || watcher.metric("fngate_etcd_watch_staleness_seconds");
    watcher.links[0].stall();
    let newcomer = Replica::join(&store, &config);
    wait_until("the view go stale", || staleness() >= 3);
    watcher.wait_for_metric("fngate_replicas", 2);
    assert_eq!(watcher.renew(&newcomer.lease("")), 200);
    wait_for_value("the staleness", 0, staleness);
    assert_eq!(newcomer.renew(&lease), 200);
    assert_eq!(watcher.metric("fngate_replica_losses_total"), 0);
}
