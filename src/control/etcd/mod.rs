//! What every user of etcd needs: calls, paged lists, a [`Session`], a [`Fence`] and watches.
//!
//! All calls go to one member until one fails, and then to the next on a new connection.
//! etcd-client's own balancer is not used, because it keeps sending a share of the calls to a
//! member that has gone silent. Nothing here adds the key prefix unasked: see [`Etcd::key`].

mod fence;
mod pages;
mod session;
mod watch;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tracing::{info, warn};

pub use etcd_client::KeyValue;
pub use fence::{Fence, Operation};
pub use pages::Pages;
pub use session::Session;
pub use watch::{Change, Seen};

use crate::model::{EtcdAccess, EtcdTls};

/// A call that takes longer fails, and the next goes to another member.
pub const CALL_LIMIT: Duration = Duration::from_secs(5);
/// How long to wait before a failed call is made again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The largest answer that is taken. A list that meets it goes on with smaller pages.
const MAX_ANSWER_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum EtcdError {
    /// A write may have been applied all the same, or may still be.
    #[error("etcd at {endpoint} failed: {cause}")]
    Failed { endpoint: String, cause: String },
    #[error("cannot read {}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: std::io::Error },
    #[error("etcd has compacted the revision that was being read")]
    Compacted,
    /// Final: the session has expired, or the fence's key is no longer ours.
    #[error("this replica has lost its place in etcd")]
    Lost,
}

/// Clones share one connection.
#[derive(Clone)]
pub struct Etcd(Rc<Shared>);

struct Shared {
    access: EtcdAccess,
    member: RefCell<Rc<Member>>,
    is_failing: Cell<bool>,
    watches: RefCell<Vec<Weak<watch::Freshness>>>,
}

/// One connection to one member.
#[derive(Default)]
struct Member {
    index: usize,
    client: OnceCell<Client>,
}

impl Etcd {
    /// Connects at the first call.
    pub fn new(access: EtcdAccess) -> Self {
        Self(Rc::new(Shared {
            access,
            member: RefCell::default(),
            is_failing: Cell::new(false),
            watches: RefCell::default(),
        }))
    }

    /// `path` after the key prefix.
    pub fn key(&self, path: &str) -> String {
        format!("{}{path}", self.0.access.prefix)
    }

    /// A linearizable read.
    pub async fn get(&self, key: &str) -> Result<Option<KeyValue>, EtcdError> {
        let mut found = self.call(async |etcd| etcd.get(key, None).await).await?;
        Ok(found.take_kvs().pop())
    }

    /// Makes one attempt, for at most [`CALL_LIMIT`]. An outage is logged here, once.
    pub async fn call<T>(
        &self,
        call: impl AsyncFnOnce(&mut Client) -> Result<T, etcd_client::Error>,
    ) -> Result<T, EtcdError> {
        self.call_within(CALL_LIMIT, call).await
    }

    pub async fn call_within<T>(
        &self,
        limit: Duration,
        call: impl AsyncFnOnce(&mut Client) -> Result<T, etcd_client::Error>,
    ) -> Result<T, EtcdError> {
        self.call_member(&self.member(), limit, call).await
    }

    /// Tries each endpoint once. For commands, and calls that can be repeated.
    pub async fn on_any_member<T>(
        &self,
        mut attempt: impl AsyncFnMut() -> Result<T, EtcdError>,
    ) -> Result<T, EtcdError> {
        for _ in 1..self.0.access.endpoints.len() {
            match attempt().await {
                Err(EtcdError::Failed { .. }) => {}
                outcome => return outcome,
            }
        }
        attempt().await
    }

    fn member(&self) -> Rc<Member> {
        self.0.member.borrow().clone()
    }

    async fn call_member<T>(
        &self,
        member: &Member,
        limit: Duration,
        call: impl AsyncFnOnce(&mut Client) -> Result<T, etcd_client::Error>,
    ) -> Result<T, EtcdError> {
        let attempt = async {
            let client = member.client.get_or_try_init(|| self.connect(member));
            let outcome = call(&mut client.await?.clone()).await;
            outcome.map_err(|error| self.explain(member, &error))
        };
        let outcome = timeout(limit, attempt).await;
        let outcome = outcome.unwrap_or_else(|_| Err(self.leave(member, "no answer in time")));
        if outcome.is_ok() && self.0.is_failing.replace(false) {
            info!(endpoint = self.endpoint(member), "etcd answers again");
        }
        outcome
    }

    async fn connect(&self, member: &Member) -> Result<Client, EtcdError> {
        // A member that is cut off from the others then refuses calls and ends its watches.
        let mut options = ConnectOptions::new().with_require_leader(true);
        let endpoint = self.endpoint(member);
        let implied_tls = endpoint.starts_with("https://").then(EtcdTls::default);
        if let Some(files) = self.0.access.tls.clone().or(implied_tls) {
            let tls = read_tls(&files).await;
            options = options.with_tls(tls.inspect_err(|error| self.report(error))?);
        }
        if let Some((user, password)) = &self.0.access.login {
            let password = String::from_utf8_lossy(password.expose());
            options = options.with_user(user, password);
            options = options.with_auto_token_refresh(true);
        }
        let client = Client::connect([endpoint], Some(options)).await;
        client.map_err(|error| self.explain(member, &error))
    }

    fn endpoint(&self, member: &Member) -> &str {
        &self.0.access.endpoints[member.index]
    }

    fn explain(&self, member: &Member, error: &etcd_client::Error) -> EtcdError {
        use etcd_client::Error::{GRpcStatus, LeaseKeepAliveError, TransportError};
        let (said, cause): (&str, Option<&dyn std::error::Error>) = match error {
            GRpcStatus(status) => (status.message(), std::error::Error::source(status)),
            LeaseKeepAliveError(said) => (said, None),
            TransportError(cause) => ("", Some(cause)),
            other => ("", Some(other)),
        };
        // etcd tells these apart by their text alone, as its Go client does.
        if said.ends_with("lease not found") {
            return EtcdError::Lost;
        }
        if said.ends_with("has been compacted") {
            return EtcdError::Compacted;
        }
        match std::iter::successors(cause, |cause| cause.source()).last() {
            Some(root) => self.leave(member, &root.to_string()),
            None => self.leave(member, said),
        }
    }

    /// Turns to the next member, unless another failed call has done so already.
    fn leave(&self, member: &Member, cause: &str) -> EtcdError {
        if std::ptr::eq(member, &*self.member()) {
            self.0.member.replace(Rc::new(Member {
                index: (member.index + 1) % self.0.access.endpoints.len(),
                client: OnceCell::new(),
            }));
        }
        let error = EtcdError::Failed {
            endpoint: self.endpoint(member).to_owned(),
            cause: cause.to_owned(),
        };
        self.report(&error);
        error
    }

    fn report(&self, error: &EtcdError) {
        if !self.0.is_failing.replace(true) {
            warn!("{error}");
        }
    }
}

async fn read_tls(files: &EtcdTls) -> Result<TlsOptions, EtcdError> {
    let read = async |file: &Path| {
        let unreadable = |cause| EtcdError::Unreadable { file: file.to_owned(), cause };
        tokio::fs::read(file).await.map_err(unreadable)
    };
    let mut tls = match &files.authority {
        Some(file) => TlsOptions::new().ca_certificate(Certificate::from_pem(read(file).await?)),
        None => TlsOptions::new().with_native_roots(),
    };
    if let Some((certificate, key)) = &files.identity {
        let (certificate, key) = (read(certificate).await?, read(key).await?);
        tls = tls.identity(Identity::from_pem(certificate, key));
    }
    Ok(tls)
}
