//! One worker's view of a function: its definition, its instances, and the choice among them.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::Worker;
use super::instance::Instance;
use super::queue::Waiters;
use crate::admission::Claimant;
use crate::fission::sticky::StickyKey;
use crate::link::{FunctionStats, Loan};
use crate::model::{Failure, Function, InstanceId, Provider, Tick};

pub struct LiveFunction {
    pub worker: &'static Worker,
    definition: RefCell<Arc<Function>>,
    pub instances: RefCell<Vec<Rc<Instance>>>,
    /// Where the search for the least loaded instance begins.
    turn: Cell<usize>,
    pub newest_loan: Cell<u64>,
    /// Only on the worker that owns the queue, and only once someone has waited.
    pub waiters: RefCell<Option<Box<Waiters>>>,
    /// When the last start ended, or [`Tick::NEVER`] during one.
    pub started_at: Cell<Tick>,
    pub start_began: Cell<Tick>,
    pub is_removed: Cell<bool>,
    /// Only once the function has been called, as most of a large table never is.
    stats: RefCell<Option<Box<FunctionStats>>>,
}

/// The worker that owns this function's queue.
pub fn owner_of(function: &str, worker: &Worker) -> usize {
    FixedState::default().hash_one(function) as usize % worker.workers.mailboxes().len()
}

impl LiveFunction {
    pub fn new(worker: &'static Worker, definition: Arc<Function>) -> Self {
        Self {
            worker,
            definition: RefCell::new(definition),
            instances: RefCell::default(),
            turn: Cell::new(worker.number),
            newest_loan: Cell::new(0),
            waiters: RefCell::default(),
            started_at: Cell::new(Tick::ZERO),
            start_began: Cell::new(Tick::ZERO),
            is_removed: Cell::new(false),
            stats: RefCell::default(),
        }
    }

    #[inline]
    pub fn definition(&self) -> Ref<'_, Function> {
        Ref::map(self.definition.borrow(), |definition| &**definition)
    }

    pub fn redefine(&self, definition: Arc<Function>) {
        self.definition.replace(definition);
        self.reconsider_queue();
    }

    pub fn instance(&self, id: InstanceId) -> Option<Rc<Instance>> {
        self.instances.borrow().iter().find(|instance| instance.loan.instance == id).cloned()
    }

    pub fn add_instance(&self, loan: Arc<Loan>) {
        self.newest_loan.update(|newest| newest.max(loan.serial));
        let mut instances = self.instances.borrow_mut();
        instances.retain(|instance| instance.loan.instance != loan.instance);
        instances.push(Instance::new(loan));
        drop(instances);
        self.reconsider_queue();
    }

    pub fn remove_instance(&self, id: InstanceId) {
        self.instances.borrow_mut().retain(|instance| instance.loan.instance != id);
        self.reconsider_queue();
    }

    /// Of the instances that have room, the least loaded or the key's favourite, with a slot claimed if it has a limit. Instances
    /// that are set aside are chosen only when all are.
    #[inline]
    pub fn claim(&self, claimant: Claimant, key: Option<StickyKey>) -> Option<Rc<Instance>> {
        let instances = self.instances.borrow();
        loop {
            let chosen = match (instances.as_slice(), key) {
                ([only], _) => only.load(claimant).map(|_| only),
                (several, None) => self.least_loaded(several, claimant),
                (several, Some(key)) => (several.iter())
                    .filter(|instance| instance.load(claimant).is_some())
                    .max_by_key(|instance| key.score(&instance.loan.authority)),
            }?;
            // Another worker may have taken the slot since we looked.
            if chosen.loan.slots.as_ref().is_none_or(|slots| slots.claim(claimant)) {
                return Some(chosen.clone());
            }
        }
    }

    fn least_loaded<'a>(
        &self,
        instances: &'a [Rc<Instance>],
        claimant: Claimant,
    ) -> Option<&'a Rc<Instance>> {
        // Ties go round among fixed servers. Among processes they go to the first, so that the
        // others fall idle and stop.
        let first = match self.definition().provider {
            Provider::Fixed(_) => self.turn.replace(self.turn.get().wrapping_add(1)),
            _ => 0,
        };
        let (before, after) = instances.split_at(first.checked_rem(instances.len())?);
        let now = self.worker.now();
        let all_aside = instances.iter().all(|instance| instance.is_aside(now));
        (after.iter().chain(before))
            .filter(|instance| all_aside || !instance.is_aside(now))
            .filter_map(|instance| Some((instance.load(claimant)?, instance)))
            .min_by_key(|(load, _)| *load)
            .map(|(_, instance)| instance)
    }

    /// Why a request has waited too long.
    pub fn blame_for_wait(&self) -> Failure {
        // The end of a late start can get here before the queue's owner has failed the request.
        let since_start = self.worker.now().since(self.started_at.get());
        if since_start < self.definition().timeout && self.instances.borrow().is_empty() {
            Failure::StartTimeout
        } else {
            Failure::QueueTimeout
        }
    }

    #[inline]
    pub fn stats(&self) -> RefMut<'_, FunctionStats> {
        RefMut::map(self.stats.borrow_mut(), |stats| &mut **stats.get_or_insert_default())
    }

    pub fn stats_if_used(&self) -> Option<FunctionStats> {
        let queued = self.waiting() as u64;
        let stats = self.stats.borrow().as_deref().cloned();
        let stats = stats.or_else(|| (queued > 0).then(FunctionStats::default))?;
        Some(FunctionStats { queued, ..stats })
    }
}
