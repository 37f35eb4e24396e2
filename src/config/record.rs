//! The `record` key of a route or a function.

use std::sync::Arc;

use schemars::{Schema, json_schema};

use super::problem::Problems;
use super::scalars::Scalar;
use super::section::{Field, Value, section};
use super::yaml::{Content, Entry};
use crate::model::{Recording, parse_max_body};

section! {
    struct RecordKeys {
        /// How much of each body is kept, up to 16MiB. Default: 1MiB.
        "maxBody" => max_body: BodySize,
        /// Headers, parameters and JSON keys to redact, beside those that look secret.
        "redact" => redact: Vec<FieldName>,
        /// Headers, parameters and JSON keys that only look secret.
        "keep" => keep: Vec<FieldName>,
    }
}

/// `true`, `false`, or the keys.
pub(super) struct RecordValue(pub Option<Arc<Recording>>);

impl Value for RecordValue {
    fn read(entry: &Entry, problems: &mut Problems) -> Option<Self> {
        let Content::Map(_) = entry.value.content else {
            return bool::read(entry, problems).map(|is_on| Self(is_on.then(Arc::default)));
        };
        let keys = RecordKeys::read(entry, problems)?;
        let names = |field: Field<Vec<FieldName>>| {
            field.value.into_iter().flatten().map(|it| it.0).collect()
        };
        Some(Self(Some(Arc::new(Recording {
            max_body: keys.max_body.value.map_or(Recording::default().max_body, |it| it.0),
            redact: names(keys.redact),
            keep: names(keys.keep),
        }))))
    }

    fn schema() -> Schema {
        json_schema!({"anyOf": [{"type": "boolean"}, RecordKeys::schema()]})
    }
}

struct BodySize(usize);

impl Scalar for BodySize {
    const EXPECTED: &str = "a size";
    const EXAMPLE: &str = "64KiB";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        parse_max_body(text).map(Self)
    }

    fn schema() -> Schema {
        json_schema!({"type": ["string", "integer"], "examples": [Self::EXAMPLE]})
    }
}

struct FieldName(String);

impl Scalar for FieldName {
    const EXPECTED: &str = "a name";
    const EXAMPLE: &str = "X-Tenant-Key";

    fn parse(text: &Arc<str>) -> Result<Self, String> {
        // Either would silently redact less than was meant.
        if text.contains([',', '*']) || !text.contains(char::is_alphanumeric) {
            return Err("write whole names as a list, as in `[X-Tenant-Key, ssn]`".into());
        }
        Ok(Self(text.to_string()))
    }
}
