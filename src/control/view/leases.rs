//! Leases as the admin listener shows them.

use serde::{Deserialize, Serialize};

use super::InstanceView;
use crate::link::{self, Living};
use crate::model::{EndReason, Params, Renewal};

#[derive(Clone, Copy, Debug, Default)]
pub struct LeaseCounts {
    pub live: u64,
    pub created: u64,
    pub expired: u64,
    pub deleted: u64,
    /// Ended leases whose clean-up has not succeeded yet.
    pub cleaning: u64,
    pub hook_failures: u64,
    pub commits: u64,
    pub commit_failures: u64,
    pub store_is_failing: bool,
}

impl LeaseCounts {
    pub fn count_creates(&mut self, count: u64) {
        self.live += count;
        self.created += count;
    }

    pub fn count_end(&mut self, reason: EndReason) {
        self.live -= 1;
        match reason {
            EndReason::Expired => self.expired += 1,
            EndReason::Deleted => self.deleted += 1,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LeasePage {
    pub leases: Vec<LeaseView>,
    /// What to pass as `after` for the next page, if there is one.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseView {
    pub id: String,
    pub ttl_ms: u64,
    pub expires_at: String,
    pub renew: Renewal,
    pub params: Params,
    pub instances: Vec<LeasedInstance>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LeasedInstance {
    pub function: String,
    pub state: String,
    pub pid: Option<i32>,
    pub log: Option<String>,
}

impl LeaseView {
    pub fn new(lease: Living, instances: Vec<(String, InstanceView)>) -> Self {
        let Living { id, deadline, record } = lease;
        let expires = link::wall_time(deadline, link::now());
        let instances = instances.into_iter().map(|(function, it)| LeasedInstance {
            function,
            state: <&str>::from(it.state).to_owned(),
            pid: it.pid,
            log: it.log,
        });
        Self {
            id: id.to_string(),
            ttl_ms: record.ttl.as_millis() as u64,
            expires_at: humantime::format_rfc3339_millis(expires).to_string(),
            renew: record.terms.renew,
            params: record.terms.params.as_deref().cloned().unwrap_or_default(),
            instances: instances.collect(),
        }
    }
}
