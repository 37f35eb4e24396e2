//! Finds the moment at which an instance can take requests.
//!
//! The kernel gives no notice when a process begins to listen, so this asks again and again. The
//! pause is a small share of the time already waited: a quick start is noticed within a
//! millisecond, and a slow one costs few attempts.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use http::StatusCode;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tokio::io::unix::AsyncFd;
use tokio::net::{TcpStream, UnixStream};

use crate::control::client::{self, Stream};
use crate::model::Address;
use crate::sys::readable;

/// How often to ask: every `1 / share` of the time waited, within these bounds.
struct Pace {
    share: u32,
    shortest: Duration,
    longest: Duration,
}

const CONNECTING: Pace =
    Pace { share: 500, shortest: Duration::from_micros(400), longest: Duration::from_millis(25) };
/// Slower, since each attempt costs the instance work and a line in its log.
const REQUESTING: Pace =
    Pace { share: 100, shortest: Duration::from_millis(2), longest: Duration::from_millis(250) };
/// A connection that takes longer has met a full backlog, so something does listen.
const CONNECT_LIMIT: Duration = Duration::from_secs(1);

/// How far a start has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    NotListening,
    NoAnswer,
    Answered(StatusCode),
}

/// Returns once the instance accepts a connection and, given a `path`, answers it below 500.
pub async fn wait(
    address: &Address,
    path: Option<&str>,
    progress: &Cell<Progress>,
) -> io::Result<()> {
    let began = Instant::now();
    let timer = FineTimer::new()?;
    loop {
        let pace = match (connect(address).await, path) {
            (Err(_), _) => CONNECTING,
            (Ok(_), None) => return Ok(()),
            (Ok(stream), Some(path)) => {
                if progress.get() == Progress::NotListening {
                    progress.set(Progress::NoAnswer);
                }
                match status_of(stream, address, path).await {
                    Some(status) if status.as_u16() < 500 => return Ok(()),
                    Some(status) => progress.set(Progress::Answered(status)),
                    None => {}
                }
                REQUESTING
            }
        };
        let pause = began.elapsed() / pace.share;
        timer.sleep(pause.clamp(pace.shortest, pace.longest)).await?;
    }
}

/// Whether it is certain that nothing listens there.
pub async fn is_refused(address: &Address) -> bool {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    let outcome = tokio::time::timeout(CONNECT_LIMIT, connect(address)).await;
    matches!(outcome, Ok(Err(error)) if matches!(error.kind(), ConnectionRefused | NotFound))
}

/// Says what a start that timed out was waiting for, and which key to change.
pub fn explain(
    progress: Progress,
    address: &Address,
    path: Option<&str>,
    listening: &[SocketAddr],
) -> String {
    let path = path.unwrap_or_default();
    match progress {
        Progress::NotListening => misplaced(address, listening).unwrap_or_else(|| {
            let variable = variable_for(address);
            // A container's listener is not among the instance's own, so its port is not known.
            let or_port = match address {
                Address::Tcp(_) => ", set `port` to where it does listen",
                Address::Unix(_) => "",
            };
            format!("nothing listens on {address}; make it listen on {variable}{or_port}, or raise `startTimeout`")
        }),
        Progress::NoAnswer => {
            format!("it accepts connections but does not answer GET {path}; check `ready`, or raise `startTimeout`")
        }
        Progress::Answered(status) => {
            format!("GET {path} still answers {status}; check `ready`, or raise `startTimeout`")
        }
    }
}

/// Advice for an instance that listens, but not where it should.
pub fn misplaced(expected: &Address, listening: &[SocketAddr]) -> Option<String> {
    let right_port =
        |it: &&SocketAddr| matches!(expected, Address::Tcp(at) if at.port() == it.port());
    let variable = variable_for(expected);
    let (actual, fix) = match (listening.iter().find(right_port), listening.first()?, expected) {
        (Some(actual), ..) => (actual, "make `run` bind 127.0.0.1".to_owned()),
        (None, actual, Address::Tcp(_)) => {
            (actual, format!("make it listen on {variable}, or set `port: {}`", actual.port()))
        }
        (None, actual, Address::Unix(_)) => {
            (actual, format!("make it listen on {variable}, or set `socket: tcp`"))
        }
    };
    Some(format!("it listens on {actual}, not on {expected}; {fix}"))
}

fn variable_for(address: &Address) -> &'static str {
    match address {
        Address::Tcp(_) => "$PORT",
        Address::Unix(_) => "$FNGATE_SOCKET",
    }
}

async fn connect(address: &Address) -> io::Result<Box<dyn Stream>> {
    match address {
        Address::Unix(path) => Ok(Box::new(UnixStream::connect(path).await?)),
        Address::Tcp(address) => {
            let stream = TcpStream::connect(address).await?;
            // Given the free port as its own, a socket connects to itself.
            if stream.local_addr()? == *address {
                // Reset it, or TIME_WAIT would keep the instance from binding.
                socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            Ok(Box::new(stream))
        }
    }
}

async fn status_of(stream: Box<dyn Stream>, address: &Address, path: &str) -> Option<StatusCode> {
    let host = match address {
        Address::Tcp(address) => address.to_string(),
        Address::Unix(_) => "localhost".to_owned(),
    };
    let request = http::Request::get(path).header(http::header::HOST, host);
    client::send(stream, request, async |reply| Ok(reply.status())).await.ok()
}

/// Tokio's timers round up to the next millisecond, and then some.
struct FineTimer(AsyncFd<OwnedFd>);

impl FineTimer {
    fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        Ok(Self(readable::watch(timer)?))
    }

    async fn sleep(&self, span: Duration) -> io::Result<()> {
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: span.try_into().map_err(io::Error::other)?,
        };
        // Setting it also clears the last expiry, so it is never read.
        time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)?;
        self.0.readable().await?.clear_ready();
        Ok(())
    }
}
