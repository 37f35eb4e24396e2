//! `/api/logs`: what instances have printed, read from their files.
//!
//! The gateway remembers no reader. Each reply has a cursor that says how far every file was read.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use http::StatusCode;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::Admin;
use super::reply::{Problem, Reply, json_reply};
use super::window::Parameters;
use crate::control::off_thread;
use crate::control::view::Query;
use crate::model::Seat;

const DEFAULT_LINES: usize = 100;
/// Of one reply. Each costs far more memory than a short line's bytes.
const MAX_LINES: usize = 10_000;
/// Of more files, those written last are read. The cursor must fit in a request's head.
const MAX_FILES: usize = 1000;
/// How much of one file, and about how much of all, one reply holds.
const MAX_FILE_BYTES: u64 = 1024 * 1024;
const MAX_REPLY_BYTES: u64 = 4 * MAX_FILE_BYTES;
/// A line with no end is shown once its file has been still for this long.
const UNFINISHED_LINE_DELAY: Duration = Duration::from_secs(1);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LogPage {
    /// File by file, the one written last at the end.
    pub lines: Vec<LogLine>,
    pub cursor: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LogLine {
    pub function: String,
    /// The name of its log file, and its `$FNGATE_INSTANCE`.
    pub instance: String,
    pub text: String,
}

/// The offset in each instance's file.
#[derive(Default)]
struct Cursor(BTreeMap<String, u64>);

struct LogFile {
    modified: SystemTime,
    path: PathBuf,
    size: u64,
    function: String,
    instance: String,
}

impl Admin {
    pub(super) async fn logs(&self, query: Parameters<'_>) -> Result<Reply, Problem> {
        let cursor = query.read("cursor", "that of an earlier reply", Cursor::parse)?;
        let last = query.count("lines")?.unwrap_or(DEFAULT_LINES);
        let (root, function) = (self.logs.clone(), query.text("function"));
        let wanted = function.clone();
        let files = off_thread(move || root.map(|root| find(&root, wanted.as_deref()))).await;
        let files = files.unwrap_or_default();
        if let Some(name) = function.filter(|_| files.is_empty() && cursor.is_none()) {
            let functions = self.ask(Query::Status).await?.functions;
            let refusal = match functions.iter().find(|it| *it.name == name) {
                None => Some((StatusCode::NOT_FOUND, "there is no function")),
                Some(it) if it.kind != "run" => Some((
                    StatusCode::CONFLICT,
                    "output is kept only of what the gateway runs itself, so not of",
                )),
                Some(_) => None,
            };
            if let Some((status, words)) = refusal {
                return Err(Problem::new(status, format!("{words} {name:?}")));
            }
        }
        json_reply(off_thread(move || read(&files, cursor, last)).await).await
    }
}

/// The one written last comes first. Files come and go, so one that cannot be read is left out.
fn find(root: &Path, wanted: Option<&str>) -> Vec<LogFile> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files = Vec::new();
    for folder in entries(root) {
        let name = folder.file_name();
        let name = percent_decode_str(name.to_str().unwrap_or_default()).decode_utf8_lossy();
        let function = Seat::function_of(&name);
        if wanted.is_some_and(|wanted| wanted != function) {
            continue;
        }
        files.extend(entries(&folder.path()).filter_map(|file| {
            let metadata = file.metadata().ok().filter(fs::Metadata::is_file)?;
            Some(LogFile {
                instance: file.file_name().to_str()?.strip_suffix(".log")?.to_owned(),
                modified: metadata.modified().ok()?,
                path: file.path(),
                size: metadata.len(),
                function: function.to_owned(),
            })
        }));
    }
    files.sort_by(|a, b| (b.modified, &b.path).cmp(&(a.modified, &a.path)));
    files.truncate(MAX_FILES);
    files
}

