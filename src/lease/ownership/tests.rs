use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::model::{Place, Secret, Tick};

const PERIOD: Duration = Duration::from_secs(5);

fn at(seconds: u64) -> Tick {
    Tick::from_micros(seconds * 1_000_000)
}

fn replica(number: u16, workers: usize) -> Standing {
    let peer = ([127, 0, 0, 1], number).into();
    Standing::new(number.to_string(), number.into(), peer, workers)
}

fn names(replicas: &[&Standing]) -> BTreeSet<ReplicaId> {
    replicas.iter().map(|it| it.id.clone()).collect()
}

/// Makes rounds until the replica is content with the table. Returns what it has lost.
fn settle(
    it: &mut Standing,
    table: &mut Table,
    present: Option<&BTreeSet<ReplicaId>>,
) -> Partitions {
    let lost = it.lost(table);
    it.give_up(&lost);
    let mut random = Rng::with_seed(u64::from(it.run) + table.generation);
    for _ in 0..3 {
        let Some(proposal) = it.propose(table, &Partitions::new(), present, &mut random) else {
            it.accept(table.clone(), at(0), PERIOD);
            it.hold(it.due());
            return lost;
        };
        *table = Table::decode(&proposal.table.encode()).unwrap();
        assert!(it.lost(table).is_empty());
    }
    panic!("it is never content with {table:?}");
}

fn places(viewer: &Standing, owner: &Standing) -> Vec<Place> {
    let placement = viewer.placement(&names(&[viewer, owner]), Secret::default());
    owner.held().iter().map(|it| placement.of(*it)).collect()
}

#[test]
fn newcomers_take_one_partition_for_each_worker_until_none_is_left() {
    let (mut table, mut first) = (Table::default(), replica(0, 3));
    settle(&mut first, &mut table, None);
    let mut others: Vec<_> = (1..=5).map(|number| replica(number, 1024)).collect();
    for other in &mut others {
        settle(other, &mut table, None);
    }
    assert!(settle(&mut first, &mut table, None).is_empty());
    let counts: Vec<_> = others.iter().map(|it| it.held().len()).collect();
    assert_eq!((first.held().len(), &counts[..]), (3, &[1024, 1024, 1024, 1021, 0][..]));
    let late = others[4].placement(&names(&[&first]), Secret::default());
    assert_eq!(late.overflow, late.of(*first.held().first().unwrap()));
}

#[test]
fn an_absent_replica_is_shared_out_and_finds_that_out() {
    let mut table = Table::default();
    let [mut a, mut b, mut dead] = [1, 2, 3].map(|number| replica(number, 4));
    for it in [&mut a, &mut b, &mut dead] {
        settle(it, &mut table, None);
    }
    let (present, had) = (names(&[&a, &b]), dead.held().clone());
    settle(&mut a, &mut table, Some(&present));
    settle(&mut b, &mut table, Some(&present));
    assert_eq!([a.adopted().count(), b.adopted().count()], [2, 2]);

    // Even if they have become vacant again meanwhile.
    let emptied = a.adopted().collect();
    a.give_up(&emptied);
    table = a.propose(&table, &emptied, None, &mut Rng::new()).unwrap().table;
    assert_eq!(table.taken().count(), 10);
    assert_eq!(settle(&mut dead, &mut table, None), had);
}

#[test]
fn a_store_that_has_lost_writes_takes_nothing_from_anybody() {
    for is_emptied in [true, false] {
        let mut table = Table::default();
        let [mut a, mut dead, mut b] = [1, 2, 3].map(|number| replica(number, 2));
        settle(&mut a, &mut table, None);
        settle(&mut dead, &mut table, None);
        let backup = table.clone();
        let present = names(&[&a, &b]);
        settle(&mut b, &mut table, None);
        settle(&mut a, &mut table, Some(&present));
        settle(&mut b, &mut table, None);
        let before = [a.held().clone(), b.held().clone()];

        table = if is_emptied { Table::default() } else { backup };
        assert!(settle(&mut a, &mut table, None).is_empty());
        assert!(matches!(places(&a, &b)[..], [Place::Peer(_), Place::Peer(_), Place::Peer(_)]));
        assert!(settle(&mut b, &mut table, None).is_empty());
        settle(&mut a, &mut table, Some(&present));
        assert_eq!([a.held().clone(), b.held().clone()], before);
    }
}

#[test]
fn no_two_present_replicas_ever_hold_one_partition() {
    let (mut random, mut table) = (Rng::with_seed(7), Table::default());
    let mut replicas: Vec<_> = (0..5).map(|number| replica(number, 2)).collect();
    let mut present = BTreeSet::new();
    for step in 0..300 {
        let number = random.usize(..replicas.len());
        let it = &mut replicas[number];
        match random.u8(..6) {
            0 => _ = present.remove(&it.id),
            1 => {
                *it = replica(number as u16, random.usize(1..4));
                it.run = 100 + step;
            }
            adopts => {
                settle(it, &mut table, (adopts > 3).then_some(&present));
                present.insert(it.id.clone());
            }
        }
        let authorized = replicas.iter().filter(|it| present.contains(&it.id));
        let held: Vec<_> = authorized.flat_map(Standing::held).collect();
        assert_eq!(held.iter().collect::<BTreeSet<_>>().len(), held.len(), "step {step}");
    }
}

#[test]
fn adoption_waits_one_period_after_any_outage() {
    let mut calm = Calm::new(PERIOD);
    let mut allowed_at = |second| {
        calm.note(at(second) + PERIOD, at(second));
        calm.allows_adoption(at(second))
    };
    assert_eq!((10..20).find(|it| allowed_at(*it)), Some(15));
    assert!(allowed_at(17), "one keep-alive may be missed");
    assert_eq!((21..30).find(|it| allowed_at(*it)), Some(26));
    assert!(!calm.allows_adoption(at(29)), "an outage may be under way");
}

#[test]
fn the_stored_form_is_fixed_and_checked() {
    let stored = r#"{"version":1,"epoch":5,"generation":2,"replicas":{"a":{"run":1,"epoch":5,"peer":"10.0.0.1:8891","partitions":[7,4095]}}}"#;
    assert_eq!(Table::decode(stored.as_bytes()).unwrap().encode(), stored.as_bytes());
    let shared = stored
        .replace("{\"a\"", r#"{"b":{"run":1,"epoch":5,"peer":"10.0.0.2:1","partitions":[7]},"a""#);
    for damaged in [&shared, &stored.replace("4095", "4096"), &stored[..40], ""] {
        let refusal = Table::decode(damaged.as_bytes());
        assert!(matches!(refusal, Err(BadTable::Damaged(_))), "{damaged}");
    }
    assert_eq!(Table::decode(br#"{"version":2}"#), Err(BadTable::Version(2)));
}

#[test]
fn a_backup_gives_nothing_back_to_a_former_owner() {
    let mut table = Table::default();
    let [mut a, mut b] = [1, 2].map(|number| replica(number, 2));
    settle(&mut a, &mut table, None);
    settle(&mut b, &mut table, None);
    let backup = table.clone();
    let present = names(&[&b]);
    settle(&mut b, &mut table, Some(&present));
    assert_eq!(settle(&mut a, &mut table, None).len(), 2);
    settle(&mut b, &mut table, None);

    table = backup;
    assert!(settle(&mut a, &mut table, None).is_empty());
    assert!(settle(&mut b, &mut table, None).is_empty());
    assert_eq!((a.held().len(), b.held().len()), (2, 4));
}
