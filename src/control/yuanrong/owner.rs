//! The shell around the ledger: calls that wait on it, and the loops that store, expire and kill.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;
use tokio::sync::{Notify, oneshot};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, timeout_at};
use tracing::{debug, warn};

use super::context::Context;
use super::store;
use crate::control::client::AnyError;
use crate::control::etcd::{EtcdError, Fence};
use crate::control::sleep_until;
use crate::link::now;
use crate::model::Tick;
use crate::yuanrong::ledger::{Ledger, Outcome, Progress};
use crate::yuanrong::{Call, ClientId, kill};

/// How many due leases are looked at before other work gets a turn.
const EXPIRIES_PER_TURN: usize = 2000;
/// A blocked call looks again this often, since the end of a pause names no id.
const RECHECK: Duration = Duration::from_secs(1);
/// Upstream kills before it answers a delete. We wait this long for the first attempt.
const KILL_WAIT: Duration = Duration::from_secs(2);

/// What has happened to an id.
#[derive(Clone, Copy, PartialEq, Eq)]
enum News {
    Stored,
    NotStored,
    KillTried,
}

pub struct Owner {
    pub context: Rc<Context>,
    pub ledger: RefCell<Ledger>,
    waiters: RefCell<HashMap<ClientId, SmallVec<[oneshot::Sender<News>; 1]>>>,
    /// The ledger may have work that is due sooner than the loops think.
    changed: Notify,
}

impl Owner {
    pub fn new(context: Rc<Context>, ledger: Ledger) -> Rc<Self> {
        Rc::new(Self {
            context,
            ledger: RefCell::new(ledger),
            waiters: RefCell::default(),
            changed: Notify::new(),
        })
    }

