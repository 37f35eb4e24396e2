//! The leases' scratch folders. What is in one was put there by code that we do not trust.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmodat, openat, renameat, unlinkat};
use rustix::io::Errno;
use rustix::path::Arg;

use crate::control::off_thread;
use crate::model::LeaseId;

/// The leases that have a folder in `parent`.
pub async fn list(parent: PathBuf) -> io::Result<HashSet<LeaseId>> {
    off_thread(move || {
        let ids = fs::read_dir(parent)?
            .map(|entry| Ok(LeaseId::parse(entry?.file_name().as_encoded_bytes())));
        ids.filter_map(Result::transpose).collect()
    })
    .await
}

/// Blocks, and follows no link.
///
/// `fs::remove_dir_all` takes a stack frame and a descriptor for each level, so a deep tree would
/// abort the gateway. Here each inner folder is moved to the top before it is emptied.
pub fn remove(folder: &Path) -> io::Result<()> {
    if try_remove(CWD, folder)? == Found::Gone {
        return Ok(());
    }
    let top = open(CWD, folder)?;
    let mut pending = remove_leaves(&top)?;
    while let Some(name) = pending.pop() {
        let inner = open(top.as_fd(), &*name)?;
        for child in remove_leaves(&inner)? {
            let lifted = CString::new(fastrand::u128(..).to_string())?;
            renameat(&inner, child, &top, &lifted)?;
            pending.push(lifted);
        }
        unlinkat(&top, name, AtFlags::REMOVEDIR)?;
    }
    fs::remove_dir(folder)
}

#[derive(PartialEq, Eq)]
enum Found {
    Gone,
    Filled,
}

/// Removes anything but a folder that has entries.
fn try_remove(parent: BorrowedFd, name: impl Arg + Copy) -> io::Result<Found> {
    let removed = match unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => unlinkat(parent, name, AtFlags::REMOVEDIR),
        removed => removed,
    };
    match removed {
        Ok(()) | Err(Errno::NOENT) => Ok(Found::Gone),
        Err(Errno::NOTEMPTY | Errno::EXIST) => {
            // Tools such as Go's leave folders that their own user may not write. If this fails
            // and matters, so does the next step.
            let _ = chmodat(parent, name, Mode::RWXU, AtFlags::empty());
            Ok(Found::Filled)
        }
        Err(error) => Err(error.into()),
    }
}

/// Returns the folders that are left.
fn remove_leaves(folder: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut left = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name: &CStr = entry.file_name();
        if name != c"." && name != c".." && try_remove(folder.as_fd(), name)? != Found::Gone {
            left.push(name.to_owned());
        }
    }
    Ok(left)
}

fn open(parent: BorrowedFd, name: impl Arg) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_deep_tree_takes_no_stack_and_no_link_is_followed() {
        let home = tempfile::tempdir().unwrap();
        let [mut tree, mut parent, outside] = ["a", "b", "outside"].map(|it| home.path().join(it));
        fs::create_dir_all(outside.join("kept")).unwrap();
        fs::create_dir_all(tree.join("read-only")).unwrap();
        symlink(&outside, tree.join("read-only/link")).unwrap();
        fs::set_permissions(tree.join("read-only"), fs::Permissions::from_mode(0o500)).unwrap();
        // From the bottom up, since no path could name that bottom.
        for _ in 0..2000 {
            fs::create_dir(&parent).unwrap();
            fs::rename(&tree, parent.join("inner")).unwrap();
            (tree, parent) = (parent, tree);
        }
        symlink(&outside, &parent).unwrap();
        let remove_all = move || [&tree, &parent, &tree].map(|it| remove(it).unwrap());
        let small = std::thread::Builder::new().stack_size(64 << 10);
        small.spawn(remove_all).unwrap().join().unwrap();
        assert_eq!(home.path().read_dir().unwrap().count(), 1);
        assert!(outside.join("kept").exists());
    }
}
