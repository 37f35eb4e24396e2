//! What the replica rows measure. One etcd member, which syncs to disk, shares the replicas' CPU.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{
    etcd::Etcd,
    gateway::{Gateway, Home, Lease, create_request, living_leases, metric},
    workloads::lease_calls,
};
use crate::{
    contender::{Contender, Kind, Running},
    load::{
        Load, Pace,
        traffic::{PATH, Reply, Traffic},
    },
    net::Address,
    series::{Series, median},
    workload::{Plan, Workload},
};

const HOUR: u64 = 3600;
const SLICE: Duration = Duration::from_millis(250);
const CALL_SLICE: Duration = Duration::from_millis(60);
const SETTLE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub enum Replicas {
    Creates,
    Bytes,
    Renewals,
    Forwarding,
}

/// The main figure of each round, and further columns.
type Figures = (Vec<f64>, Vec<(&'static str, f64)>);

struct Site<'a> {
    contender: &'a Contender,
    plan: &'a Plan,
    etcd: Etcd,
    homes: Vec<Home>,
}

impl Workload for Replicas {
    fn unit(&self) -> &'static str {
        match self {
            Self::Creates => "µs",
            Self::Bytes | Self::Forwarding => "times",
            Self::Renewals => "per 1,000",
        }
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        let series = |contender: &Contender| {
            let mut site = Site {
                contender,
                plan,
                etcd: Etcd::start(&Contender::peer(Kind::Etcd)?, plan.cpu)?,
                homes: Vec::new(),
            };
            let (costs, details) = match self {
                Self::Creates => site.creates(),
                Self::Bytes => site.bytes(),
                Self::Renewals => site.renewals(),
                Self::Forwarding => site.forwarding(),
            }?;
            Ok(Series { contender: contender.clone(), costs, details })
        };
        contenders.iter().map(series).collect()
    }
}

impl Site<'_> {
    /// Replicas with the same prefix share their leases.
    fn join(&mut self, prefix: &str) -> Result<Gateway> {
        let flags = [
            format!("--etcd={}", self.etcd.running.listen),
            format!("--etcd-prefix={prefix}"),
            "--peer=127.0.0.1:0".to_owned(),
        ];
        let home = Home::new()?;
        let gateway = home.start_with(self.contender, self.plan.cpu, &flags);
        self.homes.push(home);
        gateway
    }

    fn creates(&mut self) -> Result<Figures> {
        let gateway = self.join("/a")?;
        gateway.fill(500_000, HOUR)?;
        let (running, requests) = (&gateway.running, vec![create_request(HOUR)]);
        let mut load = lease_calls(running, gateway.function, requests, 201)?;
        let cpu = || Ok::<_, anyhow::Error>([running.cpu_time()?, self.etcd.running.cpu_time()?]);
        let (before, start) = (cpu()?, Instant::now());
        // One span, so that etcd's garbage collection and the replica's audits count too.
        let span = SLICE * self.plan.rounds as u32;
        let creates = running.blame(load.run(Pace::Saturate, span))?.len() as f64;
        let (took, after) = (start.elapsed(), cpu()?);
        let each = |time: Duration| time.as_secs_f64() * 1e6 / creates;
        let details = vec![
            ("creates/s", 1e6 / each(took)),
            ("CPU µs", each(after[0] - before[0])),
            ("etcd's CPU µs", each(after[1] - before[1])),
            ("leases at the end", living_leases(gateway.admin)? as f64),
        ];
        Ok((vec![each(took)], details))
    }

    fn bytes(&mut self) -> Result<Figures> {
        const SAMPLE: usize = 20_000;
        let (gateway, etcd) = (self.join("/a")?, self.etcd.running.listen);
        let received = || metric(etcd, "etcd_network_client_grpc_received_bytes_total");
        let sample = || -> Result<f64> {
            let before = received()?;
            gateway.fill(SAMPLE, HOUR)?;
            Ok((received()? - before) / SAMPLE as f64)
        };
        let first = sample()?;
        gateway.fill(200_000 - SAMPLE, HOUR)?;
        let last = sample()?;
        let details = vec![("bytes at first", first), ("bytes at last", last)];
        Ok((vec![last / first], details))
    }

    fn renewals(&mut self) -> Result<Figures> {
        const SPAN: Duration = Duration::from_secs(5);
        let (gateway, etcd) = (self.join("/a")?, self.etcd.running.listen);
        let leases = gateway.fill(10_000, HOUR)?;
        let requests = leases.iter().map(Lease::renewal).collect();
        let mut load = lease_calls(&gateway.running, gateway.function, requests, 200)?;
        let received = || metric(etcd, "grpc_server_msg_received_total");
        let start = received()?;
        load.rest(SPAN)?;
        let rested = received()?;
        let renewals = gateway.running.blame(load.run(Pace::Saturate, SPAN))?.len() as f64;
        let (idle, busy) = (rested - start, received()? - rested);
        let details = vec![
            ("renewals", renewals),
            ("messages meanwhile", busy),
            ("messages when idle", idle),
        ];
        Ok((vec![(busy - idle).max(0.0) * 1000.0 / renewals], details))
    }

    fn forwarding(&mut self) -> Result<Figures> {
        let (alone, owner, other) = (self.join("/a")?, self.join("/b")?, self.join("/b")?);
        let load = |entrance: &Running, owner: &Gateway| -> Result<Load> {
            let request = owner.fill(1, HOUR)?[0].request("GET", PATH);
            let traffic = Traffic::new(vec![request], Reply::sized(128));
            let function = owner.function.try_clone()?;
            Load::new(Address::Tcp(entrance.listen), function, traffic, 64)
        };
        let mut direct = load(&alone.running, &alone)?;
        let mut forwarded = load(&other.running, &owner)?;
        let mut rounds = Vec::new();
        for _ in 0..=self.plan.rounds {
            rounds.push((
                cpu_micros(&mut direct, &[&alone.running])?,
                cpu_micros(&mut forwarded, &[&other.running, &owner.running])?,
            ));
        }
        let passed_on = metric(other.admin, "fngate_replica_forwarded_total")?;
        ensure!(passed_on > 0.0, "no call was forwarded");
        // The first started the instances.
        let rounds = &rounds[1..];
        let details = vec![
            ("direct CPU µs", median(rounds.iter().map(|it| it.0))),
            ("forwarded CPU µs", median(rounds.iter().map(|it| it.1))),
        ];
        Ok((rounds.iter().map(|it| it.1 / it.0).collect(), details))
    }
}

/// What one call costs all of `replicas` together.
fn cpu_micros(load: &mut Load, replicas: &[&Running]) -> Result<f64> {
    let cpu_time = || replicas.iter().map(|it| it.cpu_time()).sum::<Result<Duration>>();
    let before = cpu_time()?;
    let calls = replicas[0].blame(load.run(Pace::Saturate, CALL_SLICE))?.len();
    load.rest(SETTLE)?;
    Ok((cpu_time()? - before).as_secs_f64() * 1e6 / calls as f64)
}
