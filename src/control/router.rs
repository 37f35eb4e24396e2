//! The Fission router as an extension of the gateway: its listeners, its readiness and its parts.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tracing::{error, field, info, warn};

use super::admin::Exposure;
use super::executor::Executor;
use super::kubernetes::Cluster;
use super::router_metrics::RouterScrape;
use super::{AccessLog, Attachment, Edit, Extension, Notice, Source, off_thread};
use crate::fission::settings::{Credentials, Settings};
use crate::link::{ExecutorReport, Order, PeerOrder, Workers};
use crate::model::{Cause, Failure, Login, Readiness, Refusal, Router};

/// How often the feature config is read.
const FEATURE_POLL: Duration = Duration::from_secs(1);

pub struct RouterSetup {
    pub settings: Settings,
    /// With a cluster: the kubeconfig file, if one was named.
    pub cluster: Option<Option<PathBuf>>,
    pub has_executor: bool,
    /// The gateway's own settings then come from there.
    pub has_config_file: bool,
    pub feature_config: Option<PathBuf>,
    pub internal: Option<TcpListener>,
    pub metrics: Option<TcpListener>,
}

impl RouterSetup {
    /// Fails if the feature config is wrong, since serving without its login would be unsafe.
    pub fn into_extension(mut self) -> io::Result<Extension> {
        if let Some(path) = &self.feature_config {
            let login = read_login(path, &self.settings.credentials);
            self.settings.router.login = login.map_err(io::Error::other)?;
        }
        Ok(Box::new(|attachment| Box::pin(self.run(attachment))))
    }

    async fn run(self, attachment: Attachment) -> io::Result<()> {
        let (settings, workers) = (self.settings, attachment.workers);
        settings.warnings.iter().for_each(|it| warn!("{it}"));
        let dialect = Rc::new(Dialect {
            router: RefCell::new(settings.router.clone()),
            source: attachment.source.clone(),
            feature_failures: Cell::new(0),
        });
        let cluster = match &self.cluster {
            Some(kubeconfig) => {
                let (cluster, source) = (settings.cluster.clone(), attachment.source.clone());
                dialect.router.borrow_mut().readiness = Readiness::LoadingRoutes;
                Some(
                    Cluster::connect(kubeconfig.as_deref(), cluster, settings.calls, source)
                        .await?,
                )
            }
            None => None,
        };
        if !self.has_config_file {
            let own = Edit::Settings(settings.gateway.clone());
            attachment.source.submit(vec![own]).await;
        }
        dialect.edit(|_| {}).await;
        if let Some(path) = self.feature_config {
            spawn_local(dialect.clone().follow_features(path, settings.credentials.clone()));
        }
        let executor = self
            .has_executor
            .then(|| Executor::start(&settings.executor, workers.clone(), attachment.reporter));
        if settings.access_log {
            attachment.observers.log_access(AccessLog::fission());
        }

        let parts = (cluster.clone(), executor.clone(), dialect.clone());
        let asked = settings.executor.clone();
        attachment.metrics.add_collector(Box::new(move |stats| {
            let (cluster, executor, dialect) = &parts;
            Box::new(RouterScrape {
                calls: RouterScrape::merge(stats),
                cluster: cluster.as_ref().map(|it| it.counts()),
                executor: executor.as_ref().map(Executor::counters),
                wants_slices: asked.slices,
                endpoint_lb: asked.endpoint_lb,
                feature_failures: dialect.feature_failures.get(),
            })
        }));
        let address = |it: &Option<TcpListener>| it.as_ref()?.local_addr().ok().map(field::display);
        let (internal, metrics) = (address(&self.internal), address(&self.metrics));
        info!(internal, metrics, "serving as a Fission router");
        if let Some(listener) = self.metrics {
            attachment.admin.spawn(listener, Exposure::MetricsOnly)?;
        }
        if let Some(listener) = self.internal {
            workers.mailboxes()[0].send(Order::ListenInternal(listener));
        }
        // At once, so that probes are told why the router is not ready.
        _ = attachment.loaded.send(());

        let load = async {
            if let Some(cluster) = &cluster {
                let slices = executor.as_ref().filter(|_| settings.executor.slices);
                dialect.load(cluster, slices).await?;
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            failure = load => failure,
            () = pass_on(attachment.notices, executor.as_ref(), &workers) => Ok(()),
        };
        if let Some(executor) = executor {
            executor.flush().await;
        }
        outcome
    }
}

/// The router's settings as the workers have them.
struct Dialect {
    router: RefCell<Router>,
    source: Source,
    feature_failures: Cell<u64>,
}

impl Dialect {
    async fn edit(&self, edit: impl FnOnce(&mut Router)) {
        edit(&mut self.router.borrow_mut());
        let router = Arc::new(self.router.borrow().clone());
        self.source.submit(vec![Edit::Router(Some(router))]).await;
    }

