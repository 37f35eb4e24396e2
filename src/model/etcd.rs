//! How to reach an etcd.

use std::path::PathBuf;

use super::Secret;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EtcdAccess {
    /// Not empty. Each has passed [`EtcdAccess::check_endpoint`].
    pub endpoints: Vec<String>,
    /// Goes before every key of ours.
    pub prefix: String,
    /// With it, an endpoint without a scheme uses TLS too.
    pub tls: Option<EtcdTls>,
    pub login: Option<(String, Secret)>,
}

/// PEM files. They are read for each new connection, so they can be rotated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EtcdTls {
    /// Without it, the system's roots are trusted.
    pub authority: Option<PathBuf>,
    /// Our certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl EtcdAccess {
    /// What a build without the `etcd` feature says to whoever asks for etcd.
    pub const NOT_BUILT: &str = "this build has no etcd support; with protoc installed, get one \
        that has by running `cargo install --locked --features etcd --path .` in the source folder";

    pub fn check_endpoint(text: &str) -> Result<(), &'static str> {
        let is_plain = |url: &http::Uri| {
            matches!(url.scheme_str(), None | Some("http" | "https"))
                && url.port().is_some()
                && matches!(url.path(), "" | "/")
                && !text.contains(['@', '?'])
        };
        let url = text.parse().ok().filter(is_plain);
        url.map(drop).ok_or("write it as HOST:PORT, http://HOST:PORT or https://HOST:PORT")
    }
}
