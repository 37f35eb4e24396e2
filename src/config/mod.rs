//! Reads `fngate.yaml` and lowers it to the model. It blocks, so control calls it off its thread.
//!
//! `yaml` parses the text into a tree that remembers where everything was written. Each section
//! of the file has a module that declares its keys, and that one declaration reads them, suggests
//! them and describes them in the JSON Schema. Reading goes on after a mistake, so that one run
//! reports them all.

mod auth;
mod cors;
mod document;
mod error;
mod functions;
mod launch;
mod leases;
mod problem;
mod record;
mod routes;
mod scalars;
mod section;
mod sources;
mod spec_folder;
mod tls;
mod upstream;
mod yaml;
mod yuanrong;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use document::schema;
pub use error::Error;
pub use sources::ReadFile;

use crate::model::{Function, Route, Settings};
use spec_folder::SpecFolder;

pub const FILE_NAME: &str = "fngate.yaml";
const MAX_FILE_MIB: u64 = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// The folder that relative paths start from. Absolute.
    pub dir: PathBuf,
    /// The files that were read, which are the ones to watch. Absolute.
    pub files: Vec<PathBuf>,
    pub settings: Settings,
    pub functions: Vec<Function>,
    /// Each target is one of `functions`.
    pub routes: Vec<Route>,
    /// Read at the start only.
    pub yuanrong: Option<crate::yuanrong::Settings>,
    /// It came with Fission manifests, whose triggers are among the routes.
    pub is_spec_folder: bool,
    /// Each as it is to be printed.
    pub warnings: Vec<String>,
    /// Further warnings, about Functions that only an executor can run.
    pub unrun: Vec<String>,
}

impl Config {
    /// One function, named `default`, on every path. `command` must not be empty.
    pub fn for_command(command: Vec<String>, dir: PathBuf) -> Self {
        let function = functions::with_defaults("default".into(), command, &dir);
        Self {
            dir,
            routes: vec![routes::catch_all(function.name.clone())],
            functions: vec![function],
            ..Self::default()
        }
    }
}

/// Loads a config file, or a folder with [`FILE_NAME`], Fission manifests or both.
pub fn load(path: &Path) -> Result<Config, Error> {
    let Some(manifests) = SpecFolder::read(path)? else {
        return match path.is_dir() {
            true => load_file(path.join(FILE_NAME)),
            false => load_file(path.to_owned()),
        };
    };
    let mut config = match spec_folder::config_file_for(path) {
        Some(file) => load_file(file)?,
        None => Config {
            dir: (path.canonicalize()).map_err(|cause| Error::unreadable(path, &cause))?,
            ..Config::default()
        },
    };
    manifests.add_to(&mut config)?;
    Ok(config)
}

/// The paths whose change could change the Fission manifests under `path`.
pub fn spec_files(path: &Path) -> Vec<PathBuf> {
    let manifests = SpecFolder::read(path).ok().flatten();
    manifests.unwrap_or_default().watched
}

fn load_file(file: PathBuf) -> Result<Config, Error> {
    let unreadable = |cause| Error::unreadable(&file, &cause);
    let bytes = read_file(&file).map_err(unreadable)?;
    // The file itself may be a link into a folder that its owner swaps, so only its own is resolved.
    let dir = std::path::absolute(&file)
        .and_then(|file| file.parent().unwrap_or(&file).canonicalize())
        .map_err(unreadable)?;
    let mut config = parse(&bytes, &file, &dir, &read_file)?;
    config.files.extend(file.file_name().map(|name| dir.join(name)));
    Ok(config)
}

/// Refuses a file that is too large to be a config.
pub fn read_file(file: &Path) -> io::Result<Vec<u8>> {
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    File::open(file)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let cause = format!("it is larger than {MAX_FILE_MIB} MiB");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(bytes)
}

/// `file` is only named in errors, and `read` gives the files that the config names.
pub fn parse(bytes: &[u8], file: &Path, dir: &Path, read: ReadFile) -> Result<Config, Error> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let tree = if is_damaged { Err(yaml::not_utf8(&text)) } else { yaml::parse(&text) };
    let tree = tree.map_err(|problem| Error::in_syntax(file, &text, problem))?;
    document::lower(tree.root, dir, read)
        .map_err(|problems| Error::in_content(file, &text, &tree.values, problems))
}

#[cfg(test)]
mod tests;
