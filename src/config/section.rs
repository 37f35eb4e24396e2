//! How a part of the file is declared, read and described: [`Value`], and the shapes that hold
//! other values.

use std::sync::Arc;

use foldhash::HashMap;
use schemars::{Schema, json_schema};

use super::problem::{NO_BREAK_SPACE, Problem, Problems, RETYPE_SPACE, Span, quoted, suggest};
use super::yaml::{Content, Entry, assigned_name};

/// What a key can hold.
pub(super) trait Value: Sized {
    /// `None` means that a problem was added.
    fn read(entry: &Entry, problems: &mut Problems) -> Option<Self>;
    fn schema() -> Schema;
}

/// One key of a section.
pub(super) struct Field<T> {
    /// Where the key was written, even if its value is bad.
    pub span: Option<Span>,
    pub value: Option<T>,
}

impl<T> Default for Field<T> {
    fn default() -> Self {
        Self { span: None, value: None }
    }
}

impl<T> Field<T> {
    /// A problem with this key, which must have been written.
    pub fn problem(&self, message: impl Into<String>, fix: impl Into<String>) -> Problem {
        Problem::new(self.span.unwrap_or_default(), message, fix)
    }
}

/// Declares a map with fixed keys. Each key's doc comment is its description in the schema.
macro_rules! section {
    (
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident {
            $($(#[doc = $doc:literal])+ $key:literal => $field:ident: $value:ty,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Default)]
        $visibility struct $name {
            $($(#[doc = $doc])+ $field: $crate::config::section::Field<$value>,)+
        }

        impl $crate::config::section::Value for $name {
            fn read(
                entry: &$crate::config::yaml::Entry,
                problems: &mut $crate::config::problem::Problems,
            ) -> Option<Self> {
                use $crate::config::section::{Field, Value, entries, refuse_key};
                let mut section = Self::default();
                for inner in entries(entry, problems)? {
                    let span = Some(inner.key_span);
                    match &*inner.key {
                        $($key => section.$field = Field { span, value: Value::read(inner, problems) },)+
                        _ => refuse_key(inner, &[$($key),+], problems),
                    }
                }
                Some(section)
            }

            fn schema() -> schemars::Schema {
                $crate::config::section::describe([$(
                    ($key, concat!($($doc),+), <$value as $crate::config::section::Value>::schema()),
                )+])
            }
        }
    };
}
pub(super) use section;

/// Keys that start with this are the user's own, such as places to keep anchors.
const EXTENSION: &str = "x-";

pub(super) fn refuse_key(entry: &Entry, known: &[&str], problems: &mut Problems) {
    if entry.key.starts_with(EXTENSION) {
        return;
    }
    problems.add_with(|| {
        let pasted = entry.key.contains(NO_BREAK_SPACE).then(|| RETYPE_SPACE.into());
        let fix = pasted.or_else(|| suggest(&entry.key, known.iter().copied()));
        let fix = fix.unwrap_or_else(|| {
            format!("check its indentation; the keys here are {}", known.join(", "))
        });
        let (span, name) = entry.without_assignment();
        Problem::new(span, format!("unknown key {}", quoted(name)), fix)
    });
}

pub(super) fn describe<const N: usize>(keys: [(&str, &str, Schema); N]) -> Schema {
    let properties = keys.into_iter().map(|(key, description, mut schema)| {
        schema.insert("description".into(), description.trim().into());
        (key.to_owned(), schema.to_value())
    });
    json_schema!({
        "type": "object",
        "properties": properties.collect::<serde_json::Map<_, _>>(),
        "patternProperties": {format!("^{EXTENSION}"): true},
        "additionalProperties": false,
    })
}

/// The entries of the map that `entry` holds, without repeats. No value at all is an empty map.
pub(super) fn entries<'a>(entry: &'a Entry, problems: &mut Problems) -> Option<Vec<&'a Entry>> {
    let all: &[Entry] = match &entry.value.content {
        Content::Map(all) => all,
        Content::Null(_) => &[],
        Content::Scalar(_) | Content::List(_) => {
            let fix = "write `key: value` pairs, indented and without `-`";
            problems.add(entry.wrong_shape("a map", fix));
            return None;
        }
    };
    let mut seen = HashMap::with_capacity_and_hasher(all.len(), Default::default());
    let unique = all.iter().filter(|entry| {
        let first = seen.insert(&entry.key, entry.key_span);
        if let Some(first) = first {
            let (span, name) = entry.without_assignment();
            let message = format!("{} is written twice", quoted(name));
            problems.add(Problem::new(span, message, "remove or rename one").against(first));
        }
        first.is_none()
    });
    Some(unique.collect())
}

impl Entry {
    /// Marks the key, as a value of the wrong shape may be a misplaced secret.
    pub fn wrong_shape(&self, expected: &str, fix: impl Into<String>) -> Problem {
        let found = match self.value.content {
            Content::Null(_) => "nothing",
            Content::Scalar(_) => "a single value",
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        };
        let (span, name) = self.without_assignment();
        let message = format!("{} needs {expected}, but holds {found}", quoted(name));
        Problem::new(span, message, fix)
    }

    /// The key's place and text as they may be shown: of `NAME=secret` or `NAME:secret`,
    /// only the name.
    pub fn without_assignment(&self) -> (Span, &str) {
        let start = self.key_span.start;
        match assigned_name(&self.key) {
            Some(name) => (Span::from(start..start), name),
            None => (self.key_span, &self.key),
        }
    }
}

/// A map whose keys the user chooses, in the order written.
pub(super) struct Named<T>(pub Vec<(Arc<str>, Span, Option<T>)>);

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Value> Value for Named<T> {
    fn read(entry: &Entry, problems: &mut Problems) -> Option<Self> {
        let entries = entries(entry, problems)?.into_iter();
        let read = entries.map(|each| (each.key.clone(), each.key_span, T::read(each, problems)));
        Some(Self(read.collect()))
    }

    fn schema() -> Schema {
        json_schema!({"type": ["object", "null"], "additionalProperties": T::schema()})
    }
}

/// A list, or one value that stands for a list of one.
impl<T: Value> Value for Vec<T> {
    fn read(entry: &Entry, problems: &mut Problems) -> Option<Self> {
        let Content::List(items) = &entry.value.content else {
            return T::read(entry, problems).map(|only| vec![only]);
        };
        let read = items.iter().filter_map(|item| {
            let value = item.clone();
            T::read(&Entry { value, ..entry.clone() }, problems)
        });
        Some(read.collect::<Self>()).filter(|read| read.len() == items.len())
    }

    fn schema() -> Schema {
        json_schema!({"anyOf": [T::schema(), {"type": "array", "items": T::schema()}]})
    }
}
