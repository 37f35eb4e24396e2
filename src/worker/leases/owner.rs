//! The leases that this worker decides, and the calls that wait for the store to settle one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use ring::rand::{SystemRandom, generate};

use super::forward::Replicas;
use crate::lease::api::Wish;
use crate::lease::token::{Claim, Mint, Token};
use crate::lease::{Due, Lease, Record, Refusal, Shard, Terms};
use crate::link::{
    Deadline, Ending, Handover, LeaseAnswer, LeaseCall, LeaseMail, LeaseOrder, LeaseOutcome,
    LeaseReport, Living, Reply, Report, Ticket, Verb,
};
use crate::model::{EndReason, Failure, LeaseId, Partition, Place, Placement, Renewal, Tick};
use crate::worker::{Phase, Worker};

/// The timer looks at this many leases, about 0.1 ms of work, before requests get a turn.
const DUE_PER_TURN: usize = 512;
/// A pass lasts at least this long while the shard is paused and deadlines do not count.
const PAUSED_PASS: Duration = Duration::from_millis(100);
/// An adopted lease gets this on top of its TTL, for its partition to be announced.
const ADOPTION_MARGIN: Duration = Duration::from_secs(1);
/// With this many calls waiting for the store, further ones get 503.
const MAX_PARKED_CALLS: usize = 65_536;

pub enum Asker {
    Request(Ticket),
    Operator(Reply<LeaseOutcome>),
}

struct Kept {
    terms: Terms,
    was_entered: bool,
}

#[derive(Default)]
pub struct Owner {
    shard: Shard<LeaseId, Kept>,
    mint: Mint,
    parked: HashMap<LeaseId, Vec<(Asker, LeaseCall)>>,
    parked_calls: usize,
    is_expiring: bool,
    pub renewals: u64,
}

impl Asker {
    fn tell(self, worker: &Worker, outcome: LeaseOutcome) {
        match self {
            Self::Request(ticket) => {
                worker.send_lease_mail(ticket.worker, LeaseMail::Answer(ticket, outcome))
            }
            Self::Operator(reply) => _ = reply.send(outcome),
        }
    }
}

impl Owner {
    /// Begins a lease. It lives once a renewal, which waits for the store, has been answered.
    pub fn create(&mut self, worker: &Worker, wish: &Wish) -> Result<(Claim, Token), Failure> {
        worker.check_handover()?;
        if self.parked_calls >= MAX_PARKED_CALLS {
            return Err(Failure::Overloaded);
        }
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let id = self.mint.issue(since_epoch).ok_or(Failure::StoreDown)?;
        let random = generate(&SystemRandom::new()).map_err(|_| Failure::Overloaded)?;
        let token = Token::new(id, random.expose());
        let Wish { ttl, renew, ref params } = *wish;
        let terms = Terms { digest: token.digest(), renew, params: params.clone() };
        let claim = Claim { id, digest: terms.digest };
        let record = Record::new(ttl, terms.clone());
        let kept = Kept { terms, was_entered: false };
        self.shard.create(id, ttl, kept, worker.now()).map_err(|_| Failure::StoreDown)?;
        worker.reporter.send(Report::Lease(LeaseReport::Create(id, record)));
        Ok((claim, token))
    }

    /// Answers now, or once the store has settled the lease.
    pub fn take(&mut self, worker: &Worker, asker: Asker, call: LeaseCall) {
        match (self.decide(worker, &call), &call.verb, asker) {
            (
                Some(Ok(LeaseAnswer::Seated)),
                Verb::Sit { function, after_loss },
                Asker::Request(ticket),
            ) => {
                let sit = self.shard.get(&call.id).map(|lease| LeaseReport::Sit {
                    ticket,
                    id: call.id,
                    record: record_of(lease).into(),
                    function: function.clone(),
                    after_loss: *after_loss,
                });
                sit.into_iter().for_each(|sit| worker.reporter.send(Report::Lease(sit)));
            }
            (Some(outcome), _, asker) => asker.tell(worker, outcome),
            (None, _, asker) if self.parked_calls >= MAX_PARKED_CALLS => {
                asker.tell(worker, Err(Failure::Overloaded));
            }
            (None, _, asker) => {
                self.parked_calls += 1;
                self.parked.entry(call.id).or_default().push((asker, call));
            }
        }
    }

