//! Fission's objects, as far as a router reads them. Unknown fields are ignored.

mod function;
mod recorder;
mod trigger;

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

pub use function::*;
pub use recorder::*;
pub use trigger::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Function,
    Version,
    Alias,
    Trigger,
    Recorder,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Function => "Function",
            Self::Version => "FunctionVersion",
            Self::Alias => "FunctionAlias",
            Self::Trigger => "HTTPTrigger",
            Self::Recorder => "Recorder",
        })
    }
}

/// `namespace/name`. The keys of one namespace sort next to each other.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub Arc<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(format!("{namespace}/{name}").into())
    }

    pub fn namespace(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }

    /// Another name in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(self.namespace(), name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Any object, with its metadata read and the rest left for later.
#[derive(Deserialize)]
pub struct Object {
    pub metadata: Metadata,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: String,
    pub annotations: Annotations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "fission.io/concurrency-enforcement")]
    pub concurrency_enforcement: String,
    #[serde(rename = "fission.io/record")]
    pub record: String,
    #[serde(rename = "fission.io/record-max-body")]
    pub record_max_body: String,
    #[serde(rename = "fission.io/record-redact")]
    pub record_redact: String,
    #[serde(rename = "fission.io/record-keep")]
    pub record_keep: String,
}

/// What is wrong with an object, and in which field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Flaw {
    /// Such as `spec.corsConfig.maxAge`.
    pub field: String,
    pub problem: String,
}

impl Flaw {
    pub fn new(field: &str, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }
}

impl Object {
    pub fn read(json: &RawValue) -> Result<Self, Flaw> {
        read("", Some(json))
    }

    pub fn key(&self) -> Key {
        Key::new(&self.metadata.namespace, &self.metadata.name)
    }

    pub fn spec<T: DeserializeOwned>(&self) -> Result<T, Flaw> {
        read("spec", self.spec.as_deref())
    }

    pub fn spec_text(&self) -> &str {
        self.spec.as_deref().map_or("", RawValue::get)
    }

    /// A status that makes no sense counts as none.
    pub fn status<T: DeserializeOwned + Default>(&self) -> T {
        read("status", self.status.as_deref()).unwrap_or_default()
    }
}

impl Metadata {
    /// In Unix seconds. An object from a file has no age.
    pub fn created(&self) -> i64 {
        let time = self.creation_timestamp.parse();
        time.map_or(0, k8s_openapi::jiff::Timestamp::as_second)
    }
}

/// Reads the value of `field`. As in Go, a `null` or a missing value leaves the default.
pub fn read<T: DeserializeOwned>(field: &str, json: Option<&RawValue>) -> Result<T, Flaw> {
    let text = json.map_or("{}", RawValue::get);
    serde_json::from_str(text).or_else(|_| {
        let mut value = serde_json::from_str(text).map_err(|e| Flaw::new(field, e.to_string()))?;
        drop_nulls(&mut value);
        serde_path_to_error::deserialize(value).map_err(|error| {
            let path = format!("{field}.{}", error.path());
            Flaw::new(path.trim_matches('.'), error.inner().to_string())
        })
    })
}

/// No deeper than serde_json parses, which is 128 levels.
fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, value| !value.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}
