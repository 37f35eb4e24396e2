//! The provider of local processes: the shell around [`Scaler`].
//!
//! Each instance has a task of its own ([`life`]). This passes what they and the workers report to
//! the scaler, and carries out what it decides.

mod child;
mod chores;
mod command;
mod family;
mod life;
mod output;
mod ports;
mod readiness;
mod reaper;
mod record;
mod usage;

use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use rustix::process::Pid;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::outbox::Outbox;
use super::state::StateDir;
use super::view::{Fault, InstanceState, InstanceView, ProcessCounts, RestartReply, Trouble};
use super::{off_thread, sleep_until};
use crate::admission::Slots;
use crate::link::{self, Change};
use crate::model::{Address, Failure, FunctionName, InstanceId, Seat};
use crate::scaling::{Action, Event, Phase, Recall, Scaler, Spec};
use child::{Child, Host};
use life::{Command, Life, News};
use output::Output;
pub use record::Leftover;

/// What has become of the instance of a [`Seat`].
#[derive(Clone, Copy, Debug)]
pub enum Fate {
    StartFailed(Failure),
    Lost,
    Gone,
}

struct Definition {
    spec: Arc<Spec>,
    counts: ProcessCounts,
    trouble: Option<Trouble>,
    restarts: Vec<RestartReply>,
}

/// This side of an instance's task.
struct Handle {
    function: FunctionName,
    commands: mpsc::UnboundedSender<Command>,
    /// The same for all its loans, so that the limit holds when it is lent again while it drains.
    slots: Option<Arc<Slots>>,
    pid: Option<Pid>,
    address: Option<Address>,
    output: Option<Output>,
    fault: Option<Fault>,
}

pub struct Local {
    /// `None` without a state folder.
    host: Option<Rc<Host>>,
    scaler: Scaler,
    functions: HashMap<FunctionName, Definition>,
    instances: HashMap<InstanceId, Handle>,
    news: mpsc::UnboundedReceiver<(InstanceId, News)>,
    news_sender: mpsc::UnboundedSender<(InstanceId, News)>,
    questions: JoinSet<Vec<(FunctionName, Event)>>,
    fates: Vec<(FunctionName, Fate)>,
}

impl Local {
    pub fn new(state: Option<StateDir>) -> io::Result<Self> {
        let (news_sender, news) = mpsc::unbounded_channel();
        Ok(Self {
            host: state.map(Host::new).transpose()?,
            scaler: Scaler::default(),
            functions: HashMap::new(),
            instances: HashMap::new(),
            news,
            news_sender,
            questions: JoinSet::new(),
            fates: Vec::new(),
        })
    }

    pub fn define(&mut self, function: &FunctionName, spec: Spec) {
        let spec = Arc::new(spec);
        let definition = self.functions.entry(function.clone()).or_insert_with(|| Definition {
            spec: spec.clone(),
            counts: ProcessCounts::default(),
            trouble: None,
            restarts: Vec::new(),
        });
        definition.spec = spec.clone();
        self.handle(function, Event::Defined(spec));
    }

    pub fn remove(&mut self, function: &FunctionName) {
        if self.functions.remove(function).is_some() {
            self.handle(function, Event::Removed);
        }
    }

    /// Removes the function, and stops its instances under any request in flight.
    pub fn end(&mut self, function: &FunctionName) {
        self.functions.remove(function);
        self.handle(function, Event::Ended);
        if self.scaler.instances(function).next().is_none() {
            self.fates.push((function.clone(), Fate::Gone));
        }
    }

    /// Whether each instance is in a record, for a successor to find.
    pub fn is_recorded(&self) -> bool {
        self.instances.values().all(|it| it.address.is_some())
    }

    pub fn take_fates(&mut self) -> Vec<(FunctionName, Fate)> {
        std::mem::take(&mut self.fates)
    }

    pub fn state(&self) -> Option<&StateDir> {
        self.host.as_ref().map(|host| &host.state)
    }

    pub async fn find_leftovers(&self) -> io::Result<Vec<Leftover>> {
        let Some(folder) = self.state().map(StateDir::records) else {
            return Ok(Vec::new());
        };
        off_thread(move || record::read_leftovers(&folder)).await
    }

