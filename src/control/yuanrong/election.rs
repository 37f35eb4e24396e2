//! Which replica owns the leases: the one whose session holds [`OWNER`].
//!
//! An owner that loses that key pauses, and keeps its leases in memory. If [`LAST_OWNER`] shows
//! that nobody has served them meanwhile, it goes on from there. So neither an outage nor a store
//! that has lost its records ends a lease.

use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::context::Context;
use super::owner::Owner;
use super::pats::Pats;
use super::role::Role;
use super::store::{self, IMPORTED, LAST_OWNER, OWNER, Records};
use super::{events, migration, vpc};
use crate::control::etcd::{EtcdError, Fence, Session};
use crate::control::off_thread;
use crate::link;
use crate::model::Tick;
use crate::yuanrong::ledger::Ledger;

/// A dead owner is replaced after about this long.
const SESSION_TTL: Duration = Duration::from_secs(5);
const STANDBY_POLL: Duration = Duration::from_millis(250);
const OWNER_POLL: Duration = Duration::from_secs(1);
/// How long a stopping owner waits for its last writes, and then for etcd to release its key.
const RESIGN_LIMIT: Duration = Duration::from_secs(2);
/// Added to each TTL for the time that filling the ledger takes.
const RESTORE_ALLOWANCE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Claim {
    v: u32,
    replica: String,
    session: i64,
    address: String,
}

pub struct Election {
    context: Rc<Context>,
    /// Names this process.
    replica: String,
    address: String,
    role: watch::Sender<Role>,
    session: Option<Session>,
    /// Dropping the tasks ends them.
    owner: Option<(Rc<Owner>, JoinSet<()>)>,
    /// Kept here, so that the last writes can be made after [`Self::run`] has been dropped.
    fence: Option<Fence>,
}

impl Election {
    pub fn new(context: Rc<Context>, address: String, role: watch::Sender<Role>) -> Self {
        Self {
            context,
            replica: format!("{:032x}", fastrand::u128(..)),
            address,
            role,
            session: None,
            owner: None,
            fence: None,
        }
    }

    pub async fn run(&mut self) -> ! {
        loop {
            let mut pause = STANDBY_POLL;
            match self.campaign().await {
                Ok(Some((fence, claim))) => {
                    self.lead(fence, &claim).await;
                    warn!("no longer the owner of openYuanrong's leases");
                }
                Ok(None) => {}
                // The etcd layer has logged it.
                Err(error) => pause = pause.max(error.pause()),
            }
            self.release().await;
            sleep(pause).await;
        }
    }

    /// Lets a standby take over at once.
    pub async fn resign(mut self) {
        self.role.send_replace(Role::Stopped);
        if let (Some((owner, _)), Some(fence)) = (&self.owner, &mut self.fence) {
            owner.authorize(Tick::ZERO);
            let _ = timeout(RESIGN_LIMIT, owner.all_stored(fence)).await;
        }
        self.release().await;
    }

    async fn release(&mut self) {
        self.fence = None;
        if let Some((owner, _)) = &self.owner {
            owner.authorize(Tick::ZERO);
            owner.batch_failed();
        }
        if let Some(session) = self.session.take() {
            // If this fails, the session expires.
            let _ = timeout(RESIGN_LIMIT, session.close()).await;
        }
    }

    async fn campaign(&mut self) -> Result<Option<(Fence, Vec<u8>)>, EtcdError> {
        let etcd = self.context.etcd.clone();
        if let Some(holder) = etcd.get(&etcd.key(OWNER)).await? {
            self.follow(holder.value());
            return Ok(None);
        }
        let was_standby = matches!(*self.role.borrow(), Role::Standby(_));
        if was_standby && etcd.get(&etcd.key(LAST_OWNER)).await?.is_none() {
            // The store has lost our keys. Only the last owner can bring the leases back.
            self.role.send_replace(Role::Unknown);
            sleep(SESSION_TTL).await;
            return Ok(None);
        }
        // Clients renew by writing events, so nothing may expire while they cannot.
        let session = Session::open_while_writable(&etcd, SESSION_TTL).await?;
        let session = self.session.insert(session);
        let claim = Claim {
            v: 1,
            replica: self.replica.clone(),
            session: session.id(),
            address: self.address.clone(),
        };
        let claim = serde_json::to_vec(&claim).expect("plain fields");
        let fence = Fence::claim(&etcd, session, &etcd.key(OWNER), &claim).await?;
        Ok(fence.ok().map(|fence| (fence, claim)))
    }

