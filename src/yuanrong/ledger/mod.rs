//! All leases, on the one replica that owns them: what each call does, what is to be stored, and
//! which jobs are to be killed.
//!
//! An id stays taken until its job has been killed, so no kill meets the next generation.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::record::Record;
use super::{Call, ClientId, KeyPrint, MAX_ID_BYTES, Origin, Verb};
use crate::lease::{Chore, Chores, Due, Journal, Refusal, Shard, Write};
use crate::model::Tick;

/// About as many as the etcd layer sends at once.
const BATCH_WRITES: usize = 2000;
const KILLS_AT_ONCE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Created,
    Existed,
    Renewed,
    Deleted,
    Unknown,
    IdTooLong,
    /// It belongs to another key.
    Foreign,
    Full,
    StoreDown,
    /// The id's last generation has ended, and its job has not been killed yet.
    KillPending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Done(Outcome),
    /// The outcome holds once [`Ledger::committed`] names the id.
    Storing(Outcome),
    /// Ask again when something has happened to the id. A caller that gives up gets this outcome.
    Blocked(Outcome),
}

/// What a write is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Lease(ClientId),
    /// An event's key and revision.
    Event(Arc<[u8]>, i64),
}

pub type Batch = Arc<[Write<Subject, Record>]>;

pub struct Ledger {
    shard: Shard<ClientId, Record>,
    journal: Journal<Subject, Record>,
    kills: Chores<ClientId>,
    /// Of the leases that an event is creating.
    first_deadlines: HashMap<ClientId, Tick>,
    /// Ends that are being stored a second time, and whose kills are under way already.
    repeated_ends: HashSet<ClientId>,
    revision: i64,
    /// How many ids are in use, at any stage.
    taken: usize,
    limit: usize,
    ttl: Duration,
}

impl Ledger {
    pub fn new(ttl: Duration, limit: usize) -> Self {
        Self {
            shard: Shard::default(),
            journal: Journal::new(BATCH_WRITES),
            kills: Chores::new(KILLS_AT_ONCE),
            first_deadlines: HashMap::default(),
            repeated_ends: HashSet::default(),
            revision: 0,
            taken: 0,
            limit,
            ttl,
        }
    }

    /// Takes in a stored lease, before [`authorize`](Self::authorize). Its TTL counts from `ready`.
    pub fn restore(&mut self, id: ClientId, record: Record, ready: Tick) {
        self.taken += 1;
        self.revision = self.revision.max(record.generation.unwrap_or(0));
        let deadline = ready + self.ttl;
        self.shard.restore(id.clone(), self.ttl, record, deadline);
        if record.ended && self.shard.end(&id, ready).is_ok() {
            self.shard.committed(&id, ready);
            self.kills.push(id, Tick::ZERO);
        }
    }

    /// Nothing is decided and no job is killed from `until` on. See [`Shard::authorize`].
    pub fn authorize(&mut self, until: Tick, now: Tick) {
        self.shard.authorize(until, now);
    }

    pub fn is_authorized(&self, now: Tick) -> bool {
        !self.shard.is_paused(now)
    }

    /// Whether every call can succeed.
    pub fn is_healthy(&self, now: Tick) -> bool {
        self.is_authorized(now) && (self.journal.is_idle() || !self.journal.is_failing())
    }

    pub fn is_all_stored(&self) -> bool {
        self.journal.is_idle()
    }

    pub fn leases(&self) -> usize {
        self.taken - self.kills.pending()
    }

    pub fn pending_kills(&self) -> usize {
        self.kills.pending()
    }

    pub fn awaits_kill(&self, id: &ClientId, now: Tick) -> bool {
        self.shard.get(id).is_some() && self.shard.check(id, now) == Err(Refusal::Ended)
    }

    pub fn decide(&mut self, call: &Call, now: Tick) -> Progress {
        if call.id.len() > MAX_ID_BYTES {
            return Progress::Done(Outcome::IdTooLong);
        }
        if self.shard.is_paused(now) {
            return Progress::Done(Outcome::StoreDown);
        }
        let Some(record) = self.shard.get(&call.id).map(|lease| lease.value) else {
            return self.decide_unknown(call, now);
        };
        match self.shard.check(&call.id, now) {
            Ok(_) => self.decide_living(call, record, now),
            Err(Refusal::Ended) => match intent_without_lease(call, now) {
                Verb::NewLease => Progress::Blocked(Outcome::KillPending),
                Verb::KeepAlive => Progress::Done(Outcome::Unknown),
                Verb::DelLease => Progress::Done(Outcome::Deleted),
            },
            Err(_) => Progress::Blocked(Outcome::StoreDown),
        }
    }

