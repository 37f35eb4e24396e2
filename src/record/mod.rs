//! Recorded exchanges: their form, their redaction, and what can be done with them. No I/O.
//!
//! A worker fills a [`Transcript`] with raw bytes. [`Transcript::to_record`] reads and redacts it, and no
//! other way leads to a record, so nothing unredacted can be stored.

mod diff;
mod filter;
pub mod har;
mod message;
mod redact;
mod replay;
mod scalars;
mod secrets;
mod slots;
mod syntax;
mod transcript;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::model::Recording;
pub use diff::{BodyDiff, Diff, HeaderDiff};
pub use filter::{Filter, Page, Search, Statuses, parse_time};
pub use message::{Extent, Header, Message, Reply};
pub use replay::{Amendments, Outcome, Replay, ReplayError};
pub use scalars::{Octets, RecordId, Time};
pub use transcript::{Tape, Transcript};

/// The layout of [`Summary`] and [`Contents`] in the store. Any change to a field raises it.
pub const FORMAT_VERSION: u64 = 1;
/// Stands where a secret was.
pub const REDACTED: &str = "[redacted]";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(flatten)]
    pub contents: Contents,
}

/// What lists show and filters read. It is stored apart, so that a search reads no bodies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub id: RecordId,
    /// When the request arrived.
    pub time: Time,
    pub request_id: String,
    pub route: String,
    pub function: String,
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// What the client got, or 499 if it left first.
    pub status: u16,
    /// The gateway's reason, if the exchange failed.
    pub failure: Option<String>,
    /// Until the reply's head.
    pub wait_micros: u64,
    pub total_micros: u64,
    /// Whether both bodies were kept whole.
    pub whole: bool,
    pub replay_of: Option<RecordId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub origin: Origin,
    pub host: String,
    /// As the client sent it.
    pub request: Message,
    /// As the client got it. `None` if it left first.
    pub reply: Option<Reply>,
    pub recording: Recording,
}

/// How a request came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub client: IpAddr,
    pub tls: bool,
    /// On Fission's internal listener.
    pub internal: bool,
}

impl Record {
    pub fn url(&self) -> String {
        let scheme = if self.contents.origin.tls { "https" } else { "http" };
        let host = Some(&*self.contents.host).filter(|host| !host.is_empty());
        format!("{scheme}://{}{}", host.unwrap_or("localhost"), self.summary.target)
    }
}

#[cfg(test)]
mod tests;
