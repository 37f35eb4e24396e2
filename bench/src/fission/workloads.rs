//! Warm calls, memory, and the time until ready.

use std::{thread::sleep, time::Duration};

use anyhow::Result;

use super::{cluster::Cluster, router::Router};
use crate::{
    configs::Configs,
    contender::{Contender, Kind},
    load::traffic::{Reply, Traffic},
    series::{Series, median},
    workload::{Plan, Rig, Workload, requests::Requests},
};

/// Long enough to hold several of upstream's garbage collections.
const SLICE: Duration = Duration::from_millis(250);
const STARTS: usize = 3;
/// For the work that follows readiness, such as comparing conditions.
const SETTLE: Duration = Duration::from_secs(3);
const MIB: f64 = (1 << 20) as f64;

pub struct WarmCalls {
    pub connections: usize,
}

impl Workload for WarmCalls {
    fn unit(&self) -> &'static str {
        "CPU µs"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        let (traffic, clients) = (Traffic::get(Reply::sized(128)), self.connections);
        let requests =
            Requests { shortest_slice: SLICE, ..Requests::new(traffic.clone(), clients) };
        requests.measure_rigs(contenders, plan, |contender| {
            if contender.kind == Kind::Fngate {
                return Rig::start(contender, Configs::default(), &traffic, clients, plan);
            }
            let router = Router::start(contender, false, plan.cpu)?;
            Rig::around(router.process, router.pod, &traffic, clients)
        })
    }
}

pub struct Memory {
    pub is_crowded: bool,
}

impl Workload for Memory {
    fn unit(&self) -> &'static str {
        "MiB"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        let measure = |contender: &Contender| {
            let process = spacious_start(contender, self.is_crowded, plan)?.process;
            sleep(SETTLE);
            Ok(Series {
                contender: contender.clone(),
                costs: vec![process.bytes_in("status", "VmRSS")? / MIB],
                details: vec![
                    ("heap and stacks", process.memory()? / MIB),
                    ("peak", process.bytes_in("status", "VmHWM")? / MIB),
                ],
            })
        };
        contenders.iter().map(measure).collect()
    }
}

pub struct Ready;

impl Workload for Ready {
    fn unit(&self) -> &'static str {
        "seconds"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        let mut starts = vec![Vec::new(); contenders.len()];
        for _ in 0..STARTS {
            for (contender, starts) in contenders.iter().zip(&mut starts) {
                let router = spacious_start(contender, true, plan)?;
                starts.push((router.start_time, router.process.cpu_time()?));
            }
        }
        let series = |(contender, starts): (&Contender, Vec<(Duration, Duration)>)| Series {
            contender: contender.clone(),
            costs: starts.iter().map(|it| it.0.as_secs_f64()).collect(),
            details: vec![("CPU s", median(starts.iter().map(|it| it.1.as_secs_f64())))],
        };
        Ok(contenders.iter().zip(starts).map(series).collect())
    }
}

/// Starts a router while the API server may use whichever CPU is free.
pub fn spacious_start(contender: &Contender, is_crowded: bool, plan: &Plan) -> Result<Router> {
    Cluster::shared()?.move_to(&[rustix::thread::sched_getcpu(), plan.cpu])?;
    Router::start(contender, is_crowded, plan.cpu)
}
