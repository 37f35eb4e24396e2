//! The load generator: one thread plays both the clients and the function, around one proxy.
//!
//! It spins and never sleeps, so the proxy does not pay for waking it. Any wrong, missing or late
//! reply is an error.

#[cfg(test)]
mod tests;
pub mod tls;
pub mod traffic;

use std::{
    collections::VecDeque,
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use self::traffic::{Traffic, Transport, UPGRADE, UPGRADED};
use crate::{
    framing::{Framer, Message},
    net::{Address, PATIENCE},
    sys::ring::{Event, Read, Ring, SocketId},
};

/// When requests are sent.
#[derive(Clone, Copy)]
pub enum Pace {
    /// Each client sends again as soon as it has its reply.
    Saturate,
    /// Evenly, this many a second. Latency counts from when a request was due, so time spent
    /// waiting for a free client is not hidden.
    PerSecond(f64),
    /// As `PerSecond`, but each request opens a connection that then stays open and silent.
    NewIdleClientsPerSecond(f64),
}

#[derive(Clone, Copy)]
enum Role {
    Function,
    IdleClient,
    WaitingClient {
        since: Instant,
    },
    /// It has its reply, and waits for the proxy to close as announced.
    DismissedClient,
}

struct Connection {
    role: Role,
    framer: Framer,
    tls: Option<Box<tls::Session>>,
}

/// A piece of a reply that waits for its time.
struct PausedReply {
    due: Instant,
    socket: SocketId,
    piece: usize,
}

pub struct Load {
    ring: Ring<Connection>,
    proxy: Address,
    traffic: Traffic,
    /// `Once` for large messages, so that their bodies can be discarded in the kernel.
    read: Read,
    clients: usize,
    in_flight: usize,
    idle: VecDeque<SocketId>,
    paused: VecDeque<PausedReply>,
    next_request: usize,
    latencies: Vec<Duration>,
}

impl Load {
    /// Serves the function on `function`, and keeps at most `clients` requests in flight.
    pub fn new(
        proxy: Address,
        function: OwnedFd,
        traffic: Traffic,
        clients: usize,
    ) -> Result<Self> {
        let mut ring = Ring::new().context("the load generator needs io_uring and Linux 6.1")?;
        ring.listen(function)?;
        Ok(Self {
            ring,
            proxy,
            read: if traffic.is_large() { Read::Once } else { Read::Always },
            traffic,
            clients,
            in_flight: 0,
            idle: VecDeque::new(),
            paused: VecDeque::new(),
            next_request: 0,
            latencies: Vec::new(),
        })
    }

    /// Sends requests for `duration`, waits for the last reply, and returns each one's latency.
    pub fn run(&mut self, pace: Pace, duration: Duration) -> Result<Vec<Duration>> {
        let start = Instant::now();
        let end = start + duration;
        let mut sent = 0_u32;
        loop {
            let now = Instant::now();
            let due = match pace {
                Pace::Saturate => now,
                Pace::PerSecond(rate) | Pace::NewIdleClientsPerSecond(rate) => {
                    start + Duration::from_secs_f64(f64::from(sent) / rate)
                }
            };
            if due < end && due <= now && self.in_flight < self.clients {
                if matches!(pace, Pace::NewIdleClientsPerSecond(_)) {
                    self.idle.clear();
                }
                self.send_request(due)?;
                sent += 1;
            } else if due >= end && self.in_flight == 0 {
                return Ok(std::mem::take(&mut self.latencies));
            } else {
                ensure!(now < end + PATIENCE, "{} requests got no reply", self.in_flight);
                self.turn()?;
            }
        }
    }

    /// Sends no request for `duration`, but still notices a connection that is dropped.
    pub fn rest(&mut self, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        while Instant::now() < end {
            self.turn()?;
        }
        Ok(())
    }

    fn send_request(&mut self, since: Instant) -> Result<()> {
        let client = match self.idle.pop_front() {
            Some(client) => client,
            None => self.add(self.proxy.connect().context("cannot connect")?, Role::IdleClient)?,
        };
        self.ring[client].role = Role::WaitingClient { since };
        self.in_flight += 1;
        if self.awaited_tunnel(client).is_some() {
            return self.send(client, UPGRADE.into());
        }
        self.ask(client)
    }

    fn ask(&mut self, client: SocketId) -> Result<()> {
        let request = self.traffic.requests[self.next_request].clone();
        self.next_request = (self.next_request + 1) % self.traffic.requests.len();
        self.send(client, request)
    }

    fn send(&mut self, socket: SocketId, mut bytes: Bytes) -> Result<()> {
        if let Some(tls) = &mut self.ring[socket].tls {
            bytes = tls.encrypt(&bytes)?;
        }
        if !bytes.is_empty() {
            self.ring.send(socket, bytes)?;
        }
        Ok(())
    }

    /// The size of its messages, if the connection has yet to be upgraded.
    fn awaited_tunnel(&self, socket: SocketId) -> Option<usize> {
        let Transport::Tunnel(length) = self.traffic.transport else {
            return None;
        };
        self.ring[socket].framer.tunnel.is_none().then_some(length)
    }

    fn add(&mut self, fd: OwnedFd, role: Role) -> Result<SocketId> {
        let connection = Connection {
            role,
            framer: Framer::default(),
            tls: match (role, self.traffic.transport) {
                (Role::IdleClient, Transport::Tls) => Some(tls::Session::new()?.into()),
                _ => None,
            },
        };
        Ok(self.ring.add(fd, connection, self.read)?)
    }

    fn turn(&mut self) -> Result<()> {
        self.ring.poll()?;
        let now = Instant::now();
        while let Some(event) = self.ring.next_event()? {
            match event {
                Event::Accepted(fd) => drop(self.add(fd, Role::Function)?),
                Event::Received(socket, mut bytes) => {
                    if let Some(tls) = &mut self.ring[socket].tls {
                        bytes = tls.decrypt(&bytes)?;
                        self.send(socket, Bytes::new())?;
                    }
                    let message = self.ring[socket].framer.feed(&bytes)?;
                    self.advance(socket, message, now)?;
                }
                Event::Discarded(socket, length) => {
                    let message = self.ring[socket].framer.skip(length);
                    self.advance(socket, message, now)?;
                }
                Event::Ended(socket) => self.ended(socket)?,
            }
        }
        while let Some(reply) = self.paused.pop_front_if(|reply| reply.due <= now) {
            self.send_reply(reply.socket, reply.piece, now)?;
        }
        Ok(())
    }

    fn advance(&mut self, socket: SocketId, message: Option<Message>, now: Instant) -> Result<()> {
        match (message, self.ring[socket].role) {
            (None, _) => {}
            (Some(upgrade), role) if let Some(length) = self.awaited_tunnel(socket) => {
                self.ring[socket].framer.tunnel = Some(length);
                match (role, upgrade.status) {
                    (Role::Function, _) => self.send(socket, UPGRADED.into())?,
                    (_, Some(101)) => self.ask(socket)?,
                    (_, status) => bail!("an upgrade got status {status:?}"),
                }
            }
            (Some(_), Role::Function) => self.send_reply(socket, 0, now)?,
            (Some(reply), Role::WaitingClient { since }) => {
                self.traffic.check(reply)?;
                self.latencies.push(now - since);
                if reply.closes {
                    self.ring[socket].role = Role::DismissedClient;
                } else {
                    self.ring[socket].role = Role::IdleClient;
                    self.idle.push_back(socket);
                    self.in_flight -= 1;
                }
            }
            (Some(_), Role::IdleClient | Role::DismissedClient) => bail!("a reply to no request"),
        }
        let read = match self.ring[socket].framer.skippable() {
            0 => self.read,
            _ if self.ring[socket].tls.is_some() => self.read,
            length => Read::Discard(length),
        };
        Ok(self.ring.read(socket, read)?)
    }

    fn send_reply(&mut self, socket: SocketId, piece: usize, now: Instant) -> Result<()> {
        let reply = &self.traffic.reply;
        self.ring.send(socket, reply.pieces[piece].clone())?;
        if piece + 1 < reply.pieces.len() {
            let due = now + reply.pause;
            self.paused.push_back(PausedReply { due, socket, piece: piece + 1 });
        }
        Ok(())
    }

    fn ended(&mut self, socket: SocketId) -> Result<()> {
        match self.ring[socket].role {
            Role::Function => self.paused.retain(|reply| reply.socket != socket),
            Role::DismissedClient => self.in_flight -= 1,
            Role::IdleClient => bail!("an idle connection was closed"),
            Role::WaitingClient { .. } => bail!("a connection was closed before its reply ended"),
        }
        Ok(self.ring.close(socket)?)
    }
}
