//! The store of a single gateway: a redb file in the state folder, made with the first lease.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use redb::{Database, ReadTransaction, ReadableTable, ReadableTableMetadata, TableDefinition};

use super::store::{Batch, Pending, Store, StoreError};
use crate::control::off_thread;
use crate::control::store_file::{Cause, StoreFile, catch_damage};
use crate::lease::{Record, Write};
use crate::model::LeaseId;

const FORMAT_VERSION: u64 = 1;
const LEASES: TableDefinition<u64, &[u8]> = TableDefinition::new("leases");
/// A create waits behind one batch of expiries at most this large, which takes a few milliseconds.
const BATCH_LIMIT: usize = 4096;

#[derive(Clone)]
pub struct Embedded {
    file: StoreFile,
    /// `None` until it is needed, and after a failure, from which redb recovers only by reopening.
    database: Arc<Mutex<Option<Database>>>,
}

impl Embedded {
    /// Returns the store and all its records. A file that cannot be used is left as it was.
    pub async fn open(path: PathBuf) -> Result<(Self, Vec<(LeaseId, Record)>), StoreError> {
        off_thread(move || {
            let store = Self {
                file: StoreFile { path, version: FORMAT_VERSION },
                database: Arc::default(),
            };
            let records = store.file.inspect(read_all).map_err(|cause| {
                StoreError(format!(
                    "{}. It is left untouched: start the fngate that wrote it, restore it from a \
                     backup, or move it away to start with no leases",
                    store.error(cause)
                ))
            })?;
            if records.is_some() {
                store.using(|_| Ok(()))?;
            }
            Ok((store, records.unwrap_or_default()))
        })
        .await
    }

    fn using(&self, work: impl FnOnce(&Database) -> Result<(), Cause>) -> Result<(), StoreError> {
        let mut kept = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        let attempt = || {
            let database = kept.take().map_or_else(|| open_or_create(&self.file), Ok)?;
            work(&database)?;
            *kept = Some(database);
            Ok(())
        };
        catch_damage(attempt).map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: Cause) -> StoreError {
        StoreError(format!("cannot use the lease store {}: {cause}", self.file.path.display()))
    }
}

impl Store for Embedded {
    fn batch_limit(&self) -> usize {
        BATCH_LIMIT
    }

    fn commit(&self, batch: Batch) -> Pending<()> {
        let store = self.clone();
        Box::pin(off_thread(move || store.using(|database| write(database, &batch))))
    }

    fn close(&self) -> Pending<()> {
        let store = self.clone();
        Box::pin(off_thread(move || {
            let database = store.database.lock().unwrap_or_else(PoisonError::into_inner).take();
            let closed = database.map_or(Ok(()), Database::close);
            closed.map_err(|cause| store.error(cause.into()))
        }))
    }
}

fn read_all(snapshot: &ReadTransaction) -> Result<Vec<(LeaseId, Record)>, Cause> {
    let leases = snapshot.open_table(LEASES)?;
    let mut records = Vec::with_capacity(leases.len()? as usize);
    for entry in leases.iter()? {
        let (id, bytes) = entry?;
        let id = LeaseId(id.value());
        let record = Record::decode(bytes.value()).map_err(|why| format!("lease {id}: {why}"))?;
        records.push((id, record));
    }
    Ok(records)
}

fn open_or_create(file: &StoreFile) -> Result<Database, Cause> {
    file.open_or_create(|new| Ok(new.open_table(LEASES).map(drop)?))
}

