//! What the public listener needs to speak TLS.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;

#[derive(Clone, Debug)]
pub struct Tls {
    pub server: Arc<ServerConfig>,
    /// All that it presents. A key cannot change without its certificate, so these tell two apart.
    pub certificates: Vec<CertificateDer<'static>>,
}

impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        self.certificates == other.certificates
    }
}
