//! Takes the place of openYuanrong's faas manager. All of it runs on the control thread.
//!
//! The `election` makes one replica the `owner`, which loads the leases from the `store`, follows
//! the frontend's `events` and tends the `pats`. Every replica's `listener` takes calls, and
//! `dispatch` brings them to the owner.

mod context;
mod dispatch;
mod election;
mod events;
mod listener;
mod metrics;
mod migration;
mod owner;
mod pats;
mod role;
mod store;
mod tallies;
mod vpc;

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

pub use migration::{Export, export};

use super::extension::no_extension;
use super::{Attachment, Extension, Metrics, Notice};
use crate::yuanrong::Settings;
use context::Context;
use dispatch::Dispatch;
use election::Election;
use listener::Routes;
use role::Role;

/// For the calls in flight at shutdown. Short, because no standby takes over meanwhile.
const DRAIN_LIMIT: Duration = Duration::from_secs(3);
const READINESS_GAP: Duration = Duration::from_millis(25);

/// What the command line has opened.
pub struct Setup {
    pub settings: Settings,
    pub listener: TcpListener,
    pub health: Option<TcpListener>,
    /// `$POD_IP`
    pub pod: Option<IpAddr>,
}

impl Setup {
    /// Runs beside `other`. The gateway is ready once both are.
    pub fn beside(self, other: Option<Extension>) -> Extension {
        Box::new(|mut attachment: Attachment| {
            let (pass_on, notices) = mpsc::unbounded_channel();
            let (other_loaded, on_other_loaded) = oneshot::channel();
            let mut notices = std::mem::replace(&mut attachment.notices, notices);
            let loaded = std::mem::replace(&mut attachment.loaded, other_loaded);
            let metrics = attachment.metrics.clone();
            let other = other.unwrap_or_else(no_extension)(attachment);
            let ready = async {
                if on_other_loaded.await.is_ok() {
                    let _ = loaded.send(());
                }
            };
            let (stop, on_stop) = oneshot::channel();
            spawn_local(async move {
                let mut stop = Some(stop);
                while let Some(notice) = notices.recv().await {
                    stop.take_if(|_| matches!(notice, Notice::Draining));
                    let _ = pass_on.send(notice);
                }
            });
            let own = self.run(metrics, ready, on_stop);
            Box::pin(async { tokio::try_join!(other, own).map(drop) })
        })
    }

    /// Awaits `ready` once calls can succeed, and serves until the sender of `on_stop` is dropped.
    async fn run(
        self,
        metrics: Metrics,
        ready: impl Future<Output = ()> + 'static,
        on_stop: oneshot::Receiver<()>,
    ) -> io::Result<()> {
        let listen = self.listener.local_addr()?;
        let advertised = self.advertised(listen);
        if self.settings.keys.is_empty() && !listen.ip().is_loopback() {
            warn!(%listen, "whoever reaches `yuanrong.listen` can kill any job; consider `keys`");
        }
        let context = Rc::new(Context::new(self.settings).await);
        let (role, roles) = watch::channel(Role::Unknown);
        let dispatch = Rc::new(Dispatch::new(context.clone(), roles.clone()));
        let stop = watch::Sender::new(());
        let serve = |on, routes| listener::spawn(on, dispatch.clone(), routes, stop.subscribe());
        serve(self.listener, Routes::All)?;
        if let Some(health) = self.health {
            serve(health, Routes::HealthOnly)?;
        }
        metrics::register(&metrics, &context, roles);
        info!(address = %listen, advertised, "serving openYuanrong's protocols");
        spawn_local(async move {
            while !dispatch.is_healthy().await {
                sleep(READINESS_GAP).await;
            }
            ready.await;
        });
        let mut election = Election::new(context, advertised, role);
        let drained = async {
            let _ = on_stop.await;
            stop.send_replace(());
            let _ = timeout(DRAIN_LIMIT, stop.closed()).await;
        };
        tokio::select! {
            never = election.run() => never,
            () = drained => {}
        }
        election.resign().await;
        Ok(())
    }

    /// Where other replicas call this one.
    fn advertised(&self, listen: SocketAddr) -> String {
        let port = listen.port();
        match (&self.settings.advertise, self.pod) {
            (Some(host), _) => format!("{host}:{port}"),
            _ if !listen.ip().is_unspecified() => listen.to_string(),
            (None, Some(ip)) => SocketAddr::from((ip, port)).to_string(),
            (None, None) => {
                let host = rustix::system::uname();
                format!("{}:{port}", host.nodename().to_string_lossy())
            }
        }
    }
}
