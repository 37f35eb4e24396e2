//! Turns a record back into a request, and judges the reply.

use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue};
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::redact::Redactor;
use super::slots::{self, Slot};
use super::{Diff, Extent, Header, Message, Octets, REDACTED, Record, RecordId, Reply, Tape};
use crate::forwarding::REPLAY;
use crate::http1::put_field;

/// The gateway writes these itself.
const RESERVED: &[&str] = &["connection", "content-length", "transfer-encoding", "expect", REPLAY];

/// How a replay is to differ from its record. It has no `Debug`, because it holds secrets.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Amendments {
    /// The function that takes the place of the route's.
    pub to: Option<String>,
    /// These replace the recorded ones of the same name. An empty value only removes them.
    pub headers: Vec<Header>,
    /// Values for what was redacted in the query and the body, by name.
    pub set: BTreeMap<String, String>,
    pub body: Option<Octets>,
    /// Send a target or a body that still has redacted parts.
    pub force: bool,
    /// How long the reply may take.
    pub timeout_ms: Option<u32>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error(
        "the request's body was not kept whole, so it cannot be sent again; give one with --body, or raise `maxBody` for later records"
    )]
    NotWhole,
    #[error(
        "the request's {0} has redacted parts; give their values with --set NAME=VALUE, or send them as they are with --force"
    )]
    Redacted(&'static str),
    #[error("nothing named {0:?} was redacted in the query or the body")]
    NothingToSet(String),
    #[error("the header {0:?} has a bad name or value, or is one that the gateway writes")]
    BadHeader(String),
    #[error("there is no function {0:?}")]
    UnknownFunction(String),
    #[error("no reply came in time")]
    NoReply,
}

pub struct Replay {
    record: Record,
    to: Option<String>,
    target: String,
    request: Message,
    omitted: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub replay_of: RecordId,
    /// Headers that were left out, because they were redacted and not supplied.
    pub omitted: Vec<String>,
    /// The recorded exchange's and the new one's.
    pub total_micros: [u64; 2],
    pub reply: Reply,
    pub diff: Diff,
}

impl Replay {
    pub fn new(record: Record, amendments: Amendments) -> Result<Self, ReplayError> {
        let Amendments { to, headers, set, body, force, .. } = amendments;
        if let Some(to) =
            to.as_ref().filter(|to| to.is_empty() || !to.bytes().all(|it| it.is_ascii_graphic()))
        {
            return Err(ReplayError::UnknownFunction(to.clone()));
        }
        let (target, request) = (record.summary.target.clone(), record.contents.request.clone());
        let mut replay = Self { record, to, target, request, omitted: Vec::new() };
        match body {
            Some(body) => {
                replay.request.length = Some(body.0.len() as u64);
                (replay.request.body, replay.request.redacted) = (body, false);
            }
            None if replay.request.extent != Extent::Whole => return Err(ReplayError::NotWhole),
            None => {}
        }
        replay.amend_headers(headers)?;
        replay.fill(&set)?;
        match force {
            false if replay.target.contains(REDACTED) => Err(ReplayError::Redacted("target")),
            false if replay.request.redacted && is_redacted(&replay.request.body) => {
                Err(ReplayError::Redacted("body"))
            }
            _ => Ok(replay),
        }
    }

    fn amend_headers(&mut self, given: Vec<Header>) -> Result<(), ReplayError> {
        let is_unfit = |header: &&Header| {
            HeaderName::try_from(&header.name).is_err()
                || HeaderValue::from_bytes(&header.value.0).is_err()
                || RESERVED.iter().any(|name| header.is(name))
        };
        if let Some(unfit) = given.iter().find(is_unfit) {
            return Err(ReplayError::BadHeader(unfit.name.clone()));
        }
        let headers = &mut self.request.headers;
        headers.retain(|old| !old.is(REPLAY) && !given.iter().any(|new| new.is(&old.name)));
        let redacted = headers.extract_if(.., |header| is_redacted(&header.value));
        self.omitted = redacted.map(|header| header.name).collect();
        headers.extend(given.into_iter().filter(|header| !header.value.0.is_empty()));

        // The header does what the token in the path did.
        let under_lease = self.target.strip_prefix("/_fngate/l/");
        if let Some(rest) = under_lease.filter(|_| self.request.header("fngate-lease").is_some()) {
            let rest = rest.trim_start_matches(|it| it != '/' && it != '?');
            self.target = format!("/{}", rest.strip_prefix('/').unwrap_or(rest));
        }
        Ok(())
    }

