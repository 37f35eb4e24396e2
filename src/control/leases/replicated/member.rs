//! The task that keeps this replica's place among the others.
//!
//! Each round begins with a linearizable read of the registry; the watch only says when to make
//! one. The workers have authority only while our key is there, under a session that is certainly
//! valid. Another replica can adopt our partitions only while that key is gone, and it comes back
//! only after we have read the table and given up what was adopted.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};

use super::identity::{Identity, random_hex};
use super::ledger::Ledger;
use super::metrics::{Gauges, SharedGauges};
use super::registry::{Presence, Registry, Snapshot, Update};
use super::setback::Setback;
use crate::control::etcd::{Etcd, EtcdError, Seen, Session};
use crate::control::leases::replication::{Move, Moving, Replication};
use crate::lease::ownership::{Calm, Partitions, ReplicaId, Standing};
use crate::lease::token;
use crate::link::{self, LeaseAnswer, LeaseMail, LeaseOrder, Order, PeerOrder, Ticket, Workers};
use crate::model::{Failure, Partition, Placement, Secret, Tick};

/// However many ask, the registry is read no more often than this.
const SHORTEST_ROUND: Duration = Duration::from_millis(10);
/// It is read at least this often, in case the watch has gone silent.
const LONGEST_ROUND: Duration = Duration::from_secs(1);
const AUDIT_GAP: Duration = Duration::from_secs(10);
/// Commits wait for an audit, so audits take no more than one part in this many of the time.
const AUDIT_SHARE: u32 = 100;
const COMPLAINT_GAP: Duration = Duration::from_secs(30);
/// In a drain, the writes under way get this long before the others adopt our partitions.
const LAST_WRITES: Duration = Duration::from_secs(1);
const FAREWELL_LIMIT: Duration = Duration::from_secs(2);
/// A shorter secret could be guessed, so it is overwritten.
const MIN_SECRET_BYTES: usize = 16;

/// The ways to the rest of the gateway.
pub struct Links {
    pub workers: Workers,
    pub moves: mpsc::UnboundedSender<Moving>,
    /// Requests that wait for a placement that is newer than they are.
    pub asked: mpsc::UnboundedReceiver<Ticket>,
    pub joined: Option<oneshot::Sender<Result<(), Setback>>>,
}

pub struct Member {
    etcd: Etcd,
    registry: Registry,
    ledger: Rc<Ledger>,
    links: Links,
    gauges: SharedGauges,
    folder: String,
    period: Duration,
    standing: Standing,
    session: Option<Session>,
    /// Holds the task that passes the session's validity on, while our key is in etcd.
    authority: JoinSet<()>,
    present: BTreeSet<ReplicaId>,
    secret: Vec<u8>,
    published: Option<Arc<Placement>>,
    askers: Vec<Ticket>,
    /// Given up, and still in our share of the table.
    emptied: Partitions,
    next_audit: Tick,
    /// The store has lost writes, so counting records is not enough.
    is_suspicious: bool,
}

/// Whether a round has left the registry as it found it.
enum Round {
    Settled,
    Changed,
}

impl Member {
    pub fn new(
        etcd: Etcd,
        Identity { id, folder }: Identity,
        replication: &Replication,
        ledger: Rc<Ledger>,
        links: Links,
    ) -> Self {
        let (period, workers) = (replication.session, links.workers.mailboxes().len());
        Self {
            registry: Registry::new(etcd.clone(), period / 2),
            etcd,
            ledger,
            links,
            gauges: Rc::new(Gauges::new(Calm::new(period)).into()),
            folder,
            period,
            standing: Standing::new(id, fastrand::u32(..), replication.peer, workers),
            session: None,
            authority: JoinSet::new(),
            present: BTreeSet::new(),
            secret: Vec::new(),
            published: None,
            askers: Vec::new(),
            emptied: Partitions::new(),
            next_audit: Tick::ZERO,
            is_suspicious: false,
        }
    }

    pub fn gauges(&self) -> SharedGauges {
        self.gauges.clone()
    }

    pub async fn live(mut self, leaving: Rc<Notify>, closing: Rc<Notify>) {
        tokio::select! {
            never = self.make_rounds() => match never {},
            () = leaving.notified() => {}
        }
        // No client can renew here any more, so nothing may expire here either.
        self.withdraw_authority();
        self.links.workers.ask(Order::Confirm).await;
        let _ = timeout(LAST_WRITES, closing.notified()).await;
        if let Some(session) = self.session.take() {
            // If this fails, the session expires.
            let _ = timeout(FAREWELL_LIMIT, session.close()).await;
        }
    }

