//! The side that hands over.

use std::io;
use std::mem::discriminant;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use super::channel::{Channel, Frame, Message, PROTOCOL};
use super::inheritance::{self, VARIABLE};
use super::systemd;
use crate::control::gateway::{Gateway, Stage};
use crate::control::local::Member;
use crate::control::off_thread;
use crate::control::outbox::Outstanding;
use crate::link::{Handover, LeaseOrder, Order, Parcel, Workers};
use crate::sys::process::restore_file_limit_in;

/// For the successor to read its config, and a cluster if it serves one. Nothing is held meanwhile.
const VALIDATION_LIMIT: Duration = Duration::from_secs(60);
/// For the last commits here, and again for the successor to read the store.
const HOLD_LIMIT: Duration = Duration::from_secs(10);
const SETTLE_CHECK_GAP: Duration = Duration::from_millis(1);
/// How soon the successor hears that a slot is free.
const REPORT_GAP: Duration = Duration::from_millis(5);

/// The process that has taken over.
pub struct Successor {
    channel: Channel,
    pid: u32,
    process: Member,
    reported: Vec<Outstanding>,
}

/// `None` if this process is to carry on, as it also is when `stop` ends the attempt.
pub async fn hand_over(
    gateway: &mut Gateway,
    workers: &Workers,
    stop: impl Future<Output = ()>,
) -> Option<Successor> {
    let failed = |cause| error!("the upgrade failed, so this process carries on: {cause}");
    let mut successor = Successor::start(gateway).await.map_err(failed).ok()?;
    info!(pid = successor.pid, "upgrading");
    let prepared = tokio::select! {
        prepared = successor.prepare(gateway, workers) => prepared,
        () = stop => Err(io::Error::other("the gateway was told to stop")),
    };
    if let Err(cause) = prepared {
        // It may have the store open.
        successor.process.kill();
        let _ = timeout(HOLD_LIMIT, successor.process.exited()).await;
        gateway.enter(Stage::Serving);
        workers.tell(|| Order::Handover(Handover::None));
        failed(cause);
        return None;
    }
    workers.tell(|| Order::Handover(Handover::Done));
    for deadlines in workers.ask(|reply| Order::Lease(LeaseOrder::Export(reply))).await {
        Frame::of_deadlines(&deadlines).for_each(|frame| successor.channel.send(frame));
    }
    successor.reported = gateway.leave();
    systemd::notify(&format!("MAINPID={}", successor.pid));
    successor.channel.send(Message::Go(successor.reported.clone()));
    info!(pid = successor.pid, "handed over");
    Some(successor)
}

impl Successor {
    async fn start(gateway: &Gateway) -> io::Result<Self> {
        if std::process::id() == 1 {
            return Err(io::Error::other("it is PID 1, whose exit would end its successor too"));
        }
        let (ours, theirs) = UnixStream::pair()?;
        let channel = Channel::new(ours)?;
        for (name, listener) in &inheritance::descriptors().listeners {
            let descriptor = Some(listener.try_clone()?);
            channel.send(Frame { descriptor, ..Message::Listener(name.clone()).into() });
        }
        let (state, lock) =
            gateway.state().map(|it| (it.path().to_owned(), it.share_lock())).unzip();
        let descriptor = lock.transpose()?.map(OwnedFd::from);
        channel.send(Frame { descriptor, ..Message::Begin { protocol: PROTOCOL, state }.into() });

        let (pid, process) = off_thread(|| {
            // By the name that started this process, which may be a link that leads elsewhere now.
            let mut arguments = std::env::args_os();
            let program = arguments.next().unwrap_or_default();
            let mut command = Command::new(&program);
            command.args(arguments).env(VARIABLE, "1").stdin(OwnedFd::from(theirs));
            restore_file_limit_in(&mut command);
            let child = command
                .spawn()
                .map_err(|why| io::Error::other(format!("cannot run {program:?}: {why}")))?;
            let pid = Pid::from_child(&child);
            io::Result::Ok((child.id(), Member::new(pid, pidfd_open(pid, PidfdFlags::empty())?)))
        })
        .await?;
        Ok(Self { channel, pid, process, reported: Vec::new() })
    }

    async fn prepare(&mut self, gateway: &mut Gateway, workers: &Workers) -> io::Result<()> {
        gateway.work_until(self.expect(Message::Validated, VALIDATION_LIMIT)).await??;
        gateway.enter(Stage::Settling);
        workers.tell(|| Order::Handover(Handover::Held));
        let settle = async {
            gateway.work_until(workers.ask(Order::Confirm)).await?;
            while !gateway.is_settled() {
                gateway.work_until(sleep(SETTLE_CHECK_GAP)).await?;
            }
            io::Result::Ok(())
        };
        let unsettled = |_| io::Error::other("the lease store does not take the last changes");
        timeout(HOLD_LIMIT, settle).await.map_err(unsettled)??;
        gateway.freeze().await?;
        self.channel.send(Message::Closed);
        gateway.work_until(self.expect(Message::Ready, HOLD_LIMIT)).await?
    }

    async fn expect(&mut self, wanted: Message, limit: Duration) -> io::Result<()> {
        Err(io::Error::other(match timeout(limit, self.channel.receive()).await {
            Ok(Some(frame)) if discriminant(&frame.message) == discriminant(&wanted) => {
                return Ok(());
            }
            Ok(_) => "the new process gave up; its own error is above".to_owned(),
            Err(_) => format!(
                "the new process was not ready within {}",
                humantime::format_duration(limit)
            ),
        }))
    }

    /// Passes on connections and freed slots as they come, until `drained`.
    pub async fn serve_until(
        mut self,
        gateway: &mut Gateway,
        drained: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let (mut drained, mut is_drained) = (std::pin::pin!(drained), false);
        while !is_drained {
            is_drained = gateway.work_until(timeout(REPORT_GAP, &mut drained)).await?.is_ok();
            for Parcel { socket, peer, received } in gateway.take_parcels()? {
                let message = Message::Connection(peer);
                self.channel.send(Frame { message, descriptor: Some(socket), bytes: received });
            }
            let outstanding = gateway.outstanding();
            if outstanding != self.reported {
                self.channel.send(Message::Loans(outstanding.clone()));
                self.reported = outstanding;
            }
        }
        let _ = timeout(HOLD_LIMIT, self.channel.close()).await;
        Ok(())
    }
}
