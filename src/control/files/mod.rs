//! The source that reads the config from files, and again whenever they change.
//!
//! Events from the folder are only hints: editors rename, and Kubernetes swaps a link above the
//! file. What counts is whether the files that the paths lead to look different.

mod watch;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::off_thread;
use crate::config::{self, Config};
use watch::Watch;

/// Files are read once they have stayed the same for this long.
const SETTLE: Duration = Duration::from_millis(50);
/// For changes that send no event: on a network file system, or to a link far above the file.
const RESCAN: Duration = Duration::from_secs(5);

/// The first config, and where it came from.
#[derive(Debug)]
pub struct Snapshot {
    pub config: Config,
    /// `None` for a config that came from no file.
    origin: Option<Origin>,
}

#[derive(Clone, Debug)]
pub struct Origin {
    path: PathBuf,
    files: Vec<PathBuf>,
    /// Empty until the first reload.
    look: Look,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Look {
    /// Where the path that was given leads, which a deploy may change by swapping a link.
    destination: Option<PathBuf>,
    /// Inode, size and time of change of each file that exists.
    files: Vec<Option<(u64, u64, i64, i64)>>,
}

impl Snapshot {
    pub fn load(path: &Path) -> Result<Self, config::Error> {
        let config = config::load(path)?;
        let origin =
            Origin { path: path.to_owned(), files: config.files.clone(), look: Look::default() };
        Ok(Self { config, origin: Some(origin) })
    }

    pub fn unchanging(config: Config) -> Self {
        Self { config, origin: None }
    }

    pub(super) fn into_parts(self) -> (Config, Option<Origin>) {
        (self.config, self.origin)
    }
}

/// The error is as it is to be printed.
pub type Reload = Result<Config, String>;

/// Sends the config after each change to its files, and after each `hangup`.
pub async fn follow(mut origin: Origin, mut hangup: Signal, reloads: mpsc::Sender<Reload>) {
    let mut watch = Watch::new();
    watch.aim(&origin.path, &origin.files).await;
    // The first round reads again, since a change may have come before the watch began.
    let mut forced = false;
    loop {
        let mut look = origin.look_now().await;
        if forced || look != origin.look {
            watch.await_writers().await;
            sleep(SETTLE).await;
            if std::mem::replace(&mut look, origin.look_now().await) != look {
                continue;
            }
            let path = origin.path.clone();
            let reload = off_thread(move || load(&path)).await;
            if origin.look_now().await != look {
                continue;
            }
            origin.look = look;
            match &reload {
                Ok(config) => origin.files.clone_from(&config.files),
                // The broken file may be a new one.
                Err(_) => {
                    let path = origin.path.clone();
                    (origin.files).extend(off_thread(move || config::spec_files(&path)).await);
                    origin.files.sort();
                    origin.files.dedup();
                }
            }
            if reloads.send(reload).await.is_err() {
                return;
            }
            watch.aim(&origin.path, &origin.files).await;
        }
        forced = tokio::select! {
            _ = hangup.recv() => true,
            () = watch.hint() => false,
            () = sleep(RESCAN) => false,
        };
        // Bounds the work that a busy folder can cause.
        sleep(SETTLE).await;
    }
}

/// No file may end a running gateway, not even by way of a bug in reading it.
fn load(path: &Path) -> Reload {
    let loaded = std::panic::catch_unwind(|| config::load(path).map_err(|it| it.to_string()));
    loaded.unwrap_or_else(|_| Err("reading it panicked, which is a bug".into()))
}

impl Origin {
    async fn look_now(&self) -> Look {
        let (path, files) = (self.path.clone(), self.files.clone());
        let look = |file: &PathBuf| {
            let found = file.metadata().ok()?;
            Some((found.ino(), found.size(), found.ctime(), found.ctime_nsec()))
        };
        off_thread(move || Look {
            destination: path.canonicalize().ok(),
            files: files.iter().map(look).collect(),
        })
        .await
    }
}
