//! Lists the keys under a prefix, in key order and all as of one revision.

use etcd_client::{Client, GetOptions, GetResponse, KeyValue};

use super::{Etcd, EtcdError, reader, revision_in};

/// etcd limits a page only by its keys, so their number follows from the size of those before.
const PAGE_BYTES: usize = 8 << 20;
const FEWEST_KEYS: usize = 100;
/// Large, because etcd walks all that remains of the range for each page.
const MOST_KEYS: usize = 50_000;

pub struct Pages {
    etcd: Etcd,
    /// `None` after the last page.
    from: Option<Vec<u8>>,
    end: Vec<u8>,
    page_keys: usize,
    revision: i64,
}

impl Etcd {
    /// `prefix` must not be empty.
    pub fn list(&self, prefix: &str) -> Pages {
        let mut end = prefix.as_bytes().to_vec();
        if let Some(last) = end.last_mut() {
            // No byte of UTF-8 is 0xff.
            *last += 1;
        }
        Pages {
            etcd: self.clone(),
            from: Some(prefix.into()),
            end,
            page_keys: FEWEST_KEYS,
            revision: 0,
        }
    }
}

impl Pages {
    /// May be called again after an error. After [`EtcdError::Compacted`], begin a new list.
    pub async fn next(&mut self) -> Result<Option<Vec<KeyValue>>, EtcdError> {
        let Some(from) = self.from.clone() else {
            return Ok(None);
        };
        let mut page = match self.read(&from).await {
            // It may have been too large, or too slow. A caller that began anew would meet it again.
            Err(EtcdError::Failed { .. }) if self.page_keys > FEWEST_KEYS => {
                self.page_keys = FEWEST_KEYS;
                self.read(&from).await?
            }
            page => page?,
        };
        let bytes: usize = page.kvs().iter().map(|it| it.key().len() + it.value().len()).sum();
        let fitting = PAGE_BYTES * page.kvs().len() / bytes.max(1);
        self.page_keys = fitting.clamp(FEWEST_KEYS, MOST_KEYS);
        if self.revision == 0 {
            self.revision = revision_in(page.header());
        }
        let last = page.kvs().last().filter(|_| page.more());
        self.from = last.map(|last| [last.key(), b"\0"].concat());
        Ok(Some(page.take_kvs()))
    }

    /// The revision that is listed. Known from the first page on.
    pub fn revision(&self) -> i64 {
        self.revision
    }

    async fn read(&self, from: &[u8]) -> Result<GetResponse, EtcdError> {
        let options = GetOptions::new()
            .with_range(self.end.clone())
            .with_limit(self.page_keys as i64)
            .with_revision(self.revision);
        self.etcd.call(async |etcd: &mut Client| reader(etcd).get(from, Some(options)).await).await
    }
}
