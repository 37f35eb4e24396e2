//! Loopback addresses and sockets.

use std::{
    fmt,
    io::{self, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use anyhow::{Result, ensure};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::framing::{Framer, Message};

pub const BACKLOG: i32 = 4096;
/// A contender that takes longer to start or to answer has failed.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Written as fngate and nginx write it: `127.0.0.1:80` or `unix:/path`.
#[derive(Clone)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self::Tcp((Ipv4Addr::LOCALHOST, port).into())
    }

    pub fn connect(&self) -> io::Result<OwnedFd> {
        match self {
            Self::Tcp(address) => {
                let stream = TcpStream::connect(address)?;
                stream.set_nodelay(true)?;
                Ok(stream.into())
            }
            Self::Unix(path) => Ok(UnixStream::connect(path)?.into()),
        }
    }

    pub fn listen(&self) -> io::Result<OwnedFd> {
        let address = match self {
            Self::Tcp(address) => SockAddr::from(*address),
            Self::Unix(path) => SockAddr::unix(path)?,
        };
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        if address.domain() != Domain::UNIX {
            // Accepted sockets inherit it.
            socket.set_tcp_nodelay(true)?;
        }
        socket.bind(&address)?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(out),
            Self::Unix(path) => write!(out, "unix:{}", path.display()),
        }
    }
}

impl FromStr for Address {
    type Err = std::net::AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("unix:") {
            Some(path) => Ok(Self::Unix(path.into())),
            None => text.parse().map(Self::Tcp),
        }
    }
}

/// `N` different loopback addresses that are free just now.
pub fn free_addresses<const N: usize>() -> io::Result<[SocketAddr; N]> {
    let mut addresses = [SocketAddr::from((Ipv4Addr::LOCALHOST, 0)); N];
    let mut held = Vec::new();
    for address in &mut addresses {
        let listener = TcpListener::bind(*address)?;
        *address = listener.local_addr()?;
        held.push(listener);
    }
    Ok(addresses)
}

/// One blocking `GET` on a new connection.
pub fn get(address: SocketAddr, path: &str) -> Result<Message> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes())?;
    stream.set_read_timeout(Some(PATIENCE))?;
    read_message(&mut stream)
}

pub fn read_message(stream: &mut impl Read) -> Result<Message> {
    let mut framer = Framer::default();
    let mut buffer = [0; 4096];
    loop {
        let length = stream.read(&mut buffer)?;
        ensure!(length > 0, "the connection closed before a whole message came");
        if let Some(message) = framer.feed(&buffer[..length])? {
            return Ok(message);
        }
    }
}
