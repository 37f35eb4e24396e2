//! What a gateway costs once its functions have each served a request and gone back to sleep.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};

use super::{Plan, Workload, cold_start::config_of};
use crate::{configs::Configs, contender::Contender, net, series::Series};

const FUNCTIONS: usize = 1000;
const KEYS: &str = "idle: 10ms";
/// Lets the last instances stop, and their pooled connections lapse.
const SETTLE: Duration = Duration::from_secs(5);
/// Spans two of the gateway's looks at its config.
const WATCH: Duration = Duration::from_secs(10);
const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy)]
pub enum Sleeping {
    Memory,
    Cpu,
}

impl Workload for Sleeping {
    fn unit(&self) -> &'static str {
        match self {
            Self::Memory => "resident MiB",
            Self::Cpu => "CPU ms per s",
        }
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        let measure = |contender: &Contender| {
            Ok(Series {
                contender: contender.clone(),
                costs: vec![self.cost::<FUNCTIONS>(contender, plan)?],
                details: vec![("with one function", self.cost::<1>(contender, plan)?)],
            })
        };
        contenders.iter().map(measure).collect()
    }
}

impl Sleeping {
    fn cost<const COUNT: usize>(self, contender: &Contender, plan: &Plan) -> Result<f64> {
        let configs = Configs { fngate: |_| config_of(COUNT, |_| 0, KEYS), ..Configs::default() };
        let (gateway, _) = contender.start(configs, false, plan.cpu)?;
        for function in 0..COUNT {
            let reply = gateway.blame(net::get(gateway.listen, &format!("/f{function}")))?;
            ensure!(reply.status == Some(200), "f{function} did not wake");
        }
        sleep(SETTLE);
        match self {
            Self::Memory => Ok(gateway.bytes_in("smaps_rollup", "Rss")? / MIB),
            Self::Cpu => {
                let before = gateway.cpu_time()?;
                sleep(WATCH);
                Ok((gateway.cpu_time()? - before).div_duration_f64(WATCH) * 1e3)
            }
        }
    }
}
