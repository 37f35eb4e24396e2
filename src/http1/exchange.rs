//! One request and its reply, from the request's head until both have ended.
//!
//! The two directions move independently. Afterwards the exchange says which of the two
//! connections can carry another request.

use super::answer::Answer;
use super::body::{Body, Framing};
use super::fields::{Field, FieldSpace, Fields, put_field};
use super::head_end::HeadEnd;
use super::reply::{MAX_REPLY_HEAD_BYTES, ReplyHead};
use super::request::RequestHead;
use crate::model::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Request,
    Reply,
}

/// Where `Expect: 100-continue` stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Continue {
    Unasked,
    Awaited,
    Settled,
}

#[derive(Debug)]
pub struct Exchange {
    request: Body,
    /// `None` until the final head.
    reply: Option<Body>,
    reply_head_end: HeadEnd,
    status: Option<u16>,
    continuation: Continue,
    is_head: bool,
    is_http11: bool,
    may_upgrade: bool,
    awaits_opening: bool,
    repeatable: bool,
    client_persists: bool,
    upstream_persists: bool,
    ends_by_close: bool,
    abandons_request: bool,
}

impl Exchange {
    #[inline]
    pub fn new(head: &RequestHead) -> Self {
        Self {
            request: Body::new(head.framing, head.framing),
            continuation: if head.expects_continue { Continue::Awaited } else { Continue::Unasked },
            is_head: head.method == "HEAD",
            is_http11: head.is_http11,
            may_upgrade: head.upgrade.is_some(),
            repeatable: head.is_repeatable(),
            client_persists: head.persists,
            ..Self::unparsed()
        }
    }

    /// For answering a request whose head could not be read.
    pub fn unparsed() -> Self {
        Self {
            request: Body::new(Framing::UntilClose, Framing::UntilClose),
            reply: None,
            reply_head_end: HeadEnd::default(),
            status: None,
            continuation: Continue::Unasked,
            is_head: false,
            is_http11: true,
            may_upgrade: false,
            awaits_opening: false,
            repeatable: false,
            client_persists: false,
            upstream_persists: false,
            ends_by_close: false,
            abandons_request: false,
        }
    }

    /// As a Go proxy: only WebSockets are tunnelled, and the head of an untyped reply waits for the
    /// body's [opening](ReplyHead::opening), from which a type is guessed.
    #[inline]
    pub fn behave_like_go(&mut self, head: &RequestHead) {
        self.may_upgrade = head.asks_for_websocket();
        self.awaits_opening = !self.is_head;
    }

