//! Certificates for servers that demand one of their clients.

use super::Sandbox;

impl Sandbox {
    /// Writes `NAME.crt` and `NAME.key` for `ca`, and for a `server` and a `client` at 127.0.0.1.
    pub fn issue_certificates(&self) {
        let issued = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
                      -addext subjectAltName=IP:127.0.0.1";
        for (name, more) in [("ca", ""), ("server", issued), ("client", issued)] {
            let words = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
                 -keyout {name}.key -out {name}.crt {more}"
            );
            let mut openssl = self.command("openssl");
            openssl.current_dir(self.path(""));
            let made = openssl.args(words.split_whitespace()).output().unwrap();
            assert!(made.status.success(), "{made:?}");
        }
    }
}
