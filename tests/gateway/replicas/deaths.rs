//! Replicas that die, stop, or lose touch.

use super::*;

#[test]
fn the_leases_of_a_dead_replica_are_adopted_as_they_are_stored() {
    let (store, hook) = (Store::start(1), Hook::new(|_| 200));
    let deaf_hook = Hook::new(|_| 500);
    let doomed = Replica::join(&store, &config("", &deaf_hook.key()));
    let heir = Replica::join(&store, &config("", &hook.key()));
    let [busy, idle, deleted] = [(); 3].map(|()| doomed.lease(""));
    let instance = heir.instance(&busy);
    assert_eq!(heir.delete(&deleted), 204);
    let written_at = || {
        let key = format!("{RECORDS}{}/{}", &idle.id[13..], idle.id);
        store.call(async |etcd| etcd.get(key.as_str(), None).await).kvs()[0].mod_revision()
    };
    let revision = written_at();
    let sandbox = doomed.crash();

    let reply = heir.send(&idle.change("PUT")).reply();
    reply.assert_failure(503, "gateway", "owner_unavailable");
    assert_eq!(heir.renew(&idle), 200);
    assert_eq!(written_at(), revision, "an adoption rewrites no lease");
    heir.expect_loss(&busy, instance);
    assert_eq!(heir.renew(&deleted), 404);
    wait_until("the hook", || hook.ended().contains_key(&deleted.id));

    assert!(instance.is_running());
    let returned = Replica::start(&store, Setup::within(IO, sandbox));
    instance.wait_until_dead();
    assert_eq!(returned.instance(&busy), heir.instance(&busy));
    assert_eq!(hook.ended().len(), 1);

    // Adopted partitions become vacant with their last lease.
    assert_eq!([returned.delete(&busy), returned.delete(&idle)], [204; 2]);
    heir.wait_for_metric("fngate_replica_vacant_partitions", 4096 - 4);
    assert_eq!([heir.renew(&busy), returned.renew(&idle)], [404; 2]);
}

#[test]
fn a_quick_restart_keeps_the_instances_and_a_stop_hands_the_leases_over() {
    let (store, config) = (Store::start(1), config("", ""));
    let heir = Replica::start(&store, Setup::new(IO, &config).flag("--etcd-session", "2s"));
    // No session of this length runs out during the test.
    let patient = |setup: Setup| Replica::start(&store, setup.flag("--etcd-session", "60s"));
    let first = patient(Setup::new(IO, &config));
    let lease = first.lease("");
    let instance = heir.instance(&lease);
    let second = patient(Setup::within(IO, first.crash()).flag("--workers", 3));
    assert_eq!(heir.instance(&lease), instance);
    second.process.signal(Signal::USR2);
    second.wait_for_log(&["SIGUSR2 is refused with --etcd"]);
    assert_eq!(heir.instance(&lease), instance);
    drop(second);
    heir.expect_loss(&lease, instance);
}

#[test]
fn a_replica_that_is_cut_off_decides_nothing_and_stops_what_was_adopted() {
    let (store, hook) = (Store::start(1), Hook::new(|_| 200));
    let config = config("", &hook.key());
    let [lonely, heir] = [(); 2].map(|()| Replica::join(&store, &config));
    let lease = lonely.lease("");
    let instance = lonely.instance(&lease);
    lonely.cut_off();
    heir.wait_for_metric("fngate_leases", 1);
    heir.expect_loss(&lease, instance);

    for method in ["PUT", "DELETE"] {
        let reply = lonely.send(&lease.change(method)).reply();
        reply.assert_failure(503, "gateway", "store_down");
    }
    assert_eq!(lonely.create("", "").status(), 503);
    assert_eq!(lonely.instance(&lease), instance, "warm calls go on");

    lonely.reconnect();
    instance.wait_until_reaped();
    assert_eq!(lonely.instance(&lease), heir.instance(&lease));
    assert_eq!(lonely.metric("fngate_leases"), 0);
    assert_eq!(lonely.metric("fngate_replica_losses_total"), 1);
    assert_eq!(heir.renew(&lonely.lease("")), 200);
    assert!(hook.ended().is_empty());
}

#[test]
fn a_scratch_folder_that_cannot_be_removed_does_not_keep_its_lease_from_coming_back() {
    let (store, config) = (Store::start(1), config("", ""));
    let start = || Replica::start(&store, Setup::new(IO, &config).flag("--etcd-session", "2s"));
    let (first, heir) = (start(), start());
    let lease = first.lease("");
    let instance = first.instance(&lease);
    let blockade = first.block_scratch_folders();
    first.cut_off();
    heir.wait_for_metric("fngate_leases", 1);
    first.reconnect();
    first.wait_for_log(&["cannot remove a scratch folder", &lease.id]);

    drop(heir);
    assert_eq!(first.renew(&lease), 200);
    drop(blockade);
    first.expect_loss(&lease, instance);
}
