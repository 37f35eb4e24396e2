//! What the lease rows measure.

use std::{
    os::fd::OwnedFd,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;

use super::{
    etcd::Etcd,
    gateway::{CLIENTS, Client, Gateway, Home, Lease, create_request, living_leases},
};
use crate::{
    contender::{Contender, Kind, Running},
    load::{
        Load, Pace,
        traffic::{PATH, Reply, Traffic},
    },
    net::{Address, PATIENCE},
    series::{Series, median, quantile},
    workload::{Plan, Rig, Workload, requests::Requests},
};

const MANY: usize = 1_000_000;
const FEW: usize = 1_000;
const HOUR: u64 = 3600;
/// Long enough for etcd's garbage collector to do its share.
const SLICE: Duration = Duration::from_millis(250);
const SETTLE: Duration = Duration::from_millis(2);

/// A contender under a load that can be switched on.
enum Loaded {
    // In this order, the clients leave before the gateway drains.
    Fngate { load: Box<Load>, running: Running, _home: Home },
    Etcd(Etcd, fn(&Etcd, Duration) -> Result<usize>),
}

struct Turn {
    cpu_micros: f64,
    per_second: f64,
}

impl Loaded {
    fn fngate(home: Home, gateway: Gateway, requests: Vec<Bytes>, status: u16) -> Result<Self> {
        let Gateway { running, function, .. } = gateway;
        let load = lease_calls(&running, function, requests, status)?.into();
        Ok(Self::Fngate { load, running, _home: home })
    }

    fn cpu_time(&self) -> Result<Duration> {
        let (Self::Fngate { running, .. } | Self::Etcd(Etcd { running, .. }, _)) = self;
        running.cpu_time()
    }

    fn turn(&mut self) -> Result<Turn> {
        let (cpu_before, start) = (self.cpu_time()?, Instant::now());
        let calls = match self {
            Self::Fngate { load, running, .. } => {
                running.blame(load.run(Pace::Saturate, SLICE))?.len()
            }
            Self::Etcd(etcd, call) => call(etcd, SLICE)?,
        } as f64;
        let per_second = calls / start.elapsed().as_secs_f64();
        thread::sleep(SETTLE);
        let cpu_micros = (self.cpu_time()? - cpu_before).as_secs_f64() * 1e6 / calls;
        Ok(Turn { cpu_micros, per_second })
    }
}

pub fn lease_calls(
    gateway: &Running,
    function: OwnedFd,
    requests: Vec<Bytes>,
    status: u16,
) -> Result<Load> {
    let traffic = Traffic { status, body_length: None, ..Traffic::new(requests, Reply::sized(0)) };
    Load::new(Address::Tcp(gateway.listen), function, traffic, CLIENTS)
}

/// All stay running and take turns, in a new order each round.
fn take_turns(
    contenders: &[Contender],
    plan: &Plan,
    cost: fn(&Turn) -> f64,
    start: impl Fn(&Contender) -> Result<Loaded>,
) -> Result<Vec<Series>> {
    let mut all = Vec::new();
    for contender in contenders {
        let mut loaded = start(contender)?;
        loaded.turn()?;
        all.push((contender, loaded, Vec::new()));
    }
    let mut order: Vec<_> = (0..all.len()).collect();
    for _ in 0..plan.rounds {
        fastrand::shuffle(&mut order);
        for &next in &order {
            let (_, loaded, turns) = &mut all[next];
            turns.push(loaded.turn()?);
        }
    }
    let series = all.iter().map(|(contender, _, turns)| Series {
        contender: (*contender).clone(),
        costs: turns.iter().map(cost).collect(),
        details: vec![
            ("calls/s", median(turns.iter().map(|it| it.per_second))),
            ("calls/CPU s", median(turns.iter().map(|it| 1e6 / it.cpu_micros))),
        ],
    });
    Ok(series.collect())
}

/// One measurement of each contender: its main figure, and further columns.
fn once_each(
    contenders: &[Contender],
    measure: impl Fn(&Contender) -> Result<(f64, Vec<(&'static str, f64)>)>,
) -> Result<Vec<Series>> {
    let series = |contender: &Contender| {
        let (cost, details) = measure(contender)?;
        Ok(Series { contender: contender.clone(), costs: vec![cost], details })
    };
    contenders.iter().map(series).collect()
}

pub struct Renewals;

impl Workload for Renewals {
    fn unit(&self) -> &'static str {
        "CPU µs"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        take_turns(
            contenders,
            plan,
            |turn| turn.cpu_micros,
            |contender| {
                if contender.kind == Kind::Etcd {
                    // A million would take it minutes, and a few thousand are its best case.
                    let etcd = Etcd::start(contender, plan.cpu)?;
                    etcd.grant_for(SLICE)?;
                    return Ok(Loaded::Etcd(etcd, Etcd::renew_for));
                }
                let home = Home::new()?;
                let gateway = home.start(contender, plan.cpu)?;
                let count = if contender.kind == Kind::FngateFew { FEW } else { MANY };
                let mut leases = gateway.fill(count, HOUR)?;
                fastrand::shuffle(&mut leases);
                Loaded::fngate(home, gateway, leases.iter().map(Lease::renewal).collect(), 200)
            },
        )
    }
}

pub struct Creates;

impl Workload for Creates {
    fn unit(&self) -> &'static str {
        "µs"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        take_turns(
            contenders,
            plan,
            |turn| 1e6 / turn.per_second,
            |contender| {
                if contender.kind == Kind::Etcd {
                    return Ok(Loaded::Etcd(Etcd::start(contender, plan.cpu)?, Etcd::grant_for));
                }
                let home = Home::new()?;
                let gateway = home.start(contender, plan.cpu)?;
                Loaded::fngate(home, gateway, vec![create_request(HOUR)], 201)
            },
        )
    }
}

pub struct Memory;

impl Workload for Memory {
    fn unit(&self) -> &'static str {
        "bytes"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        once_each(contenders, |contender| {
            let (growth, leases) = if contender.kind == Kind::Etcd {
                let etcd = Etcd::start(contender, plan.cpu)?;
                let empty = etcd.running.memory()?;
                etcd.grant_for(Duration::from_secs(8))?;
                (etcd.running.memory()? - empty, etcd.granted())
            } else {
                let home = Home::new()?;
                let gateway = home.start(contender, plan.cpu)?;
                let empty = gateway.running.memory()?;
                gateway.fill(MANY, HOUR)?;
                (gateway.running.memory()? - empty, MANY)
            };
            Ok((growth / leases as f64, vec![("leases", leases as f64)]))
        })
    }
}