    /// Passes on what it can of the client's `input`, and returns how much that was.
    #[inline]
    pub fn relay_request(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<usize, Failure> {
        let taken = self.request.relay(input, out).map_err(|_| Failure::BadRequestBody)?;
        if taken > 0 && self.continuation == Continue::Awaited {
            self.continuation = Continue::Unasked;
        }
        Ok(taken)
    }

    /// The same for the function's `input`. `fields` writes the final head's end-to-end fields.
    #[inline]
    pub fn relay_reply(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        mut fields: impl FnMut(&ReplyHead, &mut Vec<u8>),
    ) -> Result<usize, Failure> {
        let mut rest = input;
        // The function has answered, so it has certainly seen the request.
        self.repeatable &= input.is_empty();
        loop {
            if let Some(body) = &mut self.reply {
                let taken = body.relay(rest, out).map_err(|_| Failure::ReplyCut)?;
                return Ok(input.len() - rest.len() + taken);
            }
            let mut space = FieldSpace::default();
            let due = self.reply_head_end.may_have_come(rest) || rest.len() >= MAX_REPLY_HEAD_BYTES;
            let Some(head) = (if due { ReplyHead::parse(rest, &mut space)? } else { None }) else {
                return Ok(input.len() - rest.len());
            };
            self.reply_head_end = HeadEnd::default();
            match head.status {
                101 if !self.may_upgrade || head.upgrade.is_none() => {
                    return Err(Failure::BadReply);
                }
                101 => self.open_tunnel(&head, out, &mut fields),
                100..200 => self.relay_interim(&head, out),
                _ if self.awaits_opening && lacks_opening(&head) => {
                    return Ok(input.len() - rest.len());
                }
                _ => self.begin_reply(&head, out, &mut fields),
            }
            rest = &rest[rest.len() - head.rest.len()..];
        }
    }

    /// The sender in `direction` has closed its side in good order.
    pub fn close(&mut self, direction: Direction, out: &mut Vec<u8>) -> Result<(), Failure> {
        let broken = self.failure_of_sender(direction);
        self.body(direction).ok_or(broken)?.close(out).map_err(|_| broken)
    }

    /// What it means if the sender in `direction` breaks off now.
    pub fn failure_of_sender(&self, direction: Direction) -> Failure {
        match (direction, &self.reply) {
            (Direction::Request, _) => Failure::ClientLeft,
            (Direction::Reply, None) => Failure::ClosedBeforeReply,
            (Direction::Reply, Some(_)) => Failure::ReplyCut,
        }
    }

    /// The body that moves in `direction`, once its head has passed.
    #[inline]
    pub fn body(&mut self, direction: Direction) -> Option<&mut Body> {
        match direction {
            Direction::Request => Some(&mut self.request),
            Direction::Reply => self.reply.as_mut(),
        }
    }

    /// Whether everything in `direction` has been read.
    #[inline]
    pub fn is_done(&self, direction: Direction) -> bool {
        match direction {
            Direction::Request => self.request.is_done(),
            Direction::Reply => self.reply.as_ref().is_some_and(Body::is_done),
        }
    }

    /// Writes the gateway's own reply. The function's must not have begun.
    pub fn answer(
        &mut self,
        answer: &Answer,
        out: &mut Vec<u8>,
        mut fields: impl FnMut(&ReplyHead, &mut Vec<u8>),
    ) {
        let own: Vec<_> = answer.fields.iter().map(|(name, value)| Field { name, value }).collect();
        let head = ReplyHead {
            is_own: true,
            status: answer.status.as_u16(),
            fields: Fields(&own),
            framing: Framing::Length(answer.body.len() as u64),
            rest: &answer.body,
            reason: answer.status.canonical_reason().unwrap_or_default(),
            upgrade: None,
            persists: false,
        };
        self.client_persists &= self.request.is_done();
        self.begin_reply(&head, out, &mut fields);
        let relayed = self.relay_reply(&answer.body, out, fields);
        debug_assert!(relayed.is_ok() && self.is_done(Direction::Reply));
    }

    /// Whether the client holds its body back until it hears `100 Continue`.
    pub fn awaits_continue(&self) -> bool {
        self.continuation == Continue::Awaited
    }

    /// Tells such a client to go on, for a function that does not.
    pub fn grant_continue(&mut self, out: &mut Vec<u8>) {
        if self.awaits_continue() {
            out.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
            self.continuation = Continue::Settled;
        }
    }

    /// Makes this the last exchange on the client's connection, unless the reply has begun.
    pub fn make_last(&mut self) {
        self.client_persists &= self.reply.is_some();
    }

    /// The status of the final reply, once its head has been written.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// Whether anything has followed the reply's head.
    pub fn has_reply_bytes(&self) -> bool {
        self.reply.as_ref().is_some_and(Body::has_begun)
    }

    pub fn is_tunnel(&self) -> bool {
        self.status == Some(101)
    }

    /// Whether a second attempt is harmless even if the function saw the first.
    pub fn is_repeatable(&self) -> bool {
        self.repeatable
    }

    /// Whether only the close of the connection tells the client that the reply is whole.
    pub fn ends_by_close(&self) -> bool {
        self.ends_by_close
    }

    /// Whether the reply came early and refused the request, whose rest is then not passed on.
    pub fn abandons_request(&self) -> bool {
        self.abandons_request
    }

    /// Whether the client's connection is to carry another request.
    pub fn client_persists(&self) -> bool {
        self.client_persists
    }

    /// Whether the function's can, provided that it was sent the whole request.
    pub fn upstream_persists(&self) -> bool {
        self.upstream_persists && self.request.is_done() && self.is_done(Direction::Reply)
    }

    fn relay_interim(&mut self, head: &ReplyHead, out: &mut Vec<u8>) {
        if head.status == 100 {
            self.grant_continue(out);
        } else if self.is_http11 {
            head.write_status_line(out);
            head.fields.iter().for_each(|field| put_field(out, field.name, field.value));
            out.extend_from_slice(b"\r\n");
        }
    }

    fn open_tunnel(
        &mut self,
        head: &ReplyHead,
        out: &mut Vec<u8>,
        fields: &mut impl FnMut(&ReplyHead, &mut Vec<u8>),
    ) {
        head.write_status_line(out);
        fields(head, out);
        put_field(out, "Upgrade", head.upgrade.unwrap_or_default());
        out.extend_from_slice(b"Connection: Upgrade\r\n\r\n");
        self.request = Body::new(Framing::UntilClose, Framing::UntilClose);
        self.reply = Some(Body::new(Framing::UntilClose, Framing::UntilClose));
        self.status = Some(head.status);
        self.client_persists = false;
    }

    #[inline]
    fn begin_reply(
        &mut self,
        head: &ReplyHead,
        out: &mut Vec<u8>,
        fields: &mut impl FnMut(&ReplyHead, &mut Vec<u8>),
    ) {
        let has_body = !self.is_head && !matches!(head.status, 204 | 304);
        let arriving = if has_body { head.framing } else { Framing::None };
        let leaving = match head.framing {
            _ if head.status == 204 => Framing::None,
            length @ Framing::Length(_) => length,
            _ if !has_body => Framing::None,
            _ if self.is_http11 => Framing::Chunked,
            _ => Framing::UntilClose,
        };
        // After a refusal the client may or may not send the rest, so no later byte can be placed.
        self.abandons_request =
            !self.request.is_done() && (head.status >= 300 || self.awaits_continue());
        self.ends_by_close = leaving == Framing::UntilClose;
        self.client_persists &= !self.abandons_request && !self.ends_by_close;
        self.upstream_persists =
            head.persists && self.request.is_done() && arriving != Framing::UntilClose;
        self.continuation = Continue::Settled;
        self.status = Some(head.status);
        self.reply = Some(Body::new(arriving, leaving));

        head.write_status_line(out);
        fields(head, out);
        leaving.write(out);
        out.extend_from_slice(match (self.client_persists, self.is_http11) {
            (true, true) => b"\r\n",
            (true, false) => b"Connection: keep-alive\r\n\r\n",
            (false, _) => b"Connection: close\r\n\r\n",
        });
    }
}

#[inline]
fn lacks_opening(head: &ReplyHead) -> bool {
    head.rest.is_empty()
        && matches!(head.framing, Framing::Length(1..))
        && !matches!(head.status, 204 | 304)
        && head.fields.first("content-type").is_none()
}

#[cfg(test)]
mod tests;