fn write(database: &Database, batch: &[Write<LeaseId, Record>]) -> Result<(), Cause> {
    let transaction = database.begin_write()?;
    let mut leases = transaction.open_table(LEASES)?;
    let mut bytes = Vec::new();
    for write in batch {
        match write {
            Write::Create(id, record) | Write::Update(id, record) => {
                bytes.clear();
                record.encode(&mut bytes);
                leases.insert(id.0, bytes.as_slice())?;
            }
            Write::Forget(id) => _ = leases.remove(id.0)?,
        }
    }
    drop(leases);
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;
    use std::time::Duration;

    use super::*;
    use crate::control::store_file::{META, VERSION_KEY};
    use crate::lease::Terms;
    use crate::model::{Digest, Renewal};

    const MARK: [u8; 16] = *b"a record is here";

    /// A closed store with one record, and its bytes as a crash would have left them.
    async fn filled(path: &Path) -> Vec<u8> {
        let terms = Terms { digest: Digest(MARK), renew: Renewal::Use, params: None };
        let record = Record::new(Duration::from_secs(1), terms);
        let (store, _) = Embedded::open(path.to_owned()).await.unwrap();
        let creates = [1, 2].map(|id| Write::Create(LeaseId(id), record.clone()));
        store.commit(creates.into()).await.unwrap();
        store.commit([Write::Forget(LeaseId(1))].into()).await.unwrap();
        let crashed = fs::read(path).unwrap();
        store.close().await.unwrap();
        crashed
    }

    async fn refusal(path: &Path) -> String {
        let before = fs::read(path).unwrap();
        let error = Embedded::open(path.to_owned()).await.err().unwrap();
        assert!(fs::read(path).unwrap() == before, "the file was changed");
        error.to_string()
    }

    #[tokio::test]
    async fn commits_survive_a_close_and_a_crash() {
        let folder = tempfile::tempdir().unwrap();
        let (closed, crashed) = (folder.path().join("closed"), folder.path().join("crashed"));
        fs::write(&crashed, filled(&closed).await).unwrap();
        for path in [closed, crashed] {
            let (_, records) = Embedded::open(path).await.unwrap();
            assert!(matches!(&records[..], [(LeaseId(2), it)] if it.terms.digest.0 == MARK));
        }
    }

    #[tokio::test]
    async fn a_damaged_store_is_refused_and_left_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        filled(&path).await;
        let whole = fs::read(&path).unwrap();
        let mut flipped = whole.clone();
        memchr::memmem::find_iter(&whole, &MARK).for_each(|at| flipped[at] ^= 1);
        for damaged in [&flipped[..], &whole[..whole.len() / 2], b"not a store", b""] {
            fs::write(&path, damaged).unwrap();
            let refusal = refusal(&path).await;
            assert!(refusal.contains("it is damaged"), "{refusal}");
        }
    }

    #[tokio::test]
    async fn damage_that_comes_after_the_start_fails_commits_until_it_is_mended() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        filled(&path).await;
        let (store, _) = Embedded::open(path.clone()).await.unwrap();
        store.close().await.unwrap();
        let whole = fs::read(&path).unwrap();
        let mut damaged = whole.clone();
        let leaves =
            damaged.chunks_mut(4096).filter(|it| memchr::memmem::find(it, &MARK).is_some());
        leaves.for_each(|page| page.fill(0xff));
        let forget = || store.commit([Write::Forget(LeaseId(2))].into());
        fs::write(&path, damaged).unwrap();
        assert!(forget().await.is_err());
        fs::write(&path, whole).unwrap();
        forget().await.unwrap();
    }

    #[tokio::test]
    async fn a_newer_store_is_refused_and_left_untouched_even_after_a_crash() {
        let folder = tempfile::tempdir().unwrap();
        let (path, crashed) = (folder.path().join("store"), folder.path().join("crashed"));
        let database =
            open_or_create(&StoreFile { path: path.clone(), version: FORMAT_VERSION }).unwrap();
        let transaction = database.begin_write().unwrap();
        transaction.open_table(META).unwrap().insert(VERSION_KEY, 2).unwrap();
        transaction.commit().unwrap();
        fs::copy(&path, &crashed).unwrap();
        drop(database);
        for path in [path, crashed] {
            assert!(refusal(&path).await.contains("it has format 2"));
        }
    }
}
