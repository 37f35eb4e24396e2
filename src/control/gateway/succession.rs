//! The steps by which the control loop lets go, for a [`handover`](crate::control::handover).

use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::{error, info};

use super::Gateway;
use crate::control::handover::Successor;
use crate::control::stage::Stage;
use crate::control::systemd;
use crate::link::{Handover, LeaseOrder, Order};

/// For the successor to read its config, and a cluster if it serves one. Nothing is held meanwhile.
const VALIDATION_LIMIT: Duration = Duration::from_secs(60);
/// For the last commits here, and again for the successor to read the store.
const HOLD_LIMIT: Duration = Duration::from_secs(10);
const SETTLE_CHECK_GAP: Duration = Duration::from_millis(1);
/// How soon the successor hears that a slot is free.
const REPORT_GAP: Duration = Duration::from_millis(5);

impl Gateway {
    /// `None` if this process is to carry on, as it also is when `stop` ends the attempt.
    pub async fn hand_over(&mut self, stop: impl Future<Output = ()>) -> Option<Successor> {
        let failed = |cause| error!("the upgrade failed, so this process carries on: {cause}");
        let state = self.local.state().map(|state| state.share()).transpose();
        let mut successor = async { Successor::start(state?).await }.await.map_err(failed).ok()?;
        let (pid, workers) = (successor.pid(), self.outbox.workers().clone());
        info!(pid, "upgrading");
        self.is_handing_over = true;
        let prepared = tokio::select! {
            prepared = self.prepare(&mut successor) => prepared,
            () = stop => Err(io::Error::other("the gateway was told to stop")),
        };
        if let Err(cause) = prepared {
            // It may have the store open.
            let _ = timeout(HOLD_LIMIT, successor.kill()).await;
            self.is_handing_over = false;
            self.enter(Stage::Serving);
            workers.tell(|| Order::Handover(Handover::None));
            failed(cause);
            return None;
        }
        workers.tell(|| Order::Handover(Handover::Done));
        for deadlines in workers.ask(|reply| Order::Lease(LeaseOrder::Export(reply))).await {
            successor.send_deadlines(&deadlines);
        }
        self.outbox.recall_all();
        self.enter(Stage::Left);
        systemd::notify(&format!("MAINPID={pid}"));
        successor.go(self.outbox.outstanding());
        info!(pid, "handed over");
        Some(successor)
    }

    /// Passes on connections and freed slots as they come, until `drained`.
    pub async fn drain_into(
        &mut self,
        mut successor: Successor,
        drained: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let (mut drained, mut is_drained) = (pin!(drained), false);
        while !is_drained {
            is_drained = self.work_until(timeout(REPORT_GAP, &mut drained)).await?.is_ok();
            self.hear_arrived()?;
            self.parcels.drain(..).for_each(|parcel| successor.send_connection(parcel));
            successor.report_loans(self.outbox.outstanding());
        }
        let _ = timeout(HOLD_LIMIT, successor.close()).await;
        Ok(())
    }

    async fn prepare(&mut self, successor: &mut Successor) -> io::Result<()> {
        self.work_until(successor.validated(VALIDATION_LIMIT)).await??;
        let unsettled = |_| io::Error::other("the lease store does not take the last changes");
        timeout(HOLD_LIMIT, self.settle()).await.map_err(unsettled)??;
        self.enter(Stage::Frozen);
        let (leases, mut around) = self.leases();
        leases.close(&mut around).await?;
        self.work_until(successor.give_store(HOLD_LIMIT)).await?
    }

    /// Returns when the state folder tells all that this gateway has done.
    async fn settle(&mut self) -> io::Result<()> {
        self.enter(Stage::Settling);
        let workers = self.outbox.workers().clone();
        workers.tell(|| Order::Handover(Handover::Held));
        self.work_until(workers.ask(Order::Confirm)).await?;
        while !(self.inputs.reports.is_empty()
            && self.leases.is_settled()
            && self.local.is_recorded())
        {
            self.work_until(sleep(SETTLE_CHECK_GAP)).await?;
        }
        Ok(())
    }

    fn enter(&mut self, stage: Stage) {
        self.stage.set(stage);
        self.leases.is_cleanup_paused = stage != Stage::Serving;
        self.flush();
    }
}
