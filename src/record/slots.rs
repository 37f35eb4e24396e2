//! Replaces named values in a query, a form or JSON, and leaves every other byte as it is.
//!
//! These are scanners and not parsers, because they must also work on a body that is cut, on JSON
//! lines and on an event stream. A value that holds one of these formats itself is scanned in turn.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memmem};

use super::syntax::Syntax;

/// A format inside more values than this is not scanned. Each level costs a pass over the text.
const MAX_NESTING: usize = 8;
/// A text whose first `=` comes later is no form. Base64 has one at its end.
const MAX_FIRST_NAME_BYTES: usize = 64;

/// A value and its name.
pub struct Slot<'a> {
    pub name: Cow<'a, [u8]>,
    /// As written, without the quotes of a JSON string.
    pub value: &'a [u8],
    pub syntax: Syntax,
}

/// Gives a slot's new value, if it is to change.
type Decide<'a> = &'a mut dyn FnMut(&Slot) -> Option<String>;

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
    let mut scanner = Scanner::new(url, decide);
    scanner.url(0..url.len());
    scanner.edits
}

pub fn in_header(value: &[u8], decide: Decide) -> Edits {
    if opens_as_json(value) { in_body(value, "", decide) } else { in_url(value, decide) }
}

pub fn in_body(body: &[u8], content_type: &str, decide: Decide) -> Edits {
    let (mut scanner, media_type) = (Scanner::new(body, decide), content_type.to_ascii_lowercase());
    let is = |part| media_type.contains(part);
    if media_type.starts_with("multipart/") {
        scanner.multipart();
    } else if opens_as_json(body) || is("json") || is("event-stream") {
        // First by its looks, because `curl -d` calls JSON a form.
        scanner.json();
    } else if is("x-www-form-urlencoded") {
        scanner.form(0..body.len());
    }
    scanner.edits
}

struct Scanner<'t, 'd> {
    text: &'t [u8],
    decide: Decide<'d>,
    /// How many values `text` is inside.
    nesting: usize,
    edits: Edits,
}

impl<'t, 'd> Scanner<'t, 'd> {
    fn new(text: &'t [u8], decide: Decide<'d>) -> Self {
        Self { text, decide, nesting: 0, edits: Edits::new() }
    }

    fn url(&mut self, place: Range<usize>) {
        if let Some(mark) = memchr::memchr2(b'?', b'#', &self.text[place.clone()]) {
            self.form(place.start + mark + 1..place.end);
        }
    }

    fn form(&mut self, place: Range<usize>) {
        for pair in pieces(self.text, place, |byte| b"&#".contains(byte)) {
            if let Some(equals) = memchr(b'=', &self.text[pair.clone()]).map(|at| pair.start + at) {
                let name = Syntax::Form.decode(&self.text[pair.start..equals]);
                self.field(name, equals + 1..pair.end, Syntax::Form);
            }
        }
    }

    fn multipart(&mut self) {
        let text = self.text;
        let find = |place: Range<usize>, wanted: &[u8]| {
            memmem::find(&text[place.clone()], wanted).map(|at| place.start + at)
        };
        let Some(first) = find(0..text.len(), b"--") else { return };
        let Some(mut start) = find(first..text.len(), b"\r\n") else { return };
        let delimiter = [b"\r\n", text[first..start].trim_ascii_end()].concat();
        while start < text.len() {
            let end = find(start..text.len(), &delimiter).unwrap_or(text.len());
            if let Some(head_end) = find(start..end, b"\r\n\r\n") {
                let name = part_name(&text[start..head_end]);
                self.field(name.into(), head_end + 4..end, Syntax::Plain);
            }
            start = end + delimiter.len();
        }
    }

    fn field(&mut self, name: Cow<[u8]>, place: Range<usize>, syntax: Syntax) {
        match (self.decide)(&Slot { name, value: &self.text[place.clone()], syntax }) {
            Some(new) => self.edits.push((place, syntax.encode(&new))),
            None => self.look_inside(place, syntax),
        }
    }

    /// Also finds JSON and URLs that stand amid other text.
    fn json(&mut self) {
        let (text, mut at) = (self.text, 0);
        let skip_space = |from: usize| text.len() - text[from..].trim_ascii_start().len();
        while let Some(opening) = memchr(b'"', &text[at..]).map(|found| at + found) {
            self.prose(at..opening);
            at = string_end(text, opening);
            let inside = unquote(text, opening..at);
            match text.get(skip_space(at)) {
                Some(b':') => at = self.member(inside, skip_space(skip_space(at) + 1)),
                _ => self.look_inside(inside, Syntax::Json),
            }
        }
        self.prose(at..text.len());
    }