    async fn load(&self, cluster: &Rc<Cluster>, slices: Option<&Executor>) -> io::Result<()> {
        cluster.load().await?;
        if let Some(executor) = slices {
            self.edit(|it| it.readiness = Readiness::LoadingEndpoints).await;
            let (required, all) = (cluster.configured_scopes(), cluster.scopes());
            executor.follow_slices(cluster.reader.clone(), required, all).await;
        }
        self.edit(|it| it.readiness = Readiness::Ready).await;
        info!("ready");
        cluster.write_back();
        Ok(())
    }

    /// A change counts once it has been read twice, because a half-written file can look like one
    /// that turns the login off.
    async fn follow_features(self: Rc<Self>, path: PathBuf, credentials: Credentials) {
        let mut applied = Ok(self.router.borrow().login.clone());
        let mut last = applied.clone();
        loop {
            sleep(FEATURE_POLL).await;
            let (path, credentials) = (path.clone(), credentials.clone());
            let read = off_thread(move || read_login(&path, &credentials)).await;
            if std::mem::replace(&mut last, read) != last || last == applied {
                continue;
            }
            applied = last.clone();
            match last.clone() {
                Ok(login) => {
                    let auth = login.is_some();
                    self.edit(|router| router.login = login).await;
                    info!(auth, "feature config applied");
                }
                Err(problem) => {
                    self.feature_failures.update(|count| count + 1);
                    error!("{problem}; the one before stays");
                }
            }
        }
    }
}

/// A missing file turns nothing on.
fn read_login(path: &Path, credentials: &Credentials) -> Result<Option<Login>, String> {
    let login = match crate::config::read_file(path) {
        Ok(file) => credentials.login(&file).map_err(|error| error.to_string()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.to_string()),
    };
    login.map_err(|cause| format!("cannot use the feature config {}: {cause}", path.display()))
}

/// Returns when the drain has ended.
async fn pass_on(
    mut notices: UnboundedReceiver<Notice>,
    executor: Option<&Executor>,
    workers: &Workers,
) {
    while let Some(notice) = notices.recv().await {
        match (notice, executor) {
            (Notice::Drained, _) => return,
            (Notice::PutFunction(function), Some(executor)) => executor.put(function),
            (Notice::RemoveFunction(name), Some(executor)) => executor.remove(name),
            (Notice::Executor(name, report), Some(executor)) => executor.report(name, report),
            (Notice::Returned(id), Some(executor)) if Executor::lends(id) => executor.returned(id),
            (Notice::Executor(name, ExecutorReport::Lookup { ticket, .. }), None) => {
                let text =
                    format!("nothing runs {name}: add it to fngate.yaml, or give --executor");
                warn!("{text}");
                let refusal = Refusal {
                    failure: Failure::ExecutorFailed,
                    cause: Some(Arc::new(Cause { status: None, text })),
                };
                let answer = PeerOrder::Admit(ticket, Err(refusal));
                workers.mailboxes()[ticket.worker].send(Order::Peer(answer));
            }
            _ => {}
        }
    }
}
