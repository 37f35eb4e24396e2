//! The records of the partitions that this replica holds: one key each, under its partition.
//!
//! A copy of what etcd should have stays in memory. While a partition is held that copy is the
//! truth, and an audit makes etcd agree with it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use etcd_client::{Client, GetOptions};
use futures_util::{StreamExt, TryStreamExt, stream};
use smallvec::SmallVec;
use tokio::sync::Mutex;
use tracing::warn;

use crate::control::etcd::{CALL_LIMIT, Etcd, EtcdError, Fence, Operation};
use crate::control::leases::store::StoreError;
use crate::lease::ownership::Partitions;
use crate::lease::{Record, Write};
use crate::link;
use crate::model::{LeaseId, Partition};

const LISTS_AT_ONCE: usize = 8;

/// A record without params or instances fits in place.
type Encoded = SmallVec<[u8; 32]>;

#[derive(Default)]
struct Book {
    records: BTreeMap<LeaseId, Encoded>,
    /// Keys that could not be read. They are left as they are, and keep the partition from
    /// becoming vacant.
    skipped: usize,
}

pub struct Ledger {
    etcd: Etcd,
    prefix: String,
    books: RefCell<BTreeMap<Partition, Book>>,
    /// Locked by whatever writes, or needs the copy to stand still.
    fence: Mutex<Option<Fence>>,
    /// A fence to take over from that one.
    next_fence: Cell<Option<Fence>>,
}

/// Partitions that have been read, and are not held yet.
pub struct Loaded(Vec<(Partition, Book)>);

impl From<EtcdError> for StoreError {
    fn from(error: EtcdError) -> Self {
        Self(format!("cannot store leases: {error}"))
    }
}

impl Ledger {
    pub fn new(etcd: Etcd) -> Self {
        Self {
            prefix: etcd.key("/fngate/leases/"),
            etcd,
            books: RefCell::default(),
            fence: Mutex::default(),
            next_fence: Cell::default(),
        }
    }

    pub fn set_fence(&self, fence: Fence) {
        self.next_fence.set(Some(fence));
    }

    pub fn holds(&self, partition: Partition) -> bool {
        self.books.borrow().contains_key(&partition)
    }

    pub fn is_empty(&self, partition: Partition) -> bool {
        let books = self.books.borrow();
        (books.get(&partition)).is_some_and(|it| it.records.is_empty() && it.skipped == 0)
    }

    /// The partitions' last owner must have been fenced off.
    pub async fn load(&self, partitions: &Partitions) -> Result<Loaded, EtcdError> {
        let read = async |partition: Partition| Ok((partition, self.read(partition).await?));
        let books = stream::iter(partitions.iter().copied()).map(read);
        let books = books.buffer_unordered(LISTS_AT_ONCE).try_collect().await;
        books.map(Loaded)
    }

    pub fn hold(&self, Loaded(books): Loaded) -> Vec<(LeaseId, Record)> {
        let stored = books.iter().flat_map(|(_, book)| &book.records);
        let records = stored.filter_map(|(id, bytes)| Some((*id, Record::decode(bytes).ok()?)));
        let records = records.collect();
        self.books.borrow_mut().extend(books);
        records
    }

    /// Returns how many living leases they held.
    pub fn abandon(&self, partitions: &Partitions) -> u64 {
        let mut books = self.books.borrow_mut();
        let gone = partitions.iter().filter_map(|it| books.remove(it));
        let stored = gone.flat_map(|book| book.records.into_values());
        let lives = |bytes: &Encoded| Record::decode(bytes).is_ok_and(|it| it.ended.is_none());
        stored.filter(lives).count() as u64
    }

    pub async fn commit(&self, batch: &[Write<LeaseId, Record>]) -> Result<(), EtcdError> {
        let mut fence = self.fence.lock().await;
        let mut bytes = Vec::new();
        let mut encode = |record: &Record| {
            bytes.clear();
            record.encode(&mut bytes);
            Encoded::from_slice(&bytes)
        };
        // The clean-up of a lease may finish after its partition has gone.
        let held = batch.iter().filter(|it| self.holds(it.key().partition()));
        let changes = held.map(|write| match write {
            Write::Create(id, record) | Write::Update(id, record) => (*id, Some(encode(record))),
            Write::Forget(id) => (*id, None),
        });
        let changes: Vec<_> = changes.collect();
        self.store(&mut fence, &changes).await?;
        let mut books = self.books.borrow_mut();
        for (id, bytes) in changes {
            match (books.get_mut(&id.partition()), bytes) {
                (Some(book), Some(bytes)) => _ = book.records.insert(id, bytes),
                (Some(book), None) => _ = book.records.remove(&id),
                (None, _) => {}
            }
        }
        Ok(())
    }

