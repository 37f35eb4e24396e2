//! The store of a gateway that has replicas: etcd.
//!
//! `registry` holds the keys by which replicas know each other, `member` is the task that keeps
//! this one's place among them, and `ledger` holds the records of its partitions.

mod identity;
mod ledger;
mod member;
mod metrics;
mod registry;
mod setback;

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};

use super::replication::{Move, Moving, Replication};
use super::store::{Batch, Pending, Store};
use crate::control::etcd::Etcd;
use crate::control::metrics::Metrics;
use crate::control::state::StateDir;
use crate::lease::Record;
use crate::lease::ownership::Partitions;
use crate::link::{Ticket, Workers};
use crate::model::LeaseId;
use identity::Identity;
use ledger::Ledger;
use member::{Links, Member};

/// As many as the fence has in flight at once, under etcd's default limits.
const BATCH_LIMIT: usize = 2032;

pub struct Replicated {
    ledger: Rc<Ledger>,
    questions: mpsc::UnboundedSender<Ticket>,
    leaving: Rc<Notify>,
    closing: Rc<Notify>,
    member: Cell<Option<JoinHandle<()>>>,
}

pub struct Joined {
    pub store: Replicated,
    pub records: Vec<(LeaseId, Record)>,
    pub moves: mpsc::UnboundedReceiver<Moving>,
}

/// Waits for etcd for as long as that takes, unless waiting cannot help.
pub async fn join(
    replication: &Replication,
    state: &StateDir,
    workers: &Workers,
    metrics: &Metrics,
) -> io::Result<Joined> {
    let identity = Identity::of(state).await?;
    let etcd = Etcd::new(replication.access.clone());
    let ledger = Rc::new(Ledger::new(etcd.clone()));
    let (move_sender, mut moves) = mpsc::unbounded_channel();
    let (questions, asked) = mpsc::unbounded_channel();
    let (joined, mut on_joined) = oneshot::channel();
    let links = Links { workers: workers.clone(), moves: move_sender, asked, joined: Some(joined) };
    let member = Member::new(etcd.clone(), identity, replication, ledger.clone(), links);
    metrics::publish(metrics, etcd, member.gauges());
    let (leaving, closing) = (Rc::<Notify>::default(), Rc::<Notify>::default());
    let member = spawn_local(member.live(leaving.clone(), closing.clone()));
    let mut records = Vec::new();
    loop {
        tokio::select! {
            biased;
            outcome = &mut on_joined => break outcome.map_err(io::Error::other)?.map_err(io::Error::other)?,
            Some((next, _done)) = moves.recv() => match next {
                Move::Gained(_, more) => records.extend(more),
                Move::Lost(partitions) => {
                    ledger.abandon(&partitions);
                    records.retain(|(id, _)| !partitions.contains(&id.partition()));
                }
            },
        }
    }
    let store = Replicated { ledger, questions, leaving, closing, member: Cell::new(Some(member)) };
    Ok(Joined { store, records, moves })
}

impl Store for Replicated {
    fn batch_limit(&self) -> usize {
        BATCH_LIMIT
    }

    fn commit(&self, batch: Batch) -> Pending<()> {
        let ledger = self.ledger.clone();
        Box::pin(async move { Ok(ledger.commit(&batch).await?) })
    }

    /// Gives the partitions to the other replicas, for good.
    fn close(&self) -> Pending<()> {
        self.leaving.notify_one();
        self.closing.notify_one();
        let member = self.member.take();
        Box::pin(async {
            if let Some(member) = member {
                let _ = member.await;
            }
            Ok(())
        })
    }

    fn holds(&self, id: LeaseId) -> bool {
        self.ledger.holds(id.partition())
    }

    fn abandon(&self, partitions: &Partitions) -> u64 {
        self.ledger.abandon(partitions)
    }

    fn locate(&self, asker: Ticket) {
        // After the member has left, the asker runs out of patience.
        let _ = self.questions.send(asker);
    }

    fn note_drain(&self) {
        self.leaving.notify_one();
    }
}
