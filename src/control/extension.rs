//! How a further source or provider joins the gateway. It runs as a task on the control thread.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::admin::Admin;
use super::catalog::Edit;
use super::metrics::Metrics;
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
    pub(super) admin: Rc<Admin>,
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

pub(super) fn no_extension() -> Extension {
    Box::new(|attachment| {
        let _ = attachment.loaded.send(());
        Box::pin(std::future::ready(Ok(())))
    })
}
