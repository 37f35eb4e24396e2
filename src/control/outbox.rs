//! The changes on their way to the workers. All that one event causes goes in one batch, so that
//! no request sees half of it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::admission::Slots;
use crate::link::{Change, Loan, Reporter, Workers};
use crate::model::{Address, FunctionName, InstanceId};
use crate::scaling::InstanceIds;

pub struct Outbox {
    pub ids: InstanceIds,
    workers: Workers,
    reporter: Reporter,
    changes: Vec<Change>,
    newest_loans: HashMap<FunctionName, u64>,
}

impl Outbox {
    pub fn new(workers: Workers, reporter: Reporter) -> Self {
        Self {
            ids: InstanceIds::default(),
            workers,
            reporter,
            changes: Vec::new(),
            newest_loans: HashMap::new(),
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
        let loan = Loan::new(
            function.clone(),
            instance,
            address,
            slots,
            self.reporter.clone(),
        );
        self.newest_loans.insert(function, loan.serial);
        self.push(Change::AddInstance(loan));
    }

    /// Whether a worker that has had the loan `serial` has had all of this function's.
    pub fn is_newest_loan(&self, function: &str, serial: u64) -> bool {
        self.newest_loans
            .get(function)
            .is_none_or(|&newest| serial >= newest)
    }

    pub fn flush(&mut self) {
        if !self.changes.is_empty() {
            self.workers.apply(std::mem::take(&mut self.changes));
        }
    }
}
