//! The source that reads the config from files, and again whenever they change.
//!
//! Events from the folder are only hints: editors rename, and Kubernetes swaps a link above the
//! file. What counts is whether the files that the paths lead to look different.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use notify::event::{AccessKind, ModifyKind};
use notify::{EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::off_thread;
use crate::config::{self, Config};

/// Files are read once they have stayed the same for this long.
const SETTLE: Duration = Duration::from_millis(50);
/// How long to wait for a program that has written to a file and not yet closed it.
const WRITER_PATIENCE: Duration = Duration::from_secs(3);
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

pub type Reload = Result<Config, config::Error>;

/// Sends the config after each change to its files, and after each `hangup`.
pub async fn follow(mut origin: Origin, mut hangup: Signal, reloads: mpsc::Sender<Reload>) {
    let mut watch = Watch::new(&origin).await;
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
            let reload = off_thread(move || config::load(&path)).await;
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
            watch.aim(&origin).await;
        }
        forced = tokio::select! {
            _ = hangup.recv() => true,
            Ok(()) = watch.unclosed.changed() => false,
            () = sleep(RESCAN) => false,
        };
        // Bounds the work that a busy folder can cause.
        sleep(SETTLE).await;
    }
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

struct Watch {
    watcher: Option<RecommendedWatcher>,
    /// The real paths of the files, which is how events name them.
    targets: watch::Sender<HashSet<PathBuf>>,
    /// The files that have been written to and not closed. Marked as changed on every hint.
    unclosed: watch::Receiver<HashSet<PathBuf>>,
}

impl Watch {
    async fn new(origin: &Origin) -> Self {
        let (targets, known_targets) = watch::channel(HashSet::new());
        let (hints, unclosed) = watch::channel(HashSet::new());
        let on_event = move |event: notify::Result<notify::Event>| {
            let event = event.unwrap_or_default();
            hints.send_if_modified(|unclosed| note(&event, &known_targets.borrow(), unclosed));
        };
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let watcher =
            RecommendedWatcher::new(on_event, notify::Config::default().with_event_kinds(kinds));
        let watcher = watcher.inspect_err(warn_of_slow_reloads).ok();
        let mut watch = Self { watcher, targets, unclosed };
        watch.aim(origin).await;
        watch
    }

    /// Watches the folder of each file, and that of its target if it is a link.
    async fn aim(&mut self, origin: &Origin) {
        let Some(mut watcher) = self.watcher.take() else {
            return;
        };
        let (mut files, targets) = (origin.files.clone(), self.targets.clone());
        let path = origin.path.clone();
        let aimed = off_thread(move || {
            files.extend(std::path::absolute(path).ok().filter(|it| it.is_symlink()));
            let real: HashSet<_> = files.iter().filter_map(|it| it.canonicalize().ok()).collect();
            let folders =
                files.iter().chain(&real).filter_map(|it| it.parent()?.canonicalize().ok());
            for folder in folders.collect::<HashSet<_>>() {
                if let Err(error) = watcher.watch(&folder, RecursiveMode::NonRecursive) {
                    warn_of_slow_reloads(&error);
                }
            }
            targets.send_modify(|targets| targets.extend(real));
            watcher
        });
        self.watcher = Some(aimed.await);
    }

    /// The first half of a config is often a valid config, which lacks most routes.
    async fn await_writers(&self) {
        let mut unclosed = self.unclosed.clone();
        let _ = timeout(WRITER_PATIENCE, unclosed.wait_for(HashSet::is_empty)).await;
    }
}

/// Keeps `unclosed` up to date, and returns whether the event is worth a look at the files.
fn note(
    event: &notify::Event,
    targets: &HashSet<PathBuf>,
    unclosed: &mut HashSet<PathBuf>,
) -> bool {
    let mut concerned = event.paths.iter().filter(|path| targets.contains(*path)).peekable();
    let is_target = concerned.peek().is_some();
    match event.kind {
        EventKind::Create(_) | EventKind::Modify(ModifyKind::Data(_)) => {
            unclosed.extend(concerned.cloned())
        }
        EventKind::Access(AccessKind::Close(_))
        | EventKind::Modify(ModifyKind::Name(_))
        | EventKind::Remove(_) => concerned.for_each(|it| _ = unclosed.remove(it)),
        _ => {}
    }
    // Any change of names may have redirected a link.
    let is_content =
        matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)) | EventKind::Access(_));
    is_target || !is_content
}

fn warn_of_slow_reloads(error: &notify::Error) {
    warn!("cannot watch the config's folder, so a change may take {RESCAN:?} to apply: {error}");
}
