//! Memory per idle connection: how much a second batch of them adds.
//!
//! The first batch absorbs what is paid once, such as buffers for connections that are still fresh.

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use rustix::thread::disable_transparent_huge_pages;

use super::{Plan, Rig, Workload};
use crate::{
    configs::{Configs, MAX_CLIENTS},
    contender::Contender,
    load::{
        Pace,
        traffic::{Reply, Traffic},
    },
    series::Series,
};

const CONNECTIONS_PER_SECOND: f64 = 1500.0;
const FIRST_BATCH: usize = 3000;
const SECOND_BATCH: usize = 6000;
const _: () = assert!(FIRST_BATCH + SECOND_BATCH < MAX_CLIENTS);
const MAX_IN_FLIGHT: usize = 8;
const QUIET: Duration = Duration::from_secs(3);

pub struct IdleMemory;

impl Workload for IdleMemory {
    fn unit(&self) -> &'static str {
        "bytes"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        let traffic = Traffic::get(Reply::sized(128));
        let measure = |contender: &Contender| {
            let mut rig = Rig::start(contender, Configs::default(), &traffic, MAX_IN_FLIGHT, plan)?;
            let empty = rig.proxy.memory()?;
            let first = memory_after_adding(FIRST_BATCH, &mut rig)?;
            let second = memory_after_adding(SECOND_BATCH, &mut rig)?;
            Ok(Series {
                contender: contender.clone(),
                costs: vec![(second - first) / SECOND_BATCH as f64],
                details: vec![("KiB at start", empty / 1024.0), ("KiB at end", second / 1024.0)],
            })
        };
        // Contenders inherit this. With huge pages, memory grows in steps too coarse to divide.
        disable_transparent_huge_pages(true)?;
        let series = contenders.iter().map(measure).collect();
        disable_transparent_huge_pages(false)?;
        series
    }
}

fn memory_after_adding(connections: usize, rig: &mut Rig) -> Result<f64> {
    let Rig { load, proxy } = rig;
    let pace = Pace::NewIdleClientsPerSecond(CONNECTIONS_PER_SECOND);
    let duration = Duration::from_secs_f64(connections as f64 / CONNECTIONS_PER_SECOND);
    proxy.blame(load.run(pace, duration))?;
    sleep(QUIET);
    // Fails if the proxy saved memory by closing connections.
    proxy.blame(load.rest(Duration::from_millis(1)))?;
    proxy.memory()
}
