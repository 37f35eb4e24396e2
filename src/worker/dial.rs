//! Opens a connection to an instance.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::sockopt;
use socket2::{SockAddr, Type};

use crate::model::Address;
use crate::sys::reactor::{Socket, sleep};

const LONGEST_BACKLOG_PAUSE: Duration = Duration::from_millis(50);

pub async fn dial(address: &Address, keepalive: Option<Duration>) -> io::Result<Socket> {
    let target = match address {
        Address::Tcp(address) => SockAddr::from(*address),
        Address::Unix(path) => SockAddr::unix(path)?,
    };
    let socket = socket2::Socket::new(target.domain(), Type::STREAM.nonblocking(), None)?;
    if let Address::Tcp(address) = address {
        socket.set_tcp_nodelay(true)?;
        skip_pacing_on_loopback(&socket, *address);
        keepalive.inspect(|&idle| keep_alive(&socket, idle));
    }
    let mut pause = Duration::from_millis(1);
    loop {
        match socket.connect(&target) {
            Ok(()) => return Socket::new(socket),
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => break,
            // A Unix socket's backlog is full. The kernel has no way to wait for room.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_BACKLOG_PAUSE);
            }
            Err(error) => return Err(error),
        }
    }
    let socket = Socket::new(socket)?;
    socket.writable().await;
    sockopt::socket_error(&socket)??;
    Ok(socket)
}

/// Whether the fault is this machine's, and not the instance's.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}

/// Makes TCP find out when a silent peer has vanished.
pub fn keep_alive(socket: impl AsFd, idle: Duration) {
    let _ = sockopt::set_tcp_keepidle(&socket, idle);
    let _ = sockopt::set_tcp_keepintvl(&socket, idle / 4);
    let _ = sockopt::set_socket_keepalive(&socket, true);
}

/// Loopback has no congestion to control, and a host's default such as BBR costs time per packet.
pub fn skip_pacing_on_loopback(socket: impl AsFd, address: SocketAddr) {
    if address.ip().is_loopback() {
        let _ = sockopt::set_tcp_congestion(socket, "reno");
    }
}
