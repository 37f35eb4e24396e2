//! Settings of the whole gateway that can change while it runs.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use super::{LeaseSettings, Tls};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Peers whose forwarding headers and request ids are believed.
    pub trusted_proxies: Vec<IpNet>,
    /// How long a client's connection is kept between requests.
    pub client_idle: Duration,
    /// How long a request's head may take to arrive.
    pub head_timeout: Duration,
    /// With this, the public listener speaks TLS.
    pub tls: Option<Arc<Tls>>,
    /// `None` turns the lease API off.
    pub leases: Option<LeaseSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            trusted_proxies: Vec::new(),
            // Longer than load balancers keep theirs, so that they close first.
            client_idle: Duration::from_secs(16 * 60),
            head_timeout: Duration::from_secs(10),
            tls: None,
            leases: None,
        }
    }
}

impl Settings {
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|net| net.contains(&peer))
    }
}
