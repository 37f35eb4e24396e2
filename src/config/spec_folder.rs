//! Finds and reads the Fission manifests of a folder, and adds their routes to a config.

use std::io;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use ignore::{DirEntry, WalkBuilder};

use super::{Config, Error, FILE_NAME, read_file};
use crate::fission::specs::{self, Remark};

const IGNORE_FILE: &str = ".specignore";
/// A folder is a spec folder if a manifest lies in it or in one of its own folders.
const SIGN_DEPTH: usize = 2;
const MAX_DEPTH: usize = 16;
const MAX_ENTRIES: usize = 100_000;
const MAX_TOTAL_MIB: usize = 256;
const MAX_LISTED_REMARKS: usize = 20;
/// Large, and full of other people's YAML.
const SKIPPED_FOLDERS: [&str; 5] = ["node_modules", "target", "vendor", "venv", "__pycache__"];

#[derive(Default)]
pub struct SpecFolder {
    paths: Vec<PathBuf>,
    texts: Vec<String>,
    /// Whatever could add, change or remove a manifest. Absolute.
    pub watched: Vec<PathBuf>,
}

impl SpecFolder {
    /// `None` if `path` is not a folder with manifests.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        let is_manifest = |entry: &DirEntry| {
            is_yaml(entry) && text_of(entry.path()).is_ok_and(|it| specs::mentions_fission(&it))
        };
        if !path.is_dir() || !walk(path, SIGN_DEPTH).any(|entry| is_manifest(&entry)) {
            return Ok(None);
        }
        let (mut folder, mut bytes) = (Self::default(), 0);
        for (count, entry) in walk(path, MAX_DEPTH).enumerate() {
            let unreadable = |cause| Error::unreadable(entry.path(), &cause);
            let absolute = std::path::absolute(entry.path()).map_err(unreadable)?;
            if entry.file_type().is_some_and(|it| it.is_dir()) {
                folder.watched.extend([absolute.join(IGNORE_FILE), absolute]);
            } else if is_yaml(&entry) {
                let text = text_of(entry.path()).map_err(unreadable)?;
                bytes += text.len();
                folder.watched.push(absolute);
                if specs::mentions_fission(&text) {
                    folder.texts.push(text);
                    folder.paths.push(entry.into_path());
                }
            }
            if count >= MAX_ENTRIES || bytes > MAX_TOTAL_MIB << 20 {
                let limits = format!("{MAX_ENTRIES} files or {MAX_TOTAL_MIB} MiB of YAML");
                let cause = format!("it has more than {limits}; list some in {IGNORE_FILE}");
                return Err(Error::unreadable(path, &io::Error::other(cause)));
            }
        }
        Ok(Some(folder))
    }

    pub fn add_to(self, config: &mut Config) -> Result<(), Error> {
        let lowered = specs::lower(&self.texts, &config.functions);
        if !lowered.errors.is_empty() {
            return Err(Error(self.render(Level::ERROR, &lowered.errors).join("\n\n")));
        }
        config.warnings = self.render(Level::WARNING, &lowered.warnings);
        config.unrun = self.render(Level::WARNING, &lowered.unrun);
        config.functions.extend(lowered.functions);
        config.routes.extend(lowered.routes);
        config.files.extend(self.watched);
        config.is_spec_folder = true;
        Ok(())
    }

    fn render(&self, level: Level, remarks: &[Remark]) -> Vec<String> {
        let render = |remark: &Remark| {
            let line = self.texts[remark.file].lines().nth(remark.line - 1);
            // Only the key: a manifest may hold secrets, and the message has what is at fault.
            let line = line.unwrap_or_default();
            let key = line.find(':').map_or("", |colon| &line[..=colon]);
            let shown = format!("{key} …");
            let snippet = Snippet::source(&shown)
                .path(self.paths[remark.file].to_string_lossy())
                .line_start(remark.line)
                .annotation(
                    AnnotationKind::Primary.span(key.len() - key.trim_start().len()..key.len()),
                );
            let help = remark.help.iter().map(|help| Level::HELP.message(help));
            let group = level.clone().primary_title(&remark.message).element(snippet);
            Renderer::plain().render(&[group.elements(help)])
        };
        let mut rendered: Vec<_> = remarks.iter().take(MAX_LISTED_REMARKS).map(render).collect();
        if remarks.len() > rendered.len() {
            rendered.push(format!("and {} more", remarks.len() - rendered.len()));
        }
        rendered
    }
}

/// Where the functions for the manifests in `folder` are defined, if anywhere. `fission spec init`
/// makes `specs/` inside a project, and `fission spec apply` takes all YAML in there for its own.
pub fn config_file_for(folder: &Path) -> Option<PathBuf> {
    let real = folder.canonicalize().ok();
    let project = real.as_ref().filter(|it| it.ends_with("specs"));
    let places = [Some(folder), project.and_then(|it| it.parent())];
    let mut files = places.into_iter().flatten().map(|it| it.join(FILE_NAME));
    files.find(|file| file.exists())
}

/// In the order of their names, without hidden and ignored ones, dead links and loops of links.
fn walk(folder: &Path, depth: usize) -> impl Iterator<Item = DirEntry> {
    WalkBuilder::new(folder)
        .standard_filters(false)
        .hidden(true)
        .add_custom_ignore_filename(IGNORE_FILE)
        .follow_links(true)
        .max_depth(Some(depth))
        .sort_by_file_name(Ord::cmp)
        .filter_entry(|entry| !SKIPPED_FOLDERS.iter().any(|it| entry.file_name() == *it))
        .build()
        .flatten()
}

fn is_yaml(entry: &DirEntry) -> bool {
    let extension = entry.path().extension().unwrap_or_default();
    entry.file_type().is_some_and(|it| it.is_file())
        && entry.file_name() != FILE_NAME
        && (extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml"))
}

/// In UTF-8, or in UTF-16 as PowerShell saves it. A stray byte is in a comment, or shows later.
fn text_of(file: &Path) -> io::Result<String> {
    let bytes = read_file(file)?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
