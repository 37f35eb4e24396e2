//! A redb file in the state folder: made whole or not at all, marked with its format, and never
//! written to unless it is sound and of that format. All of it blocks.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use redb::backends::FileBackend;
use redb::{
    Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
};

use super::untouched::Untouched;

pub const VERSION_KEY: &str = "version";
pub const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// Enough for the branches of the trees. Leaves are seldom read twice.
const CACHE_BYTES: usize = 8 << 20;

pub type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub struct StoreFile {
    pub path: PathBuf,
    pub version: u64,
}

impl StoreFile {
    /// Checks all of the file and then reads it, without changing it. `None` if there is none.
    pub fn inspect<T>(
        &self,
        read: impl FnOnce(&ReadTransaction) -> Result<T, Cause>,
    ) -> Result<Option<T>, Cause> {
        if !fs::exists(&self.path)? {
            return Ok(None);
        }
        let damaged = |cause: &dyn std::fmt::Display| format!("it is damaged ({cause})");
        let attempt = || {
            let database = builder()
                .set_check_integrity_on_open(true)
                .create_with_backend(Untouched::new(File::open(&self.path)?)?)
                .map_err(|cause| damaged(&cause))?;
            let snapshot = database.begin_read()?;
            let meta = snapshot.open_table(META).map_err(|cause| damaged(&cause))?;
            match meta.get(VERSION_KEY)?.map(|version| version.value()) {
                Some(version) if version == self.version => read(&snapshot).map(Some),
                Some(other) => Err(format!(
                    "it has format {other}, and this fngate reads format {}",
                    self.version
                ))?,
                None => Err(damaged(&"it names no format"))?,
            }
        };
        catch_damage(attempt)
    }

    /// `furnish` makes the tables of a new file.
    pub fn open_or_create(
        &self,
        furnish: impl FnOnce(&WriteTransaction) -> Result<(), Cause>,
    ) -> Result<Database, Cause> {
        let path = &self.path;
        if fs::exists(path)? {
            return Ok(builder().open(path)?);
        }
        // Made under another name, so that a crash cannot leave half a store, which would be refused.
        let draft = path.with_extension("new");
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(true);
        let file = options.mode(0o600).custom_flags(libc::O_NOFOLLOW).open(&draft)?;
        let database = builder().create_with_backend(FileBackend::new(file))?;
        let transaction = database.begin_write()?;
        transaction.open_table(META)?.insert(VERSION_KEY, self.version)?;
        furnish(&transaction)?;
        transaction.commit()?;
        fs::rename(&draft, path)?;
        File::open(path.parent().unwrap_or(path))?.sync_all()?;
        Ok(database)
    }
}

/// redb panics on some damage.
pub fn catch_damage<T>(work: impl FnOnce() -> Result<T, Cause>) -> Result<T, Cause> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("it is damaged".into()))
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}
