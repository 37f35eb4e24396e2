//! Warm calls, memory, and the time until a start or a change serves.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    cluster::{CROWDED, Cluster},
    router::{Router, is_post_route},
    signed,
};
use crate::{
    configs::Configs,
    contender::{Contender, Kind},
    load::traffic::{Reply, Traffic},
    net::PATIENCE,
    series::{Series, median, quantile},
    workload::{Plan, Rig, Workload, requests::Requests},
};

/// Long enough to hold several of upstream's garbage collections.
const SLICE: Duration = Duration::from_millis(250);
const STARTS: usize = 3;
const CHANGES: usize = 25;
/// For the last change's conditions to be written.
const CHANGE_GAP: Duration = Duration::from_millis(50);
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

/// On the internal listener, with a body of this many bytes.
pub struct SignedCalls(pub usize);

impl Workload for SignedCalls {
    fn unit(&self) -> &'static str {
        "CPU µs"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        let traffic = |namespace: &str| {
            Traffic::new(vec![signed::call(namespace, &vec![b'x'; self.0])], Reply::sized(128))
        };
        let requests = Requests { shortest_slice: SLICE, ..Requests::new(traffic(""), 64) };
        requests.measure_rigs(contenders, plan, |contender| {
            let mut router = Router::start(contender, false, plan.cpu)?;
            router.process.listen = router.internal;
            Rig::around(
                router.process,
                router.pod,
                &traffic(&router.namespace),
                requests.connections,
            )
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
        let mut lists = Vec::new();
        for _ in 0..STARTS {
            for (contender, starts) in contenders.iter().zip(&mut starts) {
                let router = spacious_start(contender, true, plan)?;
                starts.push((router.start_time, router.process.cpu_time()?));
            }
            lists.push(Cluster::shared()?.time_to_list()?.as_secs_f64());
        }
        let series = |(contender, starts): (&Contender, Vec<(Duration, Duration)>)| Series {
            contender: contender.clone(),
            costs: starts.iter().map(|it| it.0.as_secs_f64()).collect(),
            details: vec![
                ("CPU s", median(starts.iter().map(|it| it.1.as_secs_f64()))),
                ("bare lists s", median(lists.clone())),
            ],
        };
        Ok(contenders.iter().zip(starts).map(series).collect())
    }
}

/// From the API server's answer to a change of one trigger, until the router serves it.
pub struct Change;

impl Workload for Change {
    fn unit(&self) -> &'static str {
        "ms"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        let mut api = Cluster::shared()?.connect()?;
        let measure = |contender: &Contender| {
            let router = spacious_start(contender, true, plan)?;
            let mut costs = Vec::new();
            for change in 0..CHANGES {
                sleep(CHANGE_GAP);
                let path = format!("/{}/{change}", router.namespace);
                api.edit_trigger(CROWDED, "f0", json!({"relativeurl": path}))?;
                let began = Instant::now();
                while !is_post_route(router.process.listen, &path) {
                    ensure!(began.elapsed() < PATIENCE, "a change has not arrived");
                    // The API server runs only on an idle CPU.
                    sleep(began.elapsed() / 10);
                }
                costs.push(began.elapsed().as_secs_f64() * 1e3);
            }
            let details = vec![("p90 ms", quantile(&mut costs.clone(), 0.9))];
            Ok(Series { contender: contender.clone(), costs, details })
        };
        contenders.iter().map(measure).collect()
    }
}

/// Starts a router while the API server may use whichever CPU is free.
pub fn spacious_start(contender: &Contender, is_crowded: bool, plan: &Plan) -> Result<Router> {
    Cluster::shared()?.move_to(&[rustix::thread::sched_getcpu(), plan.cpu])?;
    Router::start(contender, is_crowded, plan.cpu)
}
