//! Three replicas on three members, under load and random faults. `CHAOS_SEED` repeats a run's
//! faults, and `CHAOS_FAULTS` makes it longer.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::history::{self, Event, Seen};
use super::*;
use crate::leases::{create_request, try_call_within};

const CLIENTS: u64 = 6;
const LEASES_PER_CLIENT: usize = 6;
const SHORT_TTL: Duration = Duration::from_secs(2);
/// Longer than any run, so such a lease must survive every fault.
const LONG_TTL: Duration = Duration::from_secs(3600);
const SESSION: &str = "2s";
/// How long a fault lasts, in milliseconds: from well within a session to past an adoption.
const FAULT_MILLIS: std::ops::Range<u64> = 1000..5000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillReplica,
    PauseReplica,
    CutOffReplica,
    KillMember,
    PauseMember,
    SilenceMember,
}

#[derive(Default)]
struct Run {
    addresses: Mutex<Vec<SocketAddr>>,
    events: Mutex<BTreeMap<String, Vec<Event>>>,
    is_over: AtomicBool,
}

struct Held {
    lease: Lease,
    ttl: Duration,
    /// Few have one, because processes are costly.
    has_instance: bool,
}

impl Run {
    fn note(&self, id: &str, seen: Seen, sent: Instant) {
        let received = Instant::now();
        let mut events = self.events.lock().unwrap();
        let events = events.entry(id.to_owned()).or_default();
        events.push(Event { seen, sent, received });
    }

    fn call(&self, request: &str, random: &mut Rng) -> Option<(u16, Value)> {
        let address = self.addresses.lock().unwrap()[random.usize(..3)];
        try_call_within(address, request, ms(500))
    }

