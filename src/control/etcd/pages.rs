//! Lists the keys under a prefix, in key order and all as of one revision.

use etcd_client::{Client, GetOptions, KeyValue};

use super::{Etcd, EtcdError, MAX_ANSWER_BYTES};

/// Large, because etcd walks all that remains of the range for each page.
const PAGE_KEYS: i64 = 20_000;
const SMALLEST_PAGE_KEYS: i64 = 100;

pub struct Pages {
    etcd: Etcd,
    /// `None` after the last page.
    from: Option<Vec<u8>>,
    end: Vec<u8>,
    page_keys: i64,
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
            page_keys: PAGE_KEYS,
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
        let options = GetOptions::new()
            .with_range(self.end.clone())
            .with_limit(self.page_keys)
            .with_revision(self.revision);
        let get = async |etcd: &mut Client| {
            let mut keys = etcd.kv_client().max_decoding_message_size(MAX_ANSWER_BYTES);
            keys.get(from, Some(options)).await
        };
        let mut page = self.etcd.call(get).await.inspect_err(|_| {
            self.page_keys = (self.page_keys / 2).max(SMALLEST_PAGE_KEYS);
        })?;
        self.page_keys = (self.page_keys * 2).min(PAGE_KEYS);
        if self.revision == 0 {
            self.revision = page.header().map_or(0, |header| header.revision());
        }
        let last = page.kvs().last().filter(|_| page.more());
        self.from = last.map(|last| [last.key(), b"\0"].concat());
        Ok(Some(page.take_kvs()))
    }

    /// The revision that is listed. Known from the first page on.
    pub fn revision(&self) -> i64 {
        self.revision
    }
}