    fn fill(&mut self, values: &BTreeMap<String, String>) -> Result<(), ReplayError> {
        let mut unused: Vec<_> = values.keys().collect();
        let mut value_of = |slot: &Slot| {
            let name =
                str::from_utf8(&slot.name).ok().filter(|_| slot.value == REDACTED.as_bytes())?;
            unused.retain(|it| *it != name);
            values.get(name).cloned()
        };
        let mut target = self.target.clone().into_bytes();
        slots::apply(&mut target, slots::in_url(self.target.as_bytes(), &mut value_of));
        self.target = String::from_utf8_lossy(&target).into_owned();
        let edits =
            slots::in_body(&self.request.body.0, &self.request.content_type(), &mut value_of);
        slots::apply(&mut self.request.body.0, edits);
        unused.first().map_or(Ok(()), |name| Err(ReplayError::NothingToSet((*name).clone())))
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// What to send to a worker. [`REPLAY`] holds the record's id, and after a space any other function.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (summary, request) = (&self.record.summary, &self.request);
        let mut out = format!("{} {} HTTP/1.1\r\n", summary.method, self.target).into_bytes();
        if request.header("host").is_none() {
            put_field(&mut out, "Host", self.record.contents.host.as_bytes());
        }
        for header in &request.headers {
            put_field(&mut out, &header.name, &header.value.0);
        }
        let order = format!("{} {}", summary.id, self.to.as_deref().unwrap_or_default());
        put_field(&mut out, REPLAY, order.trim_end().as_bytes());
        put_field(&mut out, "Connection", b"close, upgrade");
        let (body, length) = (&request.body.0, request.body.0.len());
        let (opening, closing) = match (request.chunked, request.length) {
            (true, _) if length == 0 => ("Transfer-Encoding: chunked\r\n\r\n".into(), "0\r\n\r\n"),
            (true, _) => {
                (format!("Transfer-Encoding: chunked\r\n\r\n{length:x}\r\n"), "\r\n0\r\n\r\n")
            }
            (false, Some(_)) => (format!("Content-Length: {length}\r\n\r\n"), ""),
            (false, None) => ("\r\n".into(), ""),
        };
        [&out, opening.as_bytes(), body, closing.as_bytes()].concat()
    }

    /// The new reply is cut and redacted as the recorded one was, so that the two can be compared.
    pub fn judge(mut self, tape: &Tape, micros: u64) -> Result<Outcome, ReplayError> {
        let Record { summary, contents } = self.record;
        let reply = Reply::read(tape, &summary.method, contents.recording.max_body);
        let mut reply = reply.ok_or(ReplayError::NoReply)?;
        if let Some(to) =
            self.to.filter(|_| reply.status == 404 && reply.message.header(REPLAY).is_some())
        {
            return Err(ReplayError::UnknownFunction(to));
        }
        Redactor::new(&contents.recording)
            .exchange(&mut self.target, vec![&mut self.request, &mut reply.message]);
        Ok(Outcome {
            replay_of: summary.id,
            omitted: self.omitted,
            total_micros: [summary.total_micros, micros],
            diff: Diff::between(contents.reply.as_ref(), &reply),
            reply,
        })
    }
}

fn is_redacted(value: &Octets) -> bool {
    memmem::find(&value.0, REDACTED.as_bytes()).is_some()
}
