//! One raw HTTP connection. It reads strictly, and writes whatever it is given.
//!
//! In text that is sent or expected, `|` stands for CRLF.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;

use super::{Message, PATIENCE};

pub const OK: &str = "HTTP/1.1 200 OK|Content-Length: 2||ok";
pub const CHUNKED_HEAD: &str = "HTTP/1.1 200 OK|Transfer-Encoding: chunked||";
pub const UPGRADE: &str = "GET /socket HTTP/1.1|Host: a|Connection: Upgrade|Upgrade: websocket||";
pub const SWITCH: &str = "HTTP/1.1 101 Switching|Connection: Upgrade|Upgrade: websocket||";

pub struct Wire(BufReader<Socket>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Closed,
    Reset,
}

impl Wire {
    pub fn new(socket: Socket) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        if !socket.local_addr().unwrap().is_unix() {
            socket.set_tcp_nodelay(true).unwrap();
        }
        Self(BufReader::new(socket))
    }

    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect_timeout(&address, PATIENCE).expect("connect").into())
    }

    pub fn socket(&self) -> &Socket {
        self.0.get_ref()
    }

    /// A second handle, for a thread that writes while this one reads.
    pub fn writer(&self) -> Self {
        Self::new(self.socket().try_clone().unwrap())
    }

    pub fn try_send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket().write_all(bytes)
    }

    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.try_send(bytes).expect("send");
        self
    }

    #[track_caller]
    pub fn send(&mut self, text: &str) -> &mut Self {
        self.send_bytes(text.replace('|', "\r\n").as_bytes())
    }

    #[track_caller]
    pub fn send_chunk(&mut self, data: &[u8]) -> &mut Self {
        self.send_bytes(&[format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat())
    }

    #[track_caller]
    pub fn send_get(&mut self, target: &str) -> &mut Self {
        self.send(&format!("GET {target} HTTP/1.1|Host: a||"))
    }

    #[track_caller]
    pub fn send_post(&mut self, target: &str, body: &[u8]) -> &mut Self {
        let length = body.len();
        let head = format!("POST {target} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n");
        self.send_bytes(&[head.as_bytes(), body].concat())
    }

    #[track_caller]
    pub fn get(&mut self, target: &str) -> Message {
        self.send_get(target).reply()
    }

    pub fn stop_sending(&mut self) {
        self.socket().shutdown(Shutdown::Write).unwrap();
    }

    pub fn reset(self) {
        self.socket().set_linger(Some(Duration::ZERO)).unwrap();
    }

    /// Waits for a byte. False if the connection ends or times out first.
    pub fn has_more(&mut self) -> bool {
        self.0.fill_buf().is_ok_and(|bytes| !bytes.is_empty())
    }

    /// Whether neither a byte nor the end of the connection has arrived.
    pub fn is_quiet(&self) -> bool {
        self.0.buffer().is_empty() && !is_readable(self.socket())
    }

    #[track_caller]
    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).expect("more bytes");
        bytes
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        let text = text.replace('|', "\r\n");
        assert_eq!(String::from_utf8_lossy(&self.bytes(text.len())), text);
        self
    }

    /// All that arrives until the connection ends.
    #[track_caller]
    pub fn rest(&mut self) -> (String, Ending) {
        let mut bytes = Vec::new();
        let result = self.0.read_to_end(&mut bytes);
        let text = String::from_utf8_lossy(&bytes).into_owned();
        match result {
            Ok(_) => (text, Ending::Closed),
            Err(error) if error.kind() == ErrorKind::ConnectionReset => (text, Ending::Reset),
            Err(error) => panic!("the connection stayed open ({error}) after {text:.300}"),
        }
    }

    /// Checks that the connection ends, in either way, with no further byte.
    #[track_caller]
    pub fn expect_end(&mut self) {
        assert_eq!(self.rest().0, "");
    }

    #[track_caller]
    fn line(&mut self) -> String {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).expect("a line");
        match line.strip_suffix(b"\r\n") {
            Some(line) => String::from_utf8_lossy(line).into_owned(),
            None => panic!("expected a line, got {:?}", String::from_utf8_lossy(&line)),
        }
    }

    #[track_caller]
    fn fields(&mut self) -> Vec<(String, String)> {
        let mut fields = Vec::new();
        loop {
            let line = self.line();
            if line.is_empty() {
                return fields;
            }
            let (name, value) = line.split_once(':').expect("a header line");
            fields.push((name.to_lowercase(), value.trim().to_owned()));
        }
    }

    /// A head alone, leaving any body unread.
    #[track_caller]
    pub fn head(&mut self) -> Message {
        Message { line: self.line(), headers: self.fields(), ..Message::default() }
    }

    /// One chunk's data. The last is empty, and its trailer section is left unread.
    #[track_caller]
    pub fn chunk(&mut self) -> Vec<u8> {
        let line = self.line();
        let size = line.split(';').next().unwrap();
        let data = self.bytes(usize::from_str_radix(size, 16).expect("a chunk's size"));
        if !data.is_empty() {
            self.expect("|");
        }
        data
    }

    /// Reads `text` from a chunked body, however it was divided.
    #[track_caller]
    pub fn expect_chunked(&mut self, text: &str) -> &mut Self {
        let mut data = Vec::new();
        while data.len() < text.len() {
            let chunk = self.chunk();
            assert!(!chunk.is_empty(), "the body ended before {text:?}");
            data.extend(chunk);
        }
        assert_eq!(String::from_utf8_lossy(&data), text);
        self
    }

    /// Adds the body that `message` announces, if it announces one.
    #[track_caller]
    pub fn with_body(&mut self, mut message: Message) -> Message {
        if message.is_chunked() {
            assert_eq!(message.header("content-length"), None, "framed in two ways");
            while let chunk @ [_, ..] = &self.chunk()[..] {
                message.body.extend(chunk);
            }
            message.trailers = self.fields();
        } else if let Some(length) = message.header("content-length") {
            message.body = self.bytes(length.parse().expect("a length"));
        }
        message
    }

    #[track_caller]
    pub fn request(&mut self) -> Message {
        let head = self.head();
        self.with_body(head)
    }

    /// A whole reply. For the reply to a HEAD, use [`Self::head`].
    #[track_caller]
    pub fn reply(&mut self) -> Message {
        let mut head = self.head();
        if matches!(head.status(), 100..200 | 204 | 304) {
            head
        } else if head.is_chunked() || head.header("content-length").is_some() {
            self.with_body(head)
        } else {
            self.0.read_to_end(&mut head.body).expect("a body, then a clean close");
            head
        }
    }
}

pub(super) fn is_readable(socket: &Socket) -> bool {
    poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}
