//! `status`: a running gateway's functions and recent failures.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use clap::Args;
use serde_json::Value;

use super::args::AdminFlags;
use super::terminal::{print, printable, table};
use super::{Error, admin_client};

const FAILURES_SHOWN: usize = 10;

#[derive(Args)]
pub struct StatusArgs {
    /// Only the functions whose name holds this text
    filter: Option<String>,
    /// Print JSON in place of the tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminFlags,
}

pub fn run(args: &StatusArgs) -> Result<(), Error> {
    let query = [("q", args.filter.as_deref())];
    let status: Value = admin_client(&args.admin)?.get("/api/status", &query)?;
    print(|out| {
        Ok(match args.json {
            true => writeln!(out, "{status}"),
            false => describe(&status, out),
        }?)
    })
}

fn describe(status: &Value, out: &mut dyn Write) -> io::Result<()> {
    let [version, stage, listen, workers, io] =
        ["version", "stage", "listen", "workers", "io"].map(|key| printable(&text(&status[key])));
    let uptime = roughly(Duration::from_millis(status["uptimeMs"].as_u64().unwrap_or(0)));
    writeln!(out, "fngate {version}, {stage} on {listen}, up {uptime}")?;
    let (connections, leases) = (&status["connections"], &status["leases"]);
    writeln!(out, "workers: {workers} on {io}; connections: {connections}; leases: {leases}")?;
    if status["configStale"] == true {
        writeln!(
            out,
            "warning: the saved config is broken, so an older one runs; see `fngate check`"
        )?;
    }
    writeln!(out)?;
    let headings = [
        "FUNCTION",
        "INSTANCES",
        "IN FLIGHT",
        "QUEUED",
        "REQUESTS",
        "5XX",
        "P50",
        "P99",
        "LAST FAULT",
    ];
    table(out, headings, 2..8, list(&status["functions"]).map(function_row))?;
    let mut failures = list(&status["failures"]).take(FAILURES_SHOWN).peekable();
    if failures.peek().is_some() {
        writeln!(out)?;
        let headings = ["LAST FAILED", "TIMES", "STATUS", "FUNCTION", "REQUEST", "CAUSE"];
        table(out, headings, 1..3, failures.map(failure_row))?;
    }
    Ok(())
}

fn function_row(function: &Value) -> [String; 9] {
    let states = ["ready", "starting", "draining", "stopping"].into_iter();
    let instances = states.filter_map(|state| {
        let count = list(&function["instances"]).filter(|it| it["state"] == state).count();
        (count > 0).then(|| format!("{count} {state}"))
    });
    let none = match function["kind"].as_str() {
        _ if function["failing"] == true => "failed",
        Some("run") => "asleep",
        _ => "-",
    };
    let instances = instances.reduce(|all, next| format!("{all}, {next}"));
    let field = |key| text(&function[key]);
    let millis = |key| (function[key].as_f64()).map_or("-".into(), |it| format!("{it:.1}ms"));
    [
        field("name"),
        instances.unwrap_or(none.into()),
        field("inFlight"),
        field("queued"),
        field("requests"),
        field("errors"),
        millis("p50Ms"),
        millis("p99Ms"),
        field("lastFault"),
    ]
}

fn failure_row(failure: &Value) -> [String; 6] {
    let field = |key| text(&failure[key]);
    let at = humantime::parse_rfc3339(&field("at")).unwrap_or_else(|_| SystemTime::now());
    let advice = failure["raise"].as_str().map(|key| format!("; raise `{key}`"));
    [
        format!("{} ago", roughly(at.elapsed().unwrap_or_default())),
        field("count"),
        field("status"),
        field("function"),
        field("request"),
        field("cause") + &advice.unwrap_or_default(),
    ]
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The two largest units.
fn roughly(span: Duration) -> String {
    let exact = humantime::format_duration(Duration::from_secs(span.as_secs())).to_string();
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
