//! `replay`: has a running gateway send a record again, and shows how the reply differs.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::args::AdminFlags;
use super::records::{millis, show_reply};
use super::terminal::{print, printable};
use super::{Error, admin_client};
use crate::model::Recording;
use crate::record::{Amendments, Header, Octets, Outcome};

#[derive(Args)]
pub struct ReplayArgs {
    /// A record's id or the start of it, an X-Fission-ReqUID, or a request's id
    id: String,
    /// Send it to this function in place of the route's
    #[arg(long, value_name = "FUNCTION")]
    to: Option<String>,
    /// Supply or replace a header; `Name:` removes it, and `@FILE` reads one from each line
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// Supply a redacted value of the query, a form or JSON
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// Send this file as the body
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// Send the target and the body even if they still have redacted parts
    #[arg(long)]
    force: bool,
    /// How long the reply may take
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Print the new reply too
    #[arg(long, short)]
    verbose: bool,
    /// Exit with 3 if the reply differs
    #[arg(long)]
    exit_code: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminFlags,
}

pub fn run(args: &ReplayArgs) -> Result<ExitCode, Error> {
    let outcome = admin_client(&args.admin)?.replay(&args.id, &args.amendments()?)?;
    for name in &outcome.omitted {
        writeln!(
            io::stderr(),
            "note: {name} was redacted, so it was left out; supply it with -H '{name}: …'"
        )?;
    }
    print(|out| {
        if args.json {
            return Ok(writeln!(out, "{}", serde_json::json!(outcome))?);
        }
        if args.verbose {
            show_reply(&outcome.reply, out)?;
            writeln!(out)?;
        }
        Ok(show_diff(&outcome, out)?)
    })?;
    Ok(ExitCode::from(if args.exit_code && !outcome.diff.same { 3 } else { 0 }))
}

impl ReplayArgs {
    /// Values are parsed here, because clap's errors would show them.
    fn amendments(&self) -> Result<Amendments, Error> {
        let mut headers = Vec::new();
        for given in &self.headers {
            let text = match given.strip_prefix('@') {
                Some(file) => encoding_rs::UTF_8.decode(&read(Path::new(file))?).0.into_owned(),
                None => given.clone(),
            };
            for line in text.lines().filter(|line| !line.trim().is_empty()) {
                let (name, value) =
                    line.split_once(':').ok_or(Error::Usage("write a header as `Name: value`"))?;
                headers
                    .push(Header { name: name.trim().into(), value: Octets(value.trim().into()) });
            }
        }
        let pair =
            |text: &String| text.split_once('=').map(|(name, value)| (name.into(), value.into()));
        let set = self.set.iter().map(pair).collect::<Option<_>>();
        Ok(Amendments {
            to: self.to.clone(),
            headers,
            set: set.ok_or(Error::Usage("write --set as `NAME=VALUE`"))?,
            body: self.body.as_deref().map(read).transpose()?.map(Octets),
            force: self.force,
            timeout_ms: Some(self.timeout.as_millis().try_into().unwrap_or(u32::MAX)),
        })
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), Recording::LARGEST_BODY);
    let cause = match File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
    {
        Ok(length) if length <= limit => return Ok(bytes),
        Ok(_) => format!("it is larger than {} MiB", limit >> 20),
        Err(cause) => cause.to_string(),
    };
    Err(io::Error::other(format!("cannot read {}: {cause}", path.display())))
}

fn show_diff(outcome: &Outcome, out: &mut dyn Write) -> io::Result<()> {
    let (diff, [before, after]) = (&outcome.diff, outcome.total_micros.map(millis));
    let verdict = if diff.same { "the reply is the same" } else { "the reply differs" };
    writeln!(
        out,
        "replayed {}: {} in {after} (was {before}); {verdict}",
        outcome.replay_of.short(),
        outcome.reply.status
    )?;
    if diff.partial {
        writeln!(out, "a body is not whole, so only the beginnings were compared")?;
    }
    if !diff.same {
        writeln!(out, "--- recorded\n+++ replayed")?;
    }
    if let Some([recorded, replayed]) = diff.status {
        writeln!(out, "-status {recorded}\n+status {replayed}")?;
    }
    for header in &diff.headers {
        for (sign, values) in [('-', &header.recorded), ('+', &header.replayed)] {
            for value in values {
                writeln!(out, "{sign}{}: {}", header.name, printable(value))?;
            }
        }
    }
    let Some(body) = &diff.body else {
        return Ok(());
    };
    let ([recorded, replayed], at) = (body.sizes, body.first_difference);
    match &body.lines {
        Some(lines) => {
            lines.split_terminator('\n').try_for_each(|line| writeln!(out, "{}", printable(line)))
        }
        None => writeln!(
            out,
            "-body of {recorded} bytes\n+body of {replayed} bytes, which differs from byte {at} on"
        ),
    }
}
