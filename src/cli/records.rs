//! `records`: lists, shows, exports or deletes the records of a running gateway.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use clap::Args;
use serde::de::DeserializeOwned;

use super::args::AdminFlags;
use super::terminal::{print, printable, table};
use super::{Error, admin_client};
use crate::control::{AdminClient, Retention};
use crate::model::parse_size;
use crate::record::{self, Extent, Message, Page, Record, Reply, Search, Statuses, Summary, har};

const DEFAULT_ROWS: usize = 50;
const MAX_TARGET_COLUMNS: usize = 60;
const MIN_SPACE: u64 = 1 << 20;

#[derive(Args)]
#[command(next_help_heading = "Records")]
pub struct RetentionFlags {
    /// How much the recorded exchanges may take; the oldest go first
    #[arg(long, env = "FNGATE_RECORD_SPACE", value_name = "SIZE", default_value = "256MiB", value_parser = space)]
    record_space: u64,
    /// How long a recorded exchange is kept
    #[arg(long, env = "FNGATE_RECORD_AGE", value_name = "TIME", default_value = "7d", value_parser = humantime::parse_duration)]
    record_age: Duration,
}

#[derive(Args)]
pub struct RecordsArgs {
    /// Show this record: its id or the start of it, an X-Fission-ReqUID, or a request's id
    #[arg(conflicts_with = "Filters")]
    id: Option<String>,
    #[command(flatten)]
    filters: Filters,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print an HTTP Archive, with headers and bodies
    #[arg(long, conflicts_with = "json")]
    har: bool,
    /// Delete every record
    #[arg(long, conflicts_with_all = ["id", "Filters", "har"])]
    clear: bool,
    #[command(flatten)]
    admin: AdminFlags,
}

#[derive(Args)]
struct Filters {
    /// Only calls to this function
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Only this route, as it is written in the config, or this trigger
    #[arg(long, visible_alias = "trigger")]
    route: Option<String>,
    /// Only these statuses, such as 404, 5xx or 400-403,429
    #[arg(long, value_parser = statuses)]
    status: Option<String>,
    /// Only from this time on: 15m (ago), 2027-01-31 or 2027-01-31T09:30:00Z
    #[arg(long, visible_alias = "from", value_name = "TIME", value_parser = time)]
    since: Option<String>,
    /// Only up to this time
    #[arg(long, visible_alias = "to", value_name = "TIME", value_parser = time)]
    until: Option<String>,
    /// Only the newest N [default: 50 in the table, else all]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
}

impl RetentionFlags {
    pub fn retention(&self) -> Retention {
        Retention { space: self.record_space, age: self.record_age }
    }
}

pub fn run(args: &RecordsArgs) -> Result<(), Error> {
    let client = admin_client(&args.admin)?;
    print(|out| match &args.id {
        _ if args.clear => {
            let answer = client.clear_records()?;
            Ok(writeln!(out, "{}", if args.json { answer.to_string() } else { "cleared".into() })?)
        }
        Some(id) => {
            let record = client.record(id)?;
            Ok(match (args.har, args.json) {
                (true, _) => {
                    writeln!(out, "{}{}{}", har::opening(), har::entry(&record), har::CLOSING)
                }
                (_, true) => writeln!(out, "{}", serde_json::json!(record)),
                _ => show(&record, out),
            }?)
        }
        None if args.har => {
            let entry = |record: Record| har::entry(&record);
            export(&client, &args.filters, true, [&har::opening(), har::CLOSING], entry, out)
        }
        None if args.json => export(&client, &args.filters, false, ["[", "]"], |it| it, out),
        None => list(&client, &args.filters, out),
    })
}

impl Filters {
    /// Gives `take` each record, the newest first. Returns whether the limit left any out.
    fn search<T: DeserializeOwned>(
        &self,
        client: &AdminClient,
        (default_limit, full): (usize, bool),
        mut take: impl FnMut(T) -> io::Result<()>,
    ) -> Result<bool, Error> {
        let (mut left, mut after) = (self.limit.map_or(default_limit, usize::from), None);
        loop {
            let parameters = [
                ("function", &self.function),
                ("route", &self.route),
                ("status", &self.status),
                ("since", &self.since),
                ("until", &self.until),
                ("after", &after),
                ("limit", &Some(left.min(Search::MAX_LIMIT).to_string())),
                ("full", &Some(full.to_string())),
            ];
            let query = parameters.map(|(name, value)| (name, value.as_deref()));
            let page: Page<T> = client.get("/api/records", &query)?;
            if after.is_none() && page.dropped > 0 {
                writeln!(
                    io::stderr(),
                    "warning: {} exchanges were not recorded; fngate_records_dropped_total says why",
                    page.dropped
                )?;
            }
            left = left.saturating_sub(page.records.len());
            page.records.into_iter().try_for_each(&mut take)?;
            after = page.next;
            if after.is_none() || left == 0 {
                return Ok(after.is_some());
            }
        }
    }
}

