//! The control thread: all that is slow, and all that happens once for every worker.
//!
//! Sources (`files`) put functions and routes into the `catalog`. Each function's provider
//! (`local`, `fixed`) lends instances. Both reach the workers through the `outbox`. `gateway` is
//! the loop that joins them, and `lifecycle` starts and ends it. Nothing here blocks: that goes to
//! `off_thread`.

mod admin;
mod blocking;
mod caller;
mod catalog;
mod client;
#[cfg(feature = "etcd")]
pub mod etcd;
mod executor;
mod extension;
mod failures;
mod files;
mod fixed;
mod gateway;
mod handover;
mod incidents;
pub mod kubernetes;
mod leases;
mod lifecycle;
mod listener;
mod local;
mod metrics;
mod observe;
pub mod otlp;
mod outbox;
mod panics;
mod pidfd;
mod records;
mod router;
mod router_metrics;
mod server;
mod stage;
mod state;
mod store_file;
mod systemd;
mod untouched;
mod view;
mod visits;
#[cfg(feature = "etcd")]
pub mod yuanrong;

pub use admin::{AdminClient, AdminError, AdminToken, LogLine, LogPage};
pub use caller::Caller;
pub use catalog::{Edit, Holdings};
pub use extension::{Attachment, Extension, Notice, Source};
pub use files::Snapshot;
pub use handover::inherit;
pub use leases::Replication;
pub use lifecycle::{Setup, run};
pub use listener::{BindError, bind};
pub use metrics::Metrics;
pub use observe::{AccessFormat, AccessLog, Observation};
pub use records::Retention;
pub use router::RouterSetup;
pub use state::{StateDir, StateError};
pub use view::LeaseView;

use crate::link;
use crate::model::Tick;
use blocking::off_thread;
#[cfg(feature = "etcd")]
use blocking::read_file;

/// The outer errors of an HTTP client only name its layers.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Without a deadline, never returns.
async fn sleep_until(deadline: Option<Tick>) {
    match deadline {
        Some(deadline) => tokio::time::sleep(deadline.since(link::now())).await,
        None => std::future::pending().await,
    }
}
