//! The thread that redacts and stores records, and answers questions about them.
//!
//! It runs at a low priority, and commits in batches. A question is answered only
//! after all that was spooled before it has been stored.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tracing::{error, info};

use super::store::{Encoded, Store};
use super::{NO_STATE, now};
use crate::link::{Share, Spooled};

const NICENESS: i32 = 10;
/// While the clerk waits this long for more, a worker's send wakes nobody.
const GATHERING: Duration = Duration::from_millis(100);
/// Bounds what one sync puts on the disk ahead of a lease's.
const MAX_COMMIT_BYTES: u64 = 4 << 20;
/// With less left on the disk, recording stops, so that leases can still commit.
const DISK_RESERVE_BYTES: u64 = 128 << 20;
/// An unused file is closed after this long, which frees its cache.
const LINGER: Duration = Duration::from_secs(1);

/// It gets `None` if there is no state folder.
pub type Job = Box<dyn FnOnce(Option<&mut Store>) + Send>;

#[derive(Debug, Default)]
pub struct Counts {
    pub stored: AtomicU64,
    pub stored_bytes: AtomicU64,
    pub too_large: AtomicU64,
    pub disk_full: AtomicU64,
    pub store_failed: AtomicU64,
}

pub struct Clerk {
    store: Option<Store>,
    counts: Arc<Counts>,
    /// The last that was logged.
    trouble: Option<String>,
}

impl Clerk {
    pub fn new(store: Option<Store>, counts: Arc<Counts>) -> Self {
        Self { store, counts, trouble: None }
    }

    /// Whoever sends a job also nudges the spool and unparks this thread.
    pub fn run(mut self, spool: &Receiver<Spooled>, jobs: &Receiver<Job>) {
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        self.sweep();
        loop {
            let first = match spool.recv_timeout(self.patience()) {
                Ok(first) => first,
                Err(RecvTimeoutError::Timeout) => {
                    self.sweep_if_due();
                    self.store.iter_mut().for_each(Store::close);
                    continue;
                }
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if matches!(first, Spooled::Transcript(..)) {
                thread::park_timeout(GATHERING);
            }
            let mut first = Some(first);
            // A nudge may be taken with the transcripts, so its job is looked for after them.
            loop {
                let due: Vec<_> = jobs.try_iter().collect();
                let spooled: Vec<_> = first.take().into_iter().chain(spool.try_iter()).collect();
                let was_nudged = spooled.iter().any(|it| matches!(it, Spooled::Nudge));
                self.store_all(spooled);
                due.into_iter().for_each(|job| job(self.store.as_mut()));
                self.note_size();
                if !was_nudged {
                    break;
                }
            }
            // Questions and dropped records keep this thread from resting, and evict nothing.
            self.sweep_if_due();
        }
    }

    fn patience(&self) -> Duration {
        match &self.store {
            Some(store) if store.is_open() => LINGER,
            Some(store) => store.next_expiry(now()).map_or(Duration::MAX, |left| left.max(LINGER)),
            None => Duration::MAX,
        }
    }

    fn sweep_if_due(&mut self) {
        if self.store.as_ref().and_then(|it| it.next_expiry(now())) == Some(Duration::ZERO) {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        // That it works does not mean that records are stored again.
        if let Some(Err(cause)) = self.store.as_mut().map(|store| store.sweep(now())) {
            self.report(Err(cause));
        }
        self.note_size();
    }

    fn store_all(&mut self, spooled: Vec<Spooled>) {
        let space = self.store.as_ref().map_or(u64::MAX, Store::space);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for spooled in spooled {
            let Spooled::Transcript(transcript, share) = spooled else {
                continue;
            };
            let encoded = transcript.to_record().and_then(|record| Encoded::new(&record));
            let Some(encoded) = encoded.filter(|it| it.footprint() <= space) else {
                self.counts.too_large.fetch_add(1, Relaxed);
                continue;
            };
            bytes += encoded.footprint();
            batch.push((encoded, share));
            // Space that one commit frees is of use only to the next.
            if bytes >= MAX_COMMIT_BYTES.min(space / 8) {
                self.commit(std::mem::take(&mut batch));
                bytes = 0;
            }
        }
        if !batch.is_empty() {
            self.commit(batch);
        }
    }

    fn commit(&mut self, batch: Vec<(Encoded, Share)>) {
        let (records, _shares): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let counts = &self.counts;
        let (count, outcome) = match &mut self.store {
            None => (&counts.store_failed, Err(NO_STATE.into())),
            Some(store)
                if store.free_disk_bytes().is_some_and(|free| free < DISK_RESERVE_BYTES) =>
            {
                // Else the other process of an upgrade would wait for its turn for ever.
                store.close();
                let cause = format!(
                    "the state folder's disk has less than {} MiB left",
                    DISK_RESERVE_BYTES >> 20
                );
                (&counts.disk_full, Err(cause))
            }
            Some(store) => {
                let outcome = store.write(&records, now());
                (if outcome.is_ok() { &counts.stored } else { &counts.store_failed }, outcome)
            }
        };
        count.fetch_add(records.len() as u64, Relaxed);
        self.report(outcome);
    }

    fn note_size(&self) {
        let bytes = self.store.as_ref().map_or(0, |store| store.bytes);
        self.counts.stored_bytes.store(bytes, Relaxed);
    }

    fn report(&mut self, outcome: Result<(), String>) {
        self.note_size();
        let trouble = outcome.err();
        match (&self.trouble, &trouble) {
            (old, Some(cause)) if *old != trouble => error!("records are dropped: {cause}"),
            (Some(_), None) => info!("records are stored again"),
            _ => {}
        }
        self.trouble = trouble;
    }
}