    async fn make_rounds(&mut self) -> Infallible {
        let mut changes =
            (self.registry.follow()).skip_while(|it| ready(!matches!(it, Seen::Listed)));
        let began = link::now();
        let mut quiet_until = began + self.period;
        loop {
            match self.make_round().await {
                Ok(Round::Changed) => sleep(SHORTEST_ROUND).await,
                Ok(Round::Settled) => {
                    sleep(SHORTEST_ROUND).await;
                    tokio::select! {
                        // A watch that lists again has missed something, perhaps a restore from a backup.
                        seen = changes.next() => self.is_suspicious |= matches!(seen, Some(Seen::Listing)),
                        Some(asker) = self.links.asked.recv() => self.askers.push(asker),
                        () = sleep(LONGEST_ROUND) => {}
                    }
                }
                Err(setback) => {
                    self.answer_askers(Err(Failure::StoreDown));
                    let now = link::now();
                    let is_hopeless = setback.is_hopeless(now.since(began) > 3 * self.period);
                    if let Some(joined) = self.links.joined.take_if(|_| is_hopeless) {
                        let _ = joined.send(Err(setback));
                        return std::future::pending().await;
                    }
                    // An outage has been logged already.
                    let is_news =
                        self.links.joined.is_some() || !matches!(setback, Setback::Etcd(_));
                    if is_news && now >= quiet_until {
                        quiet_until = now + COMPLAINT_GAP;
                        error!("this replica cannot take its place, and keeps trying: {setback}");
                    }
                    sleep(setback.pause()).await;
                }
            }
        }
    }

    async fn make_round(&mut self) -> Result<Round, Setback> {
        while let Ok(asker) = self.links.asked.try_recv() {
            self.askers.push(asker);
        }
        // They go from this table or from none: a later one may have given them back, with leases.
        let emptied = std::mem::take(&mut self.emptied);
        let presence = Presence::new(self.open_session().await?, self.folder.clone());
        let seen = self.registry.read().await?;
        let id = self.standing.id.clone();
        let is_present = seen.presence_of(&id) == Some(&presence);
        if !is_present {
            self.withdraw_authority();
        }
        self.is_suspicious |= self.standing.is_forgetful(&seen.table);
        self.present = seen.present();
        self.give_up_lost(&seen).await;
        if (seen.presence_of(&id)).is_some_and(|it| it.folder != self.folder) {
            return Err(Setback::Twin(id));
        }
        match &seen.secret {
            Some(secret) if secret.len() >= MIN_SECRET_BYTES => self.secret.clone_from(secret),
            _ if self.secret.is_empty() => self.secret = random_hex()?.into(),
            _ => {}
        }
        let may_adopt = self.gauges.borrow().calm.allows_adoption(link::now());
        let present = may_adopt.then_some(&self.present);
        let random = &mut fastrand::Rng::new();
        let proposal = self.standing.propose(&seen.table, &emptied, present, random);
        let has_secret = seen.secret.as_ref() == Some(&self.secret);
        if proposal.is_none() && is_present && has_secret {
            return self.settle(seen, &presence).await;
        }
        let update = Update {
            proposal,
            presence: (!is_present).then_some((&id, &presence)),
            secret: (!has_secret).then_some(&self.secret),
        };
        self.registry.write(&seen, update).await?;
        Ok(Round::Changed)
    }

    /// The registry says what it should, so the rest of the gateway is brought in line with it.
    async fn settle(&mut self, seen: Snapshot, presence: &Presence) -> Result<Round, Setback> {
        let vacant = Partition::all().count() - seen.table.taken().count();
        self.gauges.borrow_mut().vacant = vacant as u64;
        self.gauges.borrow_mut().replicas = self.present.len() as u64;
        (self.standing).accept(seen.table, link::now(), 2 * self.period);
        self.publish();
        self.answer_askers(Ok(()));
        if self.authority.is_empty() {
            self.grant_authority(presence);
        }
        self.take_over(self.standing.due()).await?;
        if let Some(joined) = self.links.joined.take() {
            let _ = joined.send(Ok(()));
        }
        if self.is_suspicious || link::now() >= self.next_audit {
            self.audit().await?;
        }
        let adopted = self.standing.adopted();
        let emptied: Partitions = adopted.filter(|it| self.ledger.is_empty(*it)).collect();
        if emptied.is_empty() {
            return Ok(Round::Settled);
        }
        self.give_up(emptied.clone()).await;
        self.emptied = emptied;
        Ok(Round::Changed)
    }

