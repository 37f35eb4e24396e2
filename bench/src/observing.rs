//! What it costs to see inside: the access log, traces, `Server-Timing` and a scrape.

use std::{
    io::Write,
    net::{SocketAddr, TcpListener},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::{
    configs::{self, Configs, Site, Variables},
    contender::{Contender, Kind::*, Running},
    goal::Goal::{AtMost, Lead},
    load::{
        Pace,
        traffic::{PATH, Reply, Traffic, request},
    },
    net,
    rows::Row,
    series::{Series, median},
    workload::{
        Plan, Rig, Workload,
        requests::{Requests, slice},
    },
};

const CONNECTIONS: usize = 64;
/// Long beside a batch, so that little of the work falls after a slice's end.
const SLICE: Duration = Duration::from_millis(300);
const FUNCTIONS: usize = 10_000;

/// Takes every batch, and reads none.
static COLLECTOR: LazyLock<SocketAddr> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
    let address = listener.local_addr().expect("a bound port");
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            thread::spawn(move || {
                let taken = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
                while net::read_message(&mut stream).is_ok() && stream.write_all(taken).is_ok() {}
            });
        }
    });
    address
});

pub fn rows() -> Vec<Row> {
    let row = |name, title, headers: &[&str], configs| Row {
        name,
        title,
        contenders: &[Fngate, Nginx],
        workload: Box::new(Requests {
            configs,
            shortest_slice: SLICE,
            check: dropped_nothing,
            ..Requests::new(asking(vec![request("GET", PATH, headers, &[])]), CONNECTIONS)
        }),
        goals: vec![(Fngate, Lead(1.0, &[Nginx]))],
    };
    let with = |variables| Configs { variables, ..Configs::default() };
    vec![
        row(
            "access-log",
            "With an access log in a file, 64 connections",
            &[],
            Configs {
                nginx: nginx_with_log,
                ..with(|| vec![("FNGATE_ACCESS_LOG", "access.log".into())])
            },
        ),
        row(
            "server-timing",
            "With Server-Timing in every reply, 64 connections",
            &["Fngate-Timing: 1"],
            Configs { nginx: nginx_with_timing, ..Configs::default() },
        ),
        row(
            "trace-none",
            "Tracing with no request sampled; nginx does not trace",
            &[],
            with(|| tracing("0")),
        ),
        row(
            "trace-tenth",
            "Tracing with a tenth sampled; nginx does not trace",
            &[],
            with(|| tracing("0.1")),
        ),
        Row {
            name: "scrape-10k",
            title: "One scrape of /metrics with 10,000 functions that have all been called",
            contenders: &[Fngate],
            workload: Box::new(Scrape),
            goals: vec![(Fngate, AtMost(100.0))],
        },
    ]
}

fn asking(requests: Vec<bytes::Bytes>) -> Traffic {
    Traffic::new(requests, Reply::sized(128))
}

fn tracing(ratio: &str) -> Variables {
    vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", *COLLECTOR)),
        ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio".into()),
        ("OTEL_TRACES_SAMPLER_ARG", ratio.into()),
    ]
}

fn nginx_with_log(site: &Site) -> String {
    let log = "log_format same '$time_iso8601 $remote_addr \"$request_method $uri\" $status \
        $request_time instance=$upstream_addr request_id=$request_id';
        access_log access.log same buffer=256k flush=20ms;";
    configs::nginx(site).replace("access_log off;", log)
}

fn nginx_with_timing(site: &Site) -> String {
    let field = "add_header Server-Timing \"connect;dur=$upstream_connect_time, \
        function;dur=$upstream_header_time\"; add_header";
    configs::nginx(site).replace("add_header", field)
}

/// Dropping would be cheaper than the work that the row is to measure.
fn dropped_nothing(gateway: &Running) -> Result<()> {
    for line in gateway.admin("/metrics")?.lines() {
        let is_loss = line.contains("_dropped_total ") && !line.ends_with(" 0");
        ensure!(!is_loss, "{line}");
    }
    Ok(())
}

struct Scrape;

impl Workload for Scrape {
    fn unit(&self) -> &'static str {
        "CPU ms"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        contenders.iter().map(|it| scrape(it, plan)).collect()
    }
}

fn scrape(contender: &Contender, plan: &Plan) -> Result<Series> {
    let configs = Configs { fngate: many_functions, ..Configs::default() };
    let calls = (0..FUNCTIONS).map(|n| request("GET", &format!("/f{n}"), &[], &[]));
    let mut rig = Rig::start(contender, configs, &asking(calls.collect()), 1, plan)?;
    let least_called = format!("/api/functions?sort=requests&offset={}", FUNCTIONS - 1);
    let deadline = Instant::now() + 6 * net::PATIENCE;
    while rig.proxy.admin(&least_called)?.contains(r#""requests":0,"#) {
        ensure!(Instant::now() < deadline, "not every function was called");
        slice(&mut rig, Pace::Saturate, 3 * SLICE)?;
    }
    let cost = |path: &str| -> Result<(f64, usize)> {
        let before = rig.proxy.cpu_time()?;
        let size = rig.proxy.admin(path)?.len();
        Ok(((rig.proxy.cpu_time()? - before).as_secs_f64() * 1e3, size))
    };
    let rounds = |path| (0..plan.rounds.min(15)).map(|_| cost(path)).collect::<Result<Vec<_>>>();
    let (scrapes, pages) = (rounds("/metrics")?, rounds("/api/status?sort=requests&limit=25")?);
    Ok(Series {
        contender: contender.clone(),
        costs: scrapes.iter().map(|it| it.0).collect(),
        details: vec![
            ("MB", median(scrapes.iter().map(|it| it.1 as f64 / 1e6))),
            ("status page, CPU ms", median(pages.iter().map(|it| it.0))),
        ],
    })
}

/// Each has a pool of its own, which must keep nothing for long, or the connections would number 10,000.
fn many_functions(site: &Site) -> String {
    configs::numbered(FUNCTIONS, |_| format!("upstream: \"{}\", upstreamIdle: 1ms", site.function))
}
