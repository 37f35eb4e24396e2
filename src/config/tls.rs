//! The `tls` section.

use super::problem::{Problem, Problems};
use super::scalars::FilePath;
use super::section::{Field, section};
use super::sources::Sources;
use crate::certificates::{self, Identity};
use crate::model::Tls;

section! {
    pub(super) struct IdentityKeys {
        /// A PEM file with the certificate, and then its chain.
        "cert" => cert: FilePath,
        /// A PEM file with its private key. Default: the same file.
        "key" => key: FilePath,
    }
}

pub(super) fn lower(
    section: Field<Vec<IdentityKeys>>,
    sources: &mut Sources,
    problems: &mut Problems,
) -> Option<Tls> {
    let listed = section.value.as_ref()?;
    let no_cert = || {
        section.problem(
            "`tls` names no certificate",
            "write `tls: {cert: fullchain.pem, key: privkey.pem}`",
        )
    };
    if listed.is_empty() {
        problems.add(no_cert());
    }
    let mut identity = |keys: &IdentityKeys| {
        let chain = sources.file(&keys.cert, &keys.cert.value.as_ref().ok_or_else(no_cert)?.0)?;
        let key = keys
            .key
            .value
            .as_ref()
            .map_or(Ok(chain.clone()), |name| sources.file(&keys.key, &name.0))?;
        Identity::from_pem(chain.expose(), key.expose()).map_err(|fault| {
            keys.cert
                .problem(fault.to_string(), "give the PEM files of one certificate and its key")
        })
    };
    let identities = listed.iter().filter_map(|keys| problems.check(identity(keys))).collect();
    let unusable = |error| -> Problem {
        section.problem(format!("cannot set up TLS: {error}"), "check the certificates")
    };
    problems.check(certificates::serve(identities).map_err(unusable))
}
