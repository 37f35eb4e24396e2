//! What every user of etcd needs: calls, paged lists, a [`Session`], a [`Fence`] and watches.
//!
//! All calls go to one member until one fails, and then to the next on a new connection.
//! etcd-client's own balancer is not used, because it keeps sending a share of the calls to a
//! member that has gone silent. Nothing here adds the key prefix unasked: see [`Etcd::key`].

mod error;
mod fence;
mod freshness;
mod pages;
mod session;
mod watch;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use etcd_client::{
    Certificate, Client, ConnectOptions, Identity, KvClient, ResponseHeader, TlsOptions,
};
use prometheus_client::collector::Collector;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tracing::{info, warn};

pub use error::{EtcdError, Refusal};
pub use etcd_client::KeyValue;
pub use fence::{Fence, Operation};
pub use pages::Pages;
pub use session::Session;
pub use watch::{Change, Seen};

use crate::link;
use crate::model::{EtcdAccess, EtcdTls, Tick};
use error::words_of;
use freshness::Watches;

/// A call that takes longer fails, and the next goes to another member.
pub const CALL_LIMIT: Duration = Duration::from_secs(5);
/// Other calls succeed between refusals, so these have no end to report. One is logged this often.
const REFUSAL_GAP: Duration = Duration::from_secs(30);
/// The largest answer that is taken. A list that meets it goes on with smaller pages.
const MAX_ANSWER_BYTES: usize = 256 << 20;

/// Clones share one connection.
#[derive(Clone)]
pub struct Etcd(Rc<Shared>);

struct Shared {
    access: EtcdAccess,
    member: RefCell<Rc<Member>>,
    is_failing: Cell<bool>,
    quiet_until: Cell<Tick>,
    watches: Watches,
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
            quiet_until: Cell::new(Tick::ZERO),
            watches: Watches::default(),
        }))
    }

    /// `path` after the key prefix.
    pub fn key(&self, path: &str) -> String {
        format!("{}{path}", self.0.access.prefix)
    }

    /// A linearizable read.
    pub async fn get(&self, key: &str) -> Result<Option<KeyValue>, EtcdError> {
        let get = async |etcd: &mut Client| reader(etcd).get(key, None).await;
        Ok(self.call(get).await?.take_kvs().pop())
    }

    /// The metric `fngate_etcd_watch_staleness_seconds`, as of now.
    pub fn staleness(&self) -> Box<dyn Collector> {
        self.0.watches.staleness()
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
            outcome.map_err(|error| self.explain(member, words_of(&error)))
        };
        let late = |_| Err(self.explain(member, "no answer in time".to_owned()));
        let outcome = timeout(limit, attempt).await.unwrap_or_else(late);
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
        let connect = async |options| {
            Client::connect([endpoint], Some(options)).await.map_err(|error| words_of(&error))
        };
        if let Some((user, password)) = &self.0.access.login {
            let password = String::from_utf8_lossy(password.expose());
            let login = options.clone().with_user(user, password).with_auto_token_refresh(true);
            match connect(login).await {
                // etcd's Go client goes on too, so that a login can be set before it is demanded.
                Err(words) if words.ends_with("authentication is not enabled") => {}
                outcome => return outcome.map_err(|words| self.explain(member, words)),
            }
        }
        connect(options).await.map_err(|words| self.explain(member, words))
    }

    fn endpoint(&self, member: &Member) -> &str {
        &self.0.access.endpoints[member.index]
    }

    /// Makes an error of what `member` said or did, and draws the consequences for later calls.
    fn explain(&self, member: &Member, words: String) -> EtcdError {
        let error = EtcdError::from_words(self.endpoint(member), words);
        match error {
            EtcdError::Failed { .. } => {
                self.reconnect(member, (member.index + 1) % self.0.access.endpoints.len());
                self.report(&error);
            }
            EtcdError::Refused { kind, .. } if link::now() >= self.0.quiet_until.get() => {
                self.0.quiet_until.set(link::now() + REFUSAL_GAP);
                warn!("{error}");
                if kind == Refusal::Access {
                    // A new login, or a renewed certificate, may be all that it takes.
                    self.reconnect(member, member.index);
                }
            }
            _ => {}
        }
        error
    }

    /// Unless another failed call has given up on `member` already.
    fn reconnect(&self, member: &Member, index: usize) {
        if std::ptr::eq(member, &*self.member()) {
            self.0.member.replace(Rc::new(Member { index, client: OnceCell::new() }));
        }
    }

    fn report(&self, error: &EtcdError) {
        if !self.0.is_failing.replace(true) {
            warn!("{error}");
        }
    }
}

/// etcd-client takes answers of only 4 MiB by default, and etcd can be set to hold larger values.
fn reader(etcd: &Client) -> KvClient {
    etcd.kv_client().max_decoding_message_size(MAX_ANSWER_BYTES)
}

fn revision_in(header: Option<&ResponseHeader>) -> i64 {
    header.map_or(0, ResponseHeader::revision)
}

async fn read_tls(files: &EtcdTls) -> Result<TlsOptions, EtcdError> {
    let read = async |file: &Path| {
        let unreadable = |cause| EtcdError::Unreadable { file: file.to_owned(), cause };
        super::read_file(file).await.map_err(unreadable)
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
