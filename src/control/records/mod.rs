//! Keeps recorded exchanges, finds them, and sends them again.
//!
//! Workers spool transcripts straight to the `clerk`'s thread, so recording never involves the
//! control thread. That only passes on questions, and runs each `replay`.

mod clerk;
mod replay;
mod store;
mod turn;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, Thread};
use std::time::SystemTime;
use std::{fmt, io};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use tokio::sync::oneshot;

use super::metrics::Page;
use super::state::StateDir;
use crate::link::{Order, Spool, SpoolCounts, Spooled, Workers};
use crate::record::Time;
use clerk::{Clerk, Job};
pub use replay::resend;
pub use store::{Miss, Retention, Store};

const FILE_NAME: &str = "records.redb";
const NO_STATE: &str = "recording needs a state folder; give one with --state or FNGATE_STATE";

/// Control's end of the clerk.
#[derive(Clone)]
pub struct Records {
    spool: Spool,
    jobs: mpsc::Sender<Job>,
    clerk: Thread,
    pub counts: RecordCounts,
}

#[derive(Clone, Debug)]
pub struct RecordCounts(Arc<clerk::Counts>, Arc<SpoolCounts>);

pub fn now() -> Time {
    SystemTime::now().into()
}

impl Records {
    /// No file is made before the first record.
    pub fn start(
        state: Option<&StateDir>,
        retention: Retention,
        workers: &Workers,
    ) -> io::Result<Self> {
        let ((spool, spooled), (jobs, due)) = (Spool::new(), mpsc::channel());
        let counts = RecordCounts(Arc::default(), spool.counts.clone());
        let clerk = Clerk::new(
            state.map(|it| Store::new(it.path().join(FILE_NAME), retention)),
            counts.0.clone(),
        );
        let clerk = thread::Builder::new()
            .name("records".into())
            .spawn(move || clerk.run(&spooled, &due))?;
        workers.tell(|| Order::Record(spool.clone()));
        Ok(Self { spool, jobs, clerk: clerk.thread().clone(), counts })
    }

    /// Runs `job` on the clerk's thread, once every exchange that has ended is stored.
    pub async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Store) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let (sender, answer) = oneshot::channel();
        // If this fails, the sender is dropped, and so does the wait.
        let _ = self.jobs.send(Box::new(|store| {
            let _ = sender.send(store.ok_or_else(|| NO_STATE.into()).and_then(job));
        }));
        self.spool.send(Spooled::Nudge);
        self.clerk.unpark();
        answer.await.unwrap_or_else(|_| Err("the thread that stores records has ended".into()))
    }

    /// Stores what waits, and lets another process open the file. A later record opens it again.
    pub async fn close(&self) {
        let close = |store: &mut Store| {
            store.close();
            Ok(())
        };
        // Without a store there is nothing to close.
        let _ = self.ask(close).await;
    }
}

impl RecordCounts {
    pub fn dropped(&self) -> [(&'static str, u64); 4] {
        let Self(clerk, spool) = self;
        let counts = [
            ("backlog", &spool.dropped),
            ("too_large", &clerk.too_large),
            ("disk_full", &clerk.disk_full),
            ("store_failed", &clerk.store_failed),
        ];
        counts.map(|(reason, count)| (reason, count.load(Relaxed)))
    }
}

impl Collector for RecordCounts {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (Self(clerk, spool), mut page) = (self, Page(encoder));
        let only = |value| [(Vec::new(), value)];
        let dropped =
            self.dropped().map(|(reason, count)| (vec![("reason", reason.to_owned())], count));
        page.counter(
            "fngate_records_stored",
            "Exchanges that were recorded",
            only(clerk.stored.load(Relaxed)),
        )?;
        page.counter(
            "fngate_records_dropped",
            "Exchanges that should have been recorded",
            dropped,
        )?;
        page.gauge(
            "fngate_records_bytes",
            "How much of --record-space is in use",
            only(clerk.stored_bytes.load(Relaxed)),
        )?;
        let backlog = spool.bytes.load(Relaxed) as u64;
        page.gauge(
            "fngate_records_backlog_bytes",
            "Memory held by records that are not yet stored",
            only(backlog),
        )
    }
}
