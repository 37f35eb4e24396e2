//! The ways to measure. A row is one workload with its parameters.

pub mod cold_start;
pub mod idle_memory;
pub mod requests;
pub mod sleeping;

use std::{os::fd::OwnedFd, time::Duration};

use anyhow::Result;

use crate::{
    configs::Configs,
    contender::{Contender, Running},
    load::{Load, traffic::Traffic},
    net::Address,
    series::Series,
};

/// What the command line decides for every row.
pub struct Plan {
    pub rounds: usize,
    /// The CPU that contenders run on.
    pub cpu: usize,
    /// Instead of rounds, print the contender's process id and load it for this long.
    pub hold: Option<Duration>,
}

pub trait Workload {
    /// The heading of the main figure, of which less is better.
    fn unit(&self) -> &'static str;

    /// One series per contender, all with the same number of rounds.
    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>>;
}

/// A started contender between its own clients and its own function.
pub struct Rig {
    // Dropped first, so that the proxy has no connection to drain.
    load: Load,
    pub proxy: Running,
}

impl Rig {
    pub fn start(
        contender: &Contender,
        configs: Configs,
        traffic: &Traffic,
        clients: usize,
        plan: &Plan,
    ) -> Result<Self> {
        let (proxy, function) = contender.start(configs, traffic.is_large(), plan.cpu)?;
        Self::around(proxy, function, traffic, clients)
    }

    pub fn around(
        proxy: Running,
        function: OwnedFd,
        traffic: &Traffic,
        clients: usize,
    ) -> Result<Self> {
        let load = Load::new(Address::Tcp(proxy.listen), function, traffic.clone(), clients)?;
        Ok(Self { load, proxy })
    }
}
