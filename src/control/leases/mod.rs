//! Control's part in leases: it stores what their owners decide, gives them `seats` at functions,
//! and sees to the `cleanup` when they end.
//!
//! An end takes effect in this order: it is committed, every worker drops the lease's passes and
//! seats, its owner is told, its instances are stopped, its hook is called, its record is removed.

mod around;
mod cleanup;
mod embedded;
mod moves;
#[cfg(feature = "etcd")]
mod replicated;
mod replication;
mod scratch;
mod seats;
mod store;

use std::collections::HashSet;
use std::io;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{error, info};

pub use around::Around;
pub use replication::Replication;

use super::local::Leftover;
use super::metrics::Metrics;
use super::sleep_until;
use super::state::StateDir;
use super::view::LeaseCounts;
use crate::lease::{Journal, Record, Write};
use crate::link::{self, Change, Ending, LeaseOrder, LeaseReport, Order, Workers};
use crate::model::{EndReason, Failure, LeaseId, LeaseSettings, Partition};
use cleanup::Cleanup;
use embedded::Embedded;
use replication::Moving;
pub use seats::Seats;
use store::{LeaseJournal, Store, StoreError};

/// While more ended leases than this, and than `max`, await their clean-up, creates are refused.
const MIN_CLEANUP_BACKLOG: usize = 100_000;

pub enum Event {
    Committed(Result<(), StoreError>),
    /// No worker admits these leases any more.
    Revoked(Vec<(LeaseId, EndReason)>),
    Move(Moving),
    Due,
}

/// What the state folder held at the start.
#[derive(Default)]
pub struct Stored {
    records: Vec<(LeaseId, Record)>,
    scratch_folders: HashSet<LeaseId>,
    /// The partitions that new leases go to. A replica is told its own later.
    partitions: Vec<Partition>,
}

pub struct Leases {
    workers: Workers,
    /// `None` without a state folder.
    store: Option<Box<dyn Store>>,
    journal: LeaseJournal,
    tasks: JoinSet<Event>,
    pub seats: Seats,
    cleanup: Cleanup,
    /// So that the journal can come to rest.
    pub is_cleanup_paused: bool,
    /// Ending leases that some worker may hold a pass for.
    entered: HashSet<LeaseId>,
    /// Creates that count against `max` and are not durable yet.
    creating: usize,
    counts: LeaseCounts,
    moves: mpsc::UnboundedReceiver<Moving>,
    /// One that waits for its time.
    moving: Option<Moving>,
}

impl Leases {
    pub fn new(workers: Workers) -> Self {
        Self {
            workers,
            store: None,
            journal: Journal::new(1),
            tasks: JoinSet::new(),
            seats: Seats::default(),
            cleanup: Cleanup::default(),
            is_cleanup_paused: false,
            entered: HashSet::new(),
            creating: 0,
            counts: LeaseCounts::default(),
            moves: mpsc::unbounded_channel().1,
            moving: None,
        }
    }

    /// Opens the store, and changes nothing yet.
    pub async fn open(&mut self, state: &StateDir) -> io::Result<Stored> {
        let (store, records) =
            Embedded::open(state.lease_store()).await.map_err(io::Error::other)?;
        self.begin_with(store, records, Partition::all().collect(), state).await
    }

    /// Takes a place among the replicas. The leases are those that this one had, if it has been
    /// away only briefly.
    #[cfg(feature = "etcd")]
    pub async fn join(
        &mut self,
        state: &StateDir,
        (replication, metrics): (&Replication, Metrics),
    ) -> io::Result<Stored> {
        let joined = replicated::join(replication, state, &self.workers, &metrics).await?;
        self.moves = joined.moves;
        self.begin_with(joined.store, joined.records, Vec::new(), state).await
    }

    #[cfg(not(feature = "etcd"))]
    pub async fn join(&mut self, _: &StateDir, _: (&Replication, Metrics)) -> io::Result<Stored> {
        Err(io::Error::other(crate::model::EtcdAccess::NOT_BUILT))
    }

    async fn begin_with(
        &mut self,
        store: impl Store + 'static,
        records: Vec<(LeaseId, Record)>,
        partitions: Vec<Partition>,
        state: &StateDir,
    ) -> io::Result<Stored> {
        self.journal = Journal::new(store.batch_limit());
        self.store = Some(Box::new(store));
        let scratch_folders = scratch::list(state.scratch()).await?;
        Ok(Stored { records, scratch_folders, partitions })
    }

