//! The file of records. It is apart from the leases', so the two share no lock and no commit.
//!
//! A record's key is the time at which it was stored, made unique and rising. So the first key is the
//! one to evict, whether for age or for space.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use redb::{
    CompactionMode, Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition,
    WriteTransaction,
};

use super::turn::Turn;
use crate::control::store_file::{Cause, META, StoreFile};
use crate::record::{FORMAT_VERSION, Record, Search, Summary, Time};

const SUMMARIES: TableDefinition<u64, &[u8]> = TableDefinition::new("summaries");
const CONTENTS: TableDefinition<u64, &[u8]> = TableDefinition::new("contents");
/// In [`META`]: the sum of every value's [`footprint`].
const BYTES_KEY: &str = "bytes";
const PAGE_BYTES: u64 = 4096;
/// redb doubles a file that is full, so only one that is this many times the space is too large.
const OVERSIZE: u64 = 3;
/// A page of whole records ends once it holds this much.
const MAX_PAGE_BYTES: usize = 8 << 20;

/// How much is kept, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub space: u64,
    pub age: Duration,
}

pub struct Store {
    file: StoreFile,
    retention: Retention,
    /// Open only while it is in use, and never after a failure.
    database: Option<Database>,
    /// Held while the database is open.
    turn: Option<Turn>,
    /// What came of checking the file. `None` until it could be read.
    verdict: Option<Result<(), String>>,
    /// These two are as of the last write.
    pub bytes: u64,
    oldest: Option<Time>,
}

/// A record in its stored form.
pub struct Encoded([Vec<u8>; 2]);