    /// For a change that may give the loops work.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut Ledger) -> T) -> T {
        self.changed.notify_waiters();
        edit(&mut self.ledger.borrow_mut())
    }

    pub fn authorize(&self, until: Tick) {
        self.edit(|ledger| ledger.authorize(until, now()));
    }

    /// Returns once the outcome is durable, or at the deadline.
    pub async fn perform(&self, call: &Call, deadline: Instant) -> Outcome {
        loop {
            let progress = self.ledger.borrow_mut().decide(call, now());
            match progress {
                Progress::Done(outcome) => return outcome,
                Progress::Storing(outcome) => {
                    self.changed.notify_waiters();
                    let is_stored = self.news(&call.id, deadline).await == Some(News::Stored);
                    return if is_stored { outcome } else { Outcome::StoreDown };
                }
                Progress::Blocked(outcome) if Instant::now() >= deadline => return outcome,
                Progress::Blocked(_) => {
                    let until = deadline.min(Instant::now() + RECHECK);
                    self.news(&call.id, until).await;
                }
            }
        }
    }

    pub async fn kill_tried(&self, id: &ClientId, deadline: Instant) {
        if self.ledger.borrow().awaits_kill(id, now()) {
            let until = deadline.min(Instant::now() + KILL_WAIT);
            self.news(id, until).await;
        }
    }

    async fn news(&self, id: &ClientId, deadline: Instant) -> Option<News> {
        let (sender, news) = oneshot::channel();
        {
            let mut waiters = self.waiters.borrow_mut();
            let waiters = waiters.entry(id.clone()).or_default();
            waiters.retain(|waiter| !waiter.is_closed());
            waiters.push(sender);
        }
        timeout_at(deadline, news).await.ok()?.ok()
    }

    fn tell(&self, ids: &[ClientId], news: News) {
        let mut waiters = self.waiters.borrow_mut();
        for waiter in ids.iter().filter_map(|id| waiters.remove(id)).flatten() {
            let _ = waiter.send(news);
        }
    }

    async fn wait_for(&self, due: impl FnOnce(&Ledger) -> Option<Tick>) {
        let due = due(&self.ledger.borrow());
        tokio::select! {
            () = self.changed.notified() => {}
            () = sleep_until(due) => {}
        }
    }

    /// Stores batches until the fence is lost. If it is dropped, call [`Self::batch_failed`].
    pub async fn store(&self, fence: &mut Fence) {
        while self.store_next(fence).await.is_ok() {}
    }

    /// For after [`Self::store`] was dropped.
    pub async fn all_stored(&self, fence: &mut Fence) {
        self.batch_failed();
        while !self.ledger.borrow().is_all_stored() && self.store_next(fence).await.is_ok() {}
    }

    async fn store_next(&self, fence: &mut Fence) -> Result<(), EtcdError> {
        let Some(batch) = self.ledger.borrow_mut().poll_batch(now()) else {
            self.wait_for(Ledger::next_batch).await;
            return Ok(());
        };
        let operations = store::operations(&self.context.etcd, &batch);
        match fence.commit(operations).await {
            Ok(()) => {
                let stored = self.edit(|ledger| ledger.committed(fence.committed_at(), now()));
                self.tell(&stored, News::Stored);
            }
            Err(EtcdError::Lost) => return Err(EtcdError::Lost),
            Err(_) => self.batch_failed(),
        }
        Ok(())
    }

    pub fn batch_failed(&self) {
        let given_up = self.edit(|ledger| ledger.failed(now()));
        self.tell(&given_up, News::NotStored);
    }

    /// Makes etcd agree with the ledger, in case it has been restored from a backup.
    pub async fn audit(&self) -> Result<(), EtcdError> {
        let reached = self.ledger.borrow().revision();
        // Unreadable records were reported when the leases were loaded.
        let (stored, revision) = store::read(&self.context.etcd, |_| ()).await?;
        let records = self.edit(|ledger| {
            if revision < reached {
                warn!(
                    reached,
                    revision, "etcd has gone back, as when it is restored from a backup"
                );
                ledger.rewind();
            }
            ledger.mend(stored, now())
        });
        // Those that changed during the read are among them.
        debug!(records, "lease records are written again");
        Ok(())
    }

    pub async fn expire(self: Rc<Self>) {
        loop {
            let (now, mut looked_at) = (now(), 0);
            while looked_at < EXPIRIES_PER_TURN
                && self.ledger.borrow_mut().poll_expiry(now).is_some()
            {
                looked_at += 1;
            }
            if looked_at > 0 {
                self.changed.notify_waiters();
                yield_now().await;
            } else {
                let due = |it: &Ledger| it.next_expiry().filter(|_| it.is_authorized(now));
                self.wait_for(due).await;
            }
        }
    }

    pub async fn kill(self: Rc<Self>) {
        let (mut attempts, tallies) = (JoinSet::new(), &self.context.tallies);
        loop {
            while let Some(kill) = self.ledger.borrow_mut().poll_kill(now()) {
                let context = self.context.clone();
                attempts.spawn_local(async move { (send_kill(&context, &kill.task).await, kill) });
            }
            let (outcome, kill) = tokio::select! {
                Some(Ok(attempt)) = attempts.join_next() => attempt,
                () = self.wait_for(|ledger| ledger.next_kill(now())) => continue,
            };
            let id = kill.task.clone();
            match outcome {
                Ok(()) => {
                    debug!(id = &*id, "job killed");
                    tallies.kills.update(|count| count + 1);
                    self.edit(|ledger| ledger.killed(kill));
                }
                Err(error) => {
                    let what = format_args!("cannot kill a job; trying again: {error}");
                    tallies.failed_kills.report(id.as_bytes(), what);
                    self.edit(|ledger| ledger.kill_failed(kill, now()));
                }
            }
            self.tell(&[id], News::KillTried);
        }
    }
}

async fn send_kill(context: &Context, id: &str) -> Result<(), AnyError> {
    // No job has this id, and the frontend would refuse it for ever.
    if id.is_empty() {
        return Ok(());
    }
    let token = match &context.settings.frontend_token_file {
        Some(file) => {
            let unreadable = |cause| format!("cannot read {}: {cause}", file.display());
            let bytes = crate::control::read_file(file).await.map_err(unreadable)?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        }
        None => None,
    };
    let (request, body) = kill::request(&context.settings.frontend, id, token.as_deref())?;
    let (status, reply) = context.frontend.call(request, Some(body)).await?;
    Ok(kill::check_reply(status, &reply)?)
}