    /// Gives the living leases to their owners, and keeps in `stored` what control needs too.
    pub fn restore_living(&mut self, stored: &mut Stored) {
        let mailboxes = self.workers.mailboxes();
        let mut shares = vec![Vec::new(); mailboxes.len()];
        for (id, record) in std::mem::take(&mut stored.records) {
            if record.ended.is_some()
                || !record.started.is_empty()
                || stored.scratch_folders.contains(&id)
            {
                stored.records.push((id, record.clone()));
            }
            if record.ended.is_none() {
                self.counts.live += 1;
                shares[id.partition().worker(mailboxes.len())].push((id, record));
            }
        }
        for (worker, share) in shares.into_iter().enumerate() {
            let partitions = (stored.partitions.iter().copied())
                .filter(|it| it.worker(mailboxes.len()) == worker);
            mailboxes[worker].send(Order::Lease(LeaseOrder::Restore(partitions.collect(), share)));
        }
        if self.counts.live > 0 {
            info!(leases = self.counts.live, "leases restored");
        }
    }

    /// Defines the seats whose instances are to be adopted, and takes up unfinished clean-ups.
    pub fn restore_seats(&mut self, stored: Stored, leftovers: &[Leftover], around: &mut Around) {
        let mut strays =
            self.seats.restore(&stored.records, stored.scratch_folders, leftovers, around);
        for (id, record) in stored.records.into_iter().filter(|(_, it)| it.ended.is_some()) {
            strays.remove(&id);
            self.cleanup.begin(id, record.ended, &self.seats);
        }
        for id in strays {
            self.cleanup.begin(id, None, &self.seats);
        }
    }

    pub fn hear(&mut self, report: LeaseReport, around: &mut Around) {
        match report {
            LeaseReport::Create(id, _) if !self.holds(id) => {}
            LeaseReport::Locate(asker) => self.store.iter().for_each(|it| it.locate(asker)),
            LeaseReport::Create(id, record) => match self.check_room(around.catalog.leases()) {
                Ok(()) => {
                    self.creating += 1;
                    self.journal.push(Write::Create(id, record));
                }
                Err(failure) => self.settle([(id, Err(failure))]),
            },
            LeaseReport::End(mut endings) => {
                endings.retain(|it| self.holds(it.id));
                for Ending { id, record, was_entered } in endings {
                    self.entered.extend(was_entered.then_some(id));
                    self.seats.note_ending(id);
                    self.journal.push(Write::Update(id, record));
                }
            }
            LeaseReport::Sit { ticket, id, record, function, after_loss } => {
                let outcome = match self.holds(id) {
                    true => self.seats.sit(id, *record, &function, after_loss, around),
                    false => Err(Failure::OwnerUnavailable),
                };
                // The seat has to reach the worker before the answer does.
                around.outbox.flush();
                let answer =
                    link::LeaseMail::Answer(ticket, outcome.map(|()| link::LeaseAnswer::Seated));
                self.workers.mailboxes()[ticket.worker]
                    .send(Order::Peer(link::PeerOrder::Lease(answer)));
            }
        }
    }

    /// Safe to cancel.
    pub async fn wait(&mut self) -> Event {
        tokio::select! {
            Some(Ok(event)) = self.tasks.join_next() => event,
            Some(moving) = self.moves.recv() => Event::Move(moving),
            () = self.cleanup.wait(), if !self.is_cleanup_paused => Event::Due,
            () = sleep_until(self.journal.next_due()) => Event::Due,
        }
    }

    pub fn handle(&mut self, event: Event, around: &mut Around) {
        match event {
            Event::Committed(Ok(())) => self.committed(around),
            Event::Committed(Err(cause)) => self.commit_failed(&cause, around),
            Event::Revoked(ended) => self.finish_ends(ended),
            Event::Move(moving) => self.moving = Some(moving),
            Event::Due => {}
        }
    }

    /// Call it before [`Local::act`], which would otherwise replace a lost instance.
    pub fn act(&mut self, around: &mut Around) {
        self.seats.act(&mut self.journal, around);
        if !self.is_cleanup_paused {
            self.cleanup.act(&mut self.seats, &mut self.journal, around);
        }
        if self.make_move(around) {
            return self.act(around);
        }
        self.commit();
    }

