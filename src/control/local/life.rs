//! The task that sees one instance through its life. It reports what happens, and obeys.

use std::cell::Cell;
use std::io;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Pid;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::child::{Child, Host};
use super::chores::in_turn;
use super::output::Output;
use super::readiness::{self, Progress};
use crate::control::view::Fault;
use crate::model::{Address, Failure, FunctionName, InstanceId};
use crate::scaling::Spec;

/// A start that takes this long is checked once for listening in the wrong place.
const HINT_AFTER: Duration = Duration::from_secs(3);
const QUIET_LOG_CHECK: Duration = Duration::from_secs(1);
const BUSY_LOG_CHECK: Duration = Duration::from_millis(50);
/// A log that grew by this much between two checks is busy.
const BUSY_LOG_BYTES: u64 = 256 * 1024;
/// A process closes its listener just before it exits, and the exit status says more.
const EXIT_PATIENCE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub enum Command {
    /// A worker could not connect: see whether it still listens.
    Check,
    /// It will never serve again.
    Retire,
    Stop(Option<Duration>),
}

#[derive(Debug)]
pub enum News {
    Running(Option<Pid>, Address, Output),
    Ready,
    StartFailed(Failure, Fault),
    Broke(Fault),
    Gone,
}

pub struct Life {
    pub function: FunctionName,
    pub instance: InstanceId,
    /// It was serving a moment ago, and may be too busy to say so again.
    pub is_ready: bool,
    pub commands: mpsc::UnboundedReceiver<Command>,
    pub news: mpsc::UnboundedSender<(InstanceId, News)>,
}

/// The order to stop, with the function's present `stopGrace` if it still has one.
struct Stop(Option<Duration>);

impl Life {
    pub async fn start(mut self, host: Option<Rc<Host>>, spec: Arc<Spec>) {
        let began = Instant::now();
        let limit = spec.process.start_timeout;
        let spawned = match host {
            Some(host) => Child::spawn(host, self.function.clone(), &spec, began + limit).await,
            None => Err(io::Error::other("the gateway has no --state folder")),
        };
        match spawned {
            Ok(child) => self.run(child, Some((began, limit))).await,
            Err(error) => {
                let (cause, output) = (error.to_string(), String::new());
                self.tell(News::StartFailed(Failure::StartFailed, Fault { cause, output }));
                while !matches!(self.commands.recv().await, Some(Command::Stop(_)) | None) {}
                self.tell(News::Gone);
            }
        }
    }

    /// `start` is when the start began and how long it may take. Without it, the instance is only
    /// to be stopped.
    pub async fn run(mut self, mut child: Child, start: Option<(Instant, Duration)>) {
        let address = child.record.address.clone();
        self.tell(News::Running(child.pid(), address, child.output.clone()));
        let trimming = tokio::task::spawn_local(keep_trimmed(child.output.clone()));
        let Stop(grace) = match self.attend(&mut child, start).await {
            Err(stop) => stop,
            Ok(()) => self.await_stop(&child).await,
        };
        let grace = grace.unwrap_or(child.record.stop_grace);
        child.stop(grace).await;
        trimming.abort();
        self.tell(News::Gone);
    }

    /// Returns when the instance is of no more use, or is to stop.
    async fn attend(
        &mut self,
        child: &mut Child,
        start: Option<(Instant, Duration)>,
    ) -> Result<(), Stop> {
        let Some((began, limit)) = start else {
            return Ok(());
        };
        if let Some((failure, cause)) = self.await_readiness(child, began, limit).await? {
            let output = child.last_output().await;
            self.tell(News::StartFailed(failure, Fault { cause, output }));
            return Ok(());
        }
        self.tell(News::Ready);
        let took = began.elapsed();
        info!(
            function = %self.function,
            instance = self.instance.0,
            pid = child.pid().map(|pid| pid.as_raw_pid()),
            address = %child.record.address,
            took = %format_args!("{took:.1?}"),
            log = %child.output.path().display(),
            "instance ready"
        );
        let cause = self.await_breakdown(child).await?;
        let output = child.last_output().await;
        self.tell(News::Broke(Fault { cause, output }));
        Ok(())
    }

