//! The gateway that takes over, as the one that hands over sees it.

use std::fs::File;
use std::io;
use std::mem::discriminant;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};
use tokio::time::timeout;

use super::channel::{Channel, Frame, Message, PROTOCOL};
use super::inheritance::{self, VARIABLE};
use crate::control::off_thread;
use crate::control::outbox::Outstanding;
use crate::control::pidfd::Pidfd;
use crate::link::{Deadline, Parcel};
use crate::sys::process::original_file_limit;

pub struct Successor {
    channel: Channel,
    process: Pidfd,
    /// What it believes that this process holds.
    reported: Vec<Outstanding>,
}

impl Successor {
    /// `state` is the state folder and its lock.
    pub async fn start(state: Option<(PathBuf, File)>) -> io::Result<Self> {
        if std::process::id() == 1 {
            return Err(io::Error::other("it is PID 1, whose exit would end its successor too"));
        }
        let (ours, theirs) = UnixStream::pair()?;
        let channel = Channel::new(ours)?;
        for (name, listener) in &inheritance::descriptors().listeners {
            let descriptor = Some(listener.try_clone()?);
            channel.send(Frame { descriptor, ..Message::Listener(name.clone()).into() });
        }
        let process = off_thread(|| spawn(theirs)).await?;
        // Only now, since one that had begun would take a failure here for this process's death.
        let (state, lock) = state.unzip();
        let begin = Message::Begin { protocol: PROTOCOL, state, file_limit: original_file_limit() };
        channel.send(Frame { descriptor: lock.map(OwnedFd::from), ..begin.into() });
        Ok(Self { channel, process, reported: Vec::new() })
    }

    pub fn pid(&self) -> i32 {
        self.process.pid.as_raw_pid()
    }

    pub async fn validated(&mut self, limit: Duration) -> io::Result<()> {
        self.expect(Message::Validated, limit).await
    }

    /// Tells it that the store is closed, and returns when it has read it.
    pub async fn give_store(&mut self, limit: Duration) -> io::Result<()> {
        self.channel.send(Message::Closed);
        self.expect(Message::Ready, limit).await
    }

    pub async fn kill(self) {
        self.process.signal(Signal::KILL);
        self.process.exited().await;
    }

    pub fn send_deadlines(&self, deadlines: &[Deadline]) {
        Frame::of_deadlines(deadlines).for_each(|frame| self.channel.send(frame));
    }

    /// From here there is no way back.
    pub fn go(&mut self, loans: Vec<Outstanding>) {
        self.channel.send(Message::Go(loans.clone()));
        self.reported = loans;
    }

    pub fn send_connection(&self, Parcel { socket, peer, received }: Parcel) {
        let message = Message::Connection(peer);
        self.channel.send(Frame { message, descriptor: Some(socket), bytes: received });
    }

    pub fn report_loans(&mut self, loans: Vec<Outstanding>) {
        if loans != self.reported {
            self.channel.send(Message::Loans(loans.clone()));
            self.reported = loans;
        }
    }

    /// Returns when all that was sent has left this process.
    pub async fn close(self) {
        self.channel.close().await;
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
}

/// Runs the program by the name that started this process: a link may lead elsewhere by now.
///
/// It must have no `pre_exec`. With one, std forks, waits for a child that could not run the
/// program, and panics if the reaper of instances was quicker.
fn spawn(channel: UnixStream) -> io::Result<Pidfd> {
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    let child = Command::new(&program)
        .args(arguments)
        .env(VARIABLE, "1")
        .stdin(OwnedFd::from(channel))
        .spawn()
        .map_err(|why| io::Error::other(format!("cannot run {program:?}: {why}")))?;
    let pid = Pid::from_child(&child);
    Ok(Pidfd::new(pid, pidfd_open(pid, PidfdFlags::empty())?))
}
