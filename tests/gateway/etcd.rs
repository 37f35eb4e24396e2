//! The library's etcd layer against a real etcd.

use std::collections::BTreeSet;
use std::time::Duration;

use fngate::control::etcd::{Change, Etcd, EtcdError, Fence, KeyValue, Operation, Seen, Session};
use fngate::link::now;
use fngate::model::{EtcdAccess, EtcdTls, Secret, Tick};
use futures_util::{Stream, StreamExt};
use tokio::task::LocalSet;
use tokio::time::timeout;

use crate::support::etcd::{PASSWORD, Store};
use crate::support::*;

const TTL: Duration = Duration::from_secs(60);

/// Runs the layer's tasks only while a test awaits something.
struct Control(LocalSet, tokio::runtime::Runtime);

impl Control {
    fn new() -> Self {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        Self(LocalSet::new(), runtime.enable_all().build().unwrap())
    }

    #[track_caller]
    fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let limited = async { timeout(PATIENCE, work).await };
        self.0.block_on(&self.1, limited).expect("an end in time")
    }

    fn own(&self, etcd: &Etcd) -> (Session, Fence) {
        let session = self.run(Session::open(etcd, TTL)).unwrap();
        let claim = self.run(Fence::claim(etcd, &session, "owner", b"first"));
        (session, claim.unwrap().unwrap())
    }
}

fn access(store: &Store) -> EtcdAccess {
    EtcdAccess { endpoints: store.endpoints(), ..EtcdAccess::default() }
}

fn put(key: &str, value: &str) -> Vec<Operation> {
    vec![Operation::Put(key.into(), value.into())]
}

/// Follows the keys until they are `wanted`.
async fn see(watch: &mut (impl Stream<Item = Seen> + Unpin), wanted: &[&str]) {
    let key = |entry: &KeyValue| entry.key_str().unwrap().to_owned();
    let mut keys = BTreeSet::new();
    while !keys.iter().eq(wanted) {
        match watch.next().await.unwrap() {
            Seen::Listing => keys.clear(),
            Seen::Page(page) => keys.extend(page.iter().map(key)),
            Seen::Listed => {}
            Seen::Changes(changes) => changes.iter().for_each(|change| match change {
                Change::Put(entry) => _ = keys.insert(key(entry)),
                Change::Removed(entry) => _ = keys.remove(&key(entry)),
            }),
        }
    }
}

#[test]
fn batches_and_lists_pass_etcds_limits() {
    let (store, control) = (Store::start(1), Control::new());
    let etcd = Etcd::new(access(&store));
    let (_session, mut fence) = control.own(&etcd);
    store.put("newer", "");
    let small = (0..21_000).flat_map(|index| put(&format!("k/{index}"), ""));
    let large = (0..9).flat_map(|index| put(&format!("k/large{index}"), &"x".repeat(600_000)));
    let outdated = Operation::DeleteRevision("newer".into(), store.revision() - 1);
    let batch = [outdated].into_iter().chain(small).chain(large).collect();
    control.run(fence.commit(batch)).unwrap();
    assert!(store.get("newer").is_some());

    let (mut pages, mut count) = (etcd.list("k/"), 0);
    while let Some(page) = control.run(pages.next()).unwrap() {
        count += page.len();
        store.put("k/written after the list began", "");
    }
    assert_eq!(count, 21_009);
}

#[test]
fn a_batch_fits_an_etcd_whose_limits_are_lower() {
    let store = Store::with_flags("--max-txn-ops 20 --max-request-bytes 100000");
    let control = Control::new();
    let (_session, mut fence) = control.own(&Etcd::new(access(&store)));
    for (prefix, value) in [("small/", String::new()), ("large/", "x".repeat(16_000))] {
        let batch = (0..130).flat_map(|index| put(&format!("{prefix}{index}"), &value));
        control.run(fence.commit(batch.collect())).unwrap();
        assert_eq!(store.list(prefix).len(), 130);
    }
}

