//! Which exchanges are recorded, and how much of them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Each record stores this too, so that the reply to its replay is treated as its own was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    /// How many bytes of each body are kept.
    pub max_body: usize,
    /// Names of headers, parameters and JSON keys to redact, beside those that look secret.
    pub redact: Vec<String>,
    /// Names that only look secret.
    pub keep: Vec<String>,
}

impl Recording {
    pub const LARGEST_BODY: usize = 16 << 20;
}

impl Default for Recording {
    fn default() -> Self {
        Self { max_body: 1 << 20, redact: Vec::new(), keep: Vec::new() }
    }
}

/// What a route says about recording. It overrules its functions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum RouteRecording {
    #[default]
    AsFunction,
    Never,
    Always(Arc<Recording>),
}

impl RouteRecording {
    /// For a route that has a say.
    pub fn stated(recording: Option<Arc<Recording>>) -> Self {
        recording.map_or(Self::Never, Self::Always)
    }
}

/// A number of bytes such as `512`, `64KiB`, `64Ki` or `1MB`. The error says how to write one.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let unit = unit.trim().to_ascii_lowercase();
    let factor = match unit.strip_suffix('b').unwrap_or(&unit) {
        "" => Some(1),
        "k" => Some(1_000),
        "m" => Some(1_000_000),
        "g" => Some(1_000_000_000),
        "ki" => Some(1 << 10),
        "mi" => Some(1 << 20),
        "gi" => Some(1 << 30),
        _ => None,
    };
    let size = factor.and_then(|factor| number.parse::<u64>().ok()?.checked_mul(factor));
    size.ok_or_else(|| "write a whole number and one of B, KiB, MiB or GiB, as in `64KiB`".into())
}

/// A size that is fit for [`Recording::max_body`].
pub fn parse_max_body(text: &str) -> Result<usize, String> {
    match parse_size(text)? {
        size if size <= Recording::LARGEST_BODY as u64 => Ok(size as usize),
        _ => Err(format!("write {}MiB or less", Recording::LARGEST_BODY >> 20)),
    }
}
