//! The gateway's life in order: load, listen, serve, perhaps hand over, drain, stop.

use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::opening::{Opening, Outliving};
use super::signals::{Signals, Told};
use crate::control::admin::Admin;
use crate::control::extension::Notice;
use crate::control::gateway::Gateway;
use crate::control::handover::{self, Successor};
use crate::control::observe::Observers;
use crate::control::stage::Stage;
use crate::link::{Order, Workers};

/// How long the workers get to close what they were told to cut.
const CUT_LIMIT: Duration = Duration::from_secs(1);
/// How long an extension gets for its last words after the drain, and the last records their commit.
const LAST_WORDS_LIMIT: Duration = Duration::from_secs(10);

pub struct Life {
    pub gateway: Gateway,
    pub admin: Rc<Admin>,
    pub observers: Rc<Observers>,
    pub extension: JoinSet<io::Result<()>>,
    pub signals: Signals,
    pub drain: Duration,
    pub is_replica: bool,
    pub outliving: Outliving,
}

impl Life {
    pub async fn live(mut self, mut opening: Opening) -> io::Result<()> {
        if !opening.prepare(&mut self.gateway).await? {
            return outcome_of(&mut self.extension).await;
        }
        tokio::select! {
            biased;
            loaded = opening.load(&mut self.gateway) => loaded?,
            // A replica waits for etcd.
            () = self.signals.stop(), if self.is_replica => return Ok(()),
        }
        let served = self.serve(opening).await;
        self.end(served).await
    }

    /// Returns when told to stop, or with the process that has taken over.
    async fn serve(&mut self, opening: Opening) -> io::Result<Option<Successor>> {
        let mut listen = pin!(opening.listen());
        loop {
            let until_told = async {
                tokio::select! {
                    failure = &mut listen => failure,
                    told = self.signals.next() => Ok(told),
                    Err(failure) = outcome_of(&mut self.extension) => Err(failure),
                }
            };
            if let Told::Stop = self.gateway.work_until(until_told).await?? {
                return Ok(None);
            }
            if let Some(refusal) = self.refusal_to_upgrade() {
                warn!("SIGUSR2 is {refusal}");
                continue;
            }
            let mut is_stopping = false;
            let stop = async {
                self.signals.stop().await;
                is_stopping = true;
            };
            let successor = self.gateway.hand_over(stop).await;
            if successor.is_some() || is_stopping {
                return Ok(successor);
            }
        }
    }

    fn refusal_to_upgrade(&self) -> Option<&'static str> {
        if self.is_replica {
            Some("refused with --etcd; restart the replicas one at a time instead")
        } else if self.outliving.borrow().as_ref().is_some_and(|it| !it.is_finished()) {
            // Its slots and holds cannot be passed on a second time.
            Some("refused until the previous process has drained; send it again then")
        } else if self.gateway.stage.get() != Stage::Serving {
            Some("ignored until the gateway serves")
        } else {
            None
        }
    }

    async fn end(self, served: io::Result<Option<Successor>>) -> io::Result<()> {
        let Self { mut gateway, admin, observers, mut extension, mut signals, .. } = self;
        handover::forget_listeners();
        gateway.notify(Notice::Draining);
        let drain = drain(&admin.workers, self.outliving.take(), self.drain, &mut signals);
        let (served, drained) = match served {
            Ok(Some(successor)) => {
                admin.acceptors.take();
                (Ok(()), gateway.drain_into(successor, drain).await)
            }
            served => {
                // Instances still start meanwhile, for the requests that wait for them.
                gateway.begin_drain();
                (served.map(drop), gateway.work_until(drain).await)
            }
        };
        let (_, _, (), ()) = tokio::join!(
            timeout(LAST_WORDS_LIMIT, admin.records.close()),
            timeout(LAST_WORDS_LIMIT, outcome_of(&mut extension)),
            observers.finish(),
            gateway.stop()
        );
        served.and(drained).inspect(|()| info!("stopped"))
    }
}

async fn drain(
    workers: &Workers,
    outliving: Option<JoinHandle<()>>,
    limit: Duration,
    signals: &mut Signals,
) {
    info!(limit = %humantime::format_duration(limit), "draining");
    let mut drained = pin!(async {
        workers.ask(Order::Drain).await;
        // A predecessor's requests use instances that this process is about to stop.
        if let Some(outliving) = outliving {
            let _ = outliving.await;
            // It may have passed on connections meanwhile.
            workers.ask(Order::Drain).await;
        }
    });
    tokio::select! {
        biased;
        _ = &mut drained => return,
        () = sleep(limit) => warn!("--drain has passed; cutting what is in flight"),
        () = signals.stop() => warn!("signalled again; cutting what is in flight"),
    }
    workers.tell(|| Order::Cut);
    let _ = timeout(CUT_LIMIT, drained).await;
}

async fn outcome_of(extension: &mut JoinSet<io::Result<()>>) -> io::Result<()> {
    extension.join_next().await.unwrap_or(Ok(Ok(())))?
}