#[derive(serde::Serialize)]
#[serde(untagged)]
pub enum Found {
    Summary(Box<Summary>),
    Whole(Box<Record>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Miss {
    Unknown,
    Ambiguous,
}

impl Encoded {
    pub fn new(record: &Record) -> Option<Self> {
        let summary = postcard::to_stdvec(&record.summary).ok()?;
        Some(Self([summary, postcard::to_stdvec(&record.contents).ok()?]))
    }

    pub fn footprint(&self) -> u64 {
        self.0.iter().map(|value| footprint(value)).sum()
    }
}

/// The space that a value takes. redb's pages come in powers of two, and are split when half full.
fn footprint(value: &[u8]) -> u64 {
    match value.len() as u64 + 32 {
        small @ ..=PAGE_BYTES => (2 * small).min(PAGE_BYTES),
        large => large.next_power_of_two(),
    }
}

impl Store {
    pub fn new(path: PathBuf, retention: Retention) -> Self {
        let file = StoreFile { path, version: FORMAT_VERSION };
        Self { file, retention, database: None, turn: None, verdict: None, bytes: 0, oldest: None }
    }

    fn exists(&self) -> bool {
        self.file.path.exists()
    }

    pub fn is_open(&self) -> bool {
        self.turn.is_some()
    }

    pub fn close(&mut self) {
        (self.database, self.turn) = (None, None);
    }

    pub fn space(&self) -> u64 {
        self.retention.space
    }

    /// What is left on the file's disk, if that can be told.
    pub fn free_disk_bytes(&self) -> Option<u64> {
        let disk = rustix::fs::statvfs(self.file.path.parent()?).ok()?;
        (disk.f_blocks > 0).then(|| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// How long until the oldest record is too old.
    pub fn next_expiry(&self, now: Time) -> Option<Duration> {
        let age = Duration::from_micros(now.0.saturating_sub(self.oldest?.0));
        Some(self.retention.age.saturating_sub(age))
    }

    /// Adds `records`, and evicts whatever is then beyond the retention.
    pub fn write(&mut self, records: &[Encoded], now: Time) -> Result<(), String> {
        let retention = self.retention;
        (self.bytes, self.oldest) =
            self.using(|database| commit(database, records, retention, now))?;
        Ok(())
    }

    /// Evicts what is due, and gives the disk back what is no longer needed: redb shrinks a file
    /// only from its end, and keeps deleted records in its free pages.
    pub fn sweep(&mut self, now: Time) -> Result<(), String> {
        if !self.exists() {
            self.forget();
            return Ok(());
        }
        let (retention, path) = (self.retention, self.file.path.clone());
        (self.bytes, self.oldest) = self.using(|database| {
            let (bytes, oldest) = commit(database, &[], retention, now)?;
            // Within the same turn, so that no record of another process goes with the file.
            if oldest.is_none() {
                fs::remove_file(&path)?;
            } else if fs::metadata(&path)?.len() / OVERSIZE > retention.space {
                database.compact(CompactionMode::Balanced)?;
            }
            Ok((bytes, oldest))
        })?;
        Ok(())
    }

    /// Also returns the key to go on after, if there is more.
    pub fn search(
        &mut self,
        search: &Search,
        now: Time,
    ) -> Result<(Vec<Found>, Option<u64>), String> {
        let Search { filter, after, limit, full } = search;
        // A record is stored after its request came.
        let first = filter.since.unwrap_or_default().max(now.before(self.retention.age));
        let (mut found, mut bytes, mut last, mut next) = (Vec::new(), 0, None, None);
        self.scan(first.0..after.unwrap_or(u64::MAX), |key, summary, contents| {
            if !filter.admits(&summary) {
                return Ok(true);
            }
            if found.len() == *limit || bytes >= MAX_PAGE_BYTES {
                next = last;
                return Ok(false);
            }
            last = Some(key);
            found.push(match full {
                true => Found::Whole(Box::new(complete(key, summary, contents, &mut bytes)?)),
                false => Found::Summary(Box::new(summary)),
            });
            Ok(true)
        })?;
        Ok((found, next))
    }

    /// `name` is a record's id or the start of one, an `X-Fission-ReqUID`, or a request's id.
    pub fn find(&mut self, name: &str, now: Time) -> Result<Result<Record, Miss>, String> {
        let id = name.strip_prefix("REQ").unwrap_or(name).to_ascii_lowercase();
        let mut outcome = Err(Miss::Unknown);
        self.scan(now.before(self.retention.age).0..u64::MAX, |key, summary, contents| {
            let is_exact = summary.id.as_str() == id;
            let is_begun = !id.is_empty() && summary.id.as_str().starts_with(&id);
            // A replay may carry its original's request id.
            if is_begun || (summary.request_id == name && summary.replay_of.is_none()) {
                outcome = match is_exact || matches!(outcome, Err(Miss::Unknown)) {
                    true => Ok(complete(key, summary, contents, &mut 0)?),
                    false => Err(Miss::Ambiguous),
                };
            }
            Ok(!is_exact)
        })?;
        Ok(outcome)
    }

    /// Deletes the file, even one that was refused.
    pub fn clear(&mut self) -> Result<(), String> {
        self.forget();
        let remove =
            || Turn::wait(&self.file.path).and_then(|_turn| fs::remove_file(&self.file.path));
        match self.exists() {
            true => remove().map_err(|cause| self.error(cause.into())),
            false => Ok(()),
        }
    }

    /// From the newest back, while `visit` returns true.
    fn scan(
        &mut self,
        keys: std::ops::Range<u64>,
        mut visit: impl FnMut(u64, Summary, &ReadOnlyTable<u64, &[u8]>) -> Result<bool, Cause>,
    ) -> Result<(), String> {
        if !self.exists() || keys.is_empty() {
            return Ok(());
        }
        self.using(|database| {
            let snapshot = database.begin_read()?;
            let (summaries, contents) =
                (snapshot.open_table(SUMMARIES)?, snapshot.open_table(CONTENTS)?);
            for entry in summaries.range(keys)?.rev() {
                let (key, summary) = entry?;
                if !visit(key.value(), postcard::from_bytes(summary.value())?, &contents)? {
                    break;
                }
            }
            Ok(())
        })
    }

    fn using<T>(
        &mut self,
        work: impl FnOnce(&mut Database) -> Result<T, Cause>,
    ) -> Result<T, String> {
        if !self.exists() {
            self.forget();
        }
        if self.turn.is_none() {
            self.turn =
                Some(Turn::wait(&self.file.path).map_err(|cause| self.error(cause.into()))?);
        }
        if self.verdict.is_none() {
            let advice = "It is left untouched and nothing is recorded: move it away, or delete it with `fngate records --clear`";
            self.verdict = Some(match self.file.inspect(|_| Ok(())) {
                Ok(_) => Ok(()),
                // Such as a lack of descriptors, which says nothing about the file.
                Err(cause) if cause.is::<io::Error>() => return Err(self.error(cause)),
                Err(cause) => Err(format!("{}. {advice}", self.error(cause))),
            });
        }
        self.verdict.clone().transpose()?;
        let attempt = || {
            let mut database = match self.database.take() {
                Some(database) => database,
                None => self.file.open_or_create(|new| {
                    [SUMMARIES, CONTENTS]
                        .into_iter()
                        .try_for_each(|table| Ok(new.open_table(table).map(drop)?))
                })?,
            };
            let value = work(&mut database)?;
            self.database = Some(database);
            Ok(value)
        };
        // redb panics on some damage, and that may have come after the check.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(attempt));
        let outcome = outcome.unwrap_or_else(|_| {
            self.verdict = None;
            Err("it is damaged".into())
        });
        if self.turn.as_ref().is_some_and(Turn::is_wanted) {
            self.close();
        }
        outcome.map_err(|cause| self.error(cause))
    }

    fn forget(&mut self) {
        self.close();
        (self.verdict, self.bytes, self.oldest) = (None, 0, None);
    }

    fn error(&self, cause: Cause) -> String {
        format!("cannot use the record store {}: {cause}", self.file.path.display())
    }
}

fn complete(
    key: u64,
    summary: Summary,
    contents: &ReadOnlyTable<u64, &[u8]>,
    bytes_read: &mut usize,
) -> Result<Record, Cause> {
    let stored = contents.get(key)?.ok_or("a record has lost its contents")?;
    *bytes_read += stored.value().len();
    Ok(Record { summary, contents: postcard::from_bytes(stored.value())? })
}

/// Returns the bytes that are then in use, and when the oldest record's exchange ended.
fn commit(
    database: &Database,
    records: &[Encoded],
    retention: Retention,
    now: Time,
) -> Result<(u64, Option<Time>), Cause> {
    let transaction = database.begin_write()?;
    let left = append_and_evict(&transaction, records, retention, now)?;
    transaction.commit()?;
    Ok(left)
}

fn append_and_evict(
    transaction: &WriteTransaction,
    records: &[Encoded],
    retention: Retention,
    now: Time,
) -> Result<(u64, Option<Time>), Cause> {
    let mut meta = transaction.open_table(META)?;
    let mut tables = [transaction.open_table(SUMMARIES)?, transaction.open_table(CONTENTS)?];
    let mut bytes = meta.get(BYTES_KEY)?.map_or(0, |it| it.value());
    let next_key = tables[0].last()?.map_or(0, |(key, _)| key.value() + 1);
    for (key, record) in (next_key.max(now.0)..).zip(records) {
        for (table, value) in tables.iter_mut().zip(&record.0) {
            table.insert(key, value.as_slice())?;
        }
        bytes += record.footprint();
    }
    let oldest = loop {
        // Not by its key: once the clock has been set back, keys stay ahead of it.
        let first = tables[0].first()?.map(|(_, it)| postcard::from_bytes(it.value()));
        let oldest = first.transpose()?.map(|it: Summary| Time(it.time.0 + it.total_micros));
        let is_recent = |end: Time| Duration::from_micros(end.0.abs_diff(now.0)) < retention.age;
        if oldest.is_none_or(|end| bytes <= retention.space && is_recent(end)) {
            break oldest;
        }
        for table in &mut tables {
            let freed = table.pop_first()?.map_or(0, |(_, value)| footprint(value.value()));
            bytes = bytes.saturating_sub(freed);
        }
    };
    meta.insert(BYTES_KEY, bytes)?;
    Ok((bytes, oldest))
}

#[cfg(test)]
mod tests;
