//! A recorded request or reply, and how it is read from the bytes that passed.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use serde::{Deserialize, Serialize};

use super::{Octets, Tape};
use crate::http1::{Body, FieldSpace, Fields, Framing, ReplyHead};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The end-to-end fields in their order, then `Upgrade`.
    pub headers: Vec<Header>,
    /// Without its framing.
    pub body: Octets,
    pub extent: Extent,
    /// The `Content-Length` that it came with.
    pub length: Option<u64>,
    pub chunked: bool,
    /// Whether a secret was taken out of the body.
    pub redacted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub name: String,
    pub value: Octets,
}

/// How much of a body was kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Extent {
    Whole,
    /// Only its beginning: it was too long to keep, or the exchange ended first.
    Cut,
    /// Nothing, because its encoding could have hidden a secret.
    Withheld,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    pub status: u16,
    pub reason: String,
    pub message: Message,
}

impl Message {
    /// `rest` is what followed the head. A body that lasts until the close counts as cut.
    pub(super) fn read(
        (fields, upgrade): (Fields, Option<&[u8]>),
        framing: Framing,
        rest: &[u8],
        max_body: usize,
    ) -> Self {
        let (mut reader, mut body) = (Body::new(framing, Framing::UntilClose), Vec::new());
        let is_whole =
            reader.relay(rest, &mut body).is_ok() && reader.is_done() && body.len() <= max_body;
        body.truncate(max_body);
        let fields = fields.iter().map(|field| (field.name, field.value));
        let fields = fields.chain(upgrade.map(|protocols| ("Upgrade", protocols)));
        let header = |(name, value): (&str, &[u8])| Header {
            name: name.to_owned(),
            value: Octets(value.to_vec()),
        };
        Self {
            headers: fields.map(header).collect(),
            body: Octets(body),
            extent: if is_whole { Extent::Whole } else { Extent::Cut },
            length: match framing {
                Framing::Length(length) => Some(length),
                _ => None,
            },
            chunked: framing == Framing::Chunked,
            redacted: false,
        }
    }

    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let found = self.headers.iter().find(|header| header.is(name));
        found.map(|header| &*header.value.0)
    }

    /// The value of `Content-Type`, or nothing.
    pub fn content_type(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.header("content-type").unwrap_or_default())
    }

    /// The body without its `Content-Encoding`, stopping one byte past `limit`. `None` if it cannot
    /// be decoded.
    pub(super) fn decoded(&self, limit: usize) -> Option<Cow<'_, [u8]>> {
        let body = &*self.body.0;
        let codings = self.headers.iter().filter(|it| it.is("content-encoding"));
        let codings = Vec::from_iter(codings.map(|it| &*it.value.0)).join(&b',');
        let decoder: Box<dyn Read> = match &*codings.to_ascii_lowercase() {
            _ if body.is_empty() => return Some(body.into()),
            b"" | b"identity" => return Some(body.into()),
            b"gzip" | b"x-gzip" => Box::new(MultiGzDecoder::new(body)),
            b"deflate" => Box::new(ZlibDecoder::new(body)),
            _ => return None,
        };
        let mut content = Vec::new();
        let outcome = decoder.take(limit as u64 + 1).read_to_end(&mut content);
        (outcome.is_ok() || self.extent == Extent::Cut).then_some(content.into())
    }

    /// The body as people want to read it: decoded, if that can be done.
    pub fn content(&self) -> Cow<'_, [u8]> {
        let decoded = self.decoded(crate::model::Recording::LARGEST_BODY);
        decoded.unwrap_or(Cow::Borrowed(&self.body.0))
    }
}

impl Header {
    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.value.0)
    }
}

impl Reply {
    /// The final reply on `tape`, if its head is there.
    pub(super) fn read(tape: &Tape, method: &str, max_body: usize) -> Option<Self> {
        let mut rest = &*tape.bytes;
        loop {
            let mut space = FieldSpace::default();
            let head = ReplyHead::parse(rest, &mut space).ok()??;
            rest = &rest[rest.len() - head.rest.len()..];
            let framing = match head.status {
                101 | 204 | 304 => Framing::None,
                100..200 => continue,
                _ if method == "HEAD" => Framing::None,
                _ => head.framing,
            };
            let mut message = Message::read((head.fields, head.upgrade), framing, rest, max_body);
            if tape.is_complete && message.body.0.len() < max_body {
                message.extent = Extent::Whole;
            }
            return Some(Self { status: head.status, reason: head.reason.to_owned(), message });
        }
    }
}
