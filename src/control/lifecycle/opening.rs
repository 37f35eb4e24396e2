//! From the first config to the first connection.

use std::cell::RefCell;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;
use tracing::{field, info};

use crate::control::admin::{Admin, Exposure};
use crate::control::files::{self, Reload, Snapshot};
use crate::control::gateway::Gateway;
use crate::control::handover::Predecessor;
use crate::control::leases::Replication;
use crate::control::outbox::Outstanding;
use crate::control::stage::Stage;
use crate::control::systemd;
use crate::link::{Handover, LeaseOrder, Order};

const LOADING_CHECK_GAP: Duration = Duration::from_millis(10);

/// The task that is finished once a predecessor holds nothing any more.
pub type Outliving = Rc<RefCell<Option<JoinHandle<()>>>>;

/// What is used up on the way to serving.
pub struct Opening {
    pub admin: Rc<Admin>,
    pub admin_address: Option<SocketAddr>,
    pub admin_listener: Option<TcpListener>,
    pub public: TcpListener,
    pub replication: Option<Replication>,
    pub snapshot: Option<Snapshot>,
    /// SIGHUP, and where the configs go.
    pub reloads: Option<(Signal, mpsc::Sender<Reload>)>,
    /// From the extension.
    pub on_loaded: Option<oneshot::Receiver<()>>,
    pub predecessor: Option<Predecessor>,
    pub borrowed: mpsc::UnboundedSender<Vec<Outstanding>>,
    pub outliving: Outliving,
    /// The leases have kept their deadlines.
    pub has_deadlines: bool,
}

impl Opening {
    /// A predecessor serves meanwhile, so an extension loads before anything is asked of it.
    /// Returns false if the extension has ended instead.
    pub async fn prepare(&mut self, gateway: &mut Gateway) -> io::Result<bool> {
        if self.predecessor.is_none() {
            // With one, it answers on the same socket, and `/readyz` must not fail by turns.
            if let Some(listener) = self.admin_listener.take() {
                self.admin.clone().spawn(listener, Exposure::Everything)?;
            }
        } else if let Some(loaded) = self.on_loaded.take() {
            if gateway.work_until(loaded).await?.is_err() {
                return Ok(false);
            }
            while gateway.is_router_loading.get() {
                gateway.work_until(sleep(LOADING_CHECK_GAP)).await?;
            }
        }
        Ok(true)
    }

    pub async fn load(&mut self, gateway: &mut Gateway) -> io::Result<()> {
        let (config, origin) = self.snapshot.take().map(Snapshot::into_parts).unzip();
        let replica = self.replication.as_ref().map(|it| (it, self.admin.collectors.clone()));
        self.has_deadlines = gateway.load(config, self.predecessor.as_mut(), replica).await?;
        if let Some((origin, (hangup, reloads))) = origin.flatten().zip(self.reloads.take()) {
            spawn_local(files::follow(origin, hangup, reloads));
        }
        Ok(())
    }

    /// Begins to accept, once the extension has loaded. Returns only to tell of a failure.
    pub async fn listen<T>(mut self) -> io::Result<T> {
        if let Some(loaded) = self.on_loaded.take()
            && loaded.await.is_err()
        {
            return std::future::pending().await;
        }
        let (admin, workers) = (&self.admin, &self.admin.workers);
        if !self.has_deadlines {
            workers.tell(|| Order::Lease(LeaseOrder::Reprieve));
        }
        workers.tell(|| Order::Handover(Handover::None));
        workers.tell(|| Order::Lease(LeaseOrder::Begin));
        workers.mailboxes()[0].send(Order::Listen(self.public));
        let peer = self.replication.map(|replication| {
            workers.mailboxes()[0].send(Order::ListenPeer(replication.listener));
            field::display(replication.peer)
        });
        let outlive = self.predecessor.map(|it| it.outlive(workers.clone(), self.borrowed));
        self.outliving.replace(outlive.map(spawn_local));
        workers.ask(Order::Confirm).await;
        admin.stage.set(Stage::Serving);
        if let Some(listener) = self.admin_listener {
            admin.clone().spawn(listener, Exposure::Everything)?;
        }
        info!(
            listen = %admin.about.listen,
            admin = self.admin_address.map(field::display),
            peer,
            workers = workers.mailboxes().len(),
            io = admin.about.driver,
            "listening"
        );
        systemd::notify("READY=1");
        std::future::pending().await
    }
}
