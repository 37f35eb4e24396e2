//! Listening sockets.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::handover;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// The kernel takes a killed process's io_uring apart after its exit, and until then its ports stay
/// bound. A supervisor can start the next gateway sooner than that.
const TAKEN_PORT_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; choose another address with {flag}")]
pub struct BindError {
    address: SocketAddr,
    flag: &'static str,
    cause: io::Error,
}

/// Binds a non-blocking listener, or takes a predecessor's. `flag` is the one that set the address.
/// It may block for [`TAKEN_PORT_PATIENCE`], so it is for the start only.
pub fn bind(address: SocketAddr, flag: &'static str) -> Result<TcpListener, BindError> {
    let attempt = || -> io::Result<TcpListener> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // Not SO_REUSEPORT, which would let a second gateway silently take half the connections.
        socket.set_reuse_address(true)?;
        if address.is_ipv6() && address.ip().is_unspecified() {
            socket.set_only_v6(false)?;
        }
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    };
    let deadline = Instant::now() + TAKEN_PORT_PATIENCE;
    let bind_anew = || loop {
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                std::thread::sleep(RETRY_PAUSE);
            }
            outcome => break outcome,
        }
    };
    let name = format!("{flag} {address}");
    let listener = handover::inherited_listener(&name).map_or_else(bind_anew, Ok);
    let offer = |listener| handover::offer_listener(name, &listener).map(|()| listener);
    listener.and_then(offer).map_err(|cause| BindError { address, flag, cause })
}
