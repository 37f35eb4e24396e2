//! What asks for recording: the Recorder of Fission before 1.7, and annotations.

use std::sync::Arc;

use serde::Deserialize;

use super::{Annotations, Flaw};
use crate::model::{Recording, parse_max_body};

/// Its `retentionPolicy` and `evictionPolicy` never had an effect.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RecorderSpec {
    pub function: String,
    pub triggers: Vec<String>,
    pub enabled: bool,
}

/// `None` is a refusal to be recorded.
pub type Wish = Option<Arc<Recording>>;

impl Annotations {
    /// `None` if they say nothing about recording.
    pub fn recording(&self) -> Result<Option<Wish>, Flaw> {
        let flaw =
            |key, fix: String| Flaw::new(&format!("metadata.annotations.fission.io/{key}"), fix);
        match &*self.record.trim().to_ascii_lowercase() {
            "" => return Ok(None),
            "false" => return Ok(Some(None)),
            "true" => {}
            _ => return Err(flaw("record", r#"write "true" or "false""#.into())),
        }
        let names = |list: &str| {
            list.split([',', '\n'])
                .map(str::trim)
                .filter(|it| !it.is_empty())
                .map(String::from)
                .collect()
        };
        Ok(Some(Some(Arc::new(Recording {
            max_body: match self.record_max_body.trim() {
                "" => Recording::default().max_body,
                size => parse_max_body(size).map_err(|fix| flaw("record-max-body", fix))?,
            },
            redact: names(&self.record_redact),
            keep: names(&self.record_keep),
        }))))
    }
}