    fn decide_living(&mut self, call: &Call, record: Record, now: Tick) -> Progress {
        let renewed_at = match call.origin {
            Origin::Caller(key) if is_foreign(key, record.key) => {
                return Progress::Done(Outcome::Foreign);
            }
            Origin::Caller(_) => now,
            // It was meant for an earlier generation. An old `KeepAlive` does no harm.
            Origin::Event { revision, .. }
                if call.verb != Verb::KeepAlive && Some(revision) < record.generation =>
            {
                return Progress::Done(Outcome::Existed);
            }
            Origin::Event { deadline, .. } => {
                let ttl_micros = self.ttl.as_micros() as u64;
                Tick::from_micros(deadline.as_micros().saturating_sub(ttl_micros))
            }
        };
        match call.verb {
            Verb::NewLease => Progress::Done(Outcome::Existed),
            Verb::KeepAlive => match self.shard.renew(&call.id, renewed_at) {
                Ok(_) => Progress::Done(Outcome::Renewed),
                Err(_) => Progress::Blocked(Outcome::StoreDown),
            },
            Verb::DelLease => self.end(&call.id, now),
        }
    }

    fn decide_unknown(&mut self, call: &Call, now: Tick) -> Progress {
        match intent_without_lease(call, now) {
            Verb::KeepAlive => Progress::Done(Outcome::Unknown),
            _ if self.taken >= self.limit => Progress::Done(Outcome::Full),
            Verb::NewLease => self.create(call, now),
            // Upstream kills a job that has no lease, too.
            Verb::DelLease => {
                self.restore(call.id.clone(), Record::default(), now);
                self.end(&call.id, now)
            }
        }
    }

    fn create(&mut self, call: &Call, now: Tick) -> Progress {
        let (id, mut record) = (call.id.clone(), Record::default());
        match call.origin {
            Origin::Caller(key) => record.key = key,
            Origin::Event { revision, .. } => record.generation = Some(revision),
        }
        if (self.shard.create(id.clone(), self.ttl, record, now)).is_err() {
            return Progress::Blocked(Outcome::StoreDown);
        }
        if let (Verb::KeepAlive, Origin::Event { deadline, .. }) = (call.verb, call.origin) {
            self.first_deadlines.insert(id.clone(), deadline);
        }
        self.taken += 1;
        self.journal.push(Write::Create(Subject::Lease(id), record));
        Progress::Storing(Outcome::Created)
    }

    fn end(&mut self, id: &ClientId, now: Tick) -> Progress {
        if self.shard.end(id, now).is_err() {
            return Progress::Blocked(Outcome::StoreDown);
        }
        self.store_end(id.clone());
        Progress::Storing(Outcome::Deleted)
    }

    fn store_end(&mut self, id: ClientId) {
        self.journal.push(Write::Update(Subject::Lease(id), Record::ENDED));
    }

    /// Has the event's key deleted, unless a newer event has taken it.
    pub fn acknowledge(&mut self, key: Arc<[u8]>, revision: i64) {
        let event = Subject::Event(key, revision);
        self.journal.push(Write::Forget(event));
    }

    /// The store is known to have come this far.
    pub fn revision(&self) -> i64 {
        self.revision
    }

    /// For a store whose revisions have gone back, so that its events can no longer be told from
    /// those of an earlier generation.
    pub fn rewind(&mut self) {
        self.revision = 0;
        self.shard.values_mut().for_each(|record| record.generation = Some(0));
    }

