//! The steps by which the control loop lets go, for a [`handover`](crate::control::handover).

use std::io;

use super::{Gateway, Stage};
use crate::control::outbox::Outstanding;
use crate::control::state::StateDir;
use crate::link::Parcel;

impl Gateway {
    pub fn state(&self) -> Option<&StateDir> {
        self.local.state()
    }

    pub fn enter(&mut self, stage: Stage) {
        self.stage.set(stage);
        self.leases.is_cleanup_paused = stage != Stage::Serving;
        self.flush();
    }

    /// Whether the state folder tells all that this gateway has done.
    pub fn is_settled(&self) -> bool {
        self.inputs.reports.is_empty() && self.leases.is_settled() && self.local.is_recorded()
    }

    /// Call it when [`is_settled`](Self::is_settled).
    pub async fn freeze(&mut self) -> io::Result<()> {
        self.enter(Stage::Frozen);
        let (leases, mut around) = self.leases();
        leases.close(&mut around).await
    }

    /// Returns what the requests in flight still hold.
    pub fn leave(&mut self) -> Vec<Outstanding> {
        self.outbox.recall_all();
        self.enter(Stage::Left);
        self.outstanding()
    }

    pub fn outstanding(&self) -> Vec<Outstanding> {
        self.outbox.outstanding()
    }

    pub fn take_parcels(&mut self) -> io::Result<Vec<Parcel>> {
        self.hear_arrived()?;
        Ok(std::mem::take(&mut self.parcels))
    }
}
