//! Takes a list apart as it arrives. The API server's cache answers with all objects at once,
//! whatever the limit, and that answer is larger than all that the router keeps of it.

use serde::de::Error;
use serde_json::value::RawValue;

pub struct ListReader {
    /// What has come of an object that has not ended.
    unread: Vec<u8>,
    /// The list without its objects.
    envelope: Vec<u8>,
    /// The brackets and the quote that are open in the envelope.
    open: Vec<u8>,
    is_escaped: bool,
    max_held_bytes: usize,
}

impl ListReader {
    pub fn new(max_held_bytes: usize) -> Self {
        Self {
            unread: Vec::new(),
            envelope: Vec::new(),
            open: Vec::new(),
            is_escaped: false,
            max_held_bytes,
        }
    }

    /// Returns the objects that end within `bytes`.
    pub fn feed(&mut self, bytes: &[u8]) -> serde_json::Result<Vec<Box<RawValue>>> {
        self.unread.extend_from_slice(bytes);
        let (mut objects, mut at) = (Vec::new(), 0);
        while let Some(&byte) = self.unread.get(at) {
            let is_among_objects = self.open == b"{[";
            if is_among_objects && byte == b'{' {
                let mut values =
                    serde_json::Deserializer::from_slice(&self.unread[at..]).into_iter();
                match values.next() {
                    Some(Ok(object)) => objects.push(object),
                    Some(Err(error)) if !is_cut_short(&error, &self.unread[at..]) => {
                        return Err(error);
                    }
                    _ => break,
                }
                at += values.byte_offset();
                continue;
            }
            if !(is_among_objects && byte == b',') {
                self.add_to_envelope(byte);
            }
            at += 1;
        }
        self.unread.drain(..at);
        match self.unread.len() + self.envelope.len() <= self.max_held_bytes {
            true => Ok(objects),
            false => Err(Error::custom("an object is too large")),
        }
    }

    /// Whole JSON only if the list has ended.
    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }

    fn add_to_envelope(&mut self, byte: u8) {
        self.envelope.push(byte);
        let is_in_string = self.open.last() == Some(&b'"');
        match (is_in_string, byte) {
            _ if std::mem::take(&mut self.is_escaped) => {}
            (true, b'\\') => self.is_escaped = true,
            (true, b'"') | (false, b'}' | b']') => _ = self.open.pop(),
            (false, b'"' | b'{' | b'[') => self.open.push(byte),
            _ => {}
        }
    }
}

/// serde_json takes a number that is cut after its sign, point or `e` for a wrong one.
fn is_cut_short(error: &serde_json::Error, text: &[u8]) -> bool {
    error.is_eof() || matches!(text.last(), Some(b'-' | b'+' | b'.' | b'e' | b'E'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_the_same_wherever_it_is_cut() {
        let objects = [r#"{"a":["}]\"\u00e9é",-1.5e+3,true,null]}"#, "{}"];
        let around = |items: &str| {
            format!(r#"{{"kind":"[{{\"\\","items":[{items}],"metadata":{{"continue":"x"}}}}"#)
        };
        let list = around(&objects.join(","));
        for cut in 0..=list.len() {
            let (mut reader, (first, rest)) = (ListReader::new(99), list.as_bytes().split_at(cut));
            let read = [first, rest].map(|bytes| reader.feed(bytes).unwrap());
            let read = Vec::from_iter(read.iter().flatten().map(|object| object.get()));
            assert_eq!(read, objects);
            assert_eq!(reader.envelope(), around("").as_bytes());
        }
    }

    #[test]
    fn a_broken_or_endless_object_is_refused() {
        assert!(ListReader::new(99).feed(br#"{"items":[{]"#).is_err());
        assert!(ListReader::new(20).feed(br#"{"items":[{"a":"0123456789"#).is_err());
    }
}
