//! Accepts connections and deals each to the worker that has the fewest.
//!
//! One socket, where `SO_REUSEPORT` would take one per worker: its hash spreads a few connections
//! badly, it lets a second gateway share the port unnoticed, and closing one loses its backlog.

use std::future::poll_fn;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, SocketFlags, acceptfrom_with, sockopt};
use rustix::process::{Resource, getrlimit};

use super::alarms::Alarm;
use super::{Phase, Worker, connection, dial, request};
use crate::link::{Handover, Peer, PeerOrder, Report};
use crate::model::{Failure, Listener, Tick};
use crate::sys::reactor::{Readiness, Socket, sleep};

/// After this many accepts in a row, the worker's other tasks get a turn.
const ACCEPTS_PER_TURN: usize = 128;
/// How long to wait for shed descriptors, or for whatever else made `accept` fail.
const PAUSE: Duration = Duration::from_millis(10);
const EVICTIONS_PER_SHED: usize = 64;
/// A connection that has been idle for less is probably about to send a request.
const MIN_IDLE_TO_EVICT: Duration = Duration::from_millis(100);

/// How a turn of accepting ended.
enum Turn {
    Drained,
    Full,
    ShortOfDescriptors,
}

struct Acceptor {
    worker: &'static Worker,
    listener: Socket,
    kind: Listener,
    /// The kernel hands out the lowest free descriptor, so its number tells how many are in use.
    /// From here on idle connections are closed.
    shed_from: u64,
    /// From here on new ones are refused. The rest is left for upstreams, children and files.
    refuse_from: u64,
    /// Shedding was tried in vain, so the backlog is refused without a pause.
    refusing_until: Tick,
}

pub async fn listen(worker: &'static Worker, listener: TcpListener, kind: Listener) {
    // Accepted sockets inherit these options.
    let _ = sockopt::set_tcp_nodelay(&listener, true);
    if let Ok(address) = listener.local_addr() {
        dial::skip_pacing_on_loopback(&listener, address);
    }
    let Ok(listener) = listener.set_nonblocking(true).and_then(|()| Socket::new(listener)) else {
        return worker.reporter.send(Report::WorkerLost);
    };
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let reserve = (limit / 8).min(512);
    let mut acceptor = Acceptor {
        worker,
        listener,
        kind,
        shed_from: limit - 2 * reserve,
        refuse_from: limit - reserve,
        refusing_until: Tick::ZERO,
    };
    let _hears_of_a_drain = Alarm::new(worker).await;
    let mut readiness = Readiness::default();
    while worker.phase.get() == Phase::Serving {
        poll_fn(|cx| match worker.phase.get() {
            Phase::Serving if worker.handover.get() == Handover::Awaited => Poll::Pending,
            Phase::Serving => readiness.poll_readable(cx, &acceptor.listener),
            _ => Poll::Ready(()),
        })
        .await;
        match acceptor.take_turn() {
            Turn::Drained => {}
            Turn::Full => sleep(Duration::ZERO).await,
            Turn::ShortOfDescriptors => {
                worker.broadcast(|| PeerOrder::Shed);
                sleep(PAUSE).await;
            }
        }
    }
}

impl Acceptor {
    fn take_turn(&mut self) -> Turn {
        let mut is_short = false;
        for _ in 0..ACCEPTS_PER_TURN {
            let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
            let (socket, peer) = match acceptfrom_with(&self.listener, flags) {
                Ok(accepted) => accepted,
                Err(Errno::AGAIN) if !is_short => return Turn::Drained,
                Err(Errno::CONNABORTED | Errno::INTR) => continue,
                Err(_) => return Turn::ShortOfDescriptors,
            };
            let number = socket.as_raw_fd() as u64;
            is_short |= number >= self.shed_from;
            let now = self.worker.now();
            if number >= self.refuse_from && now < self.refusing_until {
                self.refuse(&socket);
                continue;
            }
            let peer = peer.and_then(|peer| SocketAddr::try_from(peer).ok());
            self.deal(socket, peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip()));
            if number >= self.refuse_from {
                self.refusing_until = now + Duration::from_secs(1);
                return Turn::ShortOfDescriptors;
            }
        }
        if is_short { Turn::ShortOfDescriptors } else { Turn::Full }
    }

    fn deal(&self, socket: OwnedFd, address: IpAddr) {
        let peer = Peer {
            is_bridged: false,
            address: address.to_canonical(),
            listener: self.kind,
            is_replay: false,
        };
        let worker = self.worker;
        let mailboxes = worker.workers.mailboxes();
        let load = |&number: &usize| {
            (mailboxes[number].connections.load(Ordering::Relaxed), number != worker.number)
        };
        let chosen = (0..mailboxes.len()).min_by_key(load).unwrap_or(worker.number);
        mailboxes[chosen].connections.fetch_add(1, Ordering::Relaxed);
        worker.connections_accepted.update(|count| count + 1);
        if chosen == worker.number {
            connection::serve(worker, socket, peer);
        } else {
            worker.send(chosen, PeerOrder::Serve(socket, peer));
        }
    }

    fn refuse(&self, socket: &OwnedFd) {
        self.worker.refusals.borrow_mut().add(Failure::Overloaded, 1);
        // Closing with the request unread would reset the connection under the reply.
        let _ = rustix::net::recv(socket, &mut [0; 4096], RecvFlags::empty());
        let reply = request::refusal_at_the_door(self.worker);
        let _ = rustix::net::send(socket, &reply, SendFlags::NOSIGNAL);
    }
}

/// Frees descriptors that nobody is using.
pub fn shed(worker: &Worker) {
    let margin = MIN_IDLE_TO_EVICT.as_micros() as u64;
    let idle_before = Tick::from_micros(worker.now().as_micros().saturating_sub(margin));
    worker.alarms.evict_idle(EVICTIONS_PER_SHED, idle_before);
    worker.spares.expire(Tick::NEVER);
}
