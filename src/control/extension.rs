//! How a further source or provider joins the gateway. It runs as a task on the control thread.

use std::io;
use std::net::TcpListener;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::admin::{Admin, Exposure, MakeCollector};
use super::catalog::Edit;
use super::observe::Observers;
use crate::link::{ExecutorReport, Order, Reporter, Workers};
use crate::model::{Function, FunctionName, InstanceId};

/// Its future should end soon after [`Notice::Drained`]. If it fails, the gateway shuts down.
pub type Extension = Box<dyn FnOnce(Attachment) -> Pin<Box<dyn Future<Output = io::Result<()>>>>>;

pub struct Attachment {
    pub workers: Workers,
    pub reporter: Reporter,
    pub source: Source,
    pub notices: mpsc::UnboundedReceiver<Notice>,
    pub metrics: Metrics,
    pub observers: Rc<Observers>,
    /// The public listener is served, and `/readyz` succeeds, once this is used.
    pub loaded: oneshot::Sender<()>,
}

/// A notice about a function is read after the workers have been sent the same change.
#[derive(Debug)]
pub enum Notice {
    /// From any source, with any provider.
    PutFunction(Arc<Function>),
    RemoveFunction(FunctionName),
    Executor(FunctionName, ExecutorReport),
    /// From any provider.
    Returned(InstanceId),
    Draining,
    /// No request is in flight any more.
    Drained,
}

pub(super) type Batch = (Vec<Edit>, oneshot::Sender<()>);

/// The way into the catalog.
#[derive(Clone)]
pub struct Source {
    pub(super) batches: mpsc::Sender<Batch>,
    pub(super) workers: Workers,
}

impl Source {
    /// Returns when every worker has applied the edits, which no request sees in part.
    pub async fn submit(&self, edits: Vec<Edit>) {
        let (sender, sent) = oneshot::channel();
        // Both fail only when the gateway has shut down.
        let _ = self.batches.send((edits, sender)).await;
        let _ = sent.await;
        self.workers.ask(Order::Confirm).await;
    }
}

#[derive(Clone)]
pub struct Metrics(pub(super) Rc<Admin>);

impl Metrics {
    /// `make` is called at each scrape. The names of its metrics get no prefix.
    pub fn add_collector(&self, make: MakeCollector) {
        self.0.collectors.borrow_mut().push(make);
    }

    /// Serves `/metrics` and nothing else, to anyone. The listener must be non-blocking.
    pub fn serve_on(&self, listener: TcpListener) -> io::Result<()> {
        self.0.clone().spawn(listener, Exposure::MetricsOnly)
    }
}
