//! The TLS session of a client's connection. It turns bytes into bytes; its wire does the I/O.

use std::io::{self, BufRead, IoSlice, Write};

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use rustls::ServerConnection;

use super::wire::End;
use crate::model::Tls;
use crate::sys::reactor::Socket;

pub struct Session {
    connection: ServerConnection,
    /// Plain bytes that have been encrypted, and not yet reported as sent.
    taken: usize,
    is_unheard: bool,
}

impl Session {
    pub fn accept(tls: &Tls) -> Option<Box<Self>> {
        let connection = ServerConnection::new(tls.server.clone()).ok()?;
        Some(Box::new(Self { connection, taken: 0, is_unheard: true }))
    }

    /// Whether nothing has come from the client yet.
    pub fn is_unheard(&self) -> bool {
        self.is_unheard
    }

    /// Appends what `raw` completes to `plain`, also if the session then ends.
    pub fn decrypt(&mut self, mut raw: &[u8], plain: &mut Vec<u8>) -> Result<(), End> {
        self.is_unheard = false;
        while !raw.is_empty() {
            self.connection.read_tls(&mut raw).map_err(|_| End::Broken)?;
            self.connection.process_new_packets().map_err(|_| End::Broken)?;
            let mut reader = self.connection.reader();
            while let Ok(piece) = reader.fill_buf() {
                if piece.is_empty() {
                    return Err(End::Closed);
                }
                plain.extend_from_slice(piece);
                let count = piece.len();
                reader.consume(count);
            }
        }
        Ok(())
    }

    /// Whether records wait to be sent: the handshake's, an alert, or data.
    pub fn has_records(&self) -> bool {
        self.connection.wants_write()
    }

    pub fn send_records(&mut self, socket: &Socket, flags: SendFlags) -> Result<usize, Errno> {
        let mut sink = Sink { socket, flags: flags | SendFlags::NOSIGNAL };
        self.connection
            .write_tls(&mut sink)
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }

    /// Encrypts the start of `plain`, unless an earlier call has. Once all records are out,
    /// [`sent`](Self::sent) tells how much that was.
    pub fn encrypt(&mut self, plain: &[u8]) -> io::Result<()> {
        if self.taken == 0 {
            self.taken = self.connection.writer().write(plain)?;
        }
        Ok(())
    }

    pub fn sent(&mut self) -> usize {
        std::mem::take(&mut self.taken)
    }

    /// Tells the client that nothing was cut. It is a courtesy, so it is not waited for.
    pub fn say_goodbye(&mut self, socket: &Socket) {
        self.connection.send_close_notify();
        let _ = self.send_records(socket, SendFlags::MORE);
    }
}

struct Sink<'a> {
    socket: &'a Socket,
    flags: SendFlags,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(self.socket, bytes, self.flags)?)
    }

    fn write_vectored(&mut self, records: &[IoSlice]) -> io::Result<usize> {
        match records {
            [only] => self.write(only),
            _ => {
                Ok(sendmsg(self.socket, records, &mut SendAncillaryBuffer::default(), self.flags)?)
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
