//! Lets two processes share the store, as they do while one drains after an upgrade.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The right to open the store, until it is dropped.
pub struct Turn {
    _held: File,
    /// Locked by whoever waits for the next turn.
    line: File,
}

impl Turn {
    /// Blocks until the other process has committed its batch, or has been idle for a moment.
    pub fn wait(store: &Path) -> io::Result<Self> {
        let open = |extension| {
            let mut options = File::options();
            options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
            options.open(store.with_extension(extension))
        };
        let (line, held) = (open("next")?, open("lock")?);
        line.lock()?;
        held.lock()?;
        line.unlock()?;
        Ok(Self { _held: held, line })
    }

    pub fn is_wanted(&self) -> bool {
        self.line.try_lock().is_err() || self.line.unlock().is_err()
    }
}