    /// Adopts or stops all that an earlier gateway left. Call it once the functions are defined,
    /// and before the first [`act`](Self::act).
    pub fn take_over(&mut self, mut leftovers: Vec<Leftover>, outbox: &mut Outbox) {
        let Some(host) = self.host.clone() else {
            return;
        };
        leftovers.sort_by_key(|it| it.process.start_time);
        for leftover in leftovers {
            let retired = leftover.retired;
            let child = Child::inherit(host.clone(), leftover);
            let (function, group) = (child.record.function.clone(), child.record.group.clone());
            let pid = child.pid().map(|pid| pid.as_raw_pid());
            let spec = self.spec(&function).cloned();
            let instance = outbox.ids.issue();
            let borrowed = outbox.borrow(&function, &child.record.address, instance);
            // With `stop`, `run` may have exited and left a server that the predecessor vouches for.
            let runs = pid.is_some() || (borrowed && child.record.launch.stop.is_some());
            let spec = spec.filter(|spec| runs && !retired && child.record.runs_like(spec));
            let wanted = spec.is_some();
            let verb = if wanted { "adopting" } else { "stopping" };
            info!(%function, pid, "{verb} an instance that an earlier gateway left");

            let mut life = self.enrol(&function, instance, spec.as_deref());
            life.is_ready = borrowed;
            let start = spec.map(|spec| (Instant::now(), spec.process.start_timeout));
            spawn_local(life.run(child, start));
            self.handle(&function, Event::Found { instance, wanted, borrowed, group });
        }
    }

    pub fn handle(&mut self, function: &FunctionName, event: Event) {
        let fate = match event {
            Event::StartFailed(_, failure) => Some(Fate::StartFailed(failure)),
            Event::Broke(_) | Event::Found { wanted: false, .. } => Some(Fate::Lost),
            Event::Gone(_) => Some(Fate::Gone),
            _ => None,
        };
        if let Some(fate) = fate.filter(|_| Seat::parse(function).is_some()) {
            self.fates.push((function.clone(), fate));
        }
        self.scaler.handle(function, event, link::now());
    }

    pub fn check(&self, instance: InstanceId) {
        self.command(instance, Command::Check);
    }

    /// `reply` is dropped if the function is removed meanwhile.
    pub fn restart(&mut self, function: &FunctionName, reply: RestartReply) {
        if let Some(definition) = self.functions.get_mut(function) {
            definition.restarts.push(reply);
            self.handle(function, Event::Restart);
        }
    }

    pub async fn stop_all(&mut self, outbox: &mut Outbox) {
        self.scaler.shut_down();
        self.act(outbox);
        while !self.instances.is_empty() {
            self.fates.clear();
            self.wait().await;
            self.act(outbox);
        }
    }

    /// Returns when there may be something to [`act`](Self::act) on. Safe to cancel.
    pub async fn wait(&mut self) {
        if !self.fates.is_empty() {
            return;
        }
        tokio::select! {
            Some((instance, news)) = self.news.recv() => self.hear(instance, news),
            Some(answers) = self.questions.join_next() => {
                for (function, event) in answers.into_iter().flatten() {
                    self.handle(&function, event);
                }
            }
            () = sleep_until(self.scaler.next_deadline()) => {}
        }
    }

    pub fn act(&mut self, outbox: &mut Outbox) {
        let mut surveyed = Vec::new();
        for (function, action) in self.scaler.poll(link::now(), &mut outbox.ids) {
            match action {
                Action::Start(instance, spec) => {
                    self.count(&function, |counts| counts.starts += 1);
                    let life = self.enrol(&function, instance, Some(&spec));
                    spawn_local(life.start(self.host.clone(), spec));
                }
                Action::Lend(instance) => {
                    if let Some(Handle { address: Some(address), slots, .. }) =
                        self.instances.get(&instance)
                    {
                        outbox.lend(function, instance, address.clone(), slots.clone());
                    }
                }
                Action::Recall(instance, why) => {
                    info!(%function, instance = instance.0, reason = reason(why), "instance draining");
                    if !why.is_revocable() {
                        self.command(instance, Command::Retire);
                    }
                    outbox.push(Change::RemoveInstance(function, instance));
                }
                Action::Stop(instance) => {
                    let grace = self.spec(&function).map(|spec| spec.process.stop_grace);
                    self.command(instance, Command::Stop(grace));
                }
                Action::Survey(instance) => surveyed.push((function, instance)),
                Action::AwaitBacklog => {
                    let workers = outbox.workers().clone();
                    self.questions.spawn_local(async move {
                        usage::await_backlog(&workers, &function).await;
                        vec![(function, Event::BacklogServed)]
                    });
                }
                Action::StartBegan => outbox.push(Change::StartBegan(function)),
                Action::StartEnded => outbox.push(Change::StartEnded(function)),
                Action::FailWaiters(failure) => outbox.push(Change::FailWaiters(function, failure)),
                Action::Replaced(outcome) => self.report_replacement(&function, outcome),
            }
        }
        // The tasks run only after the caller has flushed the outbox, so their questions follow
        // these changes.
        if !surveyed.is_empty() {
            let workers = outbox.workers().clone();
            self.questions.spawn_local(async move { usage::survey(&workers, surveyed).await });
        }
    }

    pub fn counts(&self, function: &str) -> Option<ProcessCounts> {
        self.functions.get(function).map(|it| it.counts)
    }

