//! Replaces named values in a query, a form or JSON, and leaves every other byte as it is.
//!
//! These are scanners and not parsers, because they must also work on a body that is cut, on JSON
//! lines and on an event stream.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memmem};
use percent_encoding::percent_decode;

use super::REDACTED;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// Bytes that need no escapes: a header, or a part of a multipart form.
    Plain,
    Form,
    Json,
}

/// A value and its name.
pub struct Slot<'a> {
    pub name: Cow<'a, [u8]>,
    /// As written, without the quotes of a JSON string.
    pub value: &'a [u8],
    pub syntax: Syntax,
}

/// Gives a slot's new value, if it is to change.
pub type Decide<'a> = &'a mut dyn FnMut(&Slot) -> Option<String>;

/// Replacements in rising order, none overlapping.
pub type Edits = Vec<(Range<usize>, String)>;

/// Returns whether there was anything to do.
pub fn apply(text: &mut Vec<u8>, edits: Edits) -> bool {
    if edits.is_empty() {
        return false;
    }
    let (mut edited, mut copied) = (Vec::with_capacity(text.len()), 0);
    for (place, new) in edits {
        edited.extend_from_slice(&text[copied..place.start]);
        edited.extend_from_slice(new.as_bytes());
        copied = place.end;
    }
    edited.extend_from_slice(&text[copied..]);
    *text = edited;
    true
}

/// The query and the fragment of a URL.
pub fn in_url(url: &[u8], decide: Decide) -> Edits {
    memchr::memchr2(b'?', b'#', url).map_or_else(Vec::new, |mark| in_form(url, mark + 1, decide))
}

pub fn in_body(body: &[u8], content_type: &str, decide: Decide) -> Edits {
    let media_type = content_type.to_ascii_lowercase();
    // `curl -d` calls JSON a form.
    let opening = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body).trim_ascii_start();
    if media_type.starts_with("multipart/") {
        in_multipart(body, decide)
    } else if matches!(opening, [b'{' | b'[', ..])
        || media_type.contains("json")
        || media_type.contains("event-stream")
    {
        in_json(body, decide)
    } else if media_type.contains("x-www-form-urlencoded") {
        in_form(body, 0, decide)
    } else {
        Vec::new()
    }
}

fn in_form(text: &[u8], mut start: usize, decide: Decide) -> Edits {
    let mut edits = Vec::new();
    for pair in text[start..].split(|byte| b"&#".contains(byte)) {
        if let Some(equals) = memchr(b'=', pair) {
            let slot = Slot {
                name: percent_decode(&pair[..equals]).into(),
                value: &pair[equals + 1..],
                syntax: Syntax::Form,
            };
            let encode = |new: String| match &*new {
                REDACTED => new,
                _ => form_urlencoded::byte_serialize(new.as_bytes()).collect(),
            };
            edits.extend(
                decide(&slot).map(|new| (start + equals + 1..start + pair.len(), encode(new))),
            );
        }
        start += pair.len() + 1;
    }
    edits
}

fn in_json(text: &[u8], decide: Decide) -> Edits {
    let skip_space = |from: usize| text.len() - text[from..].trim_ascii_start().len();
    let (mut edits, mut at) = (Vec::new(), 0);
    while let Some(found) = memchr(b'"', &text[at..]) {
        let key = at + found..string_end(text, at + found);
        at = skip_space(key.end);
        if text.get(at) != Some(&b':') {
            continue;
        }
        at = skip_space(at + 1);
        let name = match serde_json::from_slice::<&str>(&text[key.clone()]) {
            Ok(name) => name.as_bytes().into(),
            Err(_) => {
                serde_json::from_slice::<String>(&text[key]).unwrap_or_default().into_bytes().into()
            }
        };
        let value = match text.get(at) {
            None | Some(b't' | b'f' | b'n') => continue,
            // Finding the end of each would take quadratic time, so only a chosen one is measured.
            Some(b'{' | b'[') => &text[at..=at],
            Some(_) => &text[at..value_end(text, at)],
        };
        let value =
            value.strip_prefix(b"\"").map_or(value, |it| it.strip_suffix(b"\"").unwrap_or(it));
        if let Some(new) = decide(&Slot { name, value, syntax: Syntax::Json }) {
            let end = value_end(text, at);
            edits.push((at..end, serde_json::Value::from(new).to_string()));
            at = end;
        }
    }
    edits
}

/// Past the closing quote. A line break ends a string too, so that one bad line spoils no other.
fn string_end(text: &[u8], opening: usize) -> usize {
    let mut at = opening + 1;
    while let Some(found) =
        text.get(at..).and_then(|rest| memchr::memchr3(b'"', b'\\', b'\n', rest))
    {
        at += found + 1;
        if text[at - 1] != b'\\' {
            return at;
        }
        at += 1;
    }
    text.len()
}

fn value_end(text: &[u8], mut at: usize) -> usize {
    let mut depth = 0_usize;
    while let Some(byte) = text.get(at) {
        at = match byte {
            b'"' => string_end(text, at),
            b'{' | b'[' => {
                depth += 1;
                at + 1
            }
            b'}' | b']' if depth > 0 => {
                depth -= 1;
                at + 1
            }
            _ if depth > 0 => at + 1,
            _ => {
                return at
                    + text[at..]
                        .iter()
                        .take_while(|it| it.is_ascii_alphanumeric() || b"+-.".contains(it))
                        .count();
            }
        };
        if depth == 0 {
            break;
        }
    }
    at
}

fn in_multipart(text: &[u8], decide: Decide) -> Edits {
    let line_break = |from| memmem::find(&text[from..], b"\r\n").map(|found| from + found);
    let Some(first) = memmem::find(text, b"--") else {
        return Vec::new();
    };
    let Some(mut start) = line_break(first) else {
        return Vec::new();
    };
    let delimiter = [b"\r\n", text[first..start].trim_ascii_end()].concat();
    let mut edits = Vec::new();
    while start < text.len() {
        let end =
            memmem::find(&text[start..], &delimiter).map_or(text.len(), |found| start + found);
        if let Some(head_len) = memmem::find(&text[start..end], b"\r\n\r\n") {
            let place = start + head_len + 4..end;
            let slot = Slot {
                name: part_name(&text[start..place.start]).into(),
                value: &text[place.clone()],
                syntax: Syntax::Plain,
            };
            edits.extend(decide(&slot).map(|new| (place, new)));
        }
        start = end + delimiter.len();
    }
    edits
}

fn part_name(head: &[u8]) -> &[u8] {
    let mut parameters = head.split(|byte| b";\r".contains(byte));
    let name = parameters.find_map(|it| it.trim_ascii().strip_prefix(b"name=")).unwrap_or_default();
    name.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(name)
}
