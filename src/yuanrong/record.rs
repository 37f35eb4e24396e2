//! A lease as we store it: one small JSON value, under a key that ends in its id.

use serde::{Deserialize, Serialize};

use super::KeyPrint;

const VERSION: u32 = 1;

/// It has no deadline, so a renewal writes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The lease is over, and its job is still to be killed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
    /// Of the key that created it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<KeyPrint>,
    /// The revision of etcd at which it began. `None` stands for that of the record itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct Versioned {
    v: u32,
    #[serde(flatten)]
    record: Record,
}

impl Record {
    pub const ENDED: Self = Self { ended: true, key: None, generation: None };

    /// Whether it will do as the stored form of `lease`. A batch is stored over several revisions,
    /// so its generation may be lower than the one in memory.
    pub fn stands_for(self, lease: Self) -> bool {
        (self.ended, self.key) == (lease.ended, lease.key) && self.generation <= lease.generation
    }

    pub fn encode(self) -> Vec<u8> {
        let (v, record) = (VERSION, self);
        serde_json::to_vec(&Versioned { v, record }).expect("plain fields")
    }

    /// `revision` is when etcd stored it. `None` if it is damaged, or of another version.
    pub fn decode(value: &[u8], revision: i64) -> Option<Self> {
        let Versioned { v, mut record } = serde_json::from_slice(value).ok()?;
        record.generation.get_or_insert(revision);
        (v == VERSION).then_some(record)
    }
}