#[test]
fn large_values_are_read_whole_and_listed_in_pages_of_bounded_size() {
    let (store, control) = (Store::with_flags("--max-request-bytes 6000000"), Control::new());
    let etcd = Etcd::new(access(&store));
    store.put("huge", vec![b'x'; 5_000_000]);
    assert_eq!(control.run(etcd.get("huge")).unwrap().unwrap().value().len(), 5_000_000);

    let (_session, mut fence) = control.own(&etcd);
    let value = "x".repeat(16_000);
    for round in 0..13 {
        let batch = (0..50).flat_map(|index| put(&format!("k/{round}/{index}"), &value));
        control.run(fence.commit(batch.collect())).unwrap();
    }
    let (mut pages, mut count) = (etcd.list("k/"), 0);
    while let Some(page) = control.run(pages.next()).unwrap() {
        assert!(page.len() * value.len() <= 8 << 20, "{} keys", page.len());
        count += page.len();
    }
    assert_eq!(count, 650);
}

#[test]
fn a_full_store_says_what_to_do_and_is_not_left_for_another_member() {
    let (store, control) = (Store::start(1), Control::new());
    let (mut access, other) = (access(&store), store.members[0].new_relay());
    access.endpoints.push(other.address.to_string());
    other.cut();
    let (_session, mut fence) = control.own(&Etcd::new(access));
    store.set_full(true);
    for _ in 0..3 {
        let refusal = control.run(fence.commit(put("k", "v"))).unwrap_err().to_string();
        assert!(refusal.contains("alarm disarm"), "{refusal}");
    }
    store.set_full(false);
    control.run(fence.commit(put("k", "v"))).unwrap();
}

#[test]
fn a_password_is_no_obstacle_where_etcd_asks_for_none() {
    let (store, control) = (Store::start(1), Control::new());
    let login = Some(("root".into(), Secret::new(PASSWORD)));
    let etcd = Etcd::new(EtcdAccess { login, ..access(&store) });
    assert!(control.run(etcd.get("k")).unwrap().is_none());
}

#[test]
fn a_fence_has_one_holder_and_stops_the_one_before() {
    let (store, control) = (Store::start(1), Control::new());
    let etcd = Etcd::new(access(&store));
    let (first, mut fence) = control.own(&etcd);
    control.run(fence.commit(put("k", "first"))).unwrap();
    let second = control.run(Session::open(&etcd, TTL)).unwrap();
    let claim = || (control.run(Fence::claim(&etcd, &second, "owner", b"second"))).unwrap();
    assert_eq!(claim().err().unwrap().value(), b"first");

    control.run(first.close()).unwrap();
    assert!(claim().is_ok());
    let late = control.run(fence.commit(put("k", "late")));
    assert!(matches!(late, Err(EtcdError::Lost)), "{late:?}");
    assert_eq!(store.get("k").unwrap(), "first");
}

#[test]
fn a_write_that_timed_out_cannot_land_after_its_successor() {
    let (store, control) = (Store::start(1), Control::new());
    let (slow, detour) = (&store.members[0].relay, store.members[0].new_relay());
    let mut access = access(&store);
    access.endpoints.push(detour.address.to_string());
    let (_session, mut fence) = control.own(&Etcd::new(access));
    control.run(fence.commit(put("k", "first"))).unwrap();
    let claimed = store.call(async |etcd| etcd.get("owner", None).await);

    slow.stall();
    assert!(control.run(fence.commit(put("k", "late"))).is_err());
    control.run(fence.commit(put("k", "last"))).unwrap();
    slow.restore();
    let touched = store.call(async |etcd| etcd.get("owner", None).await);
    assert!(touched.kvs()[0].mod_revision() > claimed.kvs()[0].mod_revision());
    assert_eq!(store.get("k").unwrap(), "last");
}

