//! What the `yuanrong` section sets.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::Uri;

use crate::model::{EtcdAccess, Secret};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub listen: SocketAddr,
    /// The host by which other replicas reach `listen`.
    pub advertise: Option<String>,
    /// With none, the listener is open.
    pub keys: Vec<Secret>,
    pub etcd: EtcdAccess,
    pub frontend: Uri,
    pub frontend_token_file: Option<PathBuf>,
    pub ttl: Duration,
    pub max_leases: usize,
    pub is_bypassed: bool,
    pub has_health_listener: bool,
    /// `None` without `enableVPCManage`.
    pub pat: Option<PatSettings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PatSettings {
    /// How long after a hand-out no pod of that Pat is marked idle.
    pub grace: Duration,
    /// How long a Pat stays without pods before it is deleted.
    pub delete_after: Duration,
}
