//! What follows a lease's end: its instances are stopped, its scratch folder is removed, and its
//! hook is called. Each step is retried until it succeeds, and only then is the record removed.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use http::{Request, Uri};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tracing::warn;

use super::around::Around;
use super::scratch;
use super::seats::Seats;
use super::store::LeaseJournal;
use crate::control::caller::Caller;
use crate::control::client::AnyError;
use crate::control::{off_thread, sleep_until};
use crate::lease::{Chore, Chores, Write};
use crate::link;
use crate::model::{EndReason, LeaseId, Tick};

/// How many leases have their instances stopped at once.
const EVICTIONS_AT_ONCE: usize = 64;
const HOOKS_AT_ONCE: usize = 32;
/// A hook that is down fails for every lease, so it is logged this seldom.
const HOOK_WARNING_GAP: Duration = Duration::from_secs(10);

enum Attempt {
    /// Without a reason the lease has no record, and only its remains were found.
    Eviction(Chore<(LeaseId, Option<EndReason>)>, io::Result<()>),
    Hook(Chore<(LeaseId, EndReason)>, Result<(), AnyError>),
}

pub struct Cleanup {
    evictions: Chores<(LeaseId, Option<EndReason>)>,
    /// Leases that have nothing left on this machine.
    vacated: Vec<(LeaseId, Option<EndReason>)>,
    hooks: Chores<(LeaseId, EndReason)>,
    called: Vec<LeaseId>,
    attempts: JoinSet<Attempt>,
    caller: Rc<OnceCell<Caller>>,
    quiet_until: Tick,
    pub hook_failures: u64,
}

impl Default for Cleanup {
    fn default() -> Self {
        Self {
            evictions: Chores::new(EVICTIONS_AT_ONCE),
            vacated: Vec::new(),
            hooks: Chores::new(HOOKS_AT_ONCE),
            called: Vec::new(),
            attempts: JoinSet::new(),
            caller: Rc::default(),
            quiet_until: Tick::ZERO,
            hook_failures: 0,
        }
    }
}

impl Cleanup {
    pub fn pending(&self) -> usize {
        self.evictions.pending() + self.vacated.len() + self.hooks.pending()
    }

    pub fn begin(&mut self, id: LeaseId, reason: Option<EndReason>, seats: &Seats) {
        match seats.has_tenant(id) {
            true => self.evictions.push((id, reason), link::now()),
            false => self.vacated.push((id, reason)),
        }
    }

    /// Returns when there may be something to [`act`](Self::act) on. Safe to cancel.
    pub async fn wait(&mut self) {
        let due = self.evictions.next_due().into_iter().chain(self.hooks.next_due());
        tokio::select! {
            Some(Ok(attempt)) = self.attempts.join_next() => self.note(attempt, link::now()),
            () = sleep_until(due.min()) => {}
        }
    }

    pub fn act(&mut self, seats: &mut Seats, journal: &mut LeaseJournal, around: &mut Around) {
        let now = link::now();
        while let Some(chore) = self.evictions.poll(now) {
            let vacant = seats.evict(chore.task.0, around.local);
            let folder = around.local.state().map(|state| state.scratch_of(chore.task.0));
            self.attempts.spawn_local(async move {
                let _ = vacant.await;
                let removed = off_thread(|| folder.map_or(Ok(()), |it| scratch::remove(&it))).await;
                Attempt::Eviction(chore, removed)
            });
        }
        let hook = around.catalog.leases().and_then(|it| it.on_end.as_ref());
        for (id, reason) in std::mem::take(&mut self.vacated) {
            seats.forget(id);
            match reason {
                Some(reason) if hook.is_some() => self.hooks.push((id, reason), now),
                Some(_) => self.called.push(id),
                None => {}
            }
        }
        while let Some(chore) = self.hooks.poll(now) {
            let (caller, url) = (self.caller.clone(), hook.cloned());
            self.attempts.spawn_local(async move {
                let called = call_hook(&caller, url, chore.task).await;
                Attempt::Hook(chore, called)
            });
        }
        for id in std::mem::take(&mut self.called) {
            journal.push(Write::Forget(id));
        }
    }

    fn note(&mut self, attempt: Attempt, now: Tick) {
        match attempt {
            Attempt::Eviction(chore, Ok(())) => self.vacated.push(self.evictions.done(chore)),
            // Its lease lives elsewhere, and could not come back while this is pending.
            Attempt::Eviction(chore, Err(cause)) if chore.task.1.is_none() => {
                warn!(lease = %chore.task.0, "cannot remove a scratch folder, until the next start: {cause}");
                self.vacated.push(self.evictions.done(chore));
            }
            Attempt::Eviction(chore, Err(cause)) => {
                warn!(lease = %chore.task.0, "cannot remove a scratch folder, and will try again: {cause}");
                self.evictions.failed(chore, now);
            }
            Attempt::Hook(chore, Ok(())) => self.called.push(self.hooks.done(chore).0),
            Attempt::Hook(chore, Err(cause)) => {
                self.hook_failures += 1;
                if now >= self.quiet_until {
                    self.quiet_until = now + HOOK_WARNING_GAP;
                    let (lease, pending) = (chore.task.0, self.hooks.pending());
                    warn!(%lease, pending, "`onEnd` failed, and will be tried again: {cause}");
                }
                self.hooks.failed(chore, now);
            }
        }
    }
}

/// Without a URL, the hook has left the config since the lease ended.
async fn call_hook(
    caller: &OnceCell<Caller>,
    url: Option<Uri>,
    (id, reason): (LeaseId, EndReason),
) -> Result<(), AnyError> {
    let Some(url) = url else {
        return Ok(());
    };
    let caller = caller.get_or_init(|| off_thread(Caller::with_system_roots)).await;
    let body = serde_json::json!({"id": id.to_string(), "reason": reason});
    match caller.call(Request::post(url), Some(body)).await? {
        (status, _) if status.is_success() => Ok(()),
        (status, _) => Err(format!("it answered with {status}").into()),
    }
}
