//! The leases whose requests this worker admits without asking their owners.
//!
//! A pass ends at the deadline that its owner knew, or when control revokes it. A lease that use
//! renews is held instead, for as long as requests keep coming, so that none of them costs a message.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use crate::lease::token::Claim;
use crate::link::{LeaseAnswer, LeaseMail, LeaseOutcome};
use crate::model::{Digest, LeaseId, Tick};
use crate::worker::Worker;

/// At this many passes, those not in use are dropped. Their next requests ask again.
const MAX_IDLE_PASSES: usize = 65_536;
/// How often held leases are looked at, and how long one must have been unused to be released.
const HOLD_GAP: Duration = Duration::from_millis(50);

struct Pass {
    digest: Digest,
    /// [`Tick::NEVER`] while it is held.
    until: Cell<Tick>,
    last_used: Cell<Tick>,
    is_revoked: Cell<bool>,
}

#[derive(Default)]
pub struct Passes {
    passes: HashMap<LeaseId, Rc<Pass>>,
    held: Vec<LeaseId>,
    next_look: Tick,
    /// How many passes were in use when the others were last dropped.
    kept: usize,
}

/// A request under a lease.
pub struct LeaseUse {
    pub(super) claim: Claim,
    /// Once the request has been admitted. A pass that is shared is in use.
    pass: Option<(Rc<Pass>, &'static Worker)>,
    /// The call's function is the lease's seat, and no longer the route's.
    pub is_seated: bool,
}

impl LeaseUse {
    #[inline]
    pub fn new(claim: Claim) -> Self {
        Self { claim, pass: None, is_seated: false }
    }

    pub fn has_ended(&self) -> bool {
        self.pass.as_ref().is_some_and(|(pass, _)| pass.is_revoked.get())
    }

    /// False if the lease's owner has to be asked first.
    #[inline]
    pub(super) fn show_pass(&mut self, worker: &'static Worker) -> bool {
        let passes = &worker.leases.passes.borrow().passes;
        let is_good =
            |pass: &&Rc<Pass>| pass.digest == self.claim.digest && worker.now() < pass.until.get();
        let pass = passes.get(&self.claim.id).filter(is_good);
        pass.inspect(|&pass| self.pass = Some((pass.clone(), worker))).is_some()
    }
}

impl Drop for LeaseUse {
    #[inline]
    fn drop(&mut self) {
        if let Some((pass, worker)) = &self.pass {
            pass.last_used.set(worker.now());
        }
    }
}

impl Passes {
    /// Keeps the pass that came with an answer, if one did.
    pub fn note(&mut self, worker: &Worker, outcome: &LeaseOutcome) {
        let (Claim { id, digest }, until) = match *outcome {
            Ok(LeaseAnswer::PassUntil(claim, until)) => (claim, until),
            Ok(LeaseAnswer::Held(claim)) => (claim, Tick::NEVER),
            _ => return,
        };
        if self.passes.len() >= self.kept + MAX_IDLE_PASSES {
            self.passes
                .retain(|_, pass| Rc::strong_count(pass) > 1 || pass.until.get() == Tick::NEVER);
            self.kept = self.passes.len();
        }
        let pass = self.passes.entry(id).or_insert_with(|| {
            let (until, last_used, is_revoked) = Default::default();
            Rc::new(Pass { digest, until, last_used, is_revoked })
        });
        pass.last_used.set(worker.now());
        match (pass.until.replace(until), until) {
            // Two requests asked at once, and one hold is enough.
            (Tick::NEVER, _) => release(worker, id, worker.now()),
            (_, Tick::NEVER) => {
                self.held.push(id);
                worker.leases.expect(self.next_look);
            }
            _ => {}
        }
    }

    pub fn revoke(&mut self, id: LeaseId) {
        if let Some(pass) = self.passes.remove(&id) {
            pass.is_revoked.set(true);
        }
    }

    /// Their leases have not ended, but are another replica's now.
    pub fn drop_those(&mut self, is_gone: impl Fn(LeaseId) -> bool) {
        self.passes.retain(|id, _| !is_gone(*id));
    }

    /// Returns when to call it again.
    pub fn release_unused(&mut self, worker: &Worker) -> Tick {
        let now = worker.now();
        if now >= self.next_look {
            self.next_look = now + HOLD_GAP;
            self.held.retain(|id| match self.passes.get(id) {
                Some(pass)
                    if Rc::strong_count(pass) > 1 || now < pass.last_used.get() + HOLD_GAP =>
                {
                    true
                }
                Some(pass) => {
                    release(worker, *id, pass.last_used.get());
                    self.passes.remove(id);
                    false
                }
                None => false,
            });
        }
        if self.held.is_empty() { Tick::NEVER } else { self.next_look }
    }
}

fn release(worker: &Worker, id: LeaseId, last_used: Tick) {
    worker.send_lease_mail(worker.owner_of_lease(id), LeaseMail::Release(id, last_used));
}
