use super::Outcome::*;
use super::Progress::*;
use super::Verb::*;
use super::*;

const TTL: Duration = Duration::from_secs(300);

fn at(seconds: u64) -> Tick {
    Tick::ZERO + Duration::from_secs(seconds)
}

fn call(verb: Verb) -> Call {
    let (id, origin) = ("a".into(), Origin::Caller(None));
    Call { verb, id, origin }
}

fn event(verb: Verb, revision: i64, deadline: Tick) -> Call {
    let origin = Origin::Event { revision, deadline };
    Call { origin, ..call(verb) }
}

fn store(ledger: &mut Ledger, now: Tick) {
    while ledger.poll_batch(now).is_some() {
        ledger.committed(10, now);
    }
}

fn expires(ledger: &mut Ledger, now: Tick) -> bool {
    std::iter::from_fn(|| ledger.poll_expiry(now)).any(|due| due != Due::Refiled)
}

/// Holds the lease `a`, stored at revision 10 and due at 300.
fn with_a() -> Ledger {
    let mut ledger = Ledger::new(TTL, 1);
    assert_eq!(ledger.decide(&call(NewLease), at(0)), Storing(Created));
    store(&mut ledger, at(0));
    ledger
}

#[test]
fn only_a_keep_alive_renews_and_it_writes_nothing() {
    let mut ledger = with_a();
    assert_eq!(ledger.decide(&call(KeepAlive), at(100)), Done(Renewed));
    assert_eq!(ledger.decide(&call(NewLease), at(200)), Done(Existed));
    assert!(ledger.is_all_stored());
    assert!(!expires(&mut ledger, at(399)));
    assert!(expires(&mut ledger, at(400)));
}

#[test]
fn a_kill_follows_the_stored_end_and_precedes_the_next_generation() {
    let (mut ledger, now) = (with_a(), at(300));
    assert!(expires(&mut ledger, now));
    assert_eq!(ledger.decide(&call(KeepAlive), now), Blocked(StoreDown));
    assert!(ledger.poll_kill(now).is_none());

    store(&mut ledger, now);
    assert_eq!(ledger.decide(&call(KeepAlive), now), Done(Unknown));
    let kill = ledger.poll_kill(now).unwrap();
    ledger.kill_failed(kill, now);
    assert_eq!(ledger.decide(&call(NewLease), now), Blocked(KillPending));

    let kill = ledger.poll_kill(at(301)).unwrap();
    ledger.killed(kill);
    assert_eq!(ledger.decide(&call(NewLease), at(301)), Storing(Created));
}

#[test]
fn an_old_event_neither_shortens_nor_ends_a_lease() {
    let mut ledger = with_a();
    ledger.decide(&call(KeepAlive), at(200));
    for old in [event(KeepAlive, 11, at(0)), event(DelLease, 9, at(0))] {
        assert!(matches!(ledger.decide(&old, at(201)), Done(_)));
    }
    assert!(!expires(&mut ledger, at(499)));
    let newer = event(DelLease, 11, at(0));
    assert_eq!(ledger.decide(&newer, at(499)), Storing(Deleted));
}

#[test]
fn a_lease_that_a_keep_alive_event_creates_has_the_time_that_was_left() {
    let mut ledger = Ledger::new(TTL, 1);
    ledger.decide(&event(KeepAlive, 1, at(20)), at(0));
    store(&mut ledger, at(1));
    assert!(!expires(&mut ledger, at(19)));
    assert!(expires(&mut ledger, at(20)));
}

#[test]
fn a_create_that_is_not_stored_leaves_nothing() {
    let mut ledger = Ledger::new(TTL, 1);
    ledger.decide(&call(NewLease), at(0));
    ledger.poll_batch(at(0));
    assert_eq!(ledger.failed(at(0)), ["a".into()]);
    assert!(!ledger.is_healthy(at(0)));
    assert_eq!(ledger.decide(&call(KeepAlive), at(0)), Done(Unknown));
    assert_eq!(ledger.decide(&call(NewLease), at(0)), Storing(Created));
}

#[test]
fn without_authority_nothing_is_decided_or_killed() {
    let mut ledger = with_a();
    ledger.decide(&call(DelLease), at(1));
    store(&mut ledger, at(1));
    ledger.authorize(at(2), at(1));
    assert_eq!(ledger.decide(&call(KeepAlive), at(2)), Done(StoreDown));
    assert!(ledger.poll_kill(at(2)).is_none());
    ledger.authorize(at(9), at(3));
    assert!(ledger.poll_kill(at(3)).is_some());
}

#[test]
fn storing_a_lease_again_does_not_pass_for_storing_its_end() {
    let mut ledger = with_a();
    assert_eq!(ledger.mend(HashMap::default(), at(1)), 1);
    ledger.decide(&call(DelLease), at(1));
    ledger.poll_batch(at(1));
    assert_eq!(ledger.committed(11, at(1)), []);
    assert!(ledger.poll_kill(at(1)).is_none());
}

#[test]
fn an_end_that_is_stored_again_kills_once_and_leaves_the_next_generation_alone() {
    let (mut ledger, now) = (with_a(), at(1));
    ledger.decide(&call(DelLease), now);
    store(&mut ledger, now);
    assert_eq!(ledger.mend(HashMap::default(), now), 1);
    let kill = ledger.poll_kill(now).unwrap();
    ledger.killed(kill);
    assert_eq!(ledger.decide(&call(NewLease), now), Storing(Created));
    ledger.poll_batch(now);
    assert_eq!(ledger.committed(11, now), []);
    assert_eq!(ledger.decide(&call(KeepAlive), now), Blocked(StoreDown));
    store(&mut ledger, now);
    assert_eq!((ledger.leases(), ledger.pending_kills()), (1, 0));
}

#[test]
fn a_store_that_agrees_is_not_written_to() {
    let stored = [("a".into(), Record { generation: Some(9), ..Record::default() })];
    assert_eq!(with_a().mend(stored.into_iter().collect(), at(1)), 0);
}

#[test]
fn events_count_after_the_revision_has_gone_back() {
    let mut ledger = with_a();
    let renewal = event(KeepAlive, 1, at(500));
    assert_eq!(ledger.decide(&renewal, at(200)), Done(Renewed));
    assert!(!expires(&mut ledger, at(499)));
    ledger.rewind();
    let deletion = event(DelLease, 2, at(0));
    assert_eq!(ledger.decide(&deletion, at(499)), Storing(Deleted));
}