    pub fn note_drain(&self) {
        self.store.iter().for_each(|it| it.note_drain());
    }

    /// Commits what waits, unless the store fails, and closes it.
    pub async fn close(&mut self, around: &mut Around<'_>) -> io::Result<()> {
        self.commit();
        while let Some(Ok(event)) = self.tasks.join_next().await {
            self.handle(event, around);
            if !self.journal.is_failing() {
                self.commit();
            }
        }
        match &self.store {
            Some(store) => store.close().await.map_err(io::Error::other),
            None => Ok(()),
        }
    }

    /// Whether every change is durable, and its owner has been told.
    pub fn is_settled(&self) -> bool {
        self.journal.is_idle() && self.tasks.is_empty()
    }

    pub fn counts(&self) -> LeaseCounts {
        LeaseCounts {
            cleaning: self.cleanup.pending() as u64,
            hook_failures: self.cleanup.hook_failures,
            store_is_failing: self.journal.is_failing(),
            ..self.counts
        }
    }

    /// A report may still come about a lease whose partition has just been lost.
    fn holds(&self, id: LeaseId) -> bool {
        self.store.as_ref().is_none_or(|it| it.holds(id))
    }

    fn check_room(&self, settings: Option<&LeaseSettings>) -> Result<(), Failure> {
        let max = settings.filter(|_| self.store.is_some()).ok_or(Failure::StoreDown)?.max;
        let is_full = self.counts.live as usize + self.creating >= max
            || self.cleanup.pending() >= max.max(MIN_CLEANUP_BACKLOG);
        if is_full { Err(Failure::TooManyLeases) } else { Ok(()) }
    }

    fn commit(&mut self) {
        if let Some(store) = &self.store
            && let Some(batch) = self.journal.poll_batch(link::now())
        {
            let commit = store.commit(batch);
            self.tasks.spawn_local(async { Event::Committed(commit.await) });
        }
    }

    fn committed(&mut self, around: &mut Around) {
        if self.journal.is_failing() {
            info!("the lease store works again; every lease gets a full TTL");
            self.workers.tell(|| Order::Lease(LeaseOrder::Reprieve));
        }
        self.counts.commits += 1;
        let (mut created, mut ended, mut revoked) = (Vec::new(), Vec::new(), Vec::new());
        for write in self.journal.committed().iter() {
            match *write {
                Write::Create(id, _) => created.push((id, Ok(()))),
                Write::Update(id, Record { ended: Some(reason), .. }) => {
                    self.counts.count_end(reason);
                    if self.entered.remove(&id) | self.seats.close_all(id, around) {
                        around.outbox.push(Change::EndLease(id));
                        revoked.push((id, reason));
                    } else {
                        ended.push((id, reason));
                    }
                }
                Write::Update(id, _) => self.seats.note_stored(id, around),
                Write::Forget(_) => {}
            }
        }
        self.creating -= created.len();
        self.counts.count_creates(created.len() as u64);
        self.settle(created);
        self.finish_ends(ended);
        if !revoked.is_empty() {
            around.outbox.flush();
            let confirmed = self.workers.ask(Order::Confirm);
            self.tasks.spawn_local(async {
                confirmed.await;
                Event::Revoked(revoked)
            });
        }
    }

    fn commit_failed(&mut self, cause: &StoreError, around: &mut Around) {
        if !self.journal.is_failing() {
            error!("{cause}; calls that need it get 503 until it works again");
        }
        self.counts.commit_failures += 1;
        let given_up = self.journal.failed(link::now());
        self.creating -= given_up.len();
        self.settle(given_up.into_iter().map(|id| (id, Err(Failure::StoreDown))));
        self.seats.note_store_failure(around);
        self.workers.tell(|| Order::Lease(LeaseOrder::StoreFailed));
    }

    fn finish_ends(&mut self, ended: Vec<(LeaseId, EndReason)>) {
        self.settle(ended.iter().map(|(id, _)| (*id, Ok(()))));
        for (id, reason) in ended {
            self.cleanup.begin(id, Some(reason), &self.seats);
        }
    }

    fn settle(&self, outcomes: impl IntoIterator<Item = (LeaseId, Result<(), Failure>)>) {
        self.workers.deal(outcomes, |(id, _)| *id, LeaseOrder::Settled);
    }
}