#[test]
fn a_session_is_not_extended_while_cut_off_and_learns_of_its_end() {
    let (store, control) = (Store::start(1), Control::new());
    let (etcd, ttl) = (Etcd::new(access(&store)), Duration::from_secs(2));
    let session = control.run(Session::open(&etcd, ttl)).unwrap();
    let claim = control.run(Fence::claim(&etcd, &session, "owner", b""));
    assert!(claim.unwrap().is_ok());
    let mut validity = session.validity();
    control.run(validity.changed()).unwrap();

    store.members[0].relay.cut();
    wait_for_value("the owner", None, || store.get("owner"));
    assert!(*validity.borrow() <= now());
    store.members[0].relay.restore();
    control.run(validity.changed()).unwrap();
    assert_eq!(*validity.borrow(), Tick::ZERO);
}

#[test]
fn a_watch_lists_again_when_its_history_is_gone() {
    let (store, control) = (Store::start(1), Control::new());
    let mut watch = Etcd::new(access(&store)).follow("k/");
    store.put("k/a", "");
    control.run(see(&mut watch, &["k/a"]));
    store.put("k/b", "");
    control.run(see(&mut watch, &["k/b"]));

    store.members[0].relay.cut();
    store.delete_under("k/a");
    store.put("k/c", "");
    store.compact();
    store.members[0].relay.restore();
    control.run(see(&mut watch, &["k/b", "k/c"]));
}

/// A compaction removes a deletion at its very revision, and etcd does not tell a watch so.
#[test]
fn a_watch_misses_no_deletion_at_the_edge_of_a_compaction() {
    let (store, control) = (Store::start(1), Control::new());
    let mut watch = Etcd::new(access(&store)).follow("k/");
    store.put("k/a", "");
    store.put("k/b", "");
    control.run(see(&mut watch, &["k/a", "k/b"]));
    store.delete_under("k/a");
    store.compact();
    control.run(see(&mut watch, &["k/b"]));
}

#[test]
fn a_watch_and_a_list_begin_again_after_a_restore() {
    let (store, control) = (Store::start(1), Control::new());
    let etcd = Etcd::new(access(&store));
    let (_session, mut fence) = control.own(&etcd);
    let mut watch = etcd.follow("k/");
    store.put("k/a", "");
    control.run(see(&mut watch, &["k/a"]));
    store.back_up();
    // Nothing that the watch has seen is lost, only writes beside it.
    let batch = (0..600).flat_map(|index| put(&format!("other/{index}"), ""));
    control.run(fence.commit(batch.collect())).unwrap();
    let mut pages = etcd.list("other/");
    control.run(pages.next()).unwrap();

    store.restore();
    control.run(async { while !matches!(watch.next().await, Some(Seen::Listing)) {} });
    let interrupted = control.run(pages.next());
    assert!(matches!(interrupted, Err(EtcdError::Compacted)), "{interrupted:?}");
}

#[test]
fn a_watch_leaves_a_silent_member() {
    let (store, control) = (Store::start(3), Control::new());
    let mut watch = Etcd::new(access(&store)).follow("k/");
    for key in ["k/listed", "k/watched"] {
        store.put(key, "");
        control.run(see(&mut watch, &[key]));
    }
    store.members[0].relay.stall();
    store.put("k/elsewhere", "");
    control.run(see(&mut watch, &["k/elsewhere"]));
}

#[test]
fn tls_and_a_password_work_together_and_outlive_the_token() {
    let (store, control) = (Store::secured(), Control::new());
    let file = |name| store.folder.path(name);
    let with_password = |password| {
        Etcd::new(EtcdAccess {
            tls: Some(EtcdTls {
                authority: Some(file("ca.crt")),
                identity: Some((file("client.crt"), file("client.key"))),
            }),
            login: Some(("root".into(), Secret::new(password))),
            ..access(&store)
        })
    };
    let refusal = control.run(with_password("wrong").get("k")).unwrap_err();
    assert!(refusal.to_string().contains("password"), "{refusal}");

    let etcd = with_password(PASSWORD);
    assert!(control.run(etcd.get("k")).unwrap().is_none());
    store.put("k", "v");
    // A restart forgets every token.
    store.members[0].signal(Signal::KILL);
    store.members[0].restart();
    eventually("a read", || control.run(etcd.get("k")));
}
