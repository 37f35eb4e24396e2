//! The state folder: private to its user, and used by one gateway at a time.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::{LeaseId, Seat};

const LOCK: &str = "lock";
const RECORDS: &str = "instances";
const LOGS: &str = "logs";
const SOCKETS: &str = "sockets";
const SCRATCH: &str = "scratch";
const LEASES: &str = "leases.redb";
const PRIVATE: u32 = 0o700;
/// The kernel takes 107 bytes. The rest is for servers that first bind to a name with a suffix.
const MAX_SOCKET_PATH_BYTES: usize = 96;

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error(
        "the state folder {0} is in use by another fngate (pid {1}); stop that one, or choose another folder with --state"
    )]
    InUse(PathBuf, String),
    #[error("cannot use the state folder {0}: {1}; choose another with --state")]
    Unusable(PathBuf, io::Error),
}

#[derive(Debug)]
pub struct StateDir {
    path: PathBuf,
    /// The kernel releases it when the gateway ends, however it ends.
    lock: File,
}

impl StateDir {
    pub fn open(path: &Path) -> Result<Self, StateError> {
        let unusable = |error| StateError::Unusable(path.to_owned(), error);
        // A predecessor's folder stays in use even if `path` now leads elsewhere, through a link.
        if let Some((path, lock)) = super::handover::inherited_state() {
            prepare(&path).map_err(unusable)?;
            return Ok(Self { path, lock });
        }
        let (path, mut lock) = prepare(path).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
            Err(TryLockError::WouldBlock) => {
                let mut holder = String::new();
                lock.read_to_string(&mut holder).map_err(unusable)?;
                return Err(StateError::InUse(path, holder.trim().to_owned()));
            }
        }
        let state = Self { path, lock };
        state.sign().map_err(unusable)?;
        Ok(state)
    }

    /// Names this process in the lock.
    pub fn sign(&self) -> io::Result<()> {
        self.lock.set_len(0)?;
        (&self.lock).write_all(format!("{}\n", std::process::id()).as_bytes())
    }

    /// The path and a copy of the lock, which holds for as long as any copy is open.
    pub fn share(&self) -> io::Result<(PathBuf, File)> {
        Ok((self.path.clone(), self.lock.try_clone()?))
    }

    /// A folder among the temporary files, for a gateway that has no config to keep it beside.
    pub fn temporary(name: &str) -> Result<Self, StateError> {
        let root = std::env::temp_dir();
        let parent = own_folder_in(&root).map_err(|error| StateError::Unusable(root, error))?;
        Self::open(&parent.join(name))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn records(&self) -> PathBuf {
        self.path.join(RECORDS)
    }

    pub fn lease_store(&self) -> PathBuf {
        self.path.join(LEASES)
    }

    /// The file that holds the name by which other replicas know this one.
    pub fn replica_name(&self) -> PathBuf {
        self.path.join("replica")
    }

    pub fn scratch(&self) -> PathBuf {
        self.path.join(SCRATCH)
    }

    pub fn scratch_of(&self, lease: LeaseId) -> PathBuf {
        self.scratch().join(lease.to_string())
    }

    /// It has a folder for each function, and for each of its leases.
    pub fn all_logs(&self) -> PathBuf {
        self.path.join(LOGS)
    }

    pub fn logs(&self, function: &str) -> PathBuf {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
        let name = utf8_percent_encode(Seat::function_of(function), ESCAPED).to_string();
        self.all_logs().join(name)
    }

    /// Where an instance is to listen: in a folder of its own, so that a sandbox can be shown this
    /// socket and no other. Outside the state folder if that lies too deep.
    pub fn socket(&self, instance_tag: &str) -> io::Result<PathBuf> {
        let name = Path::new(instance_tag).join("http");
        let inside = self.path.join(SOCKETS).join(&name);
        if inside.as_os_str().len() <= MAX_SOCKET_PATH_BYTES {
            return Ok(inside);
        }
        // Not `$TMPDIR`, which may be just as deep.
        Ok(own_folder_in(Path::new("/tmp"))?.join(name))
    }
}

fn prepare(path: &Path) -> io::Result<(PathBuf, File)> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(path)?;
    let path = path.canonicalize()?;
    // A folder with other things in it, or a volume that root mounted, keeps its permissions.
    // What must be private is in the folders below.
    if is_ours(&path.metadata()?) && fs::read_dir(&path)?.next().is_none() {
        make_private(&path)?;
    }
    for folder in [RECORDS, LOGS, SOCKETS, SCRATCH] {
        make_private(&path.join(folder))?;
    }
    let lock = File::options()
        .read(true)
        .append(true)
        .create(true)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path.join(LOCK))?;
    Ok((path, lock))
}

fn own_folder_in(root: &Path) -> io::Result<PathBuf> {
    let folder = root.join(format!("fngate-{}", rustix::process::geteuid().as_raw()));
    make_private(&folder)?;
    Ok(folder)
}

/// Refuses a folder that someone else made: a record in it could name any command to run.
fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(folder)?;
    let found = folder.symlink_metadata()?;
    if !found.is_dir() || !is_ours(&found) {
        let problem = format!("{} is a link, or belongs to another user", folder.display());
        return Err(io::Error::other(problem));
    }
    fs::set_permissions(folder, Permissions::from_mode(PRIVATE))
}

fn is_ours(file: &fs::Metadata) -> bool {
    file.uid() == rustix::process::geteuid().as_raw()
}
