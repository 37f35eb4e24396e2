//! Takes the credentials out of an exchange.
//!
//! The first pass removes values by their names. The second removes those same values wherever else
//! they stand, as in a reply that echoes them, and all that has the shape of a secret.

use std::borrow::Cow;

use memchr::memmem;
use percent_encoding::percent_decode;

use super::secrets::{SHAPES, is_secret};
use super::slots::{self, Edits, Slot};
use super::syntax::Syntax;
use super::{Extent, Header, Message, REDACTED};
use crate::model::Recording;

/// A shorter value is not looked for elsewhere, since it would be found by chance.
const MIN_ECHO_BYTES: usize = 8;
/// Short cookies are mostly preferences.
const MIN_COOKIE_ECHO_BYTES: usize = 16;
/// Each costs a pass over the exchange.
const MAX_ECHOES: usize = 32;

pub struct Redactor<'a> {
    recording: &'a Recording,
    /// Values that the first pass has removed.
    known: Vec<Vec<u8>>,
}

impl<'a> Redactor<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        Self { recording, known: Vec::new() }
    }

    pub fn exchange(mut self, target: &mut String, mut messages: Vec<&mut Message>) {
        let mut url = std::mem::take(target).into_bytes();
        let edits = slots::in_url(&url, &mut |slot| self.judge(slot));
        slots::apply(&mut url, edits);
        for header in messages.iter_mut().flat_map(|it| &mut it.headers) {
            self.header_by_name(header);
        }
        let contents: Vec<_> = messages.iter_mut().map(|it| self.body_by_name(it)).collect();

        self.url_by_value(&mut url);
        *target = String::from_utf8_lossy(&url).into_owned();
        for (message, mut decoded) in messages.into_iter().zip(contents) {
            for header in &mut message.headers {
                self.url_by_value(&mut header.value.0);
            }
            let is_form = message.content_type().to_ascii_lowercase().contains("urlencoded");
            let body = decoded.as_mut().unwrap_or(&mut message.body.0);
            message.redacted |= match is_form {
                true => self.url_by_value(body),
                false => self.by_value(body),
            };
            // An encoded body stays as it came only if all of it has been seen to be clean.
            if let Some(decoded) =
                decoded.filter(|_| message.redacted || message.extent == Extent::Cut)
            {
                message.body.0 = decoded;
                message.headers.retain(|it| !it.is("content-encoding"));
            }
        }
    }

    fn header_by_name(&mut self, header: &mut Header) {
        let value = &header.value.0;
        if !is_secret(header.name.as_bytes(), Syntax::Plain, self.recording) {
            let edits = slots::in_header(value, &mut |slot| self.judge(slot));
            slots::apply(&mut header.value.0, edits);
            return;
        }
        if header.is("cookie") || header.is("set-cookie") {
            // The rest of a `Set-Cookie` are its attributes.
            let count = if header.is("cookie") { usize::MAX } else { 1 };
            let cookies = value.split(|&byte| byte == b';').take(count);
            let values = cookies.filter_map(|cookie| cookie.splitn(2, |&byte| byte == b'=').nth(1));
            values.filter(|it| it.len() >= MIN_COOKIE_ECHO_BYTES).for_each(|it| self.remember(it));
        } else {
            // What follows a scheme such as `Bearer`.
            self.remember(value.rsplit(|&byte| byte == b' ').next().unwrap_or_default());
        }
        header.value.0 = REDACTED.into();
    }

    /// An encoded body is not edited in place: its decoded form is, and is returned.
    fn body_by_name(&mut self, message: &mut Message) -> Option<Vec<u8>> {
        let limit = self.recording.max_body;
        let mut decoded = match message.decoded(limit) {
            Some(Cow::Borrowed(_)) => None,
            Some(Cow::Owned(decoded)) => Some(decoded),
            None => {
                (message.body.0, message.extent) = (Vec::new(), Extent::Withheld);
                None
            }
        };
        if let Some(decoded) = decoded.as_mut().filter(|it| it.len() > limit) {
            decoded.truncate(limit);
            message.extent = Extent::Cut;
        }
        let body = decoded.as_ref().unwrap_or(&message.body.0);
        let edits = slots::in_body(body, &message.content_type(), &mut |slot| self.judge(slot));
        message.redacted = slots::apply(decoded.as_mut().unwrap_or(&mut message.body.0), edits);
        decoded
    }

    fn judge(&mut self, slot: &Slot) -> Option<String> {
        if slot.value.is_empty() || !is_secret(&slot.name, slot.syntax, self.recording) {
            return None;
        }
        self.remember(slot.value);
        self.remember(&slot.syntax.decode(slot.value));
        Some(REDACTED.into())
    }

    fn remember(&mut self, value: &[u8]) {
        let is_new = || !self.known.iter().any(|known| known == value);
        if value.len() >= MIN_ECHO_BYTES && self.known.len() < MAX_ECHOES && is_new() {
            self.known.push(value.to_vec());
        }
    }

    /// The gateway decodes a path before it reads a token there, so escapes must not hide one.
    fn url_by_value(&self, url: &mut Vec<u8>) -> bool {
        let found = self.by_value(url);
        if !url.contains(&b'%') {
            return found;
        }
        let mut edits = Edits::new();
        for piece in slots::pieces(url, 0..url.len(), |byte| b"/?&=".contains(byte)) {
            if let Cow::Owned(mut decoded) = percent_decode(&url[piece.clone()]).into()
                && self.by_value(&mut decoded)
            {
                edits.push((piece, REDACTED.into()));
            }
        }
        slots::apply(url, edits) || found
    }

    /// Returns whether it found any.
    fn by_value(&self, text: &mut Vec<u8>) -> bool {
        let mut places = Vec::new();
        for known in &self.known {
            places.extend(memmem::find_iter(text, known).map(|at| at..at + known.len()));
        }
        if SHAPES.is_match(text) {
            let secret = |groups: regex::bytes::Captures| {
                groups.iter().skip(1).flatten().next().map(|it| it.range())
            };
            places.extend(SHAPES.captures_iter(text).filter_map(secret));
        }
        places.sort_unstable_by_key(|place| place.start);
        let mut edits = Edits::new();
        for place in places {
            match edits.last_mut() {
                Some((last, _)) if place.start <= last.end => last.end = last.end.max(place.end),
                _ => edits.push((place, REDACTED.into())),
            }
        }
        slots::apply(text, edits)
    }
}
