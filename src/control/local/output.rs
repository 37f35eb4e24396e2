//! An instance's log file. The process appends to it directly, so it needs no running gateway.
//!
//! Everything here blocks.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// Past this size, the end of the file is moved to `<tag>.log.1` and the file is emptied.
const MAX_LOG_BYTES: u64 = 4 * 1024 * 1024;
/// How many ended instances of one function keep their logs.
const KEPT_LOGS: usize = 5;
const TAIL_BYTES: u64 = 4096;

#[derive(Clone, Debug)]
pub struct Output(PathBuf);

impl Output {
    pub fn new(folder: &Path, tag: &str) -> Self {
        Self(folder.join(tag).with_extension("log"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn open(&self) -> io::Result<File> {
        fs::create_dir_all(self.folder())?;
        File::options().append(true).create(true).open(&self.0)
    }

    /// The last lines, or nothing if the file cannot be read.
    pub fn tail(&self) -> String {
        let mut bytes = Vec::new();
        let _ = self.last(TAIL_BYTES).and_then(|mut end| end.read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let whole_lines = match text.trim_end().split_once('\n') {
            Some((_cut_line, rest)) if bytes.len() as u64 == TAIL_BYTES => rest,
            _ => &text,
        };
        whole_lines.trim_end().to_owned()
    }

    /// Keeps the file within its bound, and returns the size that it had.
    ///
    /// The writer cannot be made to reopen it, so what it writes during the copy is lost.
    pub fn trim(&self) -> io::Result<u64> {
        let size = self.0.metadata()?.len();
        if size > MAX_LOG_BYTES {
            let copied = File::create(self.older())
                .and_then(|mut older| io::copy(&mut self.last(MAX_LOG_BYTES)?, &mut older));
            // Also if the copy failed, which a full disk makes it do.
            self.open()?.set_len(0)?;
            copied?;
        }
        Ok(size)
    }

    /// Removes the oldest logs of this function, among those of instances that have ended.
    pub fn prune_folder(&self, has_ended: impl Fn(&str) -> bool) -> io::Result<()> {
        let mut ended = Vec::new();
        for entry in fs::read_dir(self.folder())? {
            let entry = entry?;
            let name = entry.file_name();
            let tag = name.to_str().and_then(|it| it.strip_suffix(".log"));
            if tag.is_some_and(&has_ended) {
                ended.push((entry.metadata()?.modified()?, entry.path()));
            }
        }
        ended.sort();
        for (_, path) in ended.into_iter().rev().skip(KEPT_LOGS) {
            fs::remove_file(&path)?;
            let _ = fs::remove_file(Self(path).older());
        }
        Ok(())
    }

    fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    fn older(&self) -> PathBuf {
        self.0.with_extension("log.1")
    }

    fn last(&self, bytes: u64) -> io::Result<io::Take<File>> {
        let mut file = File::open(&self.0)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
        Ok(file.take(bytes))
    }
}
