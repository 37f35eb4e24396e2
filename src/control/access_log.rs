//! Fission's access log: one line of JSON on standard error for each call of a function.

use std::io::{self, Write};
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use serde::Serialize;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};

use super::off_thread;
use crate::link::{self, Order, Visit, Visits, Workers, visit_channel};

const LINES_PER_WRITE: usize = 1024;

pub struct AccessLog {
    stop: oneshot::Sender<()>,
    writer: JoinHandle<()>,
}

/// The names and their order are upstream's.
#[derive(Serialize)]
struct Line<'a> {
    level: &'static str,
    ts: String,
    logger: &'static str,
    caller: &'static str,
    msg: &'static str,
    #[serde(rename = "fission.request.id")]
    request_id: &'a str,
    trace_id: String,
    #[serde(rename = "fission.function.name")]
    name: &'a str,
    #[serde(rename = "fission.function.uid")]
    uid: &'a str,
    #[serde(rename = "fission.function.namespace")]
    namespace: &'a str,
    #[serde(rename = "http.method")]
    method: &'a str,
    #[serde(rename = "http.path")]
    path: &'a str,
    #[serde(rename = "http.status_code")]
    status: u16,
    backend: &'a str,
    retry: u32,
    duration_ms: u128,
}

impl AccessLog {
    pub fn start(workers: &Workers) -> Self {
        let (observer, visits) = visit_channel();
        workers.tell(|| Order::Observe(observer.clone()));
        let (stop, stopped) = oneshot::channel();
        let writer = spawn_local(write_until(visits, stopped));
        Self { stop, writer }
    }

    /// Returns when every call so far has its line.
    pub async fn finish(self) {
        drop(self.stop);
        _ = self.writer.await;
    }
}

async fn write_until(mut inbox: Visits, mut stopped: oneshot::Receiver<()>) {
    loop {
        let mut visits = Vec::new();
        tokio::select! {
            count = inbox.visits.recv_many(&mut visits, LINES_PER_WRITE) => if count == 0 { return },
            _ = &mut stopped, if !inbox.visits.is_closed() => inbox.visits.close(),
        }
        let dropped = inbox.dropped.swap(0, Ordering::Relaxed);
        off_thread(move || write(&visits, dropped)).await;
    }
}

fn write(visits: &[Visit], dropped: u64) {
    let mut text = Vec::new();
    for line in visits.iter().filter_map(line) {
        serde_json::to_writer(&mut text, &line).expect("a line has only strings and numbers");
        text.push(b'\n');
    }
    if dropped > 0 {
        // Not through the log, which drops lines itself when standard error is slow.
        let message = "access log lines were lost, because standard error is read too slowly";
        let ts = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let warning =
            serde_json::json!({"level": "warn", "ts": ts, "msg": message, "lost": dropped});
        text.extend(format!("{warning}\n").bytes());
    }
    // With standard error closed, there is nowhere to tell.
    _ = io::stderr().write_all(&text);
}

/// `None` for a route of `fngate.yaml`.
fn line(visit: &Visit) -> Option<Line<'_>> {
    let trigger = visit.route.trigger.as_ref()?;
    let callee = visit.route.targets.get(visit.target)?.callee.as_ref()?;
    let replied = SystemTime::now() - link::now().since(visit.replied);
    Some(Line {
        level: "info",
        ts: humantime::format_rfc3339_millis(replied).to_string(),
        logger: "router",
        caller: "fngate",
        msg: "function access",
        request_id: &visit.request_id,
        trace_id: format!("{:032x}", visit.trace_id),
        name: &callee.name,
        uid: &callee.uid,
        namespace: &callee.namespace,
        method: visit.request.split(' ').next()?,
        path: &trigger.label,
        status: visit.status,
        backend: &visit.instance,
        retry: visit.failed_attempts,
        duration_ms: visit.replied.since(visit.arrived).as_millis(),
    })
}
