//! The harness's command line.

use std::{fs, num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, Subcommand};
use fngate_bench::{
    chart,
    configs::MAX_CLIENTS,
    contender::{Contender, Kind},
    net::Address,
    relay,
    report::{self, Outcome},
    rows::{self, Row},
    sys::process::pin,
    workload::{Plan, cold_start},
};
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CpuSet, sched_getaffinity},
};

const QUICK_ROUNDS: usize = 9;
/// HAProxy wants two for each client, and some for itself.
const DESCRIPTORS: u64 = 2 * MAX_CLIENTS as u64 + 1000;

/// Measures fngate beside nginx, HAProxy (both from PATH) and a bare io_uring relay.
#[derive(Parser)]
struct Options {
    /// Rows to run: a whole name, or else a part of names [default: all]
    filters: Vec<String>,
    /// An fngate binary; repeat to compare builds. With none, only the peers run
    #[arg(long, value_name = "PATH")]
    fngate: Vec<PathBuf>,
    /// Upstream's fission-bundle, as a peer in the Fission rows
    #[arg(long, value_name = "PATH")]
    fission: Option<PathBuf>,
    /// An etcd, as the peer in the lease rows. The goals were set against 3.6
    #[arg(long, value_name = "PATH")]
    etcd: Option<PathBuf>,
    /// Run only these contenders
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<Kind>,
    /// How many turns each contender gets in a row
    #[arg(long, value_name = "N", default_value = "45")]
    rounds: NonZeroUsize,
    /// Run 9 rounds, for a first look
    #[arg(long, conflicts_with = "rounds")]
    quick: bool,
    /// For a profiler: print one contender's process id, then keep it under one row's load
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=600))]
    hold: Option<u64>,
    /// Draw the results to this SVG file
    #[arg(long, value_name = "PATH")]
    chart: Option<PathBuf>,
    /// List the rows
    #[arg(long)]
    list: bool,
    #[command(subcommand)]
    part: Option<Part>,
}

/// Parts that the harness starts itself to play.
#[derive(Subcommand)]
enum Part {
    #[command(hide = true)]
    Relay { listen: Address, upstream: Address },
    #[command(hide = true)]
    Function { delay_millis: u64 },
}

fn main() -> Result<()> {
    let options = Options::parse();
    match options.part {
        Some(Part::Relay { listen, upstream }) => {
            match relay::serve(listen.listen()?, upstream)? {}
        }
        Some(Part::Function { delay_millis }) => {
            cold_start::serve_function(Duration::from_millis(delay_millis))
        }
        None if options.list => {
            for row in rows::all() {
                println!("{:20}{}", row.name, row.title);
            }
            Ok(())
        }
        None => run(&options),
    }
}

fn run(options: &Options) -> Result<()> {
    let mut work = Vec::new();
    for row in chosen_rows(&options.filters)? {
        let contenders = contenders(&row, options)?;
        if !contenders.is_empty() {
            work.push((row, contenders));
        }
    }
    ensure!(!work.is_empty(), "no chosen row has a chosen contender; see --fngate and --only");
    ensure!(
        options.hold.is_none() || matches!(&work[..], [(_, contenders)] if contenders.len() == 1),
        "--hold takes one row and one contender, as in: --hold 10 --only fngate small-64"
    );
    raise_descriptor_limit()?;
    let plan = Plan {
        rounds: if options.quick { QUICK_ROUNDS } else { options.rounds.get() },
        cpu: take_cpus()?,
        hold: options.hold.map(Duration::from_secs),
    };

    let mut outcomes = Vec::new();
    for (row, contenders) in work {
        let series = row.workload.measure(&contenders, &plan).context(row.name)?;
        let outcome = Outcome { row, series };
        println!("{}", outcome.table());
        outcomes.push(outcome);
    }
    if let Some(goals) = report::goals(&outcomes) {
        print!("{goals}");
    }
    if let Some(path) = &options.chart {
        fs::write(path, chart::draw(&outcomes))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn chosen_rows(filters: &[String]) -> Result<Vec<Row>> {
    let mut rows = rows::all();
    let names: Vec<&str> = rows.iter().map(|row| row.name).collect();
    let matches = |filter: &str, name: &str| {
        if names.contains(&filter) { name == filter } else { name.contains(filter) }
    };
    for filter in filters {
        let known = names.iter().any(|name| matches(filter, name));
        ensure!(known, "no row matches \"{filter}\"; the rows are {}", names.join(", "));
    }
    rows.retain(|row| filters.is_empty() || filters.iter().any(|filter| matches(filter, row.name)));
    Ok(rows)
}

fn contenders(row: &Row, options: &Options) -> Result<Vec<Contender>> {
    let mut contenders = Vec::new();
    for &kind in row.contenders {
        if !options.only.is_empty() && !options.only.contains(&kind) {
            continue;
        }
        let programs = match kind {
            Kind::Fission => options.fission.as_slice(),
            Kind::Etcd => options.etcd.as_slice(),
            _ if kind.is_fngate() => &options.fngate,
            _ => {
                contenders.push(Contender::peer(kind)?);
                continue;
            }
        };
        for (build, path) in programs.iter().enumerate() {
            let program = fs::canonicalize(path)
                .with_context(|| format!("cannot find {}", path.display()))?;
            contenders.push(Contender { kind, program, build });
        }
    }
    Ok(contenders)
}

/// Pins the harness to the first allowed CPU, and returns the last for the contenders.
fn take_cpus() -> Result<usize> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let (Some(first), Some(last)) = (cpus.next(), cpus.next_back()) else {
        bail!("the benchmark needs two CPUs: one for the load and one for the proxy");
    };
    pin(first)?;
    Ok(last)
}

fn raise_descriptor_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    ensure!(
        maximum.is_none_or(|limit| limit >= DESCRIPTORS),
        "the benchmark needs {DESCRIPTORS} open files; raise `ulimit -Hn`"
    );
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}
