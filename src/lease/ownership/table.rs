//! The stored list of who owns which partition.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::model::Partition;

const VERSION: u32 = 1;

pub type ReplicaId = String;
pub type Partitions = BTreeSet<Partition>;

/// No partition is in two shares. The default stands for a table that is missing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// Chosen at random whenever the store is found to have lost writes.
    pub epoch: u32,
    /// Rises with every change.
    pub generation: u64,
    pub replicas: BTreeMap<ReplicaId, Share>,
}

/// Only its replica adds a share to the table, so one that is still there has never been adopted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// Tells the replica's process from its earlier ones.
    pub run: u32,
    /// That in which the replica last confirmed it.
    pub epoch: u32,
    pub peer: SocketAddr,
    pub partitions: Partitions,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadTable {
    #[error("it has format {0}, and this fngate reads format {VERSION}")]
    Version(u32),
    #[error("it is damaged ({0})")]
    Damaged(String),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    rest: T,
}

impl Table {
    pub fn encode(&self) -> Vec<u8> {
        let versioned = Versioned { version: VERSION, rest: self };
        serde_json::to_vec(&versioned).expect("strings and numbers, into memory")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, BadTable> {
        let damaged = |cause: serde_json::Error| BadTable::Damaged(cause.to_string());
        let stored: Versioned<serde_json::Value> =
            serde_json::from_slice(bytes).map_err(damaged)?;
        if stored.version != VERSION {
            return Err(BadTable::Version(stored.version));
        }
        let table: Self = serde_json::from_value(stored.rest).map_err(damaged)?;
        let mut seen = Partitions::new();
        let twice = table.taken().find(|it| !seen.insert(*it));
        match twice {
            Some(it) => Err(BadTable::Damaged(format!("partition {it} has two owners"))),
            None => Ok(table),
        }
    }

    pub fn taken(&self) -> impl Iterator<Item = Partition> {
        let shares = self.replicas.values();
        shares.flat_map(|share| share.partitions.iter().copied())
    }
}
