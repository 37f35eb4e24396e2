//! The values that say how a process is started: its command, variables, socket and scope.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::{Schema, json_schema};

use super::problem::{NO_BREAK_SPACE, Problem, Problems, RETYPE_SPACE, quoted};
use super::scalars::Scalar;
use super::section::{Value, entries};
use super::yaml::{Content, Entry, Node};
use crate::model::{Scope, Transport};

/// A program and its arguments. Never empty.
pub(super) struct Command(pub Vec<String>);

impl Value for Command {
    fn read(entry: &Entry, problems: &mut Problems) -> Option<Self> {
        let key = quoted(&entry.key);
        let (shell, words): (&[&str], _) = match &entry.value.content {
            Content::Scalar(_) => (&["/bin/sh", "-c"], std::slice::from_ref(&entry.value)),
            Content::List(words) => (&[], &**words),
            Content::Null(_) | Content::Map(_) => {
                let fix = "write a line for the shell, or a list such as `[python3, app.py]`";
                problems.add(entry.wrong_shape("a command", fix));
                return None;
            }
        };
        let problem = match words.iter().map(as_written).collect::<Option<Vec<_>>>() {
            Some(words) if words.first().is_some_and(|word| starts_pasted(word)) => {
                (format!("the program's name in {key} runs into the next word"), RETYPE_SPACE)
            }
            Some(words) if words.first().is_some_and(|word| !word.trim().is_empty()) => {
                let words = shell.iter().chain(&words);
                return Some(Self(words.map(|&word| word.to_owned()).collect()));
            }
            Some(_) => (format!("{key} names no program"), "write one, as in `python3 app.py`"),
            None => (
                format!("a word of {key} is a list or a map, or holds a NUL"),
                "quote each word that holds `: `, `{` or `[`",
            ),
        };
        problems.add(Problem::new(entry.key_span, problem.0, problem.1));
        None
    }

    fn schema() -> Schema {
        json_schema!({
            "type": ["string", "array"],
            "minLength": 1,
            "minItems": 1,
            "items": {"type": ["string", "number", "boolean"]},
        })
    }
}

fn starts_pasted(line: &str) -> bool {
    line.chars().find(|c| c.is_whitespace()) == Some(NO_BREAK_SPACE)
}

/// No problem here marks or quotes a value: it may be a secret.
#[derive(Default)]
pub(super) struct Environment(pub BTreeMap<String, String>);

impl Value for Environment {
    fn read(entry: &Entry, problems: &mut Problems) -> Option<Self> {
        let variables = entries(entry, problems)?.into_iter();
        Some(Self(variables.filter_map(|each| problems.check(variable(each))).collect()))
    }

    fn schema() -> Schema {
        json_schema!({
            "type": ["object", "null"],
            "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
        })
    }
}

fn variable(entry: &Entry) -> Result<(String, String), Problem> {
    let (span, name) = entry.without_assignment();
    let allowed = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.');
    if name.is_empty() || !entry.key.chars().all(allowed) {
        let fix = "write `NAME: value`, with letters, digits, `_`, `-` and `.` in the name";
        return Err(Problem::new(span, "a variable has a bad name", fix));
    }
    let value = as_written(&entry.value).ok_or_else(|| {
        let message = format!("{} is a list or a map, or holds a NUL", quoted(name));
        Problem::new(span, message, "quote the value")
    })?;
    Ok((name.to_owned(), value.to_owned()))
}

/// A scalar that a process can be given: `1.10`, `no` and `007` stay as they are.
fn as_written(node: &Node) -> Option<&str> {
    match &node.content {
        Content::Scalar(text) | Content::Null(text) if !text.contains('\0') => Some(text),
        _ => None,
    }
}

impl Scalar for Transport {
    const EXPECTED: &str = "`tcp` or `unix`";
    const EXAMPLE: &str = "unix";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "tcp" => Ok(Self::FreePort),
            "unix" => Ok(Self::Unix),
            _ => Err("write `tcp` to listen on `$PORT`, or `unix` for `$FNGATE_SOCKET`".into()),
        }
    }

    fn schema() -> Schema {
        json_schema!({"enum": ["tcp", "unix"]})
    }
}

impl Scalar for Scope {
    const EXPECTED: &str = "`shared` or `lease`";
    const EXAMPLE: &str = "lease";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "shared" => Ok(Self::Shared),
            "lease" => Ok(Self::Lease),
            _ => Err("write `shared`, or `lease` for one private instance per lease".into()),
        }
    }

    fn schema() -> Schema {
        json_schema!({"enum": ["shared", "lease"]})
    }
}