pub struct Restart;

impl Workload for Restart {
    fn unit(&self) -> &'static str {
        "s"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        once_each(contenders, |contender| {
            let home = Home::new()?;
            let gateway = home.start(contender, plan.cpu)?;
            gateway.fill(MANY, HOUR)?;
            gateway.crash()?;
            let start = Instant::now();
            let gateway = home.start(contender, plan.cpu)?;
            let took = start.elapsed();
            ensure!(living_leases(gateway.admin)? == MANY, "leases were lost");
            thread::sleep(Duration::from_secs(2));
            let memory = gateway.running.memory()? / MANY as f64;
            Ok((took.as_secs_f64(), vec![("bytes a lease then", memory)]))
        })
    }
}

pub struct Expiry;

impl Expiry {
    const LEASES: usize = 100_000;
    const TTL: Duration = Duration::from_secs(6);
    const INVOCATIONS_PER_SECOND: f64 = 5000.0;
    /// Invocations are timed from just before the deadline until then.
    const WATCHED: Duration = Duration::from_millis(500);
}

impl Workload for Expiry {
    fn unit(&self) -> &'static str {
        "s"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        once_each(contenders, |contender| {
            let home = Home::new()?;
            let gateway = home.start(contender, plan.cpu)?;
            let leases = gateway.fill(Self::LEASES, Self::TTL.as_secs())?;
            // A restart gives all of them one deadline.
            gateway.crash()?;
            let Gateway { running, admin, function } = home.start(contender, plan.cpu)?;
            let (deadline, listen) = (Instant::now() + Self::TTL, running.listen);
            ensure!(
                living_leases(admin)? == Self::LEASES,
                "some leases expired before the restart"
            );
            let watcher = thread::spawn(move || {
                let mut client = Client::connect(listen)?;
                thread::sleep(deadline.saturating_duration_since(Instant::now()));
                for lease in leases.iter().step_by(Self::LEASES / 10) {
                    client.send(&lease.renewal())?;
                    client.reply(404)?;
                }
                while living_leases(admin)? > 0 {
                    ensure!(deadline.elapsed() < PATIENCE, "the leases did not end");
                    thread::sleep(Duration::from_millis(20));
                }
                Ok(deadline.elapsed())
            });
            let mut load =
                Load::new(Address::Tcp(listen), function, Traffic::get(Reply::sized(128)), 64)?;
            let pace = Pace::PerSecond(Self::INVOCATIONS_PER_SECOND);
            running.blame(load.run(pace, deadline - Instant::now() - Self::WATCHED / 10))?;
            let latencies = running.blame(load.run(pace, Self::WATCHED))?;
            let took =
                running.blame(watcher.join().map_err(|_| anyhow!("the watcher panicked"))?)?;
            let mut millis: Vec<_> = latencies.iter().map(|it| it.as_secs_f64() * 1e3).collect();
            Ok((took.as_secs_f64(), vec![("p99 ms of invocations", quantile(&mut millis, 0.99))]))
        })
    }
}

pub struct Invocations;

impl Workload for Invocations {
    fn unit(&self) -> &'static str {
        "CPU µs"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        let plain = Requests::new(Traffic::get(Reply::sized(128)), 64);
        let homes = std::cell::RefCell::new(Vec::new());
        plain.measure_rigs(contenders, plan, |contender| {
            let (home, mut traffic) = (Home::new()?, plain.traffic.clone());
            let gateway = home.start(contender, plan.cpu)?;
            homes.borrow_mut().push(home);
            if contender.kind == Kind::FngateLeased {
                traffic.requests = vec![gateway.fill(1, HOUR)?[0].request("GET", PATH)];
            }
            Rig::around(gateway.running, gateway.function, &traffic, plain.connections)
        })
    }
}
