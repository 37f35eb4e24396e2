//! Our keys in etcd.

use foldhash::HashMap;

use crate::control::etcd::{Etcd, EtcdError, Operation};
use crate::lease::Write;
use crate::yuanrong::ClientId;
use crate::yuanrong::ledger::{Batch, Subject};
use crate::yuanrong::record::Record;

/// Who owns the leases. It goes with that replica's session.
pub const OWNER: &str = "/fngate/yuanrong/owner";
/// Who was the last to own them. It stays.
pub const LAST_OWNER: &str = "/fngate/yuanrong/last-owner";
/// While it exists, upstream's snapshot is not read.
pub const IMPORTED: &str = "/fngate/yuanrong/imported";
const LEASES: &str = "/fngate/yuanrong/leases/";

pub type Records = HashMap<ClientId, Record>;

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

/// Every lease, and the revision at which they were read.
pub async fn read(etcd: &Etcd, mut skip: impl FnMut(&[u8])) -> Result<(Records, i64), EtcdError> {
    let (prefix, mut records) = (etcd.key(LEASES), Records::default());
    let mut pages = etcd.list(&prefix);
    while let Some(page) = etcd.on_any_member(async || pages.next().await).await? {
        for entry in page {
            let id = entry.key_str().ok().and_then(|it| it.strip_prefix(&prefix));
            match id.zip(Record::decode(entry.value(), entry.mod_revision())) {
                Some((id, record)) => _ = records.insert(id.into(), record),
                None => skip(entry.key()),
            }
        }
    }
    Ok((records, pages.revision()))
}
