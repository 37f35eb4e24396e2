//! The changes on their way to the workers. All that one event causes goes in one batch, so that
//! no request sees half of it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::admission::{Claimant, Released, Slots};
use crate::link::{Change, Loan, Order, PeerOrder, Reporter, Workers};
use crate::model::{Address, FunctionName, InstanceId};
use crate::scaling::InstanceIds;

/// An instance that a gateway's workers can still reach, as it tells its successor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outstanding {
    function: FunctionName,
    address: Address,
    /// How many of its slots they have taken.
    permits: u32,
}

/// An instance with loans that have not returned.
struct Lent {
    function: FunctionName,
    address: Address,
    slots: Option<Arc<Slots>>,
    loans: u32,
}

/// An instance that a predecessor can still reach.
#[derive(Default)]
struct Borrowed {
    permits: u32,
    /// Once they have been claimed here too.
    slots: Option<Arc<Slots>>,
    /// If it is a local one.
    instance: Option<InstanceId>,
}

pub struct Outbox {
    pub ids: InstanceIds,
    workers: Workers,
    reporter: Reporter,
    changes: Vec<Change>,
    newest_loans: HashMap<FunctionName, u64>,
    lent: HashMap<InstanceId, Lent>,
    borrowed: HashMap<(FunctionName, Address), Borrowed>,
}

impl Outbox {
    pub fn new(workers: Workers, reporter: Reporter) -> Self {
        Self {
            ids: InstanceIds::default(),
            workers,
            reporter,
            changes: Vec::new(),
            newest_loans: HashMap::new(),
            lent: HashMap::new(),
            borrowed: HashMap::new(),
        }
    }

    pub fn workers(&self) -> &Workers {
        &self.workers
    }

    pub fn push(&mut self, change: Change) {
        if let Change::RemoveFunction(function) = &change {
            self.newest_loans.remove(function);
        }
        self.changes.push(change);
    }

    pub fn lend(
        &mut self,
        function: FunctionName,
        instance: InstanceId,
        address: Address,
        slots: Option<Arc<Slots>>,
    ) {
        if let Some(borrowed) = self.borrowed.get_mut(&(function.clone(), address.clone()))
            && let (None, Some(slots)) = (&borrowed.slots, &slots)
        {
            let claims = (0..borrowed.permits).filter(|_| slots.claim(Claimant::Waiter));
            (borrowed.permits, borrowed.slots) = (claims.count() as u32, Some(slots.clone()));
        }
        let loans = self.lent.get(&instance).map_or(0, |it| it.loans) + 1;
        let lent = Lent {
            function: function.clone(),
            address: address.clone(),
            slots: slots.clone(),
            loans,
        };
        self.lent.insert(instance, lent);
        let loan = Loan::new(function.clone(), instance, address, slots, self.reporter.clone());
        self.newest_loans.insert(function, loan.serial);
        self.push(Change::AddInstance(loan));
    }

    pub fn note_return(&mut self, instance: InstanceId) {
        if let Some(lent) = self.lent.get_mut(&instance) {
            lent.loans -= 1;
            if lent.loans == 0 {
                self.lent.remove(&instance);
            }
        }
    }

    /// From now on, what is [`outstanding`](Self::outstanding) only shrinks.
    pub fn recall_all(&mut self) {
        for (instance, lent) in &self.lent {
            lent.slots.iter().for_each(|slots| slots.close());
            self.changes.push(Change::RemoveInstance(lent.function.clone(), *instance));
        }
    }

    pub fn outstanding(&self) -> Vec<Outstanding> {
        let describe = |lent: &Lent| Outstanding {
            function: lent.function.clone(),
            address: lent.address.clone(),
            permits: lent.slots.as_ref().map_or(0, |slots| slots.in_flight()),
        };
        self.lent.values().map(describe).collect()
    }

    /// Notes what a predecessor holds. Call it before anything is lent.
    pub fn inherit(&mut self, loans: Vec<Outstanding>) {
        for Outstanding { function, address, permits } in loans {
            self.borrowed.entry((function, address)).or_default().permits += permits;
        }
    }

    /// Whether a predecessor holds a loan of this local instance.
    pub fn borrow(
        &mut self,
        function: &FunctionName,
        address: &Address,
        instance: InstanceId,
    ) -> bool {
        let borrowed = self.borrowed.get_mut(&(function.clone(), address.clone()));
        borrowed.map(|it| it.instance = Some(instance)).is_some()
    }

    /// The predecessor holds only these now. Returns the local instances that it has let go.
    pub fn update_borrowed(&mut self, loans: Vec<Outstanding>) -> Vec<(FunctionName, InstanceId)> {
        let mut before = std::mem::take(&mut self.borrowed);
        self.inherit(loans);
        let mut returned = Vec::new();
        for (key, mut borrowed) in before.drain() {
            let (function, still) = (key.0.clone(), self.borrowed.get_mut(&key));
            let permits = still.as_ref().map_or(0, |it| it.permits.min(borrowed.permits));
            for _ in permits..std::mem::replace(&mut borrowed.permits, permits) {
                if borrowed.slots.as_ref().is_some_and(|it| it.release() == Released::ToWaiters) {
                    self.workers.tell(|| Order::Peer(PeerOrder::SlotFreed(function.clone())));
                }
            }
            match still {
                Some(still) => *still = borrowed,
                None => returned.extend(borrowed.instance.map(|instance| (function, instance))),
            }
        }
        returned
    }

    /// Whether a worker that has had the loan `serial` has had all of this function's.
    pub fn is_newest_loan(&self, function: &str, serial: u64) -> bool {
        self.newest_loans.get(function).is_none_or(|&newest| serial >= newest)
    }

    pub fn flush(&mut self) {
        if !self.changes.is_empty() {
            self.workers.apply(std::mem::take(&mut self.changes));
        }
    }
}
