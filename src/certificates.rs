//! Reads certificates and their keys, and picks one for each client by the name that it asks for.

use std::sync::Arc;

use foldhash::HashMap;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::Ticketer;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::model::Tls;

#[derive(Debug, thiserror::Error)]
pub enum BadIdentity {
    #[error("`cert` holds no PEM certificate that can be read")]
    NoCertificate,
    #[error("`key` holds no PEM private key without a passphrase")]
    NoKey,
    #[error("`key` does not belong to the first certificate in `cert`")]
    Mismatch,
    #[error("the key or the certificate cannot be used: {0}")]
    Unusable(rustls::Error),
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is already here for kube")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A certificate chain with its key.
#[derive(Debug)]
pub struct Identity {
    certified: Arc<CertifiedKey>,
    names: Vec<String>,
}

impl Identity {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, BadIdentity> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
        let chain = chain.map_err(|_| BadIdentity::NoCertificate)?;
        let leaf = chain.first().and_then(|leaf| webpki::EndEntityCert::try_from(leaf).ok());
        let names = leaf
            .ok_or(BadIdentity::NoCertificate)?
            .valid_dns_names()
            .map(str::to_ascii_lowercase)
            .collect();
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| BadIdentity::NoKey)?;
        match CertifiedKey::from_der(chain, key, &provider()) {
            Ok(certified) => Ok(Self { certified: certified.into(), names }),
            Err(rustls::Error::InconsistentKeys(_)) => Err(BadIdentity::Mismatch),
            Err(error) => Err(BadIdentity::Unusable(error)),
        }
    }
}

/// TLS 1.2 and 1.3 with these identities. The first is for clients that name none of them.
pub fn serve(identities: Vec<Identity>) -> Result<Tls, rustls::Error> {
    let certificates = identities.iter().flat_map(|it| it.certified.cert.clone()).collect();
    let mut choice = ByName { names: HashMap::default(), fallback: None };
    for Identity { certified, names } in identities {
        for name in names {
            choice.names.entry(name).or_default().push(certified.clone());
        }
        choice.fallback.get_or_insert(certified);
    }
    let mut server = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(choice));
    server.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
    // With tickets, a session resumes on any worker and costs the gateway no memory.
    server.ticketer = Ticketer::new()?;
    Ok(Tls { server: server.into(), certificates })
}

#[derive(Debug)]
struct ByName {
    /// Several for one name, such as one with an RSA key and one with an elliptic one.
    names: HashMap<String, Vec<Arc<CertifiedKey>>>,
    fallback: Option<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        let wildcard = name.find('.').map(|dot| format!("*{}", &name[dot..])).unwrap_or_default();
        let mut fitting =
            [name, &wildcard].into_iter().filter_map(|name| self.names.get(name)).flatten();
        let usable = fitting.find(|it| it.key.choose_scheme(hello.signature_schemes()).is_some());
        usable.or(self.fallback.as_ref()).cloned()
    }
}
