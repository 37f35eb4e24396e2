//! Writes that etcd applies only while a key says that we own what they touch.
//!
//! Each transaction compares that key's revision. A write that timed out may still be on its way,
//! and must not land after the writes that follow it. So after any failure the key is touched
//! first, which changes its revision and voids all that was sent before.

use etcd_client::{Client, Compare, CompareOp, PutOptions, Txn, TxnOp, TxnOpResponse};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Etcd, EtcdError, KeyValue, Refusal, Session};

/// Fits etcd's defaults: 128 operations, of which a nested transaction needs one, and 1.5 MiB.
const FIRST_LIMITS: Limits = Limits { operations: 127, bytes: 1 << 20 };
const MAX_TRANSACTIONS_IN_FLIGHT: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    Put(Vec<u8>, Vec<u8>),
    Delete(Vec<u8>),
    /// Deletes the key only if it was last written at this revision.
    DeleteRevision(Vec<u8>, i64),
}

impl Operation {
    fn payload_bytes(&self) -> usize {
        match self {
            Self::Put(key, value) => key.len() + value.len(),
            Self::Delete(key) => key.len(),
            Self::DeleteRevision(key, _) => 2 * key.len(),
        }
    }
}

impl From<Operation> for TxnOp {
    fn from(operation: Operation) -> Self {
        match operation {
            Operation::Put(key, value) => Self::put(key, value, None),
            Operation::Delete(key) => Self::delete(key, None),
            Operation::DeleteRevision(key, revision) => {
                let unchanged = Compare::mod_revision(key.clone(), CompareOp::Equal, revision);
                let delete = Self::delete(key, None);
                Self::txn(Txn::new().when([unchanged]).and_then([delete]))
            }
        }
    }
}

/// Of one transaction. etcd does not tell its own, so these are halved whenever it refuses one.
#[derive(Clone, Copy)]
struct Limits {
    operations: usize,
    bytes: usize,
}

pub struct Fence {
    etcd: Etcd,
    key: String,
    value: Vec<u8>,
    /// `None` while an earlier write may still land.
    revision: Option<i64>,
    committed_at: i64,
    limits: Limits,
}

impl Fence {
    /// Ours for as long as `key` holds `value`, which no other owner or tenure may ever write.
    pub fn new(etcd: &Etcd, key: String, value: Vec<u8>) -> Self {
        Self {
            etcd: etcd.clone(),
            key,
            value,
            revision: None,
            committed_at: 0,
            limits: FIRST_LIMITS,
        }
    }

    /// Creates `key`, attached to the session. If another holds it, returns what that one wrote.
    /// May be repeated after an error.
    pub async fn claim(
        etcd: &Etcd,
        session: &Session,
        key: &str,
        value: &[u8],
    ) -> Result<Result<Self, KeyValue>, EtcdError> {
        let attached = PutOptions::new().with_lease(session.id());
        let claim = Txn::new()
            .when([Compare::create_revision(key, CompareOp::Equal, 0)])
            .and_then([TxnOp::put(key, value, Some(attached))])
            .or_else([TxnOp::get(key, None)]);
        let outcome = etcd.call(async |etcd| etcd.txn(claim).await).await?;
        let holder = match outcome.op_responses().pop() {
            Some(TxnOpResponse::Get(mut found)) => found.take_kvs().pop(),
            _ => None,
        };
        Ok(match holder {
            Some(holder) if holder.lease() != session.id() => Err(holder),
            _ => Ok(Self::new(etcd, key.to_owned(), value.to_vec())),
        })
    }

    /// Applies the operations, in as many transactions as etcd's limits demand and in no order, so
    /// no key may appear twice. After an error, any part of them may have been applied.
    pub async fn commit(&mut self, operations: Vec<Operation>) -> Result<(), EtcdError> {
        loop {
            match self.commit_within_limits(&operations).await {
                Err(EtcdError::Refused { kind: Refusal::TooLarge, .. })
                    if self.limits.operations > 1 =>
                {
                    self.limits.operations /= 2;
                    self.limits.bytes /= 2;
                }
                outcome => return outcome,
            }
        }
    }

    /// A revision of etcd that holds all of the last successful commit.
    pub fn committed_at(&self) -> i64 {
        self.committed_at
    }

    async fn commit_within_limits(&mut self, operations: &[Operation]) -> Result<(), EtcdError> {
        let revision = match self.revision.take() {
            Some(revision) => revision,
            None => self.touch().await?,
        };
        let applied = stream::iter(self.limits.split(operations))
            .map(|part| self.apply(part, revision))
            .buffer_unordered(MAX_TRANSACTIONS_IN_FLIGHT);
        let revisions: Vec<_> = applied.try_collect().await?;
        self.committed_at = revisions.into_iter().fold(revision, i64::max);
        self.revision = Some(revision);
        self.etcd.0.watches.note_write(self.committed_at);
        Ok(())
    }

    async fn apply(&self, part: &[Operation], revision: i64) -> Result<i64, EtcdError> {
        let part: Vec<_> = part.iter().cloned().map(TxnOp::from).collect();
        let ours = Compare::mod_revision(self.key.as_str(), CompareOp::Equal, revision);
        let transaction = Txn::new().when([ours]).and_then(part);
        let apply = async |etcd: &mut Client| etcd.txn(transaction).await;
        let outcome = self.etcd.call(apply).await?;
        if let Some(header) = outcome.header().filter(|_| outcome.succeeded()) {
            return Ok(header.revision());
        }
        // Either another has taken over, or a touch of ours that timed out has landed.
        self.touch().await?;
        Err(EtcdError::Failed {
            endpoint: self.etcd.endpoint(&self.etcd.member()).to_owned(),
            cause: "an earlier write arrived late".to_owned(),
        })
    }

    async fn touch(&self) -> Result<i64, EtcdError> {
        let key = self.key.as_str();
        let unchanged = PutOptions::new().with_ignore_value().with_ignore_lease();
        let touch = Txn::new()
            .when([Compare::value(key, CompareOp::Equal, self.value.clone())])
            .and_then([TxnOp::put(key, "", Some(unchanged))]);
        let outcome = self.etcd.call(async |etcd| etcd.txn(touch).await).await?;
        let header = outcome.header().filter(|_| outcome.succeeded());
        Ok(header.ok_or(EtcdError::Lost)?.revision())
    }
}

impl Limits {
    fn split(self, mut operations: &[Operation]) -> impl Iterator<Item = &[Operation]> {
        std::iter::from_fn(move || {
            let mut bytes = 0;
            let fitting = operations.iter().take(self.operations).take_while(|operation| {
                bytes += operation.payload_bytes();
                bytes <= self.bytes
            });
            operations.split_off(..fitting.count().max(1))
        })
    }
}
