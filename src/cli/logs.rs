//! `logs`: what a running gateway's instances have printed.

use std::io;
use std::time::Duration;

use clap::Args;

use super::args::AdminFlags;
use super::terminal::{print, printable};
use super::{Error, admin_client};
use crate::control::{LogLine, LogPage};

const POLL_GAP: Duration = Duration::from_millis(200);
/// Enough of an instance's name to tell it from the others.
const INSTANCE_DIGITS: usize = 6;

#[derive(Args)]
pub struct LogsArgs {
    /// The function [default: all]
    name: Option<String>,
    /// Go on with new lines, also those of instances that start later
    #[arg(short, long)]
    follow: bool,
    /// How many of the last lines to begin with
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100)]
    lines: usize,
    /// Print one JSON object for each line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminFlags,
}

pub fn run(args: &LogsArgs) -> Result<(), Error> {
    let (client, lines) = (admin_client(&args.admin)?, args.lines.to_string());
    let mut cursor = None;
    print(|out| {
        loop {
            let query = [
                ("function", args.name.as_deref()),
                ("lines", Some(&*lines)),
                ("cursor", cursor.as_deref()),
            ];
            let page: LogPage = client.get("/api/logs", &query)?;
            for line in &page.lines {
                match args.json {
                    true => serde_json::to_writer(&mut *out, line).map_err(io::Error::from)?,
                    false => write!(out, "{}", for_people(line))?,
                }
                writeln!(out)?;
            }
            if !args.follow {
                return Ok(());
            }
            out.flush()?;
            if page.lines.is_empty() {
                std::thread::sleep(POLL_GAP);
            }
            cursor = Some(page.cursor);
        }
    })
}

fn for_people(line: &LogLine) -> String {
    let LogLine { function, instance, text } = line;
    printable(&format!("{function} {instance:.INSTANCE_DIGITS$} | {text}"))
}
