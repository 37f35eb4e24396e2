//! The file that lets the next gateway find an instance.
//!
//! It has two lines: a [`Record`] as JSON, then the process's `/proc/self/stat`. Nothing is synced
//! to disk, because the page cache outlives the gateway and no process outlives the machine.

use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Address, FunctionName, Launch};
use crate::scaling::Spec;
use crate::sys::procfs::Stat;

const FORMAT_VERSION: u32 = 1;
const LIVE: &str = "live";
/// The instance was on its way out, so it must not be adopted.
const RETIRED: &str = "retired";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    version: u32,
    pub boot_id: String,
    /// Names the instance's files, and marks its processes. Unique across runs of the gateway.
    pub tag: String,
    pub function: FunctionName,
    pub address: Address,
    pub launch: Launch,
    concurrency: Option<NonZeroU32>,
    pub group: Option<Arc<str>>,
    pub stop_grace: Duration,
}

/// What an earlier gateway left.
#[derive(Debug)]
pub struct Leftover {
    pub record: Record,
    pub process: Stat,
    pub retired: bool,
}

impl Record {
    pub fn new(
        function: FunctionName,
        spec: &Spec,
        tag: String,
        address: Address,
        boot_id: String,
    ) -> Self {
        Self {
            version: FORMAT_VERSION,
            boot_id,
            tag,
            function,
            address,
            launch: spec.process.launch.clone(),
            concurrency: spec.concurrency,
            group: spec.process.group.clone(),
            stop_grace: spec.process.stop_grace,
        }
    }

    pub fn runs_like(&self, spec: &Spec) -> bool {
        self.as_started(spec).runs_like(spec)
    }

    /// `spec`, with all that this instance was started with in place of what it says.
    pub fn as_started(&self, spec: &Spec) -> Spec {
        let mut recorded = spec.clone();
        recorded.process.launch = self.launch.clone();
        recorded.process.group = self.group.clone();
        recorded.concurrency = self.concurrency;
        recorded
    }

    /// Writes the first line, and makes the socket's folder. The child adds the second line.
    pub fn create(&self, folder: &Path) -> io::Result<File> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        let mut file = File::create_new(path(folder, &self.tag, LIVE))?;
        file.write_all(&line)?;
        self.socket_folder().map(fs::create_dir).transpose()?;
        Ok(file)
    }

    fn socket_folder(&self) -> Option<&Path> {
        match &self.address {
            Address::Unix(socket) => socket.parent().filter(|it| it.ends_with(&self.tag)),
            Address::Tcp(_) => None,
        }
    }

    pub fn retire(&self, folder: &Path) {
        // Fails if it is retired already.
        let _ = fs::rename(path(folder, &self.tag, LIVE), path(folder, &self.tag, RETIRED));
    }

    /// Removes the record and the socket's folder, whichever exist.
    pub fn remove(&self, folder: &Path) {
        if let Some(folder) = self.socket_folder() {
            let _ = fs::remove_dir_all(folder);
        }
        for state in [LIVE, RETIRED] {
            let _ = fs::remove_file(path(folder, &self.tag, state));
        }
    }
}

/// Reads every record, and removes those that were never finished: their command never ran.
pub fn read_leftovers(folder: &Path) -> io::Result<Vec<Leftover>> {
    let mut leftovers = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let retired = match path.extension().and_then(|it| it.to_str()) {
            Some(LIVE) => false,
            Some(RETIRED) => true,
            _ => continue,
        };
        let parsed = match fs::read(&path) {
            // A predecessor is stopping it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            content => parse(&content?, retired),
        };
        match parsed.map_err(|why| io::Error::other(format!("{} {why}", path.display())))? {
            Some(leftover) => leftovers.push(leftover),
            None => {
                tracing::warn!(file = %path.display(), "removing an incomplete instance record");
                fs::remove_file(&path)?;
            }
        }
    }
    Ok(leftovers)
}

fn parse(content: &[u8], retired: bool) -> Result<Option<Leftover>, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let (json, stat) = content.split_at(memchr::memchr(b'\n', content).map_or(0, |at| at + 1));
    if let Ok(Versioned { version }) = serde_json::from_slice(json)
        && version != FORMAT_VERSION
    {
        return Err(format!(
            "has format {version}, and this fngate reads format {FORMAT_VERSION}; \
             start and stop the fngate that wrote it"
        ));
    }
    let whole = serde_json::from_slice(json).ok().zip(Stat::parse(stat));
    Ok(whole.map(|(record, process)| Leftover { record, process, retired }))
}

pub fn exists(folder: &Path, tag: &str) -> bool {
    [LIVE, RETIRED].iter().any(|state| path(folder, tag, state).exists())
}

fn path(folder: &Path, tag: &str, state: &str) -> PathBuf {
    folder.join(tag).with_extension(state)
}
