//! How a call to the executor fails, and whether it may be sent again.

use std::time::{Duration, SystemTime};

use http::StatusCode;

use crate::model::Cause;

/// The pauses before the second to fifth attempt of a call.
const RETRY_PAUSES: [u64; 4] = [1, 2, 4, 8];
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

/// What a call does to the executor's count of busy slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Repeatable,
    TakesSlot,
    FreesSlot,
}

/// Why a call brought no 200.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("cannot reach the executor: {0}")]
    NotSent(String),
    /// The executor may have acted on the call.
    #[error("no answer from the executor: {0}")]
    NoAnswer(String),
    #[error("the executor answered {status}: {text:?}")]
    Refused { status: StatusCode, text: String, retry_after: Option<Duration> },
}

impl CallError {
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }

    pub fn cause(&self) -> Cause {
        Cause {
            status: self.status().map(|status| status.as_u16()),
            text: match self {
                Self::Refused { text, .. } => text.clone(),
                other => other.to_string(),
            },
        }
    }

    /// The pause before another attempt, if there is to be one after this many `retries`.
    pub fn retry_pause(&self, effect: Effect, retries: usize) -> Option<Duration> {
        let usual = Duration::from_secs(*RETRY_PAUSES.get(retries)?);
        match self {
            Self::NotSent(_) => Some(usual),
            Self::NoAnswer(_) => (effect == Effect::Repeatable).then_some(usual),
            Self::Refused { status, retry_after, .. } => match status.as_u16() {
                429 | 503 => Some(retry_after.map_or(usual, |it| it.min(LONGEST_RETRY_AFTER))),
                // A proxy's words: a second untap could free the slot of another request.
                502 | 504 if effect == Effect::FreesSlot => None,
                500 | 502.. => Some(usual),
                _ => None,
            },
        }
    }
}

/// A `Retry-After` value, if it lies in the future.
pub fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let span = match value.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(now).ok()?,
    };
    (!span.is_zero()).then_some(span)
}