    /// Returns where to go on: after the value at `start` if it is replaced, else at it.
    fn member(&mut self, key: Range<usize>, start: usize) -> usize {
        let text = self.text;
        let value = match text.get(start) {
            None | Some(b't' | b'f' | b'n') => return start,
            // Finding the end of each would take quadratic time, so only a chosen one is measured.
            Some(b'{' | b'[') => start..start + 1,
            Some(_) => unquote(text, start..value_end(text, start)),
        };
        // A name beyond ASCII can be given in `redact`, so its escapes are decoded too.
        let name = match text[key.clone()].contains(&b'\\') {
            true => serde_json::from_slice::<String>(&text[key.start - 1..=key.end])
                .map_or(text[key].into(), |name| name.into_bytes().into()),
            false => text[key].into(),
        };
        let slot = Slot { name, value: &text[value], syntax: Syntax::Json };
        let Some(new) = (self.decide)(&slot) else { return start };
        let end = value_end(text, start);
        self.edits.push((start..end, format!("\"{}\"", Syntax::Json.encode(&new))));
        end
    }

    fn prose(&mut self, place: Range<usize>) {
        let text = self.text;
        if !text[place.clone()].contains(&b'=') {
            return;
        }
        let ends_a_word = |byte: &u8| byte.is_ascii_whitespace() || b"<>".contains(byte);
        for word in pieces(text, place, ends_a_word) {
            let letters = &text[word.clone()];
            if letters.starts_with(b"/") || memmem::find(letters, b"://").is_some() {
                self.url(word);
            }
        }
    }

    /// Scans what the value at `place` stands for, and carries the edits back through its escapes.
    fn look_inside(&mut self, place: Range<usize>, syntax: Syntax) {
        let written = &self.text[place.clone()];
        let may_hold_names = |byte: &u8| matches!(byte, b'=' | b'"' | b'%' | b'\\');
        if self.nesting == MAX_NESTING || !written.iter().any(may_hold_names) {
            return;
        }
        let text = syntax.decode(written);
        let mut inner = Scanner { nesting: self.nesting + 1, ..Scanner::new(&text, self.decide) };
        match is_form(&text) {
            true => inner.form(0..text.len()),
            false => inner.json(),
        }
        let (mut widths, mut passed, mut at) = (syntax.units(written), 0, place.start);
        let mut locate = |decoded: usize| {
            at += widths.by_ref().take(decoded - passed).map(|(_, width)| width).sum::<usize>();
            passed = decoded;
            at
        };
        for (place, new) in inner.edits {
            self.edits.push((locate(place.start)..locate(place.end), syntax.encode(&new)));
        }
    }
}

fn opens_as_json(text: &[u8]) -> bool {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    matches!(text.trim_ascii_start(), [b'{' | b'[', ..])
}

/// Whether a text that has no declared type is a URL-encoded form.
fn is_form(text: &[u8]) -> bool {
    let first_name = memchr(b'=', text).filter(|at| *at <= MAX_FIRST_NAME_BYTES);
    first_name.is_some_and(|end| !text[..end].iter().any(|byte| b"/?#".contains(byte)))
        && !text.iter().any(|byte| byte.is_ascii_whitespace() || *byte == b'"')
}

/// The places between the separators within `place`.
pub fn pieces(
    text: &[u8],
    place: Range<usize>,
    is_separator: impl Fn(&u8) -> bool,
) -> impl Iterator<Item = Range<usize>> {
    let mut start = place.start;
    text[place].split(is_separator).map(move |piece| {
        let place = start..start + piece.len();
        start = place.end + 1;
        place
    })
}

/// A value without its quotes, if it is a string. The last may be missing.
fn unquote(text: &[u8], value: Range<usize>) -> Range<usize> {
    match &text[value.clone()] {
        [b'"', .., b'"'] => value.start + 1..value.end - 1,
        [b'"', ..] => value.start + 1..value.end,
        _ => value,
    }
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

fn part_name(head: &[u8]) -> &[u8] {
    let mut parameters = head.split(|byte| b";\r".contains(byte));
    let name = parameters.find_map(|it| it.trim_ascii().strip_prefix(b"name=")).unwrap_or_default();
    name.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(name)
}
