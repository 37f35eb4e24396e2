//! Routes and functions from a Fission cluster, and what the router writes back to it.
//!
//! Each watch is a task that edits the `mirror`. One task sends what has changed to the workers.
//! Only then do `status` and `doors` write to the cluster, at their own pace. While the API server
//! is away, the mirror stays as it was, and so traffic goes on.

pub mod api;
mod doors;
mod list;
mod mirror;
mod queue;
mod status;
pub mod watch;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use kube::Client;
use tokio::sync::{Mutex, Notify, watch as latest};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

pub use api::clients;
pub use list::ListReader;
pub use mirror::{Counts, Scopes};

use super::{Edit, Source};
use crate::fission::conditions::Verdict;
use crate::fission::exposure::{Door, Wishes};
use crate::fission::lowering::Changes;
use crate::fission::objects::Key;
use crate::fission::settings::{CallSettings, ClusterSettings};
use mirror::Mirror;
use queue::{Pace, Queue};
use watch::{Seen, Watch};

/// A router that cannot list its objects for this long after its start gives up.
const START_LIMIT: Duration = Duration::from_secs(30);
/// How often the router looks whether what it wrote to the cluster still stands.
const RESYNC: Duration = Duration::from_secs(60);

pub struct Cluster {
    /// For lists and watches.
    pub reader: Client,
    writer: Client,
    settings: ClusterSettings,
    source: Source,
    mirror: RefCell<Mirror>,
    changed: Notify,
    /// Held while verdicts are ahead of the workers, so that none is written too early.
    applying: Mutex<()>,
    scopes: latest::Sender<Scopes>,
    wishes: RefCell<Wishes>,
    exposure_failures: RefCell<BTreeMap<Key, String>>,
    statuses: Queue<Key>,
    doors: Queue<(Door, Box<str>)>,
    pace: Pace,
}

impl Cluster {
    pub async fn connect(
        kubeconfig: Option<&Path>,
        settings: ClusterSettings,
        calls: CallSettings,
        source: Source,
    ) -> io::Result<Rc<Self>> {
        let (reader, writer) = clients(kubeconfig).await.map_err(|error| {
            io::Error::other(format!("cannot find a cluster; set KUBECONFIG: {error}"))
        })?;
        let mirror = Mirror::new(&settings, calls);
        Ok(Rc::new(Self {
            reader,
            writer,
            source,
            scopes: latest::Sender::new(mirror.scopes()),
            mirror: RefCell::new(mirror),
            changed: Notify::new(),
            applying: Mutex::new(()),
            wishes: RefCell::new(Wishes::new(settings.clone())),
            exposure_failures: RefCell::default(),
            statuses: Queue::default(),
            doors: Queue::default(),
            pace: Pace::new(settings.writes_per_second, settings.write_burst),
            settings,
        }))
    }

    /// Returns once every route of the cluster serves, and keeps following it.
    pub async fn load(self: &Rc<Self>) -> io::Result<()> {
        for (feed, requests) in self.mirror.borrow().requests().enumerate() {
            let watch = Watch::new(self.reader.clone(), requests, None);
            spawn_local(self.clone().follow(feed, watch));
        }
        let deadline = Instant::now() + START_LIMIT;
        while !self.mirror.borrow().is_loaded() {
            if let Some(obstacle) = self.mirror.borrow().obstacle()
                && Instant::now() >= deadline
            {
                return Err(io::Error::other(obstacle));
            }
            _ = timeout(Duration::from_secs(1), self.changed.notified()).await;
        }
        self.apply().await;
        self.mirror.borrow_mut().lowering.shrink();
        // The first resync and the first sweep find all of this, and with fewer calls.
        self.statuses.clear();
        self.doors.clear();
        let Counts { public, internal, .. } = self.counts();
        info!(triggers = public, functions = internal, "cluster loaded");

        let cluster = self.clone();
        spawn_local(async move {
            loop {
                cluster.changed.notified().await;
                cluster.apply().await;
            }
        });
        Ok(())
    }

    /// Starts writing conditions, Ingresses and HTTPRoutes.
    pub fn write_back(self: &Rc<Self>) {
        status::start(self);
        doors::start(self);
    }

    /// Where the EndpointSlices of the served functions are.
    pub fn scopes(&self) -> latest::Receiver<Scopes> {
        self.scopes.subscribe()
    }

    /// The same without the tenants.
    pub fn configured_scopes(&self) -> Scopes {
        self.mirror.borrow().scopes_of(&self.settings.namespaces)
    }

    pub fn counts(&self) -> Counts {
        self.mirror.borrow().counts()
    }

    async fn follow(self: Rc<Self>, feed: usize, mut watch: Watch) {
        loop {
            let seen = watch.next().await;
            let is_absent = matches!(&seen, Seen::Failed(error)
                if self.mirror.borrow().means_none(feed, error));
            self.mirror.borrow_mut().hear(feed, seen);
            self.changed.notify_one();
            if is_absent {
                // The cluster may be upgraded under the router.
                sleep(RESYNC).await;
            }
        }
    }

    async fn apply(&self) {
        let _applying = self.applying.lock().await;
        let Changes { functions, removed_routes, routes, removed_functions, judged, exposures } =
            self.mirror.borrow_mut().lowering.flush();
        let edits: Vec<_> = functions
            .into_iter()
            .map(Edit::PutFunction)
            .chain(removed_routes.into_iter().map(Edit::RemoveRoute))
            .chain(routes.into_iter().map(Edit::PutRoute))
            .chain(removed_functions.into_iter().map(Edit::RemoveFunction))
            .collect();
        judged.iter().for_each(|key| self.log_verdict(key));
        if !edits.is_empty() {
            self.source.submit(edits).await;
        }
        let scopes = self.mirror.borrow().scopes();
        self.scopes.send_if_modified(|known| std::mem::replace(known, scopes) != *known);
        judged.into_iter().for_each(|key| self.statuses.push(key));
        for (trigger, exposure) in exposures {
            doors::wish(self, &trigger, exposure);
        }
    }

    fn log_verdict(&self, trigger: &Key) {
        let mirror = self.mirror.borrow();
        let verdict = mirror.lowering.standing(trigger).map(|it| it.verdict);
        if let Some(verdict) = verdict.filter(|verdict| **verdict != Verdict::Admitted) {
            let (reason, cause) = (verdict.reason().name(), verdict.message());
            warn!(%trigger, reason, cause, "trigger not admitted");
        }
    }
}
