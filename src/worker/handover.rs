//! A worker's part in replacing the process: it holds requests back, then passes connections on.

use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::Worker;
use super::connection::Client;
use super::outgoing::Outgoing;
use super::wire::Wire;
use crate::link::{Handover, Parcel, Peer, Report};
use crate::model::{Failure, Tick};
use crate::sys::reactor::Socket;

/// How long a TLS connection may take to send its last request before it is closed as idle.
const BRIDGE_PATIENCE: Duration = Duration::from_secs(2);

impl Worker {
    /// Fails if a request may not begin to wait in this process.
    pub fn check_handover(&self) -> Result<(), Failure> {
        match self.handover.get() {
            Handover::None | Handover::Awaited => Ok(()),
            Handover::Held | Handover::Done => Err(Failure::HandingOver),
        }
    }

    pub fn enter_handover(&self, stage: Handover) {
        self.handover.set(stage);
        if self.check_handover().is_err() {
            self.tables.borrow().fail_all_waiters(Failure::HandingOver);
        }
        self.leases.enter_handover(self);
        self.alarms.ring_all();
    }
}

impl Client<'_> {
    /// Puts the request back as it came, and waits until it is known which process is to serve it.
    pub async fn hold_request(&mut self) {
        self.wire.unconsume(self.request.bytes_taken);
        self.alarm.set(Tick::NEVER);
        poll_fn(|_| match self.worker.handover.get() {
            Handover::Held => Poll::Pending,
            _ => Poll::Ready(()),
        })
        .await;
    }

    /// Afterwards the connection must be dropped, and not shut down.
    pub async fn pass_on(&mut self) {
        if self.wire.is_encrypted() {
            let _ = self.bridge().await;
            return self.close(false).await;
        }
        poll_fn(|cx| self.wire.poll_stop_receiving(cx)).await;
        // Without a descriptor to spare, the client sees an idle connection close.
        if let Ok(socket) = self.wire.socket().as_fd().try_clone_to_owned() {
            let (peer, received) = (self.peer, self.wire.received().to_vec());
            self.worker.reporter.send(Report::Parcel(Parcel { socket, peer, received }));
        }
    }

    /// A TLS session cannot leave the process. So its plain bytes go to the successor over a socket
    /// pair, for one more request, whose reply tells the client to connect anew.
    async fn bridge(&mut self) -> io::Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        theirs.set_nonblocking(true)?;
        let mut successor = Wire::new(self.worker, Socket::new(ours)?);
        let peer = Peer { is_bridged: true, ..self.peer };
        self.worker.reporter.send(Report::Parcel(Parcel {
            socket: theirs.into(),
            peer,
            received: Vec::new(),
        }));
        self.to_function.reset();
        let idle_until = self.worker.now() + BRIDGE_PATIENCE;
        poll_fn(|cx| {
            if poll_copy(cx, &mut self.wire, &mut self.to_function, &mut successor).is_ready()
                || poll_copy(cx, &mut successor, &mut self.to_client, &mut self.wire).is_ready()
            {
                return Poll::Ready(());
            }
            self.poll_until(if self.to_function.has_sent_nothing() {
                idle_until
            } else {
                Tick::NEVER
            })
        })
        .await;
        Ok(())
    }
}

/// Ready when either end has gone.
fn poll_copy(
    cx: &mut Context,
    source: &mut Wire,
    outgoing: &mut Outgoing,
    sink: &mut Wire,
) -> Poll<()> {
    while ready!(outgoing.poll_flush(cx, sink, false)).is_ok()
        && (!source.received().is_empty() || ready!(source.poll_receive(cx)).is_ok())
    {
        outgoing.buffer().extend_from_slice(source.received());
        source.consume(source.received().len());
    }
    Poll::Ready(())
}
