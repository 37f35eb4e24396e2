//! Where the access log's lines go. They are made and written on a blocking thread.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tracing::warn;

use super::AccessFormat;
use crate::control::off_thread;
use crate::control::visits::Batches;
use crate::link::Visit;

/// Lines past this many unwritten ones are dropped and counted.
pub const MAX_UNWRITTEN_LINES: usize = 32_768;
const LINES_PER_WRITE: usize = 1024;
const WRITE_DELAY: Duration = Duration::from_millis(20);
const WARNING_GAP: Duration = Duration::from_secs(10);

pub struct AccessLog {
    format: AccessFormat,
    sink: Sink,
    text: Vec<u8>,
    /// A write failed halfway, as on a full disk, and left a line without its end.
    is_torn: bool,
}

enum Sink {
    Stdout,
    Stderr,
    File(PathBuf, File),
}

impl AccessLog {
    /// `-` is standard output.
    pub fn open(path: &Path, format: AccessFormat) -> io::Result<Self> {
        let sink = match path == "-" {
            true => Sink::Stdout,
            false => Sink::File(path.to_owned(), append_to(path)?),
        };
        Ok(Self::new(format, sink))
    }

    /// What `DISPLAY_ACCESS_LOG` asks for.
    pub fn fission() -> Self {
        Self::new(AccessFormat::Fission, Sink::Stderr)
    }

    fn new(format: AccessFormat, sink: Sink) -> Self {
        Self { format, sink, text: Vec::new(), is_torn: false }
    }

    pub(super) async fn run(mut self, mut batches: Batches, dropped: Arc<AtomicU64>) {
        let (mut reported, mut next_warning) = (0, Instant::now());
        while let Some(visits) = batches.next(LINES_PER_WRITE, WRITE_DELAY).await {
            let count = visits.len() as u64;
            let outcome;
            (outcome, self) = off_thread(move || (self.write(&visits), self)).await;
            if outcome.is_err() {
                dropped.fetch_add(count, Ordering::Relaxed);
            }
            let lost = dropped.load(Ordering::Relaxed) - reported;
            if lost > 0 && Instant::now() >= next_warning {
                let cause = outcome.map_or_else(|it| it.to_string(), |()| "it is too slow".into());
                warn!(lost, cause, "access log lines were lost");
                (reported, next_warning) = (reported + lost, Instant::now() + WARNING_GAP);
            }
        }
    }

    fn write(&mut self, visits: &[Visit]) -> io::Result<()> {
        self.text.clear();
        self.text.extend(self.is_torn.then_some(b'\n'));
        self.format.write(visits, &mut self.text)?;
        let sink: &mut dyn Write = match &mut self.sink {
            Sink::Stdout => &mut io::stdout().lock(),
            Sink::Stderr => &mut io::stderr().lock(),
            Sink::File(path, file) => {
                // So that a rotation needs no signal.
                if !is_at(file, path)
                    && let Ok(fresh) = append_to(path)
                {
                    *file = fresh;
                }
                file
            }
        };
        let written = sink.write(&self.text)?;
        let outcome = sink.write_all(&self.text[written..]);
        self.is_torn = outcome.is_err();
        outcome
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.append(true).create(true).mode(0o640).open(path)
}

fn is_at(file: &File, path: &Path) -> bool {
    let identity = |it: io::Result<std::fs::Metadata>| it.ok().map(|it| (it.dev(), it.ino()));
    identity(file.metadata()) == identity(path.metadata())
}
