//! Instances from Fission's executor: the shell around [`Broker`](crate::fission::grants::Broker).

mod client;
mod dns;
mod provider;
mod slices;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};

use crate::fission::endpoints::{Slice, SliceName};
use crate::fission::executor_api::CallError;
use crate::fission::grants::{CallId, Counters, Outcome, is_broker_loan};
use crate::fission::settings::ExecutorSettings;
use crate::link::{ExecutorReport, Reporter, Workers};
use crate::model::{Function, FunctionName, InstanceId};
use provider::Provider;

/// An executor that does not answer holds up the exit for this long.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// The way to the provider's task, which lasts as long as the runtime.
#[derive(Clone)]
pub struct Executor {
    events: mpsc::UnboundedSender<Event>,
    counters: watch::Receiver<Counters>,
}

/// Their number is bounded by that of the functions, slices, connections and calls.
enum Event {
    Put(Arc<Function>),
    Remove(FunctionName),
    Report(FunctionName, ExecutorReport),
    Returned(InstanceId),
    StartIndexing,
    Slice(SliceName, Option<Slice>),
    Answered(CallId, Outcome),
    /// The shared loans that were in use since the last survey.
    Surveyed(Vec<InstanceId>),
    Tapped(Result<(), CallError>),
    Untapped(Result<(), CallError>),
    /// Answer once the workers have been sent all that earlier events led to.
    Confirm(oneshot::Sender<()>),
    Flush(oneshot::Sender<()>),
}

impl Executor {
    pub fn start(settings: &ExecutorSettings, workers: Workers, reporter: Reporter) -> Self {
        let (events, inbox) = mpsc::unbounded_channel();
        let (publisher, counters) = watch::channel(Counters::default());
        let provider = Provider::new(settings, workers, reporter, events.clone(), publisher);
        tokio::spawn(provider.run(inbox));
        Self { events, counters }
    }

    /// Whether this instance's loan is one of ours.
    pub fn lends(instance: InstanceId) -> bool {
        is_broker_loan(instance)
    }

    /// To be called after the workers were sent the same change. A function of another provider
    /// counts as removed.
    pub fn put(&self, function: Arc<Function>) {
        self.send(Event::Put(function));
    }

    pub fn remove(&self, function: FunctionName) {
        self.send(Event::Remove(function));
    }

    pub fn report(&self, function: FunctionName, report: ExecutorReport) {
        self.send(Event::Report(function, report));
    }

    pub fn returned(&self, instance: InstanceId) {
        self.send(Event::Returned(instance));
    }

    pub fn counters(&self) -> Counters {
        *self.counters.borrow()
    }

    /// After the drain: sends the last taps, and gives back every slot.
    pub async fn flush(&self) {
        if tokio::time::timeout(FLUSH_TIMEOUT, self.ask(Event::Flush)).await.is_err() {
            tracing::warn!("the executor did not answer in time; it may count some pods as busy");
        }
    }

    async fn ask(&self, question: fn(oneshot::Sender<()>) -> Event) {
        let (reply, answer) = oneshot::channel();
        self.send(question(reply));
        _ = answer.await;
    }

    fn send(&self, event: Event) {
        // The task ends only with the runtime.
        _ = self.events.send(event);
    }
}
