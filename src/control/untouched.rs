//! Lets redb open a file without changing it.
//!
//! redb's read-only mode refuses a file that a crash left behind, and its normal mode writes before
//! we can tell whether the file is ours to write. Here its repairs stay in memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use redb::{BackendError, StorageBackend};

#[derive(Debug)]
pub struct Untouched {
    file: File,
    edits: Mutex<Edits>,
}

#[derive(Debug)]
struct Edits {
    length: u64,
    /// How much of the file still shows. Zeroes follow.
    visible: u64,
    /// Offsets and bytes, the oldest first. A repair makes few.
    writes: Vec<(u64, Vec<u8>)>,
}

impl Untouched {
    pub fn new(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        let edits = Mutex::new(Edits { length, visible: length, writes: Vec::new() });
        Ok(Self { file, edits })
    }

    fn edits(&self) -> MutexGuard<'_, Edits> {
        self.edits.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl StorageBackend for Untouched {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.edits().length)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let (edits, end) = (self.edits(), offset.saturating_add(out.len() as u64));
        if end > edits.length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let (shown, zeroes) =
            out.split_at_mut(end.min(edits.visible).saturating_sub(offset) as usize);
        self.file.read_exact_at(shown, offset)?;
        zeroes.fill(0);
        for (at, bytes) in &edits.writes {
            let (from, to) = (offset.max(*at), end.min(at + bytes.len() as u64));
            if from < to {
                let within = |start: u64| (from - start) as usize..(to - start) as usize;
                out[within(offset)].copy_from_slice(&bytes[within(*at)]);
            }
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut edits = self.edits();
        (edits.length, edits.visible) = (length, edits.visible.min(length));
        for (at, bytes) in &mut edits.writes {
            bytes.truncate(length.saturating_sub(*at) as usize);
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.edits().writes.push((offset, data.to_vec()));
        Ok(())
    }
}
