//! A shard, a journal and chores against a store that fails, in a process that crashes. The five
//! promises are checked after each step. A failure prints the seed that replays it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Chore, Chores, Due, Journal, Refusal, Shard, Write};
use crate::model::Tick;

const TTL: Duration = Duration::from_millis(400);
/// Few, so that they are reused.
const KEYS: u8 = 6;
const CLEANUPS_AT_ONCE: usize = 2;

type Key = u8;
/// Counts the creates of a run, so it names one lease among those that had the same key.
type Generation = u32;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Stored {
    generation: Generation,
    ended: bool,
}

/// All that a crash loses.
struct Process {
    shard: Shard<Key, Generation>,
    journal: Journal<Key, Stored>,
    chores: Chores<(Key, Generation)>,
    batch: Option<Arc<[Write<Key, Stored>]>>,
    cleanups: Vec<Chore<(Key, Generation)>>,
    holds: Vec<(Key, Generation)>,
    /// Keys whose record is being removed after a clean-up.
    cleaned: BTreeSet<Key>,
}

/// What the client of one acknowledged lease has been told, and has done.
#[derive(Debug)]
struct Client {
    key: Key,
    promised: Tick,
    asked_to_delete: bool,
    told_ended: bool,
}

struct World {
    random: fastrand::Rng,
    now: Tick,
    process: Process,
    disk: BTreeMap<Key, Stored>,
    generations: Generation,
    clients: BTreeMap<Generation, Client>,
    cleaned: BTreeSet<Generation>,
    faults: bool,
}

impl Process {
    fn start(disk: &BTreeMap<Key, Stored>, now: Tick) -> Self {
        let mut process = Self {
            shard: Shard::default(),
            journal: Journal::new(3),
            chores: Chores::new(CLEANUPS_AT_ONCE),
            batch: None,
            cleanups: Vec::new(),
            holds: Vec::new(),
            cleaned: BTreeSet::new(),
        };
        for (&key, stored) in disk {
            process.shard.restore(key, TTL, stored.generation, now + TTL);
            if stored.ended {
                process.shard.end(&key, now).unwrap();
                process.shard.committed(&key, now);
                process.chores.push((key, stored.generation), now);
            }
        }
        process
    }

    fn generation(&self, key: Key) -> Option<Generation> {
        self.shard.get(&key).map(|lease| lease.value)
    }

    fn store_end(&mut self, key: Key) -> Generation {
        let generation = self.generation(key).unwrap();
        self.journal.push(Write::Update(key, Stored { generation, ended: true }));
        generation
    }
}

impl World {
    fn step(&mut self) {
        let key = self.random.u8(..KEYS);
        match self.random.u8(..100) {
            0..12 => self.create(key),
            12..32 => self.renew(key),
            32..35 => self.delete(key),
            35..38 => self.hold(key),
            38..43 => self.release(),
            43 => self.crash(),
            44 => self.pause(),
            45..47 => self.resume(),
            _ => self.work(),
        }
        self.check();
    }

    fn work(&mut self) {
        match self.random.u8(..6) {
            0 => self.now = self.now + Duration::from_millis(self.random.u64(..150)),
            1 => self.expire(),
            2 | 3 => self.commit(),
            _ => self.clean(),
        }
    }

    fn fails(&mut self) -> bool {
        self.faults && self.random.u8(..4) == 0
    }

    fn client(&mut self, key: Key) -> Option<&mut Client> {
        self.clients.get_mut(&self.process.generation(key)?)
    }

    fn create(&mut self, key: Key) {
        self.generations += 1;
        let generation = self.generations;
        if self.process.shard.create(key, TTL, generation, self.now).is_ok() {
            self.process.journal.push(Write::Create(key, Stored { generation, ended: false }));
        }
    }

    fn renew(&mut self, key: Key) {
        let (now, journal) = (self.now, format!("{:?}", self.process.journal));
        match self.process.shard.renew(&key, now) {
            Ok(deadline) => {
                assert!(deadline >= now + TTL);
                self.promise(key, deadline);
            }
            Err(Refusal::Ended) => {
                let clients = self.clients.values_mut();
                clients.filter(|it| it.key == key).for_each(|it| it.told_ended = true);
            }
            Err(_) => {}
        }
        assert_eq!(format!("{:?}", self.process.journal), journal, "5: a renewal wrote");
    }

    fn promise(&mut self, key: Key, deadline: Tick) {
        if let Some(client) = self.client(key) {
            assert!(!client.told_ended, "2: an ended lease came back");
            client.promised = client.promised.max(deadline);
        }
    }

    fn promise_all_a_full_ttl(&mut self) {
        let living = self.process.shard.living(self.now);
        for key in living.map(|(lease, _)| lease.key).collect::<Vec<_>>() {
            self.promise(key, self.now + TTL);
        }
    }

    fn delete(&mut self, key: Key) {
        if self.process.shard.end(&key, self.now).is_ok() {
            self.process.store_end(key);
            self.client(key).into_iter().for_each(|it| it.asked_to_delete = true);
        }
    }

    fn hold(&mut self, key: Key) {
        if self.process.shard.hold(&key, self.now).is_ok() {
            self.process.holds.extend(self.process.generation(key).map(|it| (key, it)));
        }
    }

    fn release(&mut self) {
        if let Some((key, generation)) = self.process.holds.pop()
            && self.process.generation(key) == Some(generation)
        {
            self.process.shard.release(&key, self.now);
            if self.process.shard.check(&key, self.now).is_ok() {
                self.promise(key, self.now + TTL);
            }
        }
    }

