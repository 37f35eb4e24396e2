//! The host's limit for small messages: a proxy that finds where each message ends, pools its
//! upstream connections, and does nothing else. One receive and one send per direction.

use std::{convert::Infallible, os::fd::OwnedFd};

use anyhow::Result;
use bytes::Bytes;

use crate::{
    framing::Framer,
    net::Address,
    sys::ring::{Event, Read, Ring, SocketId},
};

#[derive(Default)]
struct Side {
    is_upstream: bool,
    framer: Framer,
    /// The other side of the exchange in flight.
    partner: Option<SocketId>,
    close_after_reply: bool,
}

struct Relay {
    ring: Ring<Side>,
    upstream: Address,
    pool: Vec<SocketId>,
}

pub fn serve(listener: OwnedFd, upstream: Address) -> Result<Infallible> {
    let mut relay = Relay { ring: Ring::new()?, upstream, pool: Vec::new() };
    relay.ring.listen(listener)?;
    loop {
        relay.ring.wait()?;
        while let Some(event) = relay.ring.next_event()? {
            match event {
                Event::Accepted(fd) => drop(relay.ring.add(fd, Side::default(), Read::Always)?),
                Event::Received(from, bytes) => relay.forward(from, bytes)?,
                Event::Ended(socket) => relay.hang_up(socket)?,
                Event::Discarded(..) => unreachable!("the relay reads every byte"),
            }
        }
    }
}

impl Relay {
    fn forward(&mut self, from: SocketId, bytes: Bytes) -> Result<()> {
        let message = self.ring[from].framer.feed(&bytes)?;
        let to = match self.ring[from].partner {
            Some(partner) => partner,
            None => self.pair(from)?,
        };
        let bytes = if self.ring[to].close_after_reply { announce_close(bytes) } else { bytes };
        self.ring.send(to, bytes)?;
        match message {
            Some(_) if self.ring[from].is_upstream => {
                self.ring[from].partner = None;
                self.ring[to].partner = None;
                self.pool.push(from);
                if self.ring[to].close_after_reply {
                    self.ring.close(to)?;
                }
            }
            Some(request) => self.ring[from].close_after_reply = request.closes,
            None => {}
        }
        Ok(())
    }

    fn pair(&mut self, client: SocketId) -> Result<SocketId> {
        let upstream = match self.pool.pop() {
            Some(pooled) => pooled,
            None => {
                let side = Side { is_upstream: true, ..Side::default() };
                self.ring.add(self.upstream.connect()?, side, Read::Always)?
            }
        };
        self.ring[client].partner = Some(upstream);
        self.ring[upstream].partner = Some(client);
        Ok(upstream)
    }

    fn hang_up(&mut self, socket: SocketId) -> Result<()> {
        self.pool.retain(|&pooled| pooled != socket);
        if let Some(partner) = self.ring[socket].partner {
            self.ring.close(partner)?;
        }
        Ok(self.ring.close(socket)?)
    }
}

/// Adds `Connection: close` to a piece that starts a reply.
fn announce_close(piece: Bytes) -> Bytes {
    match memchr::memchr(b'\n', &piece) {
        Some(at) if piece.starts_with(b"HTTP/") => {
            [&piece[..=at], b"Connection: close\r\n", &piece[at + 1..]].concat().into()
        }
        _ => piece,
    }
}
