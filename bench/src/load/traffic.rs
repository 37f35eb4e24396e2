//! What the clients ask, what the function answers, and what must come back.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;

use crate::framing::Message;

/// The path that `Traffic::get` asks for and the default configs route.
pub const PATH: &str = "/fn/thumbnail";
pub const UPGRADE: &[u8] = b"GET /fn/socket HTTP/1.1\r\nHost: api.example.com\r\nConnection: Upgrade\r\n\
    Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";
pub const UPGRADED: &[u8] = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n\
    Upgrade: websocket\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n";
/// From this size on, a message counts as large.
const LARGE_BYTES: usize = 32 << 10;

/// How a client's messages travel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Plain,
    Tls,
    /// After an upgrade, as messages of this many bytes.
    Tunnel(usize),
}

#[derive(Clone)]
pub struct Traffic {
    pub transport: Transport,
    /// Sent in turn. After a reply with `Connection: close`, the client connects anew.
    pub requests: Vec<Bytes>,
    pub reply: Reply,
    /// What the client must see.
    pub status: u16,
    /// `None` where the gateway writes a body of its own, whose length varies.
    pub body_length: Option<usize>,
}

/// The function's answer to every request.
#[derive(Clone)]
pub struct Reply {
    /// Each is a write of its own.
    pub pieces: Vec<Bytes>,
    /// The time between two pieces.
    pub pause: Duration,
    pub body_length: usize,
}

impl Traffic {
    /// Expects the function's reply to come through.
    pub fn new(requests: Vec<Bytes>, reply: Reply) -> Self {
        Self {
            transport: Transport::Plain,
            requests,
            status: 200,
            body_length: Some(reply.body_length),
            reply,
        }
    }

    pub fn get(reply: Reply) -> Self {
        Self::new(vec![request("GET", PATH, &[], &[])], reply)
    }

    /// A WebSocket whose function answers each message with one of the same size.
    pub fn echo(length: usize) -> Self {
        let message = Bytes::from(vec![b'x'; length]);
        let reply =
            Reply { pieces: vec![message.clone()], pause: Duration::ZERO, body_length: length };
        Self { transport: Transport::Tunnel(length), status: 0, ..Self::new(vec![message], reply) }
    }

    pub fn is_large(&self) -> bool {
        self.requests.iter().chain(&self.reply.pieces).any(|bytes| bytes.len() >= LARGE_BYTES)
    }

    pub fn check(&self, reply: Message) -> Result<()> {
        let Message { status, body_length, .. } = reply;
        let status = status.unwrap_or_default();
        ensure!(status == self.status, "got status {status}, expected {}", self.status);
        let expected = self.body_length.unwrap_or(body_length);
        ensure!(body_length == expected, "got a body of {body_length} bytes, expected {expected}");
        Ok(())
    }
}

/// A request with the headers of a typical API client, then `headers` (each `Name: value`).
pub fn request(method: &str, target: &str, headers: &[&str], body: &[u8]) -> Bytes {
    let mut head = format!(
        "{method} {target} HTTP/1.1\r\n\
         Host: api.example.com\r\n\
         User-Agent: fngate-bench/1.0 (Linux)\r\n\
         Accept: application/json\r\n\
         Accept-Encoding: gzip, deflate, br\r\n\
         Accept-Language: en-GB,en;q=0.8\r\n"
    );
    head.extend(headers.iter().flat_map(|header| [header, "\r\n"]));
    if !body.is_empty() {
        head += &format!("Content-Length: {}\r\n", body.len());
    }
    [head.as_bytes(), b"\r\n", body].concat().into()
}

impl Reply {
    /// A body with a `Content-Length`, in one write with its head.
    pub fn sized(length: usize) -> Self {
        let text = head(&format!("Content-Length: {length}")) + &"x".repeat(length);
        Self { pieces: vec![text.into()], pause: Duration::ZERO, body_length: length }
    }

    /// A chunked body. The head, each chunk and the end are writes of their own.
    pub fn chunked(chunks: usize, length: usize) -> Self {
        let chunk = Bytes::from(format!("{length:x}\r\n{}\r\n", "x".repeat(length)));
        let mut pieces = vec![head("Transfer-Encoding: chunked").into()];
        pieces.extend(std::iter::repeat_n(chunk, chunks));
        pieces.push("0\r\n\r\n".into());
        Self { pieces, pause: Duration::ZERO, body_length: chunks * length }
    }

    /// The same bytes in writes of `length`, `pause` apart.
    pub fn in_pieces(self, length: usize, pause: Duration) -> Self {
        let pieces = self.pieces.concat().chunks(length).map(Bytes::copy_from_slice).collect();
        Self { pieces, pause, ..self }
    }
}

fn head(framing: &str) -> String {
    format!(
        "HTTP/1.1 200 OK\r\n\
         Date: Fri, 01 Jan 2027 00:00:00 GMT\r\n\
         Content-Type: application/json\r\n\
         {framing}\r\n\r\n"
    )
}
