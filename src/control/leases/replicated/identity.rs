//! A replica's name, which its state folder keeps.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ring::rand::{SystemRandom, generate};

use crate::control::off_thread;
use crate::control::state::StateDir;
use crate::lease::ownership::ReplicaId;
use crate::sys::procfs;

const MAX_NAME_BYTES: usize = 64;

pub struct Identity {
    pub id: ReplicaId,
    /// The same only for this very folder on this machine since it booted, and not for a copy. We
    /// hold its lock, so any other process that showed the same is dead.
    pub folder: String,
}

impl Identity {
    pub async fn of(state: &StateDir) -> io::Result<Self> {
        let file = state.replica_name();
        off_thread(move || {
            Self::read_or_make(&file).map_err(|cause| {
                let advice = "remove it to start as a new replica";
                io::Error::other(format!("cannot use {}: {cause}; {advice}", file.display()))
            })
        })
        .await
    }

    fn read_or_make(file: &Path) -> io::Result<Self> {
        if !fs::exists(file)? {
            let draft = file.with_extension("new");
            let mut out = File::create(&draft)?;
            writeln!(out, "{}", &random_hex()?[..16])?;
            out.sync_all()?;
            fs::rename(draft, file)?;
        }
        let text = fs::read_to_string(file)?;
        let id = text.trim_start_matches('\u{feff}').trim();
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
        if !(1..=MAX_NAME_BYTES).contains(&id.len()) || !id.chars().all(is_plain) {
            return Err(io::Error::other(format!(
                "a replica's name is 1 to {MAX_NAME_BYTES} letters, digits, dots, dashes and underscores"
            )));
        }
        let folder = fs::metadata(file.parent().unwrap_or(file))?;
        Ok(Self {
            id: id.to_owned(),
            folder: format!("{}/{}/{}", procfs::boot_id()?, folder.dev(), folder.ino()),
        })
    }
}

/// 128 bits that nobody can guess.
pub fn random_hex() -> io::Result<String> {
    let random = generate(&SystemRandom::new());
    let random = random.map_err(|_| io::Error::other("the system gives no random numbers"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(random.expose())))
}