    /// Makes etcd agree with the copy, and returns how many writes that took. Unless it is
    /// `thorough`, it looks no further if the number of keys is right.
    pub async fn audit(&self, partition: Partition, thorough: bool) -> Result<u64, EtcdError> {
        let mut fence = self.fence.lock().await;
        let expected = |book: &Book| book.records.len() + book.skipped;
        let expected = self.books.borrow().get(&partition).map(expected);
        if !thorough && Some(self.count(partition).await?) == expected {
            return Ok(0);
        }
        let stored = self.read(partition).await?;
        let mut changes = Vec::new();
        if let Some(book) = self.books.borrow_mut().get_mut(&partition) {
            let differs =
                |(id, bytes): &(&LeaseId, &Encoded)| stored.records.get(id) != Some(bytes);
            let missing = book.records.iter().filter(differs);
            changes.extend(missing.map(|(id, bytes)| (*id, Some(bytes.clone()))));
            // A backup can bring back the record of a lease that has ended since.
            let surplus = stored.records.keys().filter(|id| !book.records.contains_key(id));
            changes.extend(surplus.map(|id| (*id, None)));
            book.skipped = stored.skipped;
        }
        self.store(&mut fence, &changes).await?;
        Ok(changes.len() as u64)
    }

    /// Goes on to the next member if one fails at once, so that the loss of one fails no call.
    async fn store(
        &self,
        fence: &mut Option<Fence>,
        changes: &[(LeaseId, Option<Encoded>)],
    ) -> Result<(), EtcdError> {
        if let Some(next) = self.next_fence.take() {
            *fence = Some(next);
        }
        if changes.is_empty() {
            return Ok(());
        }
        let (fence, began) = (fence.as_mut().ok_or(EtcdError::Lost)?, link::now());
        let operation = |(id, bytes): &(LeaseId, Option<Encoded>)| {
            let key = format!("{}{}/{id}", self.prefix, id.partition()).into_bytes();
            match bytes {
                Some(bytes) => Operation::Put(key, bytes.to_vec()),
                None => Operation::Delete(key),
            }
        };
        let attempt = async || match fence.commit(changes.iter().map(operation).collect()).await {
            Err(error) if link::now() < began + CALL_LIMIT => Err(error),
            outcome => Ok(outcome),
        };
        self.etcd.on_any_member(attempt).await?
    }

    async fn count(&self, partition: Partition) -> Result<usize, EtcdError> {
        let only_count = Some(GetOptions::new().with_prefix().with_count_only());
        let count = async |etcd: &mut Client| etcd.get(self.folder(partition), only_count).await;
        Ok(self.etcd.call(count).await?.count() as usize)
    }

    async fn read(&self, partition: Partition) -> Result<Book, EtcdError> {
        let (folder, mut book) = (self.folder(partition), Book::default());
        let mut pages = self.etcd.list(&folder);
        while let Some(page) = pages.next().await? {
            for entry in page {
                let id = entry.key().get(folder.len()..).and_then(LeaseId::parse);
                let cause = match (id, Record::decode(entry.value())) {
                    (Some(id), Ok(_)) if id.partition() == partition => {
                        book.records.insert(id, Encoded::from_slice(entry.value()));
                        continue;
                    }
                    (Some(_), Err(cause)) => cause.to_string(),
                    _ => "it names no lease of its partition".to_owned(),
                };
                if book.skipped == 0 {
                    let key = String::from_utf8_lossy(entry.key());
                    warn!(?key, "a key in etcd is skipped, and left as it is: {cause}");
                }
                book.skipped += 1;
            }
        }
        Ok(book)
    }

    fn folder(&self, partition: Partition) -> String {
        format!("{}{partition}/", self.prefix)
    }
}
