//! `leases`: lists the leases of a running gateway, or ends one.

use std::io;
use std::time::{Duration, SystemTime};

use clap::{Args, Subcommand};
use humantime::format_duration;

use super::args::AdminFlags;
use super::terminal::{print, table};
use super::{Error, admin_client};
use crate::control::{AdminClient, LeaseView};
use crate::model::LeaseId;

const BAD_ID: Error =
    Error::Usage("a lease's id is 16 hexadecimal digits, as `fngate leases` shows it");

#[derive(Args)]
pub struct LeasesArgs {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print a JSON array in place of the table
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    admin: AdminFlags,
}

#[derive(Subcommand)]
enum Action {
    /// List the leases, oldest first (the default)
    List,
    /// End a lease as its client's DELETE would, and stop its instances
    End {
        /// The lease's id
        id: String,
    },
}

pub fn run(args: &LeasesArgs) -> Result<(), Error> {
    let client = admin_client(&args.admin)?;
    print(|out| {
        Ok(match &args.action {
            Some(Action::End { id }) => {
                // Parsed here, because clap's error would show a token given by mistake.
                let id = LeaseId::parse(id.to_ascii_lowercase().as_bytes()).ok_or(BAD_ID)?;
                client.end_lease(id)?;
                match args.json {
                    true => writeln!(out, r#"{{"ended":"{id}"}}"#),
                    false => writeln!(out, "ended {id}"),
                }
            }
            Some(Action::List) | None if args.json => {
                writeln!(out, "{}", serde_json::to_string(&all(&client)?).map_err(io::Error::from)?)
            }
            Some(Action::List) | None => {
                let headings = ["ID", "TTL", "EXPIRES IN", "INSTANCES"];
                table(out, headings, 0..0, all(&client)?.into_iter().map(row))
            }
        }?)
    })
}

fn all(client: &AdminClient) -> Result<Vec<LeaseView>, Error> {
    let (mut leases, mut after) = (Vec::new(), None);
    loop {
        let page = client.leases(after.as_deref())?;
        leases.extend(page.leases);
        after = page.next;
        if after.is_none() {
            return Ok(leases);
        }
    }
}

fn row(lease: LeaseView) -> [String; 4] {
    let now = SystemTime::now();
    let expires = humantime::parse_rfc3339(&lease.expires_at).unwrap_or(now);
    let left = Duration::from_secs(expires.duration_since(now).unwrap_or_default().as_secs());
    let instances = lease.instances.iter().map(|it| match it.pid {
        Some(pid) => format!("{} ({}, pid {pid})", it.function, it.state),
        None => format!("{} ({})", it.function, it.state),
    });
    let instances = instances.reduce(|all, next| format!("{all}, {next}"));
    let [ttl, left] =
        [Duration::from_millis(lease.ttl_ms), left].map(|it| format_duration(it).to_string());
    [lease.id, ttl, left, instances.unwrap_or("-".into())]
}
