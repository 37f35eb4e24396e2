//! A reply's head, as a function sent it.

use httparse::{ParserConfig, Status};

use super::body::Framing;
use super::chunked;
use super::fields::{Coding, FieldSpace, Fields, Hop};
use crate::model::Failure;

/// A function whose reply has a longer head is taken to be broken.
pub(super) const MAX_REPLY_HEAD_BYTES: usize = 1024 * 1024;

#[derive(Debug)]
pub struct ReplyHead<'a> {
    pub status: u16,
    pub fields: Fields<'a>,
    /// What the fields say. Whether a body follows also depends on the status and the request.
    pub framing: Framing,
    /// As much of the body as came with the head, still framed.
    pub rest: &'a [u8],
    /// The gateway made this reply itself.
    pub is_own: bool,
    pub reason: &'a str,
    pub upgrade: Option<&'a [u8]>,
    pub(super) persists: bool,
}

impl<'a> ReplyHead<'a> {
    /// `None` until the whole head is in `input`.
    #[inline]
    pub fn parse<'i: 'a>(
        input: &'i [u8],
        space: &'a mut FieldSpace<'i>,
    ) -> Result<Option<Self>, Failure> {
        let bounded = &input[..input.len().min(MAX_REPLY_HEAD_BYTES)];
        let parsed = space.parse(bounded, |slots| {
            let mut reply = httparse::Response::new(&mut []);
            // RFC 9112 has a proxy remove such spaces from a reply.
            let status = ParserConfig::default()
                .allow_spaces_after_header_name_in_responses(true)
                .parse_response_with_uninit_headers(&mut reply, bounded, slots)?;
            Ok(match status {
                Status::Complete(len) => Status::Complete((len, reply)),
                Status::Partial => Status::Partial,
            })
        });
        let (len, reply) = match parsed {
            Ok(Status::Complete(parsed)) => parsed,
            Ok(Status::Partial) if input.len() < MAX_REPLY_HEAD_BYTES => return Ok(None),
            _ => return Err(Failure::BadReply),
        };
        let status = reply.code.filter(|&code| code >= 100).ok_or(Failure::BadReply)?;
        let is_http11 = reply.version == Some(1);
        let (hop, fields) = Hop::split(reply.headers).ok_or(Failure::BadReply)?;
        let framing = match (hop.coding, hop.length) {
            _ if hop.bad_length => return Err(Failure::BadReply),
            (Coding::Absent, None) => Framing::UntilClose,
            (Coding::Absent, Some(length)) => Framing::Length(length),
            (Coding::Chunked, None) if is_http11 => Framing::Chunked,
            _ => return Err(Failure::BadReply),
        };
        Ok(Some(Self {
            status,
            fields,
            framing,
            rest: &input[len..],
            is_own: false,
            reason: reply.reason.unwrap_or_default(),
            upgrade: hop.upgrade,
            persists: hop.persists(is_http11),
        }))
    }

    /// The body's first bytes, if they came with the head.
    pub fn opening(&self) -> &'a [u8] {
        let (start, len) = match (self.framing, chunked::parse_size(self.rest)) {
            (Framing::Length(len), _) => (0, len),
            (Framing::UntilClose, _) => (0, u64::MAX),
            (Framing::Chunked, Ok(Some((len, start)))) => (start, len),
            _ => (0, 0),
        };
        let rest = &self.rest[start..];
        &rest[..len.min(rest.len() as u64) as usize]
    }

    #[inline]
    pub(super) fn write_status_line(&self, out: &mut Vec<u8>) {
        let digit = |place: u16| b'0' + (self.status / place % 10) as u8;
        out.extend_from_slice(b"HTTP/1.1 ");
        out.extend_from_slice(&[digit(100), digit(10), digit(1), b' ']);
        out.extend_from_slice(self.reason.as_bytes());
        out.extend_from_slice(b"\r\n");
    }
}
