//! The access log's formats. Each gives one line for a request, whatever the client sent.

use std::io::{self, Write};
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_millis;
use serde::{Serialize, Serializer};

use crate::link::{self, Visit};
use crate::model::Tick;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum AccessFormat {
    Text,
    Json,
    /// The Fission router's, which has only the calls of its own routes
    Fission,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(serialize_with = "as_timestamp")]
    timestamp: SystemTime,
    client: IpAddr,
    method: &'a str,
    path: &'a str,
    status: u16,
    duration_ms: f64,
    request_id: &'a str,
    #[serde(flatten)]
    call: Option<Call<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<String>,
}

#[derive(Serialize)]
struct Call<'a> {
    route: &'a str,
    function: &'a str,
    instance: &'a str,
    queue_ms: f64,
    cold_ms: f64,
    function_ms: f64,
}

/// The names and their order are upstream's.
#[derive(Serialize)]
struct FissionLine<'a> {
    level: &'static str,
    #[serde(serialize_with = "as_timestamp")]
    ts: SystemTime,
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

impl AccessFormat {
    pub(super) fn write(self, visits: &[Visit], out: &mut Vec<u8>) -> io::Result<()> {
        let (now, wall) = (link::now(), SystemTime::now());
        let time = |tick: Tick| (wall - now.since(tick)).max(SystemTime::UNIX_EPOCH);
        for visit in visits {
            match self {
                Self::Text => write_text(visit, time(visit.ended), out)?,
                Self::Json => serde_json::to_writer(&mut *out, &line(visit, time(visit.ended)))?,
                Self::Fission => match fission_line(visit, time(visit.replied)) {
                    Some(line) => serde_json::to_writer(&mut *out, &line)?,
                    None => continue,
                },
            }
            out.push(b'\n');
        }
        Ok(())
    }
}

fn write_text(visit: &Visit, time: SystemTime, out: &mut Vec<u8>) -> io::Result<()> {
    write!(out, "{} {} ", format_rfc3339_millis(time), visit.client)?;
    put_word(&visit.request, out)?;
    out.push(b' ');
    out.extend(itoa::Buffer::new().format(visit.status).bytes());
    put_millis(" ", visit.ended.since(visit.arrived), out);
    if let (Some(route), Some(function)) = (visit.route(), visit.function()) {
        for (name, value) in
            [(" route=", &*route.key), (" function=", function), (" instance=", &visit.instance)]
        {
            out.extend(name.bytes());
            put_word(value, out)?;
        }
        for (name, wait) in [(" queue=", visit.waits.queue), (" cold=", visit.waits.cold)] {
            if !wait.is_zero() {
                put_millis(name, wait, out);
            }
        }
    }
    if let Some(failure) = visit.failure {
        write!(out, " reason={}", failure.verdict().reason)?;
    }
    out.extend(b" request_id=");
    put_word(&visit.request_id, out)?;
    if visit.span.trace_id != 0 {
        write!(out, " trace_id={:032x}", visit.span.trace_id)?;
    }
    Ok(())
}

/// Quotes what is not one plain word, and escapes all that could steer a terminal.
fn put_word(text: &str, out: &mut Vec<u8>) -> io::Result<()> {
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\';
    if !text.bytes().all(is_plain) {
        return write!(out, "{text:?}");
    }
    let needs_quotes = text.is_empty() || text.contains([' ', '=']);
    let quote = &b"\""[..usize::from(needs_quotes)];
    [quote, text.as_bytes(), quote].into_iter().try_for_each(|piece| out.write_all(piece))
}

fn put_millis(prefix: &str, span: Duration, out: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    out.extend(prefix.bytes());
    out.extend(digits.format(span.as_millis() as u64).bytes());
    out.push(b'.');
    out.extend(digits.format(1000 + span.subsec_micros() % 1000)[1..].bytes());
    out.extend(b"ms");
}

fn line(visit: &Visit, timestamp: SystemTime) -> Line<'_> {
    let millis = |span: Duration| span.as_micros() as f64 / 1000.0;
    let (method, path) = visit.method_and_path();
    let call = (visit.route().zip(visit.function())).map(|(route, function)| Call {
        route: &route.key,
        function,
        instance: &visit.instance,
        queue_ms: millis(visit.waits.queue),
        cold_ms: millis(visit.waits.cold),
        function_ms: millis(visit.waits.rest_of(visit.replied.since(visit.arrived))),
    });
    let trace_id = visit.span.trace_id;
    Line {
        timestamp,
        client: visit.client,
        method,
        path,
        status: visit.status,
        duration_ms: millis(visit.ended.since(visit.arrived)),
        request_id: &visit.request_id,
        call,
        reason: visit.failure.map(|failure| failure.verdict().reason),
        trace_id: (trace_id != 0).then(|| format!("{trace_id:032x}")),
    }
}

fn fission_line(visit: &Visit, ts: SystemTime) -> Option<FissionLine<'_>> {
    let trigger = visit.route()?.trigger.as_ref()?;
    let callee = visit.target()?.callee.as_ref()?;
    Some(FissionLine {
        level: "info",
        ts,
        logger: "router",
        caller: "fngate",
        msg: "function access",
        request_id: &visit.request_id,
        trace_id: format!("{:032x}", visit.span.trace_id),
        name: &callee.name,
        uid: &callee.uid,
        namespace: &callee.namespace,
        method: visit.method_and_path().0,
        path: &trigger.label,
        status: visit.status,
        backend: &visit.instance,
        retry: visit.failed_attempts,
        duration_ms: visit.replied.since(visit.arrived).as_millis(),
    })
}

fn as_timestamp<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_rfc3339_millis(*time))
}