    /// Makes a store that holds `stored` agree with the ledger. Returns how many writes that takes.
    /// What is being created or ended has its write in the journal already.
    pub fn mend(&mut self, mut stored: HashMap<ClientId, Record>, now: Tick) -> usize {
        let mut writes = Vec::new();
        for (lease, _) in self.shard.living(now) {
            if !stored.get(&lease.key).is_some_and(|it| it.stands_for(lease.value)) {
                writes.push(Write::Update(Subject::Lease(lease.key.clone()), lease.value));
            }
        }
        for id in self.shard.keys() {
            let is_stored = stored.remove(id).is_some_and(|it| it.ended);
            if self.awaits_kill(id, now) && !is_stored && self.repeated_ends.insert(id.clone()) {
                writes.push(Write::Update(Subject::Lease(id.clone()), Record::ENDED));
            }
        }
        writes.extend(stored.into_keys().map(|id| Write::Forget(Subject::Lease(id))));
        let count = writes.len();
        writes.into_iter().for_each(|write| self.journal.push(write));
        count
    }

    pub fn next_expiry(&self) -> Option<Tick> {
        self.shard.next_due()
    }

    /// Looks at one lease, if any is due.
    pub fn poll_expiry(&mut self, now: Tick) -> Option<Due<ClientId>> {
        let due = self.shard.poll_due(now)?;
        if let Due::Expired(id) = &due {
            self.store_end(id.clone());
        }
        Some(due)
    }

    pub fn next_batch(&self) -> Option<Tick> {
        self.journal.next_due()
    }

    /// Answer with [`committed`](Self::committed) or [`failed`](Self::failed).
    pub fn poll_batch(&mut self, now: Tick) -> Option<Batch> {
        self.journal.poll_batch(now)
    }

    /// The batch is durable as of `revision`. Returns the ids whose create or end it held.
    pub fn committed(&mut self, revision: i64, now: Tick) -> Vec<ClientId> {
        self.revision = self.revision.max(revision);
        let batch = self.journal.committed();
        let settled = batch.iter().filter_map(|write| match write {
            Write::Create(Subject::Lease(id), record) => {
                let generation = record.generation.or(Some(revision));
                let record = Record { generation, ..*record };
                let deadline = self.first_deadlines.remove(id).unwrap_or(now + self.ttl);
                self.shard.forget(id);
                self.shard.restore(id.clone(), self.ttl, record, deadline);
                Some(id.clone())
            }
            Write::Update(Subject::Lease(id), Record { ended: true, .. }) => {
                if self.repeated_ends.remove(id) {
                    return None;
                }
                self.shard.committed(id, now);
                self.kills.push(id.clone(), now);
                Some(id.clone())
            }
            _ => None,
        });
        settled.collect()
    }

    /// Returns the ids whose create is given up. All else is tried again.
    pub fn failed(&mut self, now: Tick) -> Vec<ClientId> {
        let mut given_up = Vec::new();
        for subject in self.journal.failed(now) {
            if let Subject::Lease(id) = subject {
                self.first_deadlines.remove(&id);
                self.free(&id);
                given_up.push(id);
            }
        }
        given_up
    }

    pub fn next_kill(&self, now: Tick) -> Option<Tick> {
        self.kills.next_due().filter(|_| self.is_authorized(now))
    }

    /// Answer with [`killed`](Self::killed) or [`kill_failed`](Self::kill_failed).
    pub fn poll_kill(&mut self, now: Tick) -> Option<Chore<ClientId>> {
        self.next_kill(now)?;
        self.kills.poll(now)
    }

    pub fn killed(&mut self, kill: Chore<ClientId>) {
        let id = self.kills.done(kill);
        self.free(&id);
        self.journal.push(Write::Forget(Subject::Lease(id)));
    }

    pub fn kill_failed(&mut self, kill: Chore<ClientId>, now: Tick) {
        self.kills.failed(kill, now);
    }

    fn free(&mut self, id: &ClientId) {
        self.shard.forget(id);
        self.taken -= 1;
    }
}

/// A `KeepAlive` event creates the lease that it lacks, or kills the job if it comes too late.
fn intent_without_lease(call: &Call, now: Tick) -> Verb {
    match (call.verb, call.origin) {
        (Verb::KeepAlive, Origin::Event { deadline, .. }) if now < deadline => Verb::NewLease,
        (Verb::KeepAlive, Origin::Event { .. }) => Verb::DelLease,
        (verb, _) => verb,
    }
}

fn is_foreign(shown: Option<KeyPrint>, creator: Option<KeyPrint>) -> bool {
    shown.zip(creator).is_some_and(|(a, b)| a != b)
}
