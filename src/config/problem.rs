//! Mistakes in a config file: what is wrong, where, and how to fix it.

use std::ops::Range;

/// Past this many, problems are only counted.
const MAX_LISTED: usize = 100;
/// Text of the user's that is longer is cut short in a message.
const MAX_QUOTED_CHARS: usize = 80;

/// It comes with text pasted from a web page, and neither YAML nor a shell takes it for a space.
pub(super) const NO_BREAK_SPACE: char = '\u{A0}';
pub(super) const RETYPE_SPACE: &str = "replace the no-break spaces (U+00A0) with ordinary ones";

/// Byte offsets into the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    pub start: usize,
    pub end: usize,
}

impl From<Range<usize>> for Span {
    fn from(Range { start, end }: Range<usize>) -> Self {
        Self { start, end }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Problem {
    /// The text here is shown, so it must not be a value that may be secret.
    pub span: Span,
    pub message: String,
    pub fix: String,
    /// What it clashes with.
    pub other: Option<Span>,
}

impl Problem {
    pub fn new(span: Span, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { span, message: message.into(), fix: fix.into(), other: None }
    }

    pub fn against(self, other: Span) -> Self {
        let other = Some(other);
        Self { other, ..self }
    }
}

#[derive(Debug, Default)]
pub(super) struct Problems {
    pub listed: Vec<Problem>,
    pub unlisted: usize,
}

impl Problems {
    pub fn add(&mut self, problem: Problem) {
        self.add_with(|| problem);
    }

    /// For a problem that takes a search to describe.
    pub fn add_with(&mut self, describe: impl FnOnce() -> Problem) {
        if self.listed.len() == MAX_LISTED {
            self.unlisted += 1;
            return;
        }
        // A mistake under an anchor is met once for each alias.
        let problem = describe();
        if !self.listed.contains(&problem) {
            self.listed.push(problem);
        }
    }

    pub fn check<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.add(problem)).ok()
    }
}

/// The user's text as a message shows it.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("`{}…`", &text[..end]),
        None => format!("`{text}`"),
    }
}

/// Asks whether the likeliest of the `known` names was meant, if any is likely.
pub(super) fn suggest<'a>(given: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let given = plain(given.get(..MAX_QUOTED_CHARS).unwrap_or(given));
    let allowed = given.len().div_ceil(3);
    let near = known.filter(|name| name.len() <= MAX_QUOTED_CHARS);
    let scored = near.map(|name| (strsim::osa_distance(&given, &plain(name)), name));
    let (_, name) = scored.filter(|&(distance, _)| distance <= allowed).min()?;
    Some(format!("did you mean `{name}`?"))
}
