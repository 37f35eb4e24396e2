//! A broker with its actions sorted into what workers and the executor would have seen of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::admission::Claimant;
use crate::fission::executor_api::Question;
use crate::model::Refusal;

pub const SHARED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Rig {
    pub broker: Broker<u32>,
    pub now: Tick,
    pub lent: BTreeMap<InstanceId, Offer>,
    /// Their loans have not returned.
    pub recalled: Vec<InstanceId>,
    pub answers: BTreeMap<u32, Result<Offer, Refusal>>,
    pub calls: BTreeMap<CallId, (Question, Arc<Function>)>,
    pub given_up: BTreeSet<CallId>,
    pub untaps: Vec<(Arc<Function>, Arc<str>)>,
    tickets: u32,
}

impl Rig {
    pub fn new(endpoint_lb: bool) -> Self {
        Self {
            broker: Broker::new(Policy {
                endpoint_lb,
                shared_lookup_timeout: SHARED_LOOKUP_TIMEOUT,
            }),
            now: Tick::ZERO,
            lent: BTreeMap::new(),
            recalled: Vec::new(),
            answers: BTreeMap::new(),
            calls: BTreeMap::new(),
            given_up: BTreeSet::new(),
            untaps: Vec::new(),
            tickets: 0,
        }
    }

    pub fn act<R>(&mut self, event: impl FnOnce(&mut Broker<u32>, Tick) -> R) -> R {
        let result = event(&mut self.broker, self.now);
        while let Some(action) = self.broker.poll_action() {
            match action {
                Action::Lend(offer) => assert!(self.lent.insert(offer.instance, offer).is_none()),
                Action::Recall(_, instance) => {
                    self.recalled.extend(self.lent.remove(&instance).map(|it| it.instance))
                }
                Action::Answer(ticket, answer) => {
                    assert!(self.answers.insert(ticket, answer).is_none())
                }
                Action::Ask { call, question, function, .. } => {
                    _ = self.calls.insert(call, (question, function))
                }
                Action::GiveUp(call) => _ = self.given_up.insert(call),
                Action::Untap(function, authority) => self.untaps.push((function, authority)),
                Action::Doubt(_) => {}
            }
        }
        result
    }

    pub fn pass(&mut self, span: Duration) {
        self.now = self.now + span;
        self.act(|broker, now| broker.advance(now));
    }

    pub fn lookup(&mut self, function: &str) -> u32 {
        self.tickets += 1;
        let ticket = self.tickets;
        self.act(|broker, now| broker.lookup(&function.into(), ticket, String::new(), now));
        ticket
    }

    pub fn answer(&mut self, call: CallId, outcome: Outcome) {
        self.calls.remove(&call).unwrap();
        self.act(|broker, now| broker.answered(call, outcome, now));
    }

    /// What a worker does for a request that finds room on a lent pod.
    pub fn claim(&self, function: &str) -> Option<Arc<crate::admission::Slots>> {
        self.lent
            .values()
            .filter(|it| &*it.function == function)
            .filter_map(|offer| offer.slots.clone())
            .find(|slots| slots.claim(Claimant::Newcomer))
    }

    /// Ends the request that got this ticket's answer.
    pub fn finish(&mut self, ticket: u32) {
        if let Ok(offer) = self.answers.remove(&ticket).unwrap() {
            offer.slots.inspect(|slots| _ = slots.release());
            self.act(|broker, now| broker.returned(offer.instance, now));
        }
    }
}
