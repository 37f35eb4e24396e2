//! Our keys in etcd, and the two ways between them and upstream's snapshot.

use std::collections::HashMap;
use std::io;

use etcd_client::{Client, Txn, TxnOp};
use tracing::info;

use super::Context;
use crate::control::etcd::{Etcd, EtcdError, Fence, KeyValue, Operation};
use crate::lease::Write;
use crate::model::EtcdAccess;
use crate::yuanrong::ledger::{Batch, Subject};
use crate::yuanrong::record::Record;
use crate::yuanrong::snapshot::{self, Snapshot};
use crate::yuanrong::{ClientId, MAX_ID_BYTES};

/// Who owns the leases. It goes with that replica's session.
pub const OWNER: &str = "/fngate/yuanrong/owner";
/// Who was the last to own them. It stays.
pub const LAST_OWNER: &str = "/fngate/yuanrong/last-owner";
/// While it exists, upstream's snapshot is not read.
pub const IMPORTED: &str = "/fngate/yuanrong/imported";
const LEASES: &str = "/fngate/yuanrong/leases/";

pub type Records = Vec<(ClientId, Record)>;

pub fn operations(etcd: &Etcd, batch: &Batch) -> Vec<Operation> {
    let leases = etcd.key(LEASES);
    let key = |subject: &Subject| match subject {
        Subject::Lease(id) => [leases.as_bytes(), id.as_bytes()].concat(),
        Subject::Event(key, _) => key.to_vec(),
    };
    let operations = batch.iter().map(|write| match write {
        Write::Create(it, record) | Write::Update(it, record) => {
            Operation::Put(key(it), record.encode())
        }
        Write::Forget(it @ Subject::Event(_, revision)) => {
            Operation::DeleteRevision(key(it), *revision)
        }
        Write::Forget(it) => Operation::Delete(key(it)),
    });
    operations.collect()
}

pub fn marker(etcd: &Etcd, key: &str, value: &str) -> Operation {
    Operation::Put(etcd.key(key).into(), value.into())
}

/// Every lease, with those of upstream's snapshot if this is the first start.
pub async fn load(context: &Context, fence: &mut Fence) -> Result<Records, EtcdError> {
    let Context { etcd, tallies, .. } = context;
    let skip = |key: &[u8]| (tallies.malformed).report(key, "skipping an unreadable lease record");
    let mut records = read_records(etcd, skip).await?;
    if etcd.get(&etcd.key(IMPORTED)).await?.is_none() {
        import(context, fence, &mut records).await?;
    }
    Ok(records)
}

async fn read_records(etcd: &Etcd, mut skip: impl FnMut(&[u8])) -> Result<Records, EtcdError> {
    let (prefix, mut records) = (etcd.key(LEASES), Vec::new());
    let mut pages = etcd.list(&prefix);
    while let Some(page) = etcd.on_any_member(async || pages.next().await).await? {
        for entry in page {
            let id = entry.key_str().ok().and_then(|it| it.strip_prefix(&prefix));
            match id.zip(Record::decode(entry.value(), entry.mod_revision())) {
                Some((id, record)) => records.push((id.into(), record)),
                None => skip(entry.key()),
            }
        }
    }
    Ok(records)
}

/// Under `azPrefix`, upstream reads one key and writes the other. The newer counts.
async fn find_snapshot(etcd: &Etcd) -> Result<Option<KeyValue>, EtcdError> {
    let prefixed = etcd.get(&etcd.key(snapshot::KEY)).await?;
    let both = prefixed.into_iter().chain(etcd.get(snapshot::KEY).await?);
    Ok(both.max_by_key(KeyValue::mod_revision))
}

/// Leaves the snapshot as it is. One that cannot be read is tried again at the next start.
async fn import(
    context: &Context,
    fence: &mut Fence,
    records: &mut Records,
) -> Result<(), EtcdError> {
    let Context { etcd, tallies, .. } = context;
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
    let mut new: HashMap<_, _> = snapshot.into_ids().map(|id| (id, record)).collect();
    for (id, _) in new.extract_if(|id, _| id.len() > MAX_ID_BYTES) {
        (tallies.malformed).report(id.as_bytes(), "skipping a lease whose id is too long");
    }
    records.iter().for_each(|(id, _)| _ = new.remove(id));
    let writes = new.keys().map(|id| Subject::Lease(id.clone()));
    let writes = writes.map(|it| Write::Create(it, record)).collect();
    fence.commit(operations(etcd, &writes)).await?;
    fence.commit(vec![marker(etcd, IMPORTED, "")]).await?;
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
    let records = read_records(etcd, skip).await.map_err(io::Error::other)?;
    let (ended, live): (Records, Records) = records.into_iter().partition(|(_, it)| it.ended);
    if !ended.is_empty() {
        let count = ended.len();
        warnings.push(format!("upstream will not send the {count} pending kills"));
    }
    let old = find_snapshot(etcd).await.map_err(io::Error::other)?;
    let old = old.and_then(|it| Snapshot::read(it.value()).ok());
    let (key, leases) = (etcd.key(snapshot::KEY), live.len());
    let value = (old.unwrap_or_default()).rewrite(live.into_iter().map(|(id, _)| id));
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
