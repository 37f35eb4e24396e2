//! Rows for what an operator waits for, and for the memory of streams that stay open.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    process::Stdio,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::{
    configs::{self, Configs, MAX_CLIENTS, Site},
    contender::{Contender, Kind::*, Running},
    features::{many_routes, streaming},
    goal::Goal::AtMost,
    load::traffic::{PATH, request},
    net::{self, PATIENCE},
    rows::Row,
    series::{Series, median},
    workload::{Plan, Workload},
};

const REPEATS: usize = 3;
/// Each takes two descriptors here and two in the proxy.
const STREAMS: usize = MAX_CLIENTS - 1200;
const STREAMS_PER_SECOND: f64 = 3000.0;
const COMMANDS: [&str; 5] =
    ["check", "explain GET /fn/r7/x", "status", "status --json", "completions bash"];

pub fn rows() -> Vec<Row> {
    let operations = |name, title, config, goal| Row {
        name,
        title,
        contenders: &[Fngate],
        workload: Box::new(Operations(config)),
        goals: vec![(Fngate, AtMost(goal))],
    };
    vec![
        operations(
            "operate-1",
            "Start, reload and commands with one route",
            configs::fngate,
            100.0,
        ),
        operations(
            "operate-100k",
            "Start, reload and commands with 100,000 routes",
            many_routes,
            2000.0,
        ),
        Row {
            name: "idle-streams",
            title: "Memory per open event stream that has gone quiet",
            contenders: &[Fngate, Nginx, Haproxy],
            workload: Box::new(IdleStreams),
            goals: vec![(Fngate, AtMost(4096.0))],
        },
    ]
}

fn millis(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    work().map(|()| began.elapsed().as_secs_f64() * 1e3)
}

/// In milliseconds.
pub fn time_command(gateway: &Running, contender: &Contender, line: &str) -> Result<f64> {
    let mut command = gateway.client(contender);
    command.args(line.split(' ')).stdout(Stdio::null());
    millis(|| {
        let output = command.output()?;
        ensure!(output.status.success(), "`{line}`: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    })
}

struct Operations(fn(&Site) -> String);

impl Workload for Operations {
    fn unit(&self) -> &'static str {
        "ready ms"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        contenders.iter().map(|contender| self.operate(contender, plan)).collect()
    }
}

impl Operations {
    fn operate(&self, contender: &Contender, plan: &Plan) -> Result<Series> {
        let configs = Configs { fngate: self.0, ..Configs::default() };
        let mut columns = vec![Vec::new(); 2 + COMMANDS.len()];
        for _ in 0..REPEATS {
            let began = Instant::now();
            let (mut gateway, _function) = contender.start(configs, false, plan.cpu)?;
            columns[0].push(began.elapsed().as_secs_f64() * 1e3);
            for (line, column) in COMMANDS.iter().zip(&mut columns[2..]) {
                column.push(time_command(&gateway, contender, line)?);
            }
            columns[1].push(millis(|| add_route(&mut gateway))?);
        }
        let costs = columns.remove(0);
        let names = ["saved to served ms"].into_iter().chain(COMMANDS);
        Ok(Series {
            contender: contender.clone(),
            costs,
            details: names.zip(columns.into_iter().map(median)).collect(),
        })
    }
}

/// The new route takes only PUT, so a GET turns from 404 to 405 without reaching a function.
fn add_route(gateway: &mut Running) -> Result<()> {
    let (config, listen) = (gateway.folder().join("fngate.yaml"), gateway.listen);
    fs::OpenOptions::new().append(true).open(config)?.write_all(b"  PUT /added: thumbnail\n")?;
    gateway.wait_until(PATIENCE, || {
        net::get(listen, "/added").is_ok_and(|reply| reply.status == Some(405))
    })
}

struct IdleStreams;

impl Workload for IdleStreams {
    fn unit(&self) -> &'static str {
        "bytes"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        let measure = |contender: &Contender| {
            let (proxy, function) = contender.start(streaming(), false, plan.cpu)?;
            let (function, before, began) =
                (TcpListener::from(function), proxy.memory()?, Instant::now());
            function.set_nonblocking(false)?;
            let open = |count| {
                sleep(
                    Duration::from_secs_f64(count as f64 / STREAMS_PER_SECOND)
                        .saturating_sub(began.elapsed()),
                );
                open_stream(&proxy, &function)
            };
            let _streams = proxy.blame((0..STREAMS).map(open).collect::<Result<Vec<_>>>())?;
            sleep(Duration::from_secs(3));
            let costs = vec![(proxy.memory()? - before) / STREAMS as f64];
            Ok(Series { contender: contender.clone(), costs, details: Vec::new() })
        };
        contenders.iter().map(measure).collect()
    }
}

/// Returns both ends, once the first event has reached the client.
fn open_stream(proxy: &Running, function: &TcpListener) -> Result<[TcpStream; 2]> {
    let mut client = TcpStream::connect(proxy.listen)?;
    client.set_read_timeout(Some(PATIENCE))?;
    client.write_all(&request("GET", PATH, &[], &[]))?;
    let (mut server, _) = function.accept()?;
    net::read_message(&mut server)?;
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked";
    server.write_all(format!("{head}\r\n\r\n9\r\ndata: 1\n\n\r\n").as_bytes())?;
    let (mut seen, mut buffer) = (Vec::new(), [0; 1024]);
    while !seen.ends_with(b"data: 1\n\n\r\n") {
        let length = client.read(&mut buffer)?;
        ensure!(length > 0, "a stream ended");
        seen.extend_from_slice(&buffer[..length]);
    }
    Ok([client, server])
}