/// Writes a JSON list page by page, since it may be larger than memory.
fn export<T: DeserializeOwned>(
    client: &AdminClient,
    filters: &Filters,
    full: bool,
    [opening, closing]: [&str; 2],
    convert: impl Fn(T) -> serde_json::Value,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let mut opening = Some(opening);
    let write = |item| write!(out, "{}\n{}", opening.take().unwrap_or(","), convert(item));
    filters.search(client, (usize::MAX, full), write)?;
    Ok(writeln!(out, "{}{closing}", opening.unwrap_or("\n"))?)
}

fn list(client: &AdminClient, filters: &Filters, out: &mut dyn Write) -> Result<(), Error> {
    let mut rows = Vec::new();
    let has_more = filters.search(client, (DEFAULT_ROWS, false), |summary| {
        rows.push(row(summary));
        Ok(())
    })?;
    let headings = ["ID", "TIME", "STATUS", "TOOK", "FUNCTION", "REQUEST", "NOTES"];
    table(out, headings, 2..4, rows)?;
    if has_more {
        out.flush()?;
        writeln!(io::stderr(), "there are older ones; raise --limit")?;
    }
    Ok(())
}

fn row(record: Summary) -> [String; 7] {
    let mut target = record.target;
    if let Some((at, _)) = target.char_indices().nth(MAX_TARGET_COLUMNS) {
        target.replace_range(at.., "…");
    }
    let notes = [
        record.failure,
        (!record.whole).then(|| "not whole".into()),
        record.replay_of.map(|id| format!("replay of {}", id.short())),
    ];
    [
        record.id.short().into(),
        format!("{}Z", &record.time.to_string()[..19]),
        record.status.to_string(),
        millis(record.total_micros),
        record.function,
        format!("{} {target}", record.method),
        notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

fn show(record: &Record, out: &mut dyn Write) -> io::Result<()> {
    let Record { summary, contents } = record;
    let took = format!(
        "{}, {} until the reply's head",
        millis(summary.total_micros),
        millis(summary.wait_micros)
    );
    let facts = [
        ("id", Some(summary.id.to_string())),
        ("time", Some(summary.time.to_string())),
        ("request id", Some(summary.request_id.clone())),
        ("client", Some(contents.origin.client.to_string())),
        ("route", Some(summary.route.clone())),
        ("function", Some(summary.function.clone())),
        ("took", Some(took)),
        ("failure", summary.failure.clone()),
        ("replay of", summary.replay_of.map(|id| id.to_string())),
    ];
    for (name, value) in facts.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
        writeln!(out, "{name:12}{}", printable(value))?;
    }
    writeln!(out, "\n> {} {}", summary.method, printable(&record.url()))?;
    show_message('>', &contents.request, out)?;
    writeln!(out)?;
    match &contents.reply {
        Some(reply) => show_reply(reply, out),
        None => writeln!(out, "(no reply)"),
    }
}

pub fn show_reply(reply: &Reply, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "< {} {}", reply.status, printable(&reply.reason))?;
    show_message('<', &reply.message, out)
}

fn show_message(mark: char, message: &Message, out: &mut dyn Write) -> io::Result<()> {
    for header in &message.headers {
        writeln!(out, "{mark} {}: {}", header.name, printable(&header.text()))?;
    }
    let content = message.content();
    let whole = content.utf8_chunks().next().filter(|it| {
        // A cut may fall inside a character.
        it.invalid().is_empty()
            || (message.extent == Extent::Cut
                && it.valid().len() + it.invalid().len() == content.len())
    });
    match whole.map(|it| it.valid()).filter(|text| !text.contains('\0')) {
        _ if content.is_empty() => {}
        Some(text) => {
            writeln!(out, "{mark}")?;
            text.lines().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
        }
        None => writeln!(out, "({} bytes that are not text; --json has them)", content.len())?,
    }
    let of = message.length.map_or(String::new(), |length| format!(" of {length}"));
    match message.extent {
        Extent::Whole => Ok(()),
        Extent::Cut => writeln!(out, "(cut after {}{of} bytes)", message.body.0.len()),
        Extent::Withheld => {
            writeln!(out, "(the body was not kept, because its encoding could hide a secret)")
        }
    }
}

pub fn millis(micros: u64) -> String {
    format!("{:.1}ms", micros as f64 / 1000.0)
}

fn space(text: &str) -> Result<u64, String> {
    let size = Some(parse_size(text)?).filter(|size| *size >= MIN_SPACE);
    size.ok_or_else(|| "write 1MiB or more".into())
}

fn statuses(text: &str) -> Result<String, String> {
    text.parse::<Statuses>().map(|_| text.into())
}

/// Made absolute here, so that it does not move from page to page.
fn time(text: &str) -> Result<String, String> {
    record::parse_time(text, SystemTime::now().into()).map(|time| time.to_string())
}
