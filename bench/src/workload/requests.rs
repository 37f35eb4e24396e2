//! CPU time and latency per request.
//!
//! All contenders stay running and take turns in short slices, in a new order each round, so that
//! a change in the host's speed hits them alike.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Plan, Rig, Workload};
use crate::{
    configs::Configs,
    contender::{Contender, Kind, Running},
    load::{Pace, traffic::Traffic},
    series::{Series, median, quantile},
};

const SLICE: Duration = Duration::from_millis(60);
/// With many connections the slice grows, so that each makes several requests in it.
const SLICE_PER_CONNECTION: Duration = Duration::from_micros(120);
/// Long enough for a contender to fall asleep, which makes its CPU clock exact.
const SETTLE: Duration = Duration::from_micros(500);
/// One process can be lucky in its memory layout, so each contender is started this many times.
const STARTS: usize = 3;
const WARM_UP_SLICES: u32 = 2;
const CALIBRATION_ROUNDS: usize = 9;

pub struct Requests {
    pub traffic: Traffic,
    pub connections: usize,
    pub configs: Configs,
    pub shortest_slice: Duration,
    /// Runs after each slice, and fails the row if the contender has not done all its work.
    pub check: fn(&Running) -> Result<()>,
    /// Send at this share of nginx's highest rate and compare p99, instead of saturating each
    /// contender and comparing CPU time.
    pub share_of_nginx_rate: Option<f64>,
}

/// One contender's turn in one round.
pub struct Slice {
    cpu_micros: f64,
    per_second: f64,
    pub p50_micros: f64,
    pub p99_micros: f64,
}

impl Requests {
    pub fn new(traffic: Traffic, connections: usize) -> Self {
        Self {
            traffic,
            connections,
            configs: Configs::default(),
            shortest_slice: SLICE,
            check: |_| Ok(()),
            share_of_nginx_rate: None,
        }
    }

    fn slice_length(&self) -> Duration {
        self.shortest_slice.max(SLICE_PER_CONNECTION * self.connections as u32)
    }

    fn rig(&self, contender: &Contender, plan: &Plan) -> Result<Rig> {
        Rig::start(contender, self.configs, &self.traffic, self.connections, plan)
    }

    fn warm(&self, mut rig: Rig) -> Result<Rig> {
        slice(&mut rig, Pace::Saturate, self.slice_length() * WARM_UP_SLICES)?;
        Ok(rig)
    }

    /// As [`Workload::measure`], for contenders that are started in another way.
    pub fn measure_rigs(
        &self,
        contenders: &[Contender],
        plan: &Plan,
        start: impl Fn(&Contender) -> Result<Rig>,
    ) -> Result<Vec<Series>> {
        let pace = self.pace(plan)?;
        if let (Some(duration), [contender]) = (plan.hold, contenders) {
            let mut rig = self.warm(start(contender)?)?;
            println!("{}", rig.proxy.pid());
            return Ok(vec![self.series(contender, &[slice(&mut rig, pace, duration)?])]);
        }
        let mut slices: Vec<Vec<Slice>> = contenders.iter().map(|_| Vec::new()).collect();
        let mut order: Vec<usize> = (0..contenders.len()).collect();
        let mut rigs = Vec::new();
        for round in 0..plan.rounds {
            if round % plan.rounds.div_ceil(STARTS) == 0 {
                rigs.clear();
                for contender in contenders {
                    rigs.push(self.warm(start(contender)?)?);
                }
            }
            fastrand::shuffle(&mut order);
            for &turn in &order {
                slices[turn].push(slice(&mut rigs[turn], pace, self.slice_length())?);
                (self.check)(&rigs[turn].proxy)?;
            }
        }
        Ok(contenders
            .iter()
            .zip(&slices)
            .map(|(contender, slices)| self.series(contender, slices))
            .collect())
    }

    fn pace(&self, plan: &Plan) -> Result<Pace> {
        let Some(share) = self.share_of_nginx_rate else {
            return Ok(Pace::Saturate);
        };
        let mut nginx = self.warm(self.rig(&Contender::peer(Kind::Nginx)?, plan)?)?;
        let rates = (0..CALIBRATION_ROUNDS)
            .map(|_| Ok(slice(&mut nginx, Pace::Saturate, self.slice_length())?.per_second));
        Ok(Pace::PerSecond(share * median(rates.collect::<Result<Vec<_>>>()?)))
    }

    fn series(&self, contender: &Contender, slices: &[Slice]) -> Series {
        let column = |figure: fn(&Slice) -> f64| slices.iter().map(figure).collect::<Vec<_>>();
        let (cpu, p99) = (column(|slice| slice.cpu_micros), column(|slice| slice.p99_micros));
        let (costs, other) = match self.share_of_nginx_rate {
            None => (cpu, ("p99 µs", median(p99))),
            Some(_) => (p99, ("CPU µs", median(cpu))),
        };
        let details = vec![
            ("requests/s", median(column(|slice| slice.per_second))),
            ("p50 µs", median(column(|slice| slice.p50_micros))),
            other,
            ("busy %", median(column(|slice| slice.cpu_micros * slice.per_second / 1e4))),
        ];
        Series { contender: contender.clone(), costs, details }
    }
}

impl Workload for Requests {
    fn unit(&self) -> &'static str {
        if self.share_of_nginx_rate.is_some() { "p99 µs" } else { "CPU µs" }
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        self.measure_rigs(contenders, plan, |contender| self.rig(contender, plan))
    }
}

pub fn slice(rig: &mut Rig, pace: Pace, length: Duration) -> Result<Slice> {
    let Rig { load, proxy } = rig;
    let cpu_before = proxy.cpu_time()?;
    let start = Instant::now();
    let latencies = proxy.blame(load.run(pace, length))?;
    let elapsed = start.elapsed();
    proxy.blame(load.rest(SETTLE))?;
    let cpu = proxy.cpu_time()? - cpu_before;

    let micros = |time: Duration| time.as_secs_f64() * 1e6;
    let mut latencies: Vec<f64> = latencies.into_iter().map(micros).collect();
    let requests = latencies.len() as f64;
    Ok(Slice {
        cpu_micros: micros(cpu) / requests,
        per_second: requests / elapsed.as_secs_f64(),
        p50_micros: quantile(&mut latencies, 0.5),
        p99_micros: quantile(&mut latencies, 0.99),
    })
}
