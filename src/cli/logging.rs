//! The log. A thread of its own writes it, so a reader that stalls costs lines and nothing else.

use std::io::{self, IsTerminal};
use std::sync::mpsc;
use std::time::Duration;

use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::args::{LogFormat, LogLevel};

/// Lines past this many unwritten ones are dropped and counted.
const MAX_UNWRITTEN_LINES: usize = 4096;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

pub struct Log {
    pub dropped_lines: ErrorCounter,
    flush_on_drop: WorkerGuard,
}

impl Log {
    pub fn start(format: LogFormat, level: LogLevel) -> Self {
        let (writer, flush_on_drop) = NonBlockingBuilder::default()
            .buffered_lines_limit(MAX_UNWRITTEN_LINES)
            .thread_name("fngate-log")
            .finish(io::stderr());
        let dropped_lines = writer.error_counter();
        let level = match level {
            LogLevel::Debug => Level::DEBUG,
            LogLevel::Info => Level::INFO,
            LogLevel::Warn => Level::WARN,
            LogLevel::Error => Level::ERROR,
        };
        let lines = tracing_subscriber::fmt()
            .with_writer(writer)
            .with_max_level(Level::TRACE)
            .with_target(false)
            // It would report a dropped line on standard error, and block there.
            .log_internal_errors(false);
        let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        // Libraries log each failed call, and what matters of that is logged here once.
        let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        match format {
            LogFormat::Text => lines.with_ansi(colour).finish().with(own).init(),
            LogFormat::Json => lines.json().flatten_event(true).finish().with(own).init(),
        }
        Self { dropped_lines, flush_on_drop }
    }

    pub fn flush(self) {
        // On a thread, because a guard that cannot flush prints to standard output, which is
        // often the same stalled pipe.
        let (done, flushed) = mpsc::channel::<()>();
        let _ = std::thread::Builder::new().spawn(move || drop((self.flush_on_drop, done)));
        let _ = flushed.recv_timeout(FLUSH_LIMIT);
    }
}