    /// Returns why the start failed, if it did.
    async fn await_readiness(
        &mut self,
        child: &mut Child,
        began: Instant,
        limit: Duration,
    ) -> Result<Option<(Failure, String)>, Stop> {
        if self.is_ready {
            return Ok(None);
        }
        let record = child.record.clone();
        let (address, path) = (&record.address, record.launch.ready.as_deref());
        let progress = Cell::new(Progress::default());
        let mut ready = std::pin::pin!(readiness::wait(address, path, &progress));
        let mut hinted = false;
        let cause = loop {
            tokio::select! {
                biased;
                command = self.commands.recv() => obey(command, child).await?,
                status = child.ended() => break exited_early(status),
                outcome = &mut ready => match outcome {
                    Ok(()) => return Ok(None),
                    Err(error) => break format!("cannot watch it start: {error}"),
                },
                () = sleep_until(began + limit) => {
                    let listening = child.listening_addresses().await;
                    let why = readiness::explain(progress.get(), address, path, &listening);
                    let limit = humantime::format_duration(limit);
                    let cause = format!("not ready within `startTimeout` ({limit}): {why}");
                    return Ok(Some((Failure::StartTimeout, cause)));
                }
                () = sleep_until(began + HINT_AFTER), if !hinted => {
                    hinted = true;
                    let listening = child.listening_addresses().await;
                    if progress.get() == Progress::NotListening
                        && let Some(hint) = readiness::misplaced(address, &listening)
                        && readiness::is_refused(address).await
                    {
                        warn!(function = %self.function, "an instance is not ready yet: {hint}");
                    }
                }
            }
        };
        Ok(Some((Failure::StartFailed, cause)))
    }

    async fn await_breakdown(&mut self, child: &mut Child) -> Result<String, Stop> {
        loop {
            tokio::select! {
                status = child.ended() => return Ok(exited(status)),
                command = self.commands.recv() => {
                    obey(command, child).await?;
                    if matches!(command, Some(Command::Check))
                        && readiness::is_refused(&child.record.address).await
                    {
                        let status = tokio::time::timeout(EXIT_PATIENCE, child.ended()).await;
                        return Ok(status.map_or("it stopped listening".to_owned(), exited));
                    }
                }
            }
        }
    }

    async fn await_stop(&mut self, child: &Child) -> Stop {
        loop {
            if let Err(stop) = obey(self.commands.recv().await, child).await {
                return stop;
            }
        }
    }

    fn tell(&self, news: News) {
        // Nobody listens only when the process is about to exit.
        let _ = self.news.send((self.instance, news));
    }
}

async fn obey(command: Option<Command>, child: &Child) -> Result<(), Stop> {
    match command {
        Some(Command::Check) => {}
        Some(Command::Retire) => child.retire().await,
        Some(Command::Stop(grace)) => return Err(Stop(grace)),
        None => return Err(Stop(None)),
    }
    Ok(())
}

fn exited(status: Option<ExitStatus>) -> String {
    match status.map(|status| (status.code(), status)) {
        Some((Some(code), _)) => format!("it exited with status {code}"),
        Some((None, signal)) => format!("it was ended by {signal}"),
        None => "it exited".to_owned(),
    }
}

fn exited_early(status: Option<ExitStatus>) -> String {
    let advice = match status {
        Some(status) if status.success() => {
            "; `run` must stay in the foreground, or come with `stop`"
        }
        _ => "",
    };
    format!("{} before it was ready{advice}", exited(status))
}

async fn keep_trimmed(output: Output) {
    let (mut pause, mut last_size) = (BUSY_LOG_CHECK * 5, 0);
    loop {
        sleep(pause).await;
        let output = output.clone();
        let size = in_turn(move || output.trim()).await.unwrap_or(0);
        let busy = size.abs_diff(std::mem::replace(&mut last_size, size)) >= BUSY_LOG_BYTES;
        pause = if busy { BUSY_LOG_CHECK } else { (pause * 2).min(QUIET_LOG_CHECK) };
    }
}
