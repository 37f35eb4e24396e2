//! Every loan that has not returned, and what the executor is owed when it does.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Action, Offer, Place};
use crate::admission::Slots;
use crate::fission::endpoints::Pod;
use crate::model::{ExecutorKind, Function, InstanceId, Tick};

/// Other providers count up from zero, so the ids never meet.
const FIRST_INSTANCE: u64 = 1 << 63;

/// Whether the broker made this loan.
pub fn is_broker_loan(instance: InstanceId) -> bool {
    instance.0 >= FIRST_INSTANCE
}

pub struct Ledger<T> {
    pub actions: VecDeque<Action<T>>,
    pub entries: HashMap<InstanceId, Entry>,
    /// What is to be tapped next time, by authority.
    pub taps: HashMap<Arc<str>, Arc<Function>>,
    pub untaps_under_way: usize,
    loans_made: u64,
}

pub struct Entry {
    pub function: Arc<Function>,
    pub place: Place,
    /// What taps name: the place itself, or the Service in front of it.
    pub tap: Arc<str>,
    /// Tells which of the function's pods it is, if one.
    pub pod: Option<Arc<Slots>>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The workers admit requests with it.
    Shared,
    /// It was shared, and lasts until the requests in flight have ended.
    Recalled,
    /// For one request, which the executor has not counted.
    Admitted,
    /// For one request, whose address the executor has just named.
    Named { since: Tick, owes_untap: bool },
}

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self {
            actions: VecDeque::new(),
            entries: HashMap::default(),
            taps: HashMap::default(),
            untaps_under_way: 0,
            loans_made: 0,
        }
    }
}

impl Entry {
    pub fn new(function: &Arc<Function>, place: Place, purpose: Purpose) -> Self {
        Self { function: function.clone(), tap: place.authority.clone(), place, pod: None, purpose }
    }

    /// Counts the loan as one of this pod's.
    pub fn on(self, pod: &mut Pod) -> Self {
        pod.loans += 1;
        let pod = Some(pod.slots.clone());
        Self { pod, ..self }
    }

    fn take_untap(&mut self) -> Option<(Arc<Function>, Arc<str>)> {
        let Purpose::Named { owes_untap, .. } = &mut self.purpose else {
            return None;
        };
        std::mem::take(owes_untap).then(|| (self.function.clone(), self.place.authority.clone()))
    }
}

impl<T> Ledger<T> {
    pub fn enter(&mut self, entry: Entry) -> Offer {
        let instance = InstanceId(FIRST_INSTANCE + self.loans_made);
        self.loans_made += 1;
        let is_limited = super::kind_of(&entry.function) == Some(ExecutorKind::Pool);
        let offer = Offer {
            function: entry.function.name.clone(),
            instance,
            place: entry.place.clone(),
            slots: entry.pod.clone().filter(|_| is_limited),
        };
        self.entries.insert(instance, entry);
        offer
    }

    pub fn share(&mut self, entry: Entry) -> InstanceId {
        let offer = self.enter(entry);
        let instance = offer.instance;
        self.actions.push_back(Action::Lend(offer));
        instance
    }

    /// Takes back the loan in `lent`, if there is one.
    pub fn recall(&mut self, lent: &mut Option<InstanceId>) {
        if let Some(instance) = lent.take()
            && let Some(entry) = self.entries.get_mut(&instance)
        {
            entry.purpose = Purpose::Recalled;
            let function = entry.function.name.clone();
            self.actions.push_back(Action::Recall(function, instance));
        }
    }

    /// Closes a loan's account.
    pub fn strike_off(&mut self, instance: InstanceId) -> Option<Entry> {
        let mut entry = self.entries.remove(&instance)?;
        if let Some((function, authority)) = entry.take_untap() {
            self.untap(function, authority);
        }
        if matches!(entry.purpose, Purpose::Admitted) {
            self.taps.insert(entry.tap.clone(), entry.function.clone());
        }
        Some(entry)
    }

    pub fn untap(&mut self, function: Arc<Function>, authority: Arc<str>) {
        self.untaps_under_way += 1;
        self.actions.push_back(Action::Untap(function, authority));
    }

    pub fn untap_all(&mut self) {
        let owed = Vec::from_iter(self.entries.values_mut().filter_map(Entry::take_untap));
        for (function, authority) in owed {
            self.untap(function, authority);
        }
    }
}