    pub fn trouble(&self, function: &str) -> Option<Trouble> {
        self.functions.get(function)?.trouble.clone()
    }

    pub fn instances(&self, function: &str) -> impl Iterator<Item = InstanceView> {
        self.scaler.instances(function).filter_map(|(id, phase)| {
            let handle = self.instances.get(&id)?;
            Some(InstanceView {
                lease: Seat::parse(&handle.function).map(|seat| seat.lease.to_string()),
                id,
                state: match phase {
                    Phase::Starting | Phase::Ready => InstanceState::Starting,
                    Phase::Serving => InstanceState::Ready,
                    Phase::Draining(_) => InstanceState::Draining,
                    Phase::Stopping => InstanceState::Stopping,
                },
                address: handle.address.as_ref().map(Address::to_string),
                pid: handle.pid.map(|pid| pid.as_raw_pid()),
                log: handle.output.as_ref().map(|it| it.path().display().to_string()),
            })
        })
    }

    fn hear(&mut self, instance: InstanceId, news: News) {
        let Some(handle) = self.instances.get_mut(&instance) else {
            return;
        };
        let (function, pid) = (handle.function.clone(), handle.pid.map(|it| it.as_raw_pid()));
        if let Some(Definition { trouble, .. }) = self.functions.get_mut(&function) {
            match &news {
                News::StartFailed(_, fault) | News::Broke(fault) => {
                    *trouble = Some(Trouble { last_fault: fault.cause.clone(), failing: true });
                }
                News::Ready => trouble.iter_mut().for_each(|it| it.failing = false),
                _ => {}
            }
        }
        let event = match news {
            News::Running(pid, address, output) => {
                (handle.pid, handle.address, handle.output) = (pid, Some(address), Some(output));
                return;
            }
            News::Ready => Event::Ready(instance),
            News::StartFailed(failure, fault) => {
                error!(%function, pid, cause = fault.cause, output = fault.output, "start failed");
                handle.fault = Some(fault);
                self.count(&function, |counts| counts.start_failures += 1);
                Event::StartFailed(instance, failure)
            }
            News::Broke(fault) => {
                warn!(%function, pid, cause = fault.cause, output = fault.output, "instance lost");
                handle.fault = Some(fault);
                self.count(&function, |counts| counts.crashes += 1);
                Event::Broke(instance)
            }
            News::Gone => {
                if pid.is_some() {
                    info!(%function, instance = instance.0, pid, "instance stopped");
                }
                self.instances.remove(&instance);
                Event::Gone(instance)
            }
        };
        self.handle(&function, event);
    }

    fn report_replacement(&mut self, function: &FunctionName, outcome: Result<(), InstanceId>) {
        let outcome = outcome.map_err(|failed| {
            let fault = self.instances.get(&failed).and_then(|it| it.fault.clone());
            fault.unwrap_or_default()
        });
        match outcome {
            Ok(()) => info!(%function, "instances replaced"),
            Err(_) => warn!(%function, "replacement failed; instances that still serve are kept"),
        }
        if let Some(definition) = self.functions.get_mut(function) {
            for reply in definition.restarts.drain(..) {
                let _ = reply.send(outcome.clone());
            }
        }
    }

    fn enrol(
        &mut self,
        function: &FunctionName,
        instance: InstanceId,
        spec: Option<&Spec>,
    ) -> Life {
        let (sender, commands) = mpsc::unbounded_channel();
        let concurrency = spec.and_then(|spec| spec.concurrency);
        let handle = Handle {
            function: function.clone(),
            commands: sender,
            slots: concurrency.map(|limit| Arc::new(Slots::new(limit))),
            pid: None,
            address: None,
            output: None,
            fault: None,
        };
        self.instances.insert(instance, handle);
        Life {
            function: function.clone(),
            instance,
            is_ready: false,
            commands,
            news: self.news_sender.clone(),
        }
    }

    fn command(&self, instance: InstanceId, command: Command) {
        if let Some(handle) = self.instances.get(&instance) {
            // Its task no longer listens once it is stopping.
            let _ = handle.commands.send(command);
        }
    }

    fn spec(&self, function: &str) -> Option<&Arc<Spec>> {
        self.functions.get(function).map(|it| &it.spec)
    }

    fn count(&mut self, function: &str, add: impl FnOnce(&mut ProcessCounts)) {
        if let Some(definition) = self.functions.get_mut(function) {
            add(&mut definition.counts);
        }
    }
}

fn reason(why: Recall) -> &'static str {
    match why {
        Recall::Idle => "idle",
        Recall::TurnOver => "another member of its group waits",
        Recall::Outdated => "replaced or removed",
        Recall::Surplus => "above max",
        Recall::Broken => "lost",
    }
}
