//! Finds where HTTP/1.1 messages end. It shares no code with the gateway, whose output it checks.
//!
//! The load never pipelines, so bytes after the end of a message are an error.

use std::mem::take;

use anyhow::{Context, Result, bail, ensure};

const MAX_HEADERS: usize = 64;
/// A longer head, chunk size or trailer is an error.
const MAX_LINE_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// `None` for a request.
    pub status: Option<u16>,
    pub body_length: usize,
    /// Whether it carries `Connection: close`.
    pub closes: bool,
}

#[derive(Clone, Copy, Default)]
enum Part {
    #[default]
    Head,
    Body {
        left: usize,
    },
    ChunkSize,
    Chunk {
        left: usize,
    },
    ChunkEnd,
    Trailer,
    End,
}

/// Follows one direction of one connection.
#[derive(Default)]
pub struct Framer {
    part: Part,
    message: Message,
    /// The start of a head or line whose end has not arrived.
    partial: Vec<u8>,
    /// After an upgrade, every message is this many bytes.
    pub tunnel: Option<usize>,
}

impl Framer {
    /// Returns the message that `input` completes, if any.
    pub fn feed(&mut self, mut input: &[u8]) -> Result<Option<Message>> {
        if let (Part::Head, Some(left)) = (self.part, self.tunnel) {
            self.part = Part::Body { left };
        }
        while !input.is_empty() {
            let used = match self.part {
                Part::Body { left } | Part::Chunk { left } => self.pass(left.min(input.len())),
                Part::Head => self.read_until(b"\r\n\r\n", input)?,
                Part::ChunkSize | Part::ChunkEnd | Part::Trailer => {
                    self.read_until(b"\r\n", input)?
                }
                Part::End => bail!("{} bytes after the end of a message", input.len()),
            };
            input = &input[used..];
        }
        Ok(self.finished())
    }

    /// How many of the coming bytes are body, and may be skipped unseen.
    pub fn skippable(&self) -> usize {
        match self.part {
            Part::Body { left } | Part::Chunk { left } => left,
            _ => 0,
        }
    }

    /// Like `feed`, for at most `skippable` bytes that were dropped.
    pub fn skip(&mut self, length: usize) -> Option<Message> {
        self.pass(length);
        self.finished()
    }

    fn finished(&mut self) -> Option<Message> {
        matches!(self.part, Part::End).then(|| {
            self.part = Part::Head;
            take(&mut self.message)
        })
    }

    fn pass(&mut self, length: usize) -> usize {
        self.message.body_length += length;
        self.part = match (self.part, self.skippable() - length) {
            (Part::Chunk { .. }, 0) => Part::ChunkEnd,
            (Part::Chunk { .. }, left) => Part::Chunk { left },
            (_, 0) => Part::End,
            (_, left) => Part::Body { left },
        };
        length
    }

    fn read_until(&mut self, end: &[u8], input: &[u8]) -> Result<usize> {
        let find = |bytes: &[u8]| {
            memchr::memchr_iter(b'\n', bytes).find(|&at| bytes[..=at].ends_with(end))
        };
        if self.partial.is_empty()
            && let Some(last) = find(input)
        {
            self.part = self.after(&input[..=last])?;
            return Ok(last + 1);
        }
        let held = self.partial.len();
        ensure!(held <= MAX_LINE_BYTES, "a head or line has no end");
        self.partial.extend_from_slice(input);
        let Some(last) = find(&self.partial) else {
            return Ok(input.len());
        };
        let text = take(&mut self.partial);
        self.part = self.after(&text[..=last])?;
        Ok(last + 1 - held)
    }

    /// The part that follows the current one, whose whole text is given.
    fn after(&mut self, text: &[u8]) -> Result<Part> {
        Ok(match (self.part, text) {
            (Part::Head, _) => self.read_head(text)?,
            (Part::ChunkSize, _) => match httparse::parse_chunk_size(text) {
                Ok(httparse::Status::Complete((_, 0))) => Part::Trailer,
                Ok(httparse::Status::Complete((_, size))) => Part::Chunk { left: size.try_into()? },
                _ => bail!("bad chunk size \"{}\"", text.escape_ascii()),
            },
            (Part::ChunkEnd, b"\r\n") => Part::ChunkSize,
            (Part::Trailer, b"\r\n") => Part::End,
            (Part::Trailer, _) => Part::Trailer,
            _ => bail!("a chunk is longer than its size"),
        })
    }

    fn read_head(&mut self, head: &[u8]) -> Result<Part> {
        if head.starts_with(b"HTTP/") {
            self.message.status = Some(number(head.get(9..12).context("short status line")?)?);
        }
        let fields = memchr::memchr(b'\n', head).map_or(head, |at| &head[at + 1..]);
        let mut storage = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let httparse::Status::Complete((_, headers)) =
            httparse::parse_headers(fields, &mut storage)?
        else {
            bail!("malformed head \"{}\"", head.escape_ascii());
        };
        let mut next = Part::End;
        for header in headers {
            if header.name.eq_ignore_ascii_case("content-length") {
                next = match number(header.value)? {
                    0 => Part::End,
                    left => Part::Body { left },
                };
            } else if header.name.eq_ignore_ascii_case("transfer-encoding") {
                next = Part::ChunkSize;
            } else if header.name.eq_ignore_ascii_case("connection") {
                self.message.closes = header.value.eq_ignore_ascii_case(b"close");
            }
        }
        Ok(next)
    }
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Result<T> {
    let parsed = str::from_utf8(digits).ok().and_then(|text| text.parse().ok());
    parsed.with_context(|| format!("\"{}\" is not a number", digits.escape_ascii()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_ends_at_its_last_byte_wherever_it_is_split() {
        let cases = [
            ("GET / HTTP/1.1\r\nConnection: Close\r\n\r\n", None, 0, true),
            ("HTTP/1.1 502 Bad\r\ncontent-length: 4\r\n\r\n\r\n\r\n", Some(502), 4, false),
            (
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\nA: b\r\n\r\n",
                Some(200),
                3,
                false,
            ),
        ];
        let mut framer = Framer::default();
        for (text, status, body_length, closes) in cases {
            for split in 0..text.len() {
                let (first, rest) = text.as_bytes().split_at(split);
                assert_eq!(framer.feed(first).unwrap(), None);
                let expected = Message { status, body_length, closes };
                assert_eq!(framer.feed(rest).unwrap(), Some(expected));
            }
        }
    }

    #[test]
    fn surplus_bytes_are_errors() {
        for text in [
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nab",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nab\r\n",
        ] {
            assert!(Framer::default().feed(text.as_bytes()).is_err(), "{text}");
        }
    }
}
