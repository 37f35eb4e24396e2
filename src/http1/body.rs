//! A body on its way through: where it ends, and how it is framed for the next hop.

use super::chunked;
use super::fields::put_field;

/// How a message's body is delimited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    None,
    Length(u64),
    Chunked,
    UntilClose,
}

impl Framing {
    pub fn is_empty(self) -> bool {
        matches!(self, Self::None | Self::Length(0))
    }

    /// Writes the field that announces it, if there is one.
    #[inline]
    pub(super) fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Length(length) => {
                put_field(out, "Content-Length", itoa::Buffer::new().format(length).as_bytes());
            }
            Self::Chunked => out.extend_from_slice(b"Transfer-Encoding: chunked\r\n"),
            Self::None | Self::UntilClose => {}
        }
    }
}

/// The framing was broken, or the body was cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadBody;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    Bytes(u64),
    BytesUntilClose,
    ChunkSize,
    ChunkBytes(u64),
    ChunkEnd,
    Trailers,
    Nothing,
}

#[derive(Debug)]
pub struct Body {
    next: Next,
    writes_chunks: bool,
    has_begun: bool,
}

impl Body {
    /// A body that arrives framed as `from` and leaves framed as `to`.
    pub fn new(from: Framing, to: Framing) -> Self {
        let next = match from {
            Framing::None | Framing::Length(0) => Next::Nothing,
            Framing::Length(length) => Next::Bytes(length),
            Framing::Chunked => Next::ChunkSize,
            Framing::UntilClose => Next::BytesUntilClose,
        };
        Self { next, writes_chunks: to == Framing::Chunked, has_begun: false }
    }

    pub fn is_done(&self) -> bool {
        self.next == Next::Nothing
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// How much is still to come, if the head has said so.
    pub fn known_len(&self) -> Option<u64> {
        if let Next::Bytes(left) = self.next { Some(left) } else { None }
    }

    /// Passes on as much of `input` as belongs to the body and can be judged yet. Returns how much
    /// that was; the caller offers the rest again when more has arrived.
    #[inline]
    pub fn relay(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<usize, BadBody> {
        let mut taken = 0;
        while taken < input.len() {
            match self.step(&input[taken..], out)? {
                Some(more) => taken += more,
                None => break,
            }
        }
        self.has_begun |= taken > 0;
        Ok(taken)
    }

    /// How many of the next bytes pass unchanged, so that the kernel may move them unseen.
    pub fn opaque_len(&self) -> u64 {
        match self.next {
            Next::Bytes(left) | Next::ChunkBytes(left) => left,
            _ => 0,
        }
    }

    /// `count` bytes, at most [`opaque_len`](Self::opaque_len), have passed.
    pub fn skip(&mut self, count: u64) {
        self.has_begun = true;
        self.next = match self.next {
            Next::Bytes(left) if left == count => Next::Nothing,
            Next::Bytes(left) => Next::Bytes(left - count),
            Next::ChunkBytes(left) if left == count => Next::ChunkEnd,
            Next::ChunkBytes(left) => Next::ChunkBytes(left - count),
            other => other,
        };
    }

    /// The sender has closed its side in good order.
    pub fn close(&mut self, out: &mut Vec<u8>) -> Result<(), BadBody> {
        match self.next {
            Next::BytesUntilClose if self.writes_chunks => out.extend_from_slice(b"0\r\n\r\n"),
            Next::BytesUntilClose | Next::Nothing => {}
            _ => return Err(BadBody),
        }
        self.next = Next::Nothing;
        Ok(())
    }

    #[inline]
    fn step(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<Option<usize>, BadBody> {
        Ok(match self.next {
            Next::Nothing => None,
            Next::Bytes(left) | Next::ChunkBytes(left) => {
                let count = left.min(input.len() as u64);
                out.extend_from_slice(&input[..count as usize]);
                self.skip(count);
                Some(count as usize)
            }
            Next::BytesUntilClose => {
                if self.writes_chunks {
                    chunked::put_size(out, input.len() as u64);
                }
                out.extend_from_slice(input);
                self.end_chunk(out);
                Some(input.len())
            }
            Next::ChunkSize => chunked::parse_size(input)?.map(|(size, len)| {
                self.next = if size == 0 { Next::Trailers } else { Next::ChunkBytes(size) };
                if size > 0 && self.writes_chunks {
                    chunked::put_size(out, size);
                }
                len
            }),
            Next::ChunkEnd => match input {
                [b'\r'] => None,
                [b'\r', b'\n', ..] => {
                    self.end_chunk(out);
                    self.next = Next::ChunkSize;
                    Some(2)
                }
                _ => return Err(BadBody),
            },
            Next::Trailers => chunked::relay_end(input, self.writes_chunks.then_some(out))?
                .inspect(|_| self.next = Next::Nothing),
        })
    }

    fn end_chunk(&self, out: &mut Vec<u8>) {
        if self.writes_chunks {
            out.extend_from_slice(b"\r\n");
        }
    }
}
