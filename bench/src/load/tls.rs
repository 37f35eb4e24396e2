//! The client's side of TLS, as bytes in and bytes out.

use std::{
    io::{ErrorKind, Read, Write},
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, LazyLock},
};

use anyhow::Result;
use bytes::Bytes;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, pem::PemObject},
};

const HOST: &str = "api.example.com";

/// A PEM file's text: a new self-signed P-256 certificate and its key.
static IDENTITY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN={HOST} \
         -addext subjectAltName=DNS:{HOST} -addext basicConstraints=CA:FALSE"
    );
    let openssl =
        Command::new("openssl").args(arguments.split_whitespace()).stderr(Stdio::null()).output();
    openssl.expect("the TLS rows need openssl").stdout
});

/// It offers one cipher suite, so that every contender does the same work.
static CLIENT: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&IDENTITY).flatten());
    #[expect(deprecated, reason = "the key exchange is not what is measured")]
    let provider = CryptoProvider {
        cipher_suites: vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256],
        ..ring::default_provider()
    };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13]);
    builder
        .expect("the suite is of TLS 1.3")
        .with_root_certificates(roots)
        .with_no_client_auth()
        .into()
});

/// Writes the certificate and its key into `folder`, and returns the file.
pub fn write_identity(folder: &std::path::Path) -> PathBuf {
    let file = folder.join("identity.pem");
    std::fs::write(&file, &*IDENTITY).expect("a folder of our own");
    file
}

pub struct Session(ClientConnection);

impl Session {
    pub fn new() -> Result<Self> {
        let mut connection = ClientConnection::new(CLIENT.clone(), HOST.try_into()?)?;
        connection.set_buffer_limit(None);
        Ok(Self(connection))
    }

    /// Returns the records that can be sent now, those of the handshake included.
    pub fn encrypt(&mut self, plain: &[u8]) -> Result<Bytes> {
        self.0.writer().write_all(plain)?;
        let mut records = Vec::new();
        while self.0.wants_write() {
            self.0.write_tls(&mut records)?;
        }
        Ok(records.into())
    }

    pub fn decrypt(&mut self, mut records: &[u8]) -> Result<Bytes> {
        let mut plain = Vec::new();
        while !records.is_empty() {
            self.0.read_tls(&mut records)?;
            self.0.process_new_packets()?;
            match self.0.reader().read_to_end(&mut plain) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                _ => {}
            }
        }
        Ok(plain.into())
    }
}
