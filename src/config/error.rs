//! Shows a config's problems to a person, without the secrets that it may hold.

use std::io;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::FILE_NAME;
use super::problem::{Problem, Problems, Span};

/// Every problem found, each with its file, line and fix. Displayed as it is to be printed: several
/// lines, the first of which starts with `error: `.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(super) String);

impl Error {
    pub(super) fn unreadable(file: &Path, cause: &io::Error) -> Self {
        let title = format!("cannot read {}: {cause}", file.display());
        let mut group = Group::with_title(Level::ERROR.primary_title(title));
        if cause.kind() == io::ErrorKind::NotFound {
            let misnamed = file.with_extension("yml");
            group = group.element(Level::HELP.message(if misnamed.is_file() {
                format!("rename {} to end in `.yaml`", misnamed.display())
            } else {
                format!(
                    "name a config file or a folder that holds {FILE_NAME}, \
                     or serve one command with `fngate run -- CMD`"
                )
            }));
        }
        Self(Renderer::plain().render(&[group]))
    }

    /// Which parts of a broken file are values is not known. So if it may hold a secret, only
    /// the line's key and punctuation are shown.
    pub(super) fn in_syntax(file: &Path, text: &str, problem: Problem) -> Self {
        let mut line = Line::at(text, problem.span);
        let lowered = text.to_ascii_lowercase();
        if ["env", "keys", "password", "secret"].iter().any(|it| lowered.contains(it)) {
            let key_len = line.shown.find([':', '=']).unwrap_or(0);
            let (key, value) = line.shown.split_at(key_len);
            let starred = value.chars().map(|c| match c {
                _ if c.is_whitespace() || r#":="'[]{},"#.contains(c) => c.to_string(),
                _ => "*".repeat(c.len_utf8()),
            });
            line.shown = key.to_owned() + &starred.collect::<String>();
        }
        Self(render(file, text, &line, &problem))
    }

    /// Shows no value but the one at fault. `values` holds the spans of all, in order.
    pub(super) fn in_content(file: &Path, text: &str, values: &[Span], found: Problems) -> Self {
        let mut problems = found.listed;
        problems.sort_by_key(|problem| problem.span);
        let reports = problems.iter().map(|problem| {
            let line = Line::at(text, problem.span).without(values);
            render(file, text, &line, problem)
        });
        let mut reports: Vec<_> = reports.collect();
        if found.unlisted > 0 {
            reports.push(format!("error: and {} more", found.unlisted));
        }
        Self(reports.join("\n\n"))
    }
}

/// The line on which a problem starts.
struct Line {
    /// Its offset in the file.
    start: usize,
    shown: String,
    /// Offsets into `shown`.
    marked: Span,
}

impl Line {
    fn at(text: &str, span: Span) -> Self {
        let at = text.floor_char_boundary(span.start);
        let start = text[..at].rfind(['\n', '\r']).map_or(0, |end| end + 1);
        let end = text[at..].find(['\n', '\r']).map_or(text.len(), |n| at + n);
        let marked_end = text.floor_char_boundary(span.end.clamp(at, end));
        Self {
            start,
            shown: text[start..end].to_owned(),
            marked: Span::from(at - start..marked_end - start),
        }
    }

    /// Puts an ellipsis for each of `values` that is not marked, and drops a comment.
    fn without(self, values: &[Span]) -> Self {
        let first = values.partition_point(|value| value.end <= self.start);
        let on_line = values[first..].iter().map_while(|value| {
            let start = value.start.saturating_sub(self.start);
            let end = (value.end - self.start).min(self.shown.len());
            (start < self.shown.len()).then_some(Span { start, end })
        });
        let mut shown = String::new();
        let mut marked = self.marked;
        let mut copied = 0;
        for value in on_line {
            if value.end <= self.marked.start || value.start >= self.marked.end {
                shown.extend([&self.shown[copied..value.start], "…"]);
                copied = value.end;
            }
            if value.end <= self.marked.start {
                let moved = |offset| offset - copied + shown.len();
                marked = Span::from(moved(self.marked.start)..moved(self.marked.end));
            }
        }
        let rest = self.marked.end.max(copied);
        let comment = self.shown[rest..].find('#').map(|at| rest + at);
        shown.push_str(&self.shown[copied..comment.unwrap_or(self.shown.len())]);
        Self { shown, marked, ..self }
    }
}

fn line_number(text: &str, offset: usize) -> usize {
    let bytes = text.as_bytes();
    let breaks = memchr::memchr2_iter(b'\n', b'\r', &bytes[..offset]);
    1 + breaks.filter(|&at| !bytes[at..].starts_with(b"\r\n")).count()
}

fn render(file: &Path, text: &str, line: &Line, problem: &Problem) -> String {
    let snippet = Snippet::source(&line.shown)
        .path(file.to_string_lossy())
        .line_start(line_number(text, line.start))
        .annotation(AnnotationKind::Primary.span(line.marked.start..line.marked.end));
    let other = problem.other.map(|other| {
        let number = line_number(text, other.start);
        Level::NOTE.message(format!("the other is on line {number}"))
    });
    let group = Level::ERROR
        .primary_title(&problem.message)
        .element(snippet)
        .elements(other)
        .element(Level::HELP.message(problem.fix.replace(char::is_control, "\u{FFFD}")));
    Renderer::plain().render(&[group])
}
