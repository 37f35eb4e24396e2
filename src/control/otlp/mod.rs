//! Exports spans by OTLP. `settings` reads the standard variables, `spans` turns visits into
//! messages, and `transport` delivers them.

mod proto;
mod settings;
mod spans;
mod transport;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};

use super::off_thread;
use super::visits::{Batches, Counts};
pub use settings::{Defaults, SECRET_VARIABLES, Settings};
use transport::{Setback, Transport};

/// The pauses before a batch is sent again.
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(4)];

pub struct Exporter {
    transport: Transport,
    batches: Batches,
    settings: Arc<Settings>,
}

impl Exporter {
    /// Sends one batch at a time, so a slow collector fills the channel and nothing else.
    pub async fn run(settings: Settings, batches: Batches, counts: Counts) {
        let settings = Arc::new(settings);
        let given = settings.clone();
        let mut exporter = match off_thread(move || Transport::new(&given)).await {
            Ok(transport) => Self { transport, batches, settings: settings.clone() },
            Err(cause) => return error!(%cause, "no spans will be exported"),
        };
        let mut is_failing = false;
        while let Some(visits) = exporter.batches.next(settings.batch, settings.delay).await {
            let (count, given) = (visits.len() as u64, settings.clone());
            let message = off_thread(move || spans::encode(&visits, &given)).await;
            let outcome = exporter.deliver(message).await;
            match (&outcome, is_failing) {
                (Ok(()), true) => info!("spans are exported again"),
                (Err(cause), false) => warn!(cause, "spans are being dropped"),
                _ => {}
            }
            is_failing = outcome.is_err();
            let counter = match is_failing {
                true => &counts.spans_dropped,
                false => &counts.spans_exported,
            };
            counter.fetch_add(count, Ordering::Relaxed);
        }
    }

    async fn deliver(&self, message: Vec<u8>) -> Result<(), String> {
        let (body, mut pauses) = (self.transport.frame(message), RETRY_PAUSES.into_iter());
        loop {
            match self.attempt(body.clone()).await {
                Ok(()) => return Ok(()),
                Err(Setback::Final(cause)) => return Err(cause),
                Err(Setback::Passing(cause)) => match pauses.next() {
                    Some(pause) if !self.batches.is_finishing() => sleep(pause).await,
                    _ => return Err(cause),
                },
            }
        }
    }

    async fn attempt(&self, body: Bytes) -> Result<(), Setback> {
        let late = |_| Setback::Final("no answer within OTEL_EXPORTER_OTLP_TIMEOUT".into());
        let sent = timeout(self.settings.timeout, self.transport.send(body));
        sent.await.map_err(late)?
    }
}
