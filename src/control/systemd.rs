//! What a `Type=notify` unit expects to hear.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

pub const SOCKET_VARIABLE: &str = "NOTIFY_SOCKET";

/// Does nothing outside systemd.
pub fn notify(state: &str) {
    let Some(name) = std::env::var_os(SOCKET_VARIABLE) else {
        return;
    };
    let attempt = || {
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&name)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.send_to_addr(state.as_bytes(), &address)
    };
    if let Err(cause) = attempt() {
        tracing::warn!("cannot tell systemd {state}: {cause}");
    }
}