    fn create(&self, has_instance: bool, random: &mut Rng) -> Option<Held> {
        let ttl = if has_instance || random.u8(..4) == 0 { LONG_TTL } else { SHORT_TTL };
        let (sent, body) = (Instant::now(), format!(r#"{{"ttl":"{}s"}}"#, ttl.as_secs()));
        let (status, reply) = self.call(&create_request("", &body), random)?;
        assert!(matches!(status, 201 | 503), "{status} {reply}");
        let [id, token] = ["id", "token"].map(|it| reply[it].as_str().map(str::to_owned));
        let lease = Lease { id: id?, token: token? };
        self.note(&lease.id, Seen::Granted, sent);
        Some(Held { lease, ttl, has_instance })
    }

    fn attempt(&self, lease: &Lease, method: &str, random: &mut Rng) {
        let sent = Instant::now();
        if method == "DELETE" {
            self.note(&lease.id, Seen::AskedToEnd, sent);
        }
        let request = match method {
            "GET" => lease.request(method, "/a"),
            _ => lease.change(method),
        };
        let (status, reply) = self.call(&request, random).unwrap_or((503, Value::Null));
        let seen = match (method, status, reply["reason"].as_str()) {
            ("PUT", 200, _) => Seen::Granted,
            ("GET", 200, _) => Seen::Served { pid: reply["pid"].as_u64().unwrap() },
            ("DELETE", 204, _) | (.., Some("lease_ended")) => Seen::Ended,
            ("GET", 410, Some("instance_lost")) => Seen::ToldOfLoss,
            ("GET", 502..=504, _) => Seen::Unanswered,
            (_, 503, _) => return,
            _ => panic!("{method} got {status} {reply}"),
        };
        self.note(&lease.id, seen, sent);
    }

    /// Returns every lease that it has had. It goes on trying some that have ended.
    fn be_a_client(&self, mut random: Rng) -> Vec<Held> {
        let (mut held, mut dropped) = (Vec::<Held>::new(), Vec::new());
        while !self.is_over.load(Ordering::Relaxed) {
            let_pass(ms(40));
            if held.len() < LEASES_PER_CLIENT {
                let has_instance = !held.iter().any(|it| it.has_instance);
                held.extend(self.create(has_instance, &mut random));
            }
            let Some(index) = random.choice(0..held.len()) else {
                continue;
            };
            let Held { lease, has_instance, .. } = &held[index];
            match random.u8(..20) {
                ..12 if *has_instance => self.attempt(lease, "GET", &mut random),
                ..2 => self.attempt(lease, "DELETE", &mut random),
                2..5 => dropped.push(held.swap_remove(index)),
                5..8 if !dropped.is_empty() => {
                    let Held { lease, .. } = &dropped[random.usize(..dropped.len())];
                    self.attempt(lease, "PUT", &mut random);
                }
                _ => self.attempt(lease, "PUT", &mut random),
            }
        }
        held.into_iter().chain(dropped).collect()
    }
}

fn inflict(
    fault: Fault,
    target: usize,
    span: Duration,
    store: &Store,
    replicas: &mut Vec<Replica>,
) {
    let (member, replica) = (&store.members[target], &replicas[target]);
    match fault {
        Fault::KillReplica => {
            let sandbox = replicas.remove(target).crash();
            let_pass(span);
            let setup = Setup::within(IO, sandbox).flag("--etcd-session", SESSION);
            return replicas.insert(target, Replica::start(store, setup));
        }
        Fault::PauseReplica => replica.process.signal(Signal::STOP),
        Fault::CutOffReplica => replica.links.iter().for_each(Relay::stall),
        Fault::KillMember => member.signal(Signal::KILL),
        Fault::PauseMember => member.signal(Signal::STOP),
        Fault::SilenceMember => replicas.iter().for_each(|it| it.links[target].stall()),
    }
    let_pass(span);
    match fault {
        Fault::KillMember => member.restart(),
        _ => member.signal(Signal::CONT),
    }
    replica.process.signal(Signal::CONT);
    replicas.iter().for_each(Replica::reconnect);
}

#[test]
fn the_five_promises_hold_under_random_faults() {
    let setting = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().unwrap());
    let seed = setting("CHAOS_SEED").unwrap_or(1);
    let (store, run, mut random) =
        (Store::start(3), Arc::new(Run::default()), Rng::with_seed(seed));
    let hooked = run.clone();
    let hook = Hook::new(move |call| {
        let expired = call["reason"] == "expired";
        hooked.note(call["id"].as_str().unwrap(), Seen::Hooked { expired }, Instant::now());
        200
    });
    let setup = || Setup::new(IO, &config("", &hook.key())).flag("--etcd-session", SESSION);
    let mut replicas: Vec<_> = (0..3).map(|_| Replica::start(&store, setup())).collect();
    let announce = |replicas: &[Replica]| {
        *run.addresses.lock().unwrap() = replicas.iter().map(|it| it.address).collect();
    };
    announce(&replicas);
    let leases: Vec<_> = thread::scope(|threads| {
        let (run, stop) = (&*run, Raise(&run.is_over));
        let spawn = |_| {
            let random = random.fork();
            threads.spawn(move || run.be_a_client(random))
        };
        let clients: Vec<_> = (0..CLIENTS).map(spawn).collect();
        use Fault::*;
        let mut faults =
            [KillReplica, PauseReplica, CutOffReplica, KillMember, PauseMember, SilenceMember];
        random.shuffle(&mut faults);
        for &fault in faults.iter().cycle().take(setting("CHAOS_FAULTS").unwrap_or(6) as usize) {
            let (target, span) = (random.usize(..3), ms(random.u64(FAULT_MILLIS)));
            let_pass(ms(random.u64(..1000)));
            println!("seed {seed}: {fault:?} {target} for {span:?}");
            inflict(fault, target, span, &store, &mut replicas);
            announce(&replicas);
        }
        drop(stop);
        clients.into_iter().flat_map(|it| it.join().unwrap()).collect()
    });

    // Whatever was granted for long and not deleted is still there, through any replica.
    for (index, Held { lease, .. }) in leases.iter().filter(|it| it.ttl == LONG_TTL).enumerate() {
        let (replica, sent) = (&replicas[index % 3], Instant::now());
        let seen = if replica.renew(lease) == 200 { Seen::Granted } else { Seen::Ended };
        run.note(&lease.id, seen, sent);
        run.note(&lease.id, Seen::AskedToEnd, Instant::now());
        assert_eq!(replica.delete(lease), 204);
    }
    // No client knows the token of a create whose answer it missed.
    wait_until("every record go", || {
        for replica in &replicas {
            let listing = replica.admin("/api/leases").json();
            let long = listing["leases"].as_array().unwrap().iter();
            for unknown in long.filter(|it| it["ttlMs"] == LONG_TTL.as_millis() as u64) {
                let admin = replica.admin_address.to_string();
                let id = unknown["id"].as_str().unwrap();
                replica.sandbox.fngate(&["leases", "end", id, "--admin", &admin]);
            }
        }
        store.list(RECORDS).is_empty()
    });
    for replica in &replicas {
        replica.wait_until_clean();
        wait_for_value("the processes", vec![replica.process], || replica.sandbox.processes());
    }
    let events = run.events.lock().unwrap().clone();
    for Held { lease, ttl, .. } in &leases {
        let (events, id) = (&events[&lease.id], &lease.id);
        assert_eq!(history::check(events, *ttl), Ok(()), "seed {seed}, lease {id}: {events:#?}");
    }
    let count = |seen| events.values().flatten().filter(|it| it.seen == seen).count();
    let counts = [Seen::Granted, Seen::Ended, Seen::ToldOfLoss].map(count);
    println!("{} leases; granted, ended, told of a loss: {counts:?}", leases.len());
    assert!(counts[0] > leases.len() && counts[1] > 0, "the load was too thin");

    let lease = replicas[0].lease("");
    wait_until("renewals that write nothing", || {
        let revision = store.revision();
        replicas.iter().for_each(|it| assert_eq!(it.renew(&lease), 200));
        store.revision() == revision
    });
}
