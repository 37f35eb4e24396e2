//! `leases`: lists the leases of a running gateway, or ends one.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use clap::{Args, Subcommand};
use humantime::format_duration;

use super::args::AdminFlags;
use super::{Error, admin_client};
use crate::control::{AdminClient, LeaseView};
use crate::model::LeaseId;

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
    let mut out = io::BufWriter::new(io::stdout().lock());
    let printed = match &args.action {
        Some(Action::End { id }) => {
            // Parsed here, because clap's error would show a token given by mistake.
            let id = LeaseId::parse(id.to_ascii_lowercase().as_bytes()).ok_or(Error::BadLeaseId)?;
            client.end_lease(id)?;
            match args.json {
                true => writeln!(out, r#"{{"ended":"{id}"}}"#),
                false => writeln!(out, "ended {id}"),
            }
        }
        Some(Action::List) | None if args.json => {
            writeln!(out, "{}", serde_json::to_string(&all(&client)?).map_err(io::Error::from)?)
        }
        Some(Action::List) | None => print_table(&all(&client)?, &mut out),
    };
    match printed.and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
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

fn print_table(leases: &[LeaseView], out: &mut impl Write) -> io::Result<()> {
    let mut row = |[id, ttl, left, instances]: [&str; 4]| {
        writeln!(out, "{id:16}  {ttl:10}  {left:12}  {instances}")
    };
    row(["ID", "TTL", "EXPIRES IN", "INSTANCES"])?;
    let now = SystemTime::now();
    for lease in leases {
        let expires = humantime::parse_rfc3339(&lease.expires_at).unwrap_or(now);
        let left = Duration::from_secs(expires.duration_since(now).unwrap_or_default().as_secs());
        let instances = lease.instances.iter().map(|it| match it.pid {
            Some(pid) => format!("{} ({}, pid {pid})", it.function, it.state),
            None => format!("{} ({})", it.function, it.state),
        });
        let instances = instances.reduce(|all, next| format!("{all}, {next}"));
        let [ttl, left] =
            [Duration::from_millis(lease.ttl_ms), left].map(|it| format_duration(it).to_string());
        row([&lease.id, &ttl, &left, instances.as_deref().unwrap_or("-")])?;
    }
    Ok(())
}
