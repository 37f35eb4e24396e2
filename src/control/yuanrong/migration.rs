//! The two ways between our keys and upstream's snapshot.

use std::io;

use etcd_client::{Client, Txn, TxnOp};
use tracing::info;

use super::context::Context;
use super::store::{self, IMPORTED, LAST_OWNER, OWNER, Records};
use crate::control::etcd::{Etcd, EtcdError, Fence, KeyValue};
use crate::lease::Write;
use crate::model::EtcdAccess;
use crate::yuanrong::MAX_ID_BYTES;
use crate::yuanrong::ledger::Subject;
use crate::yuanrong::record::Record;
use crate::yuanrong::snapshot::{self, Snapshot};

/// Under `azPrefix`, upstream reads one key and writes the other. The newer counts.
async fn find_snapshot(etcd: &Etcd) -> Result<Option<KeyValue>, EtcdError> {
    let prefixed = etcd.get(&etcd.key(snapshot::KEY)).await?;
    let both = prefixed.into_iter().chain(etcd.get(snapshot::KEY).await?);
    Ok(both.max_by_key(KeyValue::mod_revision))
}

/// At the first start, adds the snapshot's leases to etcd and to `records`. Leaves the snapshot as
/// it is. One that cannot be read is tried again at the next start.
pub async fn import(
    context: &Context,
    fence: &mut Fence,
    records: &mut Records,
) -> Result<(), EtcdError> {
    let Context { etcd, tallies, .. } = context;
    if etcd.get(&etcd.key(IMPORTED)).await?.is_some() {
        return Ok(());
    }
    let found = find_snapshot(etcd).await?;
    let snapshot = match Snapshot::read(found.as_ref().map_or(b"", KeyValue::value)) {
        Ok(snapshot) => snapshot,
        Err(error) => {
            let (line, column) = (error.line(), error.column());
            let what = format!("skipping a malformed snapshot (line {line}, column {column})");
            tallies.malformed.report(snapshot::KEY.as_bytes(), what);
            return Ok(());
        }
    };
    // Generation 0, so that the events that upstream has left still apply.
    let record = Record { generation: Some(0), ..Record::default() };
    let mut new: Records = snapshot.into_ids().map(|id| (id, record)).collect();
    for (id, _) in new.extract_if(|id, _| id.len() > MAX_ID_BYTES) {
        (tallies.malformed).report(id.as_bytes(), "skipping a lease whose id is too long");
    }
    new.retain(|id, _| !records.contains_key(id));
    let writes = new.keys().map(|id| Subject::Lease(id.clone()));
    let writes = writes.map(|it| Write::Create(it, record)).collect();
    fence.commit(store::operations(etcd, &writes)).await?;
    fence.commit(vec![store::marker(etcd, IMPORTED, "")]).await?;
    if found.is_some() {
        info!(leases = new.len(), "imported upstream's snapshot");
    }
    records.extend(new);
    Ok(())
}

pub struct Export {
    pub key: String,
    pub leases: usize,
    pub warnings: Vec<String>,
}

/// Writes the live leases to where upstream's manager reads them. It blocks.
pub fn export(access: EtcdAccess) -> io::Result<Export> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build()?;
    runtime.block_on(write_snapshot(&Etcd::new(access)))
}

async fn write_snapshot(etcd: &Etcd) -> io::Result<Export> {
    let get = async |key| etcd.on_any_member(async || etcd.get(&etcd.key(key)).await).await;
    if get(LAST_OWNER).await.map_err(io::Error::other)?.is_none() {
        let why = "fngate has never kept leases in this etcd, so the snapshot stays as it is";
        return Err(io::Error::other(why));
    }
    let mut warnings = Vec::new();
    if get(OWNER).await.map_err(io::Error::other)?.is_some() {
        warnings.push("a gateway still serves these leases; stop it and export again".to_owned());
    }
    let skip = |key: &[u8]| warnings.push(format!("{} is unreadable", key.escape_ascii()));
    let (records, _) = store::read(etcd, skip).await.map_err(io::Error::other)?;
    let (ended, live): (Records, Records) = records.into_iter().partition(|(_, it)| it.ended);
    if !ended.is_empty() {
        let count = ended.len();
        warnings.push(format!("upstream will not send the {count} pending kills"));
    }
    let old = find_snapshot(etcd).await.map_err(io::Error::other)?;
    let old = old.and_then(|it| Snapshot::read(it.value()).ok());
    let (key, leases) = (etcd.key(snapshot::KEY), live.len());
    let value = (old.unwrap_or_default()).rewrite(live.into_keys());
    let bytes = value.len();
    // With the marker, so that we never import our own export and bring ended leases back.
    let puts = [(key.clone(), value), (etcd.key(IMPORTED), Vec::new())];
    let write = Txn::new().and_then(puts.map(|(key, value)| TxnOp::put(key, value, None)));
    let written = etcd.call(async |etcd: &mut Client| etcd.txn(write).await);
    written.await.map_err(|error| {
        io::Error::other(format!(
            "cannot write {leases} leases as one value of {bytes} bytes: {error}"
        ))
    })?;
    Ok(Export { key, leases, warnings })
}
