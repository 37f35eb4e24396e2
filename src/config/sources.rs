//! What the config takes from outside itself: files and environment variables that hold secrets.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;

use super::problem::{Problem, quoted};
use super::section::Field;
use crate::model::Secret;

pub type ReadFile<'a> = &'a dyn Fn(&Path) -> io::Result<Vec<u8>>;

/// Reads each source once, and remembers which were used.
pub(super) struct Sources<'a> {
    dir: &'a Path,
    read: ReadFile<'a>,
    files: HashMap<PathBuf, Secret>,
    variables: BTreeSet<String>,
}

impl<'a> Sources<'a> {
    pub fn new(dir: &'a Path, read: ReadFile<'a>) -> Self {
        Self { dir, read, files: HashMap::default(), variables: BTreeSet::new() }
    }

    /// The text of the file that `key` names, without a byte order mark.
    pub fn file<T>(&mut self, key: &Field<T>, name: &str) -> Result<Secret, Problem> {
        let path = self.dir.join(name);
        if let Some(known) = self.files.get(&path) {
            return Ok(known.clone());
        }
        let bytes = (self.read)(&path).map_err(|cause| {
            let message = format!("cannot read {}: {cause}", quoted(name));
            key.problem(message, "a relative path starts from the config's folder")
        })?;
        let text = Secret::new(encoding_rs::UTF_8.decode(&bytes).0.as_bytes());
        self.files.insert(path, text.clone());
        Ok(text)
    }

    pub fn variable(&mut self, key: &Field<Arc<str>>, name: &str) -> Result<Secret, Problem> {
        self.variables.insert(name.to_owned());
        // The name is not shown, in case the secret itself was written in its place.
        let unset = || {
            key.problem("the variable that `env` names is not set", "set it where fngate starts")
        };
        std::env::var(name).map(Secret::new).map_err(|_| unset())
    }

    /// The files to watch, and the variables that no function may inherit.
    pub fn into_used(self) -> (Vec<PathBuf>, BTreeSet<String>) {
        let mut files: Vec<_> = self.files.into_keys().collect();
        files.sort();
        (files, self.variables)
    }
}
