//! The one value in which upstream's manager keeps all its leases.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ClientId;

pub const KEY: &str = "/faas/state/recover/faasmanager";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Snapshot {
    /// Upstream only carries it along, and so do we.
    pat_key_list: Option<Map<String, Value>>,
    remote_client_list: Option<BTreeMap<ClientId, Option<Nothing>>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Nothing {}

impl Snapshot {
    /// An empty value holds no leases.
    pub fn read(value: &[u8]) -> Result<Self, serde_json::Error> {
        match value.trim_ascii() {
            b"" => Ok(Self::default()),
            value => serde_json::from_slice(value),
        }
    }

    pub fn into_ids(self) -> impl Iterator<Item = ClientId> {
        self.remote_client_list.unwrap_or_default().into_keys()
    }

    /// The value that holds these leases instead of its own.
    pub fn rewrite(mut self, ids: impl Iterator<Item = ClientId>) -> Vec<u8> {
        self.pat_key_list.get_or_insert_default();
        self.remote_client_list = Some(ids.map(|id| (id, Some(Nothing {}))).collect());
        serde_json::to_vec(&self).expect("maps with text for keys")
    }
}
