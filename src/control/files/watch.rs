//! Hints from the kernel that the config's files may have changed, or are being written.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use notify::event::{AccessKind, ModifyKind};
use notify::{EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::warn;

use super::RESCAN;
use crate::control::off_thread;

/// How long to wait for a program that has written to a file and not yet closed it.
const WRITER_PATIENCE: Duration = Duration::from_secs(3);

pub struct Watch {
    watcher: Option<RecommendedWatcher>,
    folders: HashSet<PathBuf>,
    /// The real paths of the files, which is how events name them.
    targets: watch::Sender<HashSet<PathBuf>>,
    /// The files that have been written to and not closed. Marked as changed on every hint.
    unclosed: watch::Receiver<HashSet<PathBuf>>,
}

impl Watch {
    pub fn new() -> Self {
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
        Self { watcher, folders: HashSet::new(), targets, unclosed }
    }

    /// Watches the folder of each file, and that of its target if it is a link, and no other.
    pub async fn aim(&mut self, path: &Path, files: &[PathBuf]) {
        let Some(mut watcher) = self.watcher.take() else {
            return;
        };
        let (path, mut files) = (path.to_owned(), files.to_vec());
        let (targets, former) = (self.targets.clone(), std::mem::take(&mut self.folders));
        let aimed = off_thread(move || {
            files.extend(std::path::absolute(path).ok().filter(|it| it.is_symlink()));
            let real: HashSet<_> = files.iter().filter_map(|it| it.canonicalize().ok()).collect();
            let folders =
                files.iter().chain(&real).filter_map(|it| it.parent()?.canonicalize().ok());
            let folders: HashSet<_> = folders.collect();
            // Each deploy that swaps a link leaves one behind. It may have been deleted.
            former.difference(&folders).for_each(|folder| _ = watcher.unwatch(folder));
            for folder in &folders {
                if let Err(error) = watcher.watch(folder, RecursiveMode::NonRecursive) {
                    warn_of_slow_reloads(&error);
                }
            }
            targets.send_modify(|targets| {
                // One that is missing now may be written again.
                targets.retain(|it| it.parent().is_some_and(|folder| folders.contains(folder)));
                targets.extend(real);
            });
            (Some(watcher), folders)
        });
        (self.watcher, self.folders) = aimed.await;
    }

    /// Returns when the files are worth a look.
    pub async fn hint(&mut self) {
        if self.unclosed.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// The first half of a config is often a valid config, which lacks most routes.
    pub async fn await_writers(&self) {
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
    unclosed.retain(|path| targets.contains(path));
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
