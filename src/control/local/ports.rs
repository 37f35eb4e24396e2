//! The loopback ports that instances hold. One is free again only when its instance is gone.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::readiness;
use crate::model::Address;

/// A container's port can stay open for a moment after its `stop` command has returned.
const LINGER: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(5);

#[derive(Clone, Default)]
pub struct Ports(Rc<RefCell<HashSet<u16>>>);

#[must_use]
pub struct Port {
    number: u16,
    ports: Ports,
}

impl Ports {
    pub fn claim(&self, number: u16) -> Option<Port> {
        let fresh = self.0.borrow_mut().insert(number);
        fresh.then(|| Port {
            number,
            ports: self.clone(),
        })
    }

    pub fn claim_any(&self) -> io::Result<Port> {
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
            io::Error::other(format!(
                "port {number} is in use by {by}; stop it, or change `port`"
            ))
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
