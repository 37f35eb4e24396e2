//! The keys by which replicas know each other: the table, the secret, and one key for each replica
//! that is present, which goes when its session does and is the fence of all its writes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use etcd_client::{Client, Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp};
use futures_util::stream::LocalBoxStream;
use serde::{Deserialize, Serialize};

use super::setback::Setback;
use crate::control::etcd::{Etcd, Fence, KeyValue, Seen};
use crate::lease::ownership::{Proposal, ReplicaId, Table};

const TABLE: &str = "partitions";
const SECRET: &str = "secret";
const MEMBERS: &str = "members/";
const VERSION: u32 = 1;

pub struct Registry {
    etcd: Etcd,
    prefix: String,
    /// A silent member is left after this long.
    patience: Duration,
}

/// The value of a replica's key. No two sessions write the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    version: u32,
    session: i64,
    pub folder: String,
}

/// All the keys, as of one revision.
#[derive(Default)]
pub struct Snapshot {
    pub table: Table,
    table_revision: i64,
    pub secret: Option<Vec<u8>>,
    secret_revision: i64,
    /// With the revision at which each key was last written.
    members: BTreeMap<ReplicaId, (Presence, i64)>,
}

/// All of it is stored, or none.
pub struct Update<'a> {
    pub proposal: Option<Proposal>,
    pub presence: Option<(&'a ReplicaId, &'a Presence)>,
    pub secret: Option<&'a [u8]>,
}

impl Presence {
    pub fn new(session: i64, folder: String) -> Self {
        Self { version: VERSION, session, folder }
    }

    fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a string and numbers, into memory")
    }
}

impl Snapshot {
    pub fn present(&self) -> BTreeSet<ReplicaId> {
        self.members.keys().cloned().collect()
    }

    pub fn presence_of(&self, id: &str) -> Option<&Presence> {
        self.members.get(id).map(|(presence, _)| presence)
    }
}

impl Registry {
    pub fn new(etcd: Etcd, patience: Duration) -> Self {
        Self { prefix: etcd.key("/fngate/replicas/"), etcd, patience }
    }

    pub fn follow(&self) -> LocalBoxStream<'static, Seen> {
        self.etcd.follow(&self.prefix)
    }

    pub fn fence(&self, id: &str, presence: &Presence) -> Fence {
        Fence::new(&self.etcd, self.member_key(id), presence.encode())
    }

    /// Linearizable: it shows all that was stored before it was called.
    pub async fn read(&self) -> Result<Snapshot, Setback> {
        let all = Some(GetOptions::new().with_prefix());
        let get = async |etcd: &mut Client| etcd.get(self.prefix.as_str(), all).await;
        let found = self.etcd.call_within(self.patience, get).await?;
        let mut snapshot = Snapshot::default();
        for entry in found.kvs() {
            self.take_in(entry, &mut snapshot)?;
        }
        Ok(snapshot)
    }

    /// Does nothing if what the update rests on has changed since `seen`.
    pub async fn write(&self, seen: &Snapshot, update: Update<'_>) -> Result<(), Setback> {
        let is_at = |key: String, revision| Compare::mod_revision(key, CompareOp::Equal, revision);
        let mut conditions = vec![is_at(self.key(TABLE), seen.table_revision)];
        let mut writes = Vec::new();
        if let Some(Proposal { table, adopted }) = update.proposal {
            conditions.extend(adopted.iter().map(|id| is_at(self.member_key(id), 0)));
            writes.push(TxnOp::put(self.key(TABLE), table.encode(), None));
        }
        if let Some((id, presence)) = update.presence {
            let revision = seen.members.get(id).map_or(0, |(_, revision)| *revision);
            conditions.push(is_at(self.member_key(id), revision));
            let attached = Some(PutOptions::new().with_lease(presence.session));
            writes.push(TxnOp::put(self.member_key(id), presence.encode(), attached));
        }
        if let Some(secret) = update.secret {
            conditions.push(is_at(self.key(SECRET), seen.secret_revision));
            writes.push(TxnOp::put(self.key(SECRET), secret, None));
        }
        let transaction = Txn::new().when(conditions).and_then(writes);
        let apply = async |etcd: &mut Client| etcd.txn(transaction).await;
        self.etcd.call_within(self.patience, apply).await?;
        Ok(())
    }

    fn take_in(&self, entry: &KeyValue, snapshot: &mut Snapshot) -> Result<(), Setback> {
        let name = entry.key().get(self.prefix.len()..).unwrap_or_default();
        match &*String::from_utf8_lossy(name) {
            TABLE => {
                snapshot.table_revision = entry.mod_revision();
                snapshot.table = Table::decode(entry.value())
                    .map_err(|cause| Setback::Table(self.key(TABLE), cause))?;
            }
            SECRET => {
                snapshot.secret_revision = entry.mod_revision();
                snapshot.secret = Some(entry.value().to_vec());
            }
            other => {
                // A replica whose value cannot be read is present all the same.
                let presence = serde_json::from_slice(entry.value()).unwrap_or_default();
                let id = other.strip_prefix(MEMBERS).map(str::to_owned);
                let member = id.map(|id| (id, (presence, entry.mod_revision())));
                snapshot.members.extend(member);
            }
        }
        Ok(())
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn member_key(&self, id: &str) -> String {
        format!("{}{MEMBERS}{id}", self.prefix)
    }
}