    /// `None` while the lease is unsettled.
    #[inline]
    pub fn decide(&mut self, worker: &Worker, call: &LeaseCall) -> Option<LeaseOutcome> {
        match (worker.handover.get(), &call.verb) {
            (Handover::None, _) | (Handover::Held, Verb::Renew | Verb::Enter) => {}
            _ => return Some(Err(Failure::HandingOver)),
        }
        if worker.phase.get() != Phase::Serving {
            // Nothing expires now, so a call on an overdue lease would wait in vain.
            self.shard.reprieve(worker.now());
        }
        let decided = match self.shard.get(&call.id) {
            None if !matches!(worker.place_of(call.id), Place::Here | Place::Vacant) => {
                return Some(Err(Failure::OwnerUnavailable));
            }
            // Whoever has adopted its partition meanwhile may know it.
            None if self.shard.is_paused(worker.now()) => Err(Refusal::Paused),
            None => Err(Refusal::Ended),
            Some(lease) if call.digest.is_some_and(|it| it != lease.value.terms.digest) => {
                return Some(Err(Failure::TokenWrong));
            }
            Some(lease) => {
                let (id, ttl, now) = (call.id, lease.ttl(), worker.now());
                match call.verb {
                    Verb::Renew => self.shard.renew(&id, now).map(|deadline| {
                        self.renewals += 1;
                        LeaseAnswer::Renewed { deadline, ttl }
                    }),
                    Verb::Delete => self.shard.end(&id, now).and_then(|()| {
                        let ending = self.ending(id, EndReason::Deleted);
                        worker
                            .reporter
                            .send(Report::Lease(LeaseReport::End(ending.into_iter().collect())));
                        Err(Refusal::Unsettled)
                    }),
                    Verb::Enter => self.enter(id, now),
                    Verb::Sit { .. } => self.shard.check(&id, now).map(|_| LeaseAnswer::Seated),
                }
            }
        };
        Some(match (decided, &call.verb) {
            (Ok(answer), _) => Ok(answer),
            (Err(Refusal::Unsettled), _) => return None,
            (Err(Refusal::Paused | Refusal::Taken), _) => Err(Failure::StoreDown),
            (Err(Refusal::Ended), Verb::Delete) => Ok(LeaseAnswer::Deleted),
            (Err(Refusal::Ended), Verb::Renew) => Err(Failure::NothingToRenew),
            (Err(Refusal::Ended), Verb::Enter | Verb::Sit { .. }) => Err(Failure::LeaseEnded),
        })
    }

    pub fn release(&mut self, id: LeaseId, last_used: Tick) {
        self.shard.release(&id, last_used);
    }

    pub fn next_due(&self, worker: &Worker) -> Tick {
        // Nobody can renew during a drain, and whoever serves next gives a full TTL.
        let is_serving = worker.phase.get() == Phase::Serving && worker.check_handover().is_ok();
        let is_expiring = self.is_expiring && is_serving;
        self.shard.next_due().filter(|_| is_expiring).unwrap_or(Tick::NEVER)
    }

    pub fn fail_parked(&mut self, worker: &Worker, failure: Failure) {
        for (asker, _) in self.unpark_all() {
            asker.tell(worker, Err(failure));
        }
    }

    pub fn expire_some(&mut self, worker: &Worker) {
        if self.next_due(worker) > worker.now() {
            return;
        }
        let mut endings = Vec::new();
        for _ in 0..DUE_PER_TURN {
            match self.shard.poll_due(worker.now()) {
                Some(Due::Expired(id)) => endings.extend(self.ending(id, EndReason::Expired)),
                Some(Due::Refiled) => {}
                None => break,
            }
        }
        if !endings.is_empty() {
            worker.reporter.send(Report::Lease(LeaseReport::End(endings)));
        }
    }

    pub fn obey(&mut self, worker: &Worker, order: LeaseOrder) {
        let now = worker.read_clock();
        match order {
            LeaseOrder::Restore(partitions, leases) => {
                self.mint.add(partitions);
                self.take_in(leases, |_| Tick::ZERO);
            }
            LeaseOrder::Adopt(leases) => self.take_in(leases, |ttl| now + ttl + ADOPTION_MARGIN),
            LeaseOrder::Place(placement) => self.place(worker, placement),
            LeaseOrder::Authorize(until) => {
                let was_paused = self.shard.is_paused(now);
                self.shard.authorize(until, now);
                if was_paused != self.shard.is_paused(now) {
                    self.ask_again(worker);
                }
            }
            LeaseOrder::Reprieve => {
                self.shard.reprieve(now);
                self.ask_again(worker);
            }
            LeaseOrder::Begin => self.is_expiring = true,
            LeaseOrder::Settled(outcomes) => {
                outcomes.into_iter().for_each(|(id, outcome)| self.settle(worker, id, outcome));
            }
            LeaseOrder::StoreFailed => self.fail_parked(worker, Failure::StoreDown),
            LeaseOrder::Import(deadlines) => {
                for Deadline { id, at, is_held } in deadlines {
                    self.shard.extend(&id, at);
                    if is_held {
                        // It was in use until now, however long the handover took.
                        self.shard.release(&id, now);
                        let _ = self.shard.hold(&id, now);
                    }
                }
            }
            LeaseOrder::Export(reply) => {
                let living = self.shard.living(now);
                let deadlines = living.map(|(lease, at)| Deadline {
                    id: lease.key,
                    at,
                    is_held: lease.is_held(),
                });
                _ = reply.send(deadlines.collect());
            }
            LeaseOrder::Delete(id, reply) => {
                let call = LeaseCall { id, digest: None, verb: Verb::Delete };
                match self.shard.get(&id) {
                    Some(_) => self.take(worker, Asker::Operator(reply), call),
                    None if matches!(worker.place_of(id), Place::Peer(_) | Place::Moving) => {
                        _ = reply.send(Err(Failure::OwnerUnavailable))
                    }
                    None => _ = reply.send(Err(Failure::LeaseEnded)),
                }
            }
            LeaseOrder::List { after, limit, reply } => {
                _ = reply.send(self.list(after, limit, now))
            }
        }
    }