/// With a cursor, what has been written since. Without, the `last` lines.
fn read(files: &[LogFile], since: Option<Cursor>, last: usize) -> LogPage {
    let mut wanted = if since.is_some() { usize::MAX } else { last }.min(MAX_LINES);
    let (mut page, mut budget) = (LogPage::default(), MAX_REPLY_BYTES);
    let mut offsets = Vec::new();
    for file in files {
        let start = match &since {
            // A file that has shrunk was rotated.
            Some(Cursor(offsets)) => (offsets.get(&file.instance).copied())
                .filter(|&offset| offset <= file.size)
                .unwrap_or(0),
            None if wanted == 0 || budget == 0 => file.size,
            None => file.size.saturating_sub(MAX_FILE_BYTES),
        };
        let mut bytes = match budget > 0 && wanted > 0 && start < file.size {
            true => file.whole_lines_from(start).unwrap_or_default(),
            false => Vec::new(),
        };
        if since.is_some()
            && let Some(end) = memchr::memchr_iter(b'\n', &bytes).nth(wanted.saturating_sub(1))
        {
            bytes.truncate(end + 1);
        }
        budget = budget.saturating_sub(bytes.len() as u64);
        offsets.push(format!("{}.{}", file.instance, start + bytes.len() as u64));
        let text = String::from_utf8_lossy(&bytes);
        let whole = match text.split_once('\n') {
            Some((_cut_line, rest)) if since.is_none() && start > 0 => rest,
            _ => &text,
        };
        let before = page.lines.len();
        let lines = whole.lines().rev().take(wanted).map(|text| LogLine {
            function: file.function.clone(),
            instance: file.instance.clone(),
            text: text.to_owned(),
        });
        page.lines.extend(lines);
        wanted -= page.lines.len() - before;
    }
    page.lines.reverse();
    page.cursor = offsets.join("_");
    page
}

impl LogFile {
    fn whole_lines_from(&self, start: u64) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (File::open(&self.path)?, Vec::new());
        file.seek(SeekFrom::Start(start))?;
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        let is_full = bytes.len() as u64 == MAX_FILE_BYTES;
        let is_still = (self.modified.elapsed()).is_ok_and(|it| it >= UNFINISHED_LINE_DELAY)
            && start + bytes.len() as u64 == self.size;
        match memchr::memrchr(b'\n', &bytes) {
            _ if is_still => {}
            Some(end) => bytes.truncate(end + 1),
            None if is_full => {}
            None => bytes.clear(),
        }
        Ok(bytes)
    }
}

impl Cursor {
    fn parse(text: &str) -> Option<Self> {
        let offsets = text.split_terminator('_').map(|entry| {
            let (instance, offset) = entry.rsplit_once('.')?;
            Some((instance.to_owned(), offset.parse().ok()?))
        });
        offsets.collect::<Option<_>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_yields_each_line_once_across_new_files_and_rotations() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("a%2Fb")).unwrap();
        let write = |instance: &str, text: &str, modified| {
            let path = root.path().join(format!("a%2Fb/{instance}.log"));
            fs::write(&path, text).unwrap();
            File::open(path).unwrap().set_modified(modified).unwrap();
        };
        let mut cursor = None::<String>;
        let mut news = || {
            let since = cursor.as_ref().map(|it| Cursor::parse(it).unwrap());
            let page = read(&find(root.path(), Some("a/b")), since, 2);
            cursor = Some(page.cursor);
            let lines = page.lines.into_iter().map(|it| it.text);
            lines.collect::<Vec<_>>().join("|")
        };
        let still = SystemTime::UNIX_EPOCH;
        let busy = SystemTime::now() + Duration::from_secs(3600);
        write("1", "one\ntwo\r\nthree\nfo", busy);
        assert_eq!(news(), "two|three");
        assert_eq!(news(), "");
        write("1", "one\ntwo\r\nthree\nfour\n", busy);
        write("2", "other", still);
        assert_eq!(news(), "other|four");
        write("1", "anew\n", busy);
        assert_eq!(news(), "anew");
        write("3", &("\n".repeat(MAX_LINES) + "last\n"), still);
        assert_eq!(news(), "|".repeat(MAX_LINES - 1));
        assert_eq!(news(), "last");
    }
}
