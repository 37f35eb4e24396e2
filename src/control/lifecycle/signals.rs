//! The signals that end or replace the gateway.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub enum Told {
    Stop,
    Upgrade,
}

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    upgrade: Signal,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        // Ignored, so that a limit on file size fails a write and does not end the gateway.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            upgrade: signal(SignalKind::user_defined2())?,
        })
    }

    pub async fn next(&mut self) -> Told {
        tokio::select! {
            _ = self.terminate.recv() => Told::Stop,
            _ = self.interrupt.recv() => Told::Stop,
            _ = self.upgrade.recv() => Told::Upgrade,
        }
    }

    /// An order to upgrade is left for [`next`](Self::next).
    pub async fn stop(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