    fn take_in(&mut self, leases: Vec<(LeaseId, Record)>, deadline: impl Fn(Duration) -> Tick) {
        self.shard.reserve(leases.len());
        for (id, Record { ttl, terms, .. }) in leases {
            self.mint.pass(id);
            let kept = Kept { terms, was_entered: false };
            self.shard.restore(id, ttl, kept, deadline(ttl));
        }
    }

    fn place(&mut self, worker: &Worker, placement: Arc<Placement>) {
        self.mint.confine_to(placement.homes[worker.number]);
        let previous = worker.leases.replicas.take();
        let replicas = Replicas::new(placement.clone(), previous.as_ref());
        worker.leases.replicas.replace(Some(replicas));
        let was_here =
            |it| previous.as_ref().is_some_and(|old| old.placement.of(it) == Place::Here);
        if Partition::all().any(|it| was_here(it) && placement.of(it) != Place::Here) {
            let is_gone = |id: LeaseId| placement.of(id.partition()) != Place::Here;
            let gone: Vec<_> = self.shard.keys().copied().filter(|id| is_gone(*id)).collect();
            gone.iter().for_each(|id| self.shard.forget(id));
            worker.leases.passes.borrow_mut().drop_those(is_gone);
            self.ask_again(worker);
        }
    }

    /// A call that found its lease overdue would wait for an end that is off.
    fn ask_again(&mut self, worker: &Worker) {
        for (asker, call) in self.unpark_all() {
            self.take(worker, asker, call);
        }
    }

    fn enter(&mut self, id: LeaseId, now: Tick) -> Result<LeaseAnswer, Refusal> {
        let mut until = self.shard.check(&id, now)?;
        if self.shard.is_paused(now) {
            until = until.max(now + PAUSED_PASS);
        }
        let kept = &mut self.shard.get_mut(&id).ok_or(Refusal::Ended)?.value;
        kept.was_entered = true;
        let claim = Claim { id, digest: kept.terms.digest };
        match kept.terms.renew {
            Renewal::Explicit => Ok(LeaseAnswer::PassUntil(claim, until)),
            Renewal::Use => self.shard.hold(&id, now).map(|()| LeaseAnswer::Held(claim)),
        }
    }

    fn ending(&self, id: LeaseId, reason: EndReason) -> Option<Ending> {
        let lease = self.shard.get(&id)?;
        let mut record = record_of(lease);
        (record.ended, record.terms.params) = (Some(reason), None);
        Some(Ending { id, record, was_entered: lease.value.was_entered })
    }

    fn settle(&mut self, worker: &Worker, id: LeaseId, outcome: Result<(), Failure>) {
        let first_deadline = outcome.ok().and_then(|()| self.shard.committed(&id, worker.now()));
        // Ids are never reused, so an ended lease need not stay for its clean-up.
        if first_deadline.is_none() {
            self.shard.forget(&id);
        }
        let parked = self.parked.remove(&id).unwrap_or_default();
        self.parked_calls -= parked.len();
        for (asker, call) in parked {
            match (outcome, first_deadline.zip(self.shard.get(&id))) {
                (Err(failure), _) => asker.tell(worker, Err(failure)),
                // An adopter may have begun its TTL already.
                (Ok(()), Some(_)) if self.shard.is_paused(worker.now()) => {
                    asker.tell(worker, Err(Failure::StoreDown));
                }
                // Only its creator has the token yet.
                (Ok(()), Some((deadline, lease))) if call.digest.is_some() => {
                    asker.tell(worker, Ok(LeaseAnswer::Renewed { deadline, ttl: lease.ttl() }));
                }
                (Ok(()), _) => self.take(worker, asker, call),
            }
        }
    }

    fn unpark_all(&mut self) -> impl Iterator<Item = (Asker, LeaseCall)> + use<> {
        self.parked_calls = 0;
        std::mem::take(&mut self.parked).into_values().flatten()
    }

    fn list(&self, after: Option<LeaseId>, limit: usize, now: Tick) -> Vec<Living> {
        let mut lowest = BTreeMap::new();
        for (lease, deadline) in self.shard.living(now).filter(|(it, _)| Some(it.key) > after) {
            if lowest.len() < limit
                || lowest.last_key_value().is_some_and(|(id, _)| lease.key < *id)
            {
                lowest.insert(lease.key, (lease, deadline));
            }
            if lowest.len() > limit {
                lowest.pop_last();
            }
        }
        let living = |(id, (lease, deadline))| Living { id, deadline, record: record_of(lease) };
        lowest.into_iter().map(living).collect()
    }
}

fn record_of(lease: &Lease<LeaseId, Kept>) -> Record {
    Record::new(lease.ttl(), lease.value.terms.clone())
}
