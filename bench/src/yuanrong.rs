//! The rows about openYuanrong's leases, on a real etcd that syncs to disk.
//!
//! etcd has one CPU, and fngate shares the other with the load. One run fills the store and yields
//! the figures of all three rows.

use std::{
    fs,
    io::Write,
    net::{SocketAddr, TcpStream},
    ops::Range,
    process::Command,
    sync::OnceLock,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};

use crate::{
    contender::{Contender, Kind, Kind::Fngate, Running},
    goal::Goal::AtMost,
    leases::{etcd::Etcd, gateway::metric},
    load::traffic::request,
    net::{self, PATIENCE},
    rows::Row,
    series::{Series, median},
    workload::{Plan, Workload},
};

const LIVE: u32 = 500_000;
const ROUND_LEASES: u32 = 20_000;
const ROUNDS: u32 = 5;
const RENEWALS: u32 = 200_000;
const CLIENTS: usize = 1000;
/// Only success has a `LeaseResponse` of this length.
const SUCCESS_BYTES: usize = 22;
const RECEIVED: &str = "etcd_network_client_grpc_received_bytes_total";
const WRITES: &str = "etcd_server_proposals_committed_total";

/// One contender's run: the creates, the bytes and the renewals.
type Figures = [Series; 3];

struct Figure(usize, &'static str);

pub fn rows() -> Vec<Row> {
    let row = |name, title, figure, goal| Row {
        name,
        title,
        contenders: &[Fngate],
        workload: Box::new(figure),
        goals: vec![(Fngate, AtMost(goal))],
    };
    vec![
        row(
            "yuanrong-creates",
            "Durable creates on etcd, with 500,000 leases live",
            Figure(0, "µs per create"),
            50.0,
        ),
        row(
            "yuanrong-bytes",
            "Bytes sent to etcd per create, with 500,000 leases against none",
            Figure(1, "ratio"),
            1.05,
        ),
        row("yuanrong-renewals", "What 200,000 renewals write to etcd", Figure(2, "writes"), 0.0),
    ]
}

impl Workload for Figure {
    fn unit(&self) -> &'static str {
        self.1
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        static RUNS: OnceLock<Result<Vec<Figures>>> = OnceLock::new();
        let runs = RUNS.get_or_init(|| contenders.iter().map(|it| run(it, plan)).collect());
        let runs = runs.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        Ok(runs.iter().map(|run| run[self.0].clone()).collect())
    }
}

fn run(contender: &Contender, plan: &Plan) -> Result<Figures> {
    let etcd = Etcd::start(&Contender::peer(Kind::Etcd)?, plan.cpu)?;
    let gateway = start_gateway(contender, etcd.running.listen)?;
    gateway.blame(measure(contender, &gateway, &etcd.running))
}

fn measure(contender: &Contender, gateway: &Running, etcd: &Running) -> Result<Figures> {
    let connect = |_| {
        let stream = TcpStream::connect(gateway.listen)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(stream)
    };
    let mut clients = (0..CLIENTS).map(connect).collect::<Result<Vec<_>>>()?;
    // Each of these is per lease: microseconds, bytes, and the CPU time of fngate and of etcd.
    let mut create = |ids: Range<u32>| {
        let totals = || {
            let cpu = |process: &Running| anyhow::Ok(process.cpu_time()?.as_secs_f64() * 1e6);
            anyhow::Ok([metric(etcd.listen, RECEIVED)?, cpu(gateway)?, cpu(etcd)?])
        };
        let (count, before) = (ids.len() as f64, totals()?);
        let time = call(&mut clients, "PUT", "/client/v1/lease", ids)?;
        let after = totals()?;
        let [bytes, ours, etcds] = [0, 1, 2].map(|it| (after[it] - before[it]) / count);
        anyhow::Ok([time.as_secs_f64() * 1e6 / count, bytes, ours, etcds])
    };
    let [_, first_bytes, ..] = create(0..ROUND_LEASES)?;
    create(ROUND_LEASES..LIVE)?;
    let starts = (0..ROUNDS).map(|round| LIVE + round * ROUND_LEASES);
    let rounds = starts.map(|start| create(start..start + ROUND_LEASES));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    let [micros, bytes, ours, etcds] = [0, 1, 2, 3].map(|it| median(rounds.iter().map(|r| r[it])));

    let (writes, before) = (metric(etcd.listen, WRITES)?, metric(etcd.listen, RECEIVED)?);
    let path = "/client/v1/lease/keepalive";
    let time = call(&mut clients, "POST", path, 0..RENEWALS)?;
    let (writes, renewed) = (metric(etcd.listen, WRITES)? - writes, metric(etcd.listen, RECEIVED)?);
    sleep(time);
    let idle = metric(etcd.listen, RECEIVED)? - renewed;

    let series = |costs, details| Series { contender: contender.clone(), costs, details };
    let creates = vec![
        ("creates/s", 1e6 / micros),
        ("fngate CPU µs", ours),
        ("etcd CPU µs", etcds),
        ("fngate MiB", gateway.memory()? / f64::from(1 << 20)),
    ];
    let renewals = vec![
        ("renewals/s", f64::from(RENEWALS) / time.as_secs_f64()),
        ("bytes to etcd", renewed - before),
        ("as long idle", idle),
    ];
    let sizes = vec![("bytes at first", first_bytes), ("bytes at last", bytes)];
    Ok([
        series(rounds.iter().map(|round| round[0]).collect(), creates),
        series(vec![bytes / first_bytes], sizes),
        series(vec![writes], renewals),
    ])
}

/// Makes one call for each id. Every client has one call in flight.
fn call(clients: &mut [TcpStream], method: &str, path: &str, ids: Range<u32>) -> Result<Duration> {
    let (start, count) = (Instant::now(), ids.len());
    let mut bodies = ids.map(|id| format!("\x0a\x0cjob-{id:08x}"));
    for turn in 0..count + clients.len() {
        let is_owed_a_reply = turn >= clients.len();
        let client = &mut clients[turn % clients.len()];
        if is_owed_a_reply {
            let reply = net::read_message(client)?;
            let is_success = reply.status == Some(200) && reply.body_length == SUCCESS_BYTES;
            ensure!(is_success, "{method} {path} failed");
        }
        if let Some(body) = bodies.next() {
            client.write_all(&request(method, path, &[], body.as_bytes()))?;
        }
    }
    Ok(start.elapsed())
}

fn start_gateway(contender: &Contender, etcd: SocketAddr) -> Result<Running> {
    let (folder, [listen, frontend]) = (tempfile::tempdir()?, net::free_addresses()?);
    let config = format!(
        "yuanrong: {{listen: '{listen}', frontend: 'http://{frontend}', leaseRenewMinute: 60, \
         routerEtcd: {{servers: '{etcd}'}}}}"
    );
    fs::write(folder.path().join("fngate.yaml"), config)?;
    let mut command = Command::new(&contender.program);
    command.args("serve --listen 0 --admin 0 --workers 1".split(' '));
    let cpu = rustix::thread::sched_getcpu();
    let mut gateway = contender.spawn(command, listen, folder, cpu)?;
    let ready = gateway.wait_until(PATIENCE, || {
        net::get(listen, "/healthcheck").is_ok_and(|reply| reply.status == Some(200))
    });
    gateway.blame(ready).map(|()| gateway)
}