    fn follow(&mut self, claim: &[u8]) {
        let role = match serde_json::from_slice(claim) {
            // Of a session that we have given up, and that is about to expire.
            Ok(Claim { replica, .. }) if replica == self.replica => return,
            Ok(Claim { address, .. }) => {
                if matches!(&*self.role.borrow(), Role::Standby(known) if **known == address) {
                    return;
                }
                info!(owner = address, "standing by");
                Role::Standby(address.into())
            }
            Err(_) => {
                let what = "the owner's key is malformed; nobody serves until it is deleted";
                (self.context.tallies.malformed).report(OWNER.as_bytes(), what);
                Role::Unknown
            }
        };
        self.owner = None;
        self.role.send_replace(role);
    }

    /// Returns when the key is no longer ours.
    async fn lead(&mut self, mut fence: Fence, claim: &[u8]) {
        let Some(mut validity) = self.session.as_ref().map(Session::validity) else {
            return;
        };
        let owner = loop {
            match self.take_over(&mut fence).await {
                Ok(owner) => break owner,
                Err(EtcdError::Lost) => return,
                Err(error) => sleep(error.pause()).await,
            }
        };
        let leases = owner.ledger.borrow().leases();
        info!(leases, "now the owner of openYuanrong's leases");
        let authority = async {
            loop {
                owner.authorize(*validity.borrow_and_update());
                if validity.changed().await.is_err() {
                    return;
                }
            }
        };
        let etcd = &self.context.etcd;
        let deposed = async {
            loop {
                sleep(OWNER_POLL).await;
                if let Ok(holder) = etcd.get(&etcd.key(OWNER)).await
                    && holder.is_none_or(|holder| holder.value() != claim)
                {
                    return;
                }
            }
        };
        tokio::select! {
            // So that the ledger has its limit before anything else can run.
            biased;
            () = authority => {}
            () = deposed => {}
            () = owner.store(self.fence.insert(fence)) => {}
        }
    }

    async fn take_over(&mut self, fence: &mut Fence) -> Result<Rc<Owner>, EtcdError> {
        let context = self.context.clone();
        let etcd = &context.etcd;
        let mut markers = vec![store::marker(etcd, LAST_OWNER, &self.replica)];
        match (etcd.get(&etcd.key(LAST_OWNER)).await?, &self.owner) {
            (Some(last), Some(_)) if last.value() == self.replica.as_bytes() => {}
            (None, Some((owner, _))) => {
                warn!("etcd has lost the leases; storing them again");
                let mut ledger = owner.ledger.borrow_mut();
                ledger.rewind();
                ledger.mend(Records::default(), link::now());
                markers.push(store::marker(etcd, IMPORTED, ""));
            }
            _ => {
                self.owner = None;
                self.role.send_replace(Role::Unknown);
            }
        }
        fence.commit(markers).await?;
        if let Some((owner, _)) = &self.owner {
            return Ok(owner.clone());
        }
        let ledger = load(&context, fence).await?;
        let (owner, mut tasks) = (Owner::new(context.clone(), ledger), JoinSet::new());
        tasks.spawn_local(owner.clone().expire());
        tasks.spawn_local(owner.clone().kill());
        tasks.spawn_local(events::follow(owner.clone()));
        let pats = Pats::start(&owner, &mut tasks);
        pats.iter().for_each(|pats| vpc::start(pats, &mut tasks));
        self.role.send_replace(Role::Owner(owner.clone(), pats));
        self.owner = Some((owner.clone(), tasks));
        Ok(owner)
    }
}

async fn load(context: &Context, fence: &mut Fence) -> Result<Ledger, EtcdError> {
    let malformed = &context.tallies.malformed;
    let skip = |key: &[u8]| malformed.report(key, "skipping an unreadable lease record");
    let (mut records, _) = store::read(&context.etcd, skip).await?;
    migration::import(context, fence, &mut records).await?;
    let mut ledger = Ledger::new(context.settings.ttl, context.settings.max_leases);
    let ready = link::now() + RESTORE_ALLOWANCE;
    let mut ledger = off_thread(move || {
        (records.into_iter()).for_each(|(id, record)| ledger.restore(id, record, ready));
        ledger
    })
    .await;
    if link::now() > ready {
        // The end of this pause gives each lease a full TTL.
        ledger.authorize(Tick::ZERO, link::now());
    }
    Ok(ledger)
}