    async fn open_session(&mut self) -> Result<i64, EtcdError> {
        let is_open = |session: &&Session| session.validity().has_changed().is_ok();
        if let Some(session) = self.session.as_ref().filter(is_open) {
            return Ok(session.id());
        }
        self.withdraw_authority();
        let session = Session::open(&self.etcd, self.period).await?;
        Ok(self.session.insert(session).id())
    }

    fn grant_authority(&mut self, presence: &Presence) {
        let (Some(session), id) = (&self.session, &self.standing.id) else {
            return;
        };
        self.ledger.set_fence(self.registry.fence(id, presence));
        let (workers, gauges) = (self.links.workers.clone(), self.gauges.clone());
        let mut validity = session.validity();
        authorize(&workers, &gauges, *validity.borrow_and_update());
        self.authority.spawn_local(follow_session(workers, gauges, validity));
        self.next_audit = self.next_audit.min(link::now());
        let replicas = self.present.len();
        info!(replica = id, replicas, "this replica has its place in etcd");
    }

    fn withdraw_authority(&mut self) {
        self.authority = JoinSet::new();
        authorize(&self.links.workers, &self.gauges, Tick::ZERO);
    }

    async fn take_over(&mut self, partitions: Partitions) -> Result<(), EtcdError> {
        if partitions.is_empty() {
            return Ok(());
        }
        let records = self.ledger.hold(self.ledger.load(&partitions).await?);
        let leases = records.len();
        self.make(Move::Gained(partitions.clone(), records)).await;
        if leases > 0 && self.links.joined.is_none() {
            info!(partitions = partitions.len(), leases, "leases adopted");
        }
        self.standing.hold(partitions);
        self.publish();
        Ok(())
    }

    async fn give_up_lost(&mut self, seen: &Snapshot) {
        let lost = self.standing.lost(&seen.table);
        if !lost.is_empty() {
            let partitions = lost.len();
            warn!(
                partitions,
                "other replicas have adopted this one's leases, so their instances are stopped"
            );
            self.gauges.borrow_mut().losses += 1;
            self.give_up(lost).await;
        }
    }

    async fn give_up(&mut self, partitions: Partitions) {
        self.standing.give_up(&partitions);
        self.publish();
        self.links.workers.ask(Order::Confirm).await;
        self.make(Move::Lost(partitions)).await;
    }

    async fn make(&self, change: Move) {
        let (done, made) = oneshot::channel();
        // Both fail only when the gateway has shut down.
        let _ = self.links.moves.send((change, done));
        let _ = made.await;
    }

    async fn audit(&mut self) -> Result<(), EtcdError> {
        let (began, mut repairs) = (link::now(), 0);
        for partition in self.standing.held() {
            repairs += self.ledger.audit(*partition, self.is_suspicious).await?;
        }
        if repairs > 0 {
            warn!(
                records = repairs,
                "etcd had lost or changed lease records; they are written again"
            );
            self.gauges.borrow_mut().repairs += repairs;
        }
        let (now, was_thorough) = (link::now(), std::mem::take(&mut self.is_suspicious));
        let spent = if was_thorough { Duration::ZERO } else { now.since(began) };
        self.next_audit = now + (spent * AUDIT_SHARE).clamp(AUDIT_GAP, 6 * AUDIT_GAP);
        Ok(())
    }

    fn publish(&mut self) {
        let digest = u128::from_le_bytes(token::digest(&self.secret).0);
        let secret = Secret::new(format!("{digest:032x}"));
        let placement = self.standing.placement(&self.present, secret);
        self.gauges.borrow_mut().partitions = self.standing.held().len() as u64;
        if self.published.as_deref() != Some(&placement) {
            let placement = &*self.published.insert(placement.into());
            let order = || Order::Lease(LeaseOrder::Place(placement.clone()));
            self.links.workers.tell(order);
        }
    }

    fn answer_askers(&mut self, outcome: Result<(), Failure>) {
        for asker in self.askers.drain(..) {
            let answer = LeaseMail::Answer(asker, outcome.map(|()| LeaseAnswer::Located));
            self.links.workers.mailboxes()[asker.worker]
                .send(Order::Peer(PeerOrder::Lease(answer)));
        }
    }
}

async fn follow_session(
    workers: Workers,
    gauges: SharedGauges,
    mut validity: watch::Receiver<Tick>,
) {
    while validity.changed().await.is_ok() {
        authorize(&workers, &gauges, *validity.borrow_and_update());
    }
}

fn authorize(workers: &Workers, gauges: &SharedGauges, until: Tick) {
    gauges.borrow_mut().calm.note(until, link::now());
    workers.tell(|| Order::Lease(LeaseOrder::Authorize(until)));
}
