//! Writes that wait for their turn.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::api::ApiError;

const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// One failure mostly repeats for every object, so only so often is one logged.
const LOG_GAP: Duration = Duration::from_secs(30);

/// Holds each item once, so it is no longer than the cluster has objects.
pub struct Queue<T> {
    /// What a change has just caused. It does not wait behind a backlog of thousands.
    fresh: RefCell<BTreeSet<T>>,
    backlog: RefCell<BTreeSet<T>>,
    filled: Notify,
    logged: Cell<Option<Instant>>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            fresh: RefCell::default(),
            backlog: RefCell::default(),
            filled: Notify::new(),
            logged: Cell::new(None),
        }
    }
}

impl<T: Ord> Queue<T> {
    pub fn push(&self, item: T) {
        self.fresh.borrow_mut().insert(item);
        self.filled.notify_waiters();
    }

    pub fn push_to_backlog(&self, item: T) {
        self.backlog.borrow_mut().insert(item);
        self.filled.notify_waiters();
    }

    pub fn clear(&self) {
        self.fresh.take();
        self.backlog.take();
    }

    /// Does `job` for each item. A refusal that will not change waits for the next resync.
    pub async fn work(&self, what: &str, job: impl AsyncFn(&T) -> Result<(), ApiError>) -> ! {
        loop {
            let item = self.pop().await;
            let Err(error) = job(&item).await else {
                continue;
            };
            // Someone else wrote first.
            if error.status() == Some(409) {
                self.push(item);
                continue;
            }
            if self.logged.get().is_none_or(|at| at.elapsed() > LOG_GAP) {
                self.logged.set(Some(Instant::now()));
                warn!("cannot write {what}; trying again later: {error}");
            }
            if error.is_passing() {
                // Held meanwhile, or an idle task of this queue would try it at once.
                sleep(error.pause(RETRY_PAUSE)).await;
                self.push_to_backlog(item);
            }
        }
    }

    async fn pop(&self) -> T {
        loop {
            let fresh = self.fresh.borrow_mut().pop_first();
            match fresh.or_else(|| self.backlog.borrow_mut().pop_first()) {
                Some(item) => return item,
                None => self.filled.notified().await,
            }
        }
    }
}

/// Spaces writes evenly, once a burst has been used up.
pub struct Pace {
    gap: Duration,
    burst: Duration,
    /// When all that has been allowed so far will have been paid for.
    paid_at: Cell<Instant>,
}

impl Pace {
    /// `per_second` is not zero.
    pub fn new(per_second: u32, burst: u32) -> Self {
        let gap = Duration::from_secs(1) / per_second;
        Self { gap, burst: gap * burst, paid_at: Cell::new(Instant::now()) }
    }

    pub async fn turn(&self) {
        let now = Instant::now();
        let paid_at = self.paid_at.get().max(now) + self.gap;
        self.paid_at.set(paid_at);
        if paid_at > now + self.burst {
            sleep_until(paid_at - self.burst).await;
        }
    }
}
