//! The loopback ports that instances hold. One is free again only when its instance is gone.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::rc::Rc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::time::{Instant, sleep};

use super::readiness;
use crate::model::Address;

/// A container's port can stay open for a moment after its `stop` command has returned.
const LINGER: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(5);
/// Above those that Linux hands out. One of those could go to another program while an instance is
/// starting, and that program would pass for the instance.
const UNASSIGNED: RangeInclusive<u16> = 61_000..=u16::MAX;
const TRIES: usize = 64;

#[derive(Clone, Default)]
pub struct Ports(Rc<RefCell<HashSet<u16>>>);

#[must_use]
pub struct Port {
    number: u16,
    ports: Ports,
    /// Keeps other gateways from choosing the same number.
    notice: Option<UnixDatagram>,
}

impl Ports {
    pub fn claim(&self, number: u16) -> Option<Port> {
        let fresh = self.0.borrow_mut().insert(number);
        fresh.then(|| Port { number, ports: self.clone(), notice: None })
    }

    pub fn claim_any(&self) -> io::Result<Port> {
        let mut numbers = (0..TRIES).map(|_| fastrand::u16(UNASSIGNED));
        match numbers.find_map(|number| self.claim_if_unused(number)) {
            Some(port) => Ok(port),
            None => self.claim_assigned(),
        }
    }

    fn claim_if_unused(&self, number: u16) -> Option<Port> {
        let mut port = self.claim(number)?;
        let name = net::SocketAddr::from_abstract_name(format!("fngate-port-{number}")).ok()?;
        port.notice = Some(UnixDatagram::bind_addr(&name).ok()?);
        // Without `SO_REUSEADDR`, since the instance may not set it either.
        let trial = Socket::new(Domain::IPV4, Type::STREAM, None).ok()?;
        let everywhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, number));
        trial.bind(&everywhere.into()).ok().map(|()| port)
    }

    fn claim_assigned(&self) -> io::Result<Port> {
        // The kernel may offer one that an instance has been given and has not yet bound.
        let mut rejected = Vec::new();
        loop {
            let offer = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            match self.claim(offer.local_addr()?.port()) {
                Some(port) => return Ok(port),
                None => rejected.push(offer),
            }
        }
    }

    /// Waits for an instance that still has the port. Fails if something else listens there, which
    /// would otherwise pass for the new instance.
    pub async fn claim_fixed(&self, number: u16, deadline: Instant) -> io::Result<Port> {
        let in_use = |by| {
            io::Error::other(format!("port {number} is in use by {by}; stop it, or change `port`"))
        };
        let port = loop {
            match self.claim(number) {
                Some(port) => break port,
                None if Instant::now() >= deadline => return Err(in_use("another function")),
                None => sleep(RETRY).await,
            }
        };
        let patience = Instant::now() + LINGER;
        while !readiness::is_refused(&port.address()).await {
            if Instant::now() >= patience {
                return Err(in_use("another program"));
            }
            sleep(RETRY).await;
        }
        Ok(port)
    }
}

impl Port {
    pub fn address(&self) -> Address {
        Address::Tcp(SocketAddr::from((Ipv4Addr::LOCALHOST, self.number)))
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.ports.0.borrow_mut().remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_not_bound_yet_goes_to_nobody_else() {
        let (ours, theirs) = (Ports::default(), Ports::default());
        let port = ours.claim_any().unwrap();
        assert!(UNASSIGNED.contains(&port.number));
        assert!(theirs.claim_if_unused(port.number).is_none());
    }
}