    fn pause(&mut self) {
        self.process.shard.authorize(self.now, self.now);
    }

    fn resume(&mut self) {
        let was_paused = self.process.shard.is_paused(self.now);
        self.process.shard.authorize(Tick::NEVER, self.now);
        if was_paused {
            self.promise_all_a_full_ttl();
        }
    }

    fn crash(&mut self) {
        if let Some(batch) = self.process.batch.take().filter(|_| self.random.bool()) {
            self.store(&batch);
        }
        self.now = self.now + Duration::from_millis(self.random.u64(..1000));
        self.process = Process::start(&self.disk, self.now);
        self.promise_all_a_full_ttl();
    }

    fn expire(&mut self) {
        if let Some(Due::Expired(key)) = self.process.shard.poll_due(self.now) {
            let (now, generation) = (self.now, self.process.store_end(key));
            assert!(!self.process.holds.contains(&(key, generation)), "1: expired in use");
            assert!(self.client(key).is_none_or(|it| it.promised <= now), "1: expired early");
        }
    }

    fn store(&mut self, batch: &[Write<Key, Stored>]) {
        let keys: BTreeSet<_> = batch.iter().map(Write::key).collect();
        assert_eq!(keys.len(), batch.len());
        for write in batch {
            match *write {
                Write::Create(key, stored) => {
                    assert_eq!(self.disk.insert(key, stored), None, "4: two leases under one key");
                }
                Write::Update(key, stored) => _ = self.disk.insert(key, stored),
                Write::Forget(key) => _ = self.disk.remove(&key),
            }
        }
    }

    fn commit(&mut self) {
        let now = self.now;
        let Some(batch) = self.process.batch.take() else {
            self.process.batch = self.process.journal.poll_batch(now);
            return;
        };
        let fails = self.fails();
        if !fails || self.random.bool() {
            self.store(&batch);
        }
        if fails {
            let given_up = self.process.journal.failed(now);
            return given_up.iter().for_each(|key| self.process.shard.forget(key));
        }
        for write in self.process.journal.committed().iter() {
            match *write {
                Write::Create(key, Stored { generation, .. }) => {
                    let promised = self.process.shard.committed(&key, now).unwrap();
                    let client =
                        Client { key, promised, asked_to_delete: false, told_ended: false };
                    self.clients.insert(generation, client);
                }
                Write::Update(key, Stored { generation, .. }) => {
                    self.process.shard.committed(&key, now);
                    self.process.chores.push((key, generation), now);
                    self.client(key).into_iter().for_each(|it| it.told_ended = true);
                }
                Write::Forget(key) if self.process.cleaned.remove(&key) => {
                    self.process.shard.forget(&key);
                }
                Write::Forget(_) => {}
            }
        }
    }

    fn clean(&mut self) {
        if self.random.bool() {
            return self.process.cleanups.extend(self.process.chores.poll(self.now));
        }
        let Some(chore) = self.process.cleanups.pop() else {
            return;
        };
        if self.fails() {
            return self.process.chores.failed(chore, self.now);
        }
        let (key, generation) = self.process.chores.done(chore);
        let stored = self.disk.get(&key).copied();
        assert_eq!(stored, Some(Stored { generation, ended: true }), "2: cleaned before its end");
        self.cleaned.insert(generation);
        self.process.cleaned.insert(key);
        self.process.journal.push(Write::Forget(key));
    }

    fn check(&self) {
        assert!(self.process.cleanups.len() <= CLEANUPS_AT_ONCE);
        for (&generation, client) in &self.clients {
            let stored = self.disk.get(&client.key).filter(|it| it.generation == generation);
            let is_stored_alive = stored.is_some_and(|it| !it.ended);
            let is_served = self.process.generation(client.key) == Some(generation)
                && self.process.shard.check(&client.key, self.now).is_ok();
            if self.now < client.promised && !client.asked_to_delete {
                assert!(is_served, "1: {client:?} is refused early");
                assert!(is_stored_alive, "2: {client:?} would not survive a crash");
            }
            if client.told_ended {
                assert!(!is_stored_alive, "2: {client:?} would come back");
            }
            assert!(!is_served || is_stored_alive, "4: {client:?} both lives and has ended");
            let is_cleaned = self.cleaned.contains(&generation);
            assert!(stored.is_some() || is_cleaned, "3: {client:?} is forgotten, not cleaned");
        }
    }
}

/// Returns how many leases were acknowledged.
fn run(seed: u64) -> usize {
    let disk = BTreeMap::new();
    let mut world = World {
        random: fastrand::Rng::with_seed(seed),
        now: Tick::ZERO,
        process: Process::start(&disk, Tick::ZERO),
        disk,
        generations: 0,
        clients: BTreeMap::new(),
        cleaned: BTreeSet::new(),
        faults: true,
    };
    (0..1500).for_each(|_| world.step());

    // The clients leave and the faults end. Nothing may remain.
    world.faults = false;
    world.resume();
    while !world.process.holds.is_empty() {
        world.release();
    }
    (0..5000).for_each(|_| world.work());
    world.check();
    assert_eq!(world.disk, BTreeMap::new(), "3: never cleaned");
    assert!((0..KEYS).all(|key| world.process.generation(key).is_none()));
    world.clients.len()
}

#[test]
fn the_five_promises_hold_through_crashes_and_store_failures() {
    let acknowledged = (0..150).map(|seed| {
        std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("replay with run({seed})"))
    });
    assert!(acknowledged.sum::<usize>() > 1000, "the runs did too little");
}
