//! Random histories of functions, slices, requests and an unreliable executor.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use http::StatusCode;

use super::fixtures::{Shape, function, pod, slice};
use super::lookups::MAX_CALLS_PER_FUNCTION;
use super::rig::Rig;
use super::*;
use crate::admission::{Claimant, Slots};
use crate::fission::executor_api::{CallError, Question, untap_body};
use crate::model::Failure;

const FUNCTIONS: [&str; 2] = ["f", "g"];

struct World {
    rig: Rig,
    random: Rng,
    /// The executor's own count of busy slots, by the untap that frees one.
    busy: BTreeMap<String, u32>,
    waiting: BTreeSet<u32>,
    /// Requests that workers admitted by themselves.
    warm: Vec<Arc<Slots>>,
    every_pod: Vec<Arc<Slots>>,
    edits: u64,
    grants: usize,
}

impl World {
    fn step(&mut self) {
        let (rig, random) = (&mut self.rig, &mut self.random);
        let name = FUNCTIONS[random.usize(..FUNCTIONS.len())];
        let answered = rig.answers.values().flatten().map(|offer| offer.instance);
        let loan = random.choice(Vec::from_iter(answered.chain(rig.lent.keys().copied())));
        match random.u8(..32) {
            0 | 1 => self.redefine(name),
            2 if random.bool() => rig.act(|broker, now| broker.remove(&name.into(), now)),
            2 => rig.act(|broker, now| broker.start_indexing(now)),
            3..6 => {
                let pods = Vec::from_iter((1..4).filter(|_| random.bool()));
                let slice = slice(name, &pods).filter(|_| random.u8(..4) > 0);
                let slice_name = random.u8(..3).to_string().into();
                rig.act(|broker, now| broker.set_slice(slice_name, slice, now));
            }
            6..16 => match rig.claim(name) {
                Some(slots) => self.warm.push(slots),
                None => _ = self.waiting.insert(rig.lookup(name)),
            },
            // An answer may cross this, and is then dropped like that of a finished request.
            16 => {
                if let Some(&ticket) = random.choice(&self.waiting) {
                    self.waiting.remove(&ticket);
                    rig.act(|broker, now| broker.abandon(ticket, now));
                }
            }
            17..22 => self.end_a_call(),
            22..27 => self.end_a_request(),
            27 => _ = loan.map(|it| rig.act(|broker, now| broker.unreachable(it, now))),
            28 => _ = loan.map(|it| rig.act(|broker, now| broker.timed_out(it, now))),
            29 => self.return_a_recalled_loan(),
            30 => _ = rig.act(|broker, now| broker.tap(loan.as_slice(), now)),
            _ => rig.pass(Duration::from_millis(1 << random.u8(..17))),
        }
        self.keep_accounts();
    }

    fn redefine(&mut self, name: &str) {
        use ExecutorKind::*;
        self.edits += 1;
        let shape = Shape {
            kind: [Pool, Pool, StrictPool, Deployment][self.random.usize(..4)],
            requests_per_pod: self.random.u32(1..4),
            generation: self.edits / 3,
            resource_version: self.edits,
            timeout_seconds: self.random.u64(..3) * 20,
        };
        self.rig.act(|broker, now| broker.put(function(name, shape), now));
    }

    fn end_a_call(&mut self) {
        let Some((&call, (question, function))) = self.random.choice(&self.rig.calls) else {
            return;
        };
        let place = Place::from(pod(self.random.u8(1..6)));
        let outcome = match self.random.usize(..12) {
            0 => Outcome::Empty,
            1 => Outcome::Unusable(place.authority.clone(), Failure::DialFailed.into()),
            kind @ 2..5 => Outcome::Failed(CallError::Refused {
                status: StatusCode::from_u16([404, 429, 500][kind - 2]).unwrap(),
                text: String::new(),
                retry_after: None,
            }),
            _ => Outcome::Found(place.clone()),
        };
        let is_granted = matches!(outcome, Outcome::Found(_) | Outcome::Unusable(..));
        if is_granted && *question != Question::Service {
            let untap = untap_body(function, &place.authority);
            *self.busy.entry(untap).or_default() += 1;
            self.grants += 1;
        }
        self.rig.answer(call, outcome);
    }

    fn end_a_request(&mut self) {
        if self.random.bool() {
            self.warm.pop().inspect(|slots| _ = slots.release());
        } else if let Some(&ticket) = self.random.choice(self.rig.answers.keys()) {
            self.rig.finish(ticket);
        }
    }

    fn return_a_recalled_loan(&mut self) {
        if let Some(instance) = self.rig.recalled.pop() {
            self.rig.act(|broker, now| broker.returned(instance, now));
        }
    }

    fn keep_accounts(&mut self) {
        let rig = &mut self.rig;
        for (function, authority) in std::mem::take(&mut rig.untaps) {
            let busy = self.busy.entry(untap_body(&function, &authority));
            let count = busy.or_default();
            *count = count.checked_sub(1).expect("an untap with no grant");
            rig.broker.untapped();
        }
        self.waiting.retain(|it| !rig.answers.contains_key(it));
        let offers = rig.answers.values().flatten().chain(rig.lent.values());
        for slots in offers.filter_map(|offer| offer.slots.as_ref()) {
            if !self.every_pod.iter().any(|it| Arc::ptr_eq(it, slots)) {
                self.every_pod.push(slots.clone());
            }
        }
        assert_eq!(rig.broker.waiters.len(), self.waiting.len());
        assert!(rig.calls.len() <= FUNCTIONS.len() * MAX_CALLS_PER_FUNCTION);
        for offer in rig.lent.values() {
            assert!(rig.broker.functions.contains_key(&offer.function));
        }
    }

    /// Lets everything end, and checks that nothing is left over.
    fn wind_down(&mut self) {
        if self.random.bool() {
            self.rig.act(|broker, now| broker.close(now));
        }
        while !(self.rig.calls.is_empty() && self.rig.answers.is_empty() && self.warm.is_empty()) {
            self.end_a_call();
            self.keep_accounts();
            self.end_a_request();
            self.keep_accounts();
        }
        self.keep_accounts();
        assert!(self.waiting.is_empty(), "a request got no answer");
        assert!(self.busy.values().all(|&it| it == 0), "a slot has leaked");
        for slots in &self.every_pod {
            assert_eq!(slots.load_if_open(Claimant::Newcomer), Some(0));
        }
        for name in FUNCTIONS {
            self.rig.act(|broker, now| broker.remove(&name.into(), now));
        }
        while !self.rig.recalled.is_empty() {
            self.return_a_recalled_loan();
        }
        self.rig.pass(Duration::from_secs(60));
        let broker = &self.rig.broker;
        assert!(broker.is_square() && broker.next_deadline().is_none());
        assert!(broker.backends.is_empty() && broker.ledger.entries.is_empty());
    }
}

#[test]
fn every_grant_gets_exactly_one_untap_with_its_own_metadata() {
    let mut grants = 0;
    for seed in 0..100 {
        println!("seed {seed}");
        let mut world = World {
            rig: Rig::new(seed % 2 == 0),
            random: Rng::with_seed(seed),
            busy: BTreeMap::new(),
            waiting: BTreeSet::new(),
            warm: Vec::new(),
            every_pod: Vec::new(),
            edits: 0,
            grants: 0,
        };
        (0..400).for_each(|_| world.step());
        world.wind_down();
        grants += world.grants;
    }
    assert!(grants > 1500, "only {grants} grants were made");
}
