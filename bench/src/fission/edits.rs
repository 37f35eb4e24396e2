//! Latency while triggers change, against that of the same router while none does.
//!
//! Most changes move a trigger of the crowd to a new path. Every tenth changes the methods of the
//! trigger that is under load. Any failed request fails the row.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    cluster::{CROWD, CROWDED, Cluster, in_background},
    router::{WARM, is_post_route},
    workloads::spacious_start,
};
use crate::{
    contender::Contender,
    load::{
        Pace,
        traffic::{Reply, Traffic},
    },
    series::{Series, median},
    sys::process::pin,
    workload::{Plan, Rig, Workload, requests::slice},
};

const LOAD: Pace = Pace::PerSecond(10_000.0);
const CONNECTIONS: usize = 64;
const ROUNDS: usize = 7;
const PHASE: Duration = Duration::from_secs(2);
const CHANGES_PER_PHASE: u32 = 200;
/// So that one slow write does not hold up the next.
const EDITORS: usize = 4;
/// For the last changes' conditions to be written.
const SETTLE: Duration = Duration::from_millis(500);

pub struct Edits;

impl Workload for Edits {
    fn unit(&self) -> &'static str {
        "p99 / quiet p99"
    }

    fn measure(&self, contenders: &[Contender], plan: &Plan) -> Result<Vec<Series>> {
        contenders.iter().map(|it| measure(it, plan)).collect()
    }
}

fn measure(contender: &Contender, plan: &Plan) -> Result<Series> {
    let router = spacious_start(contender, true, plan)?;
    let (namespace, listen) = (router.namespace, router.process.listen);
    let traffic = Traffic::get(Reply::sized(128));
    let mut rig = Rig::around(router.process, router.pod, &traffic, CONNECTIONS)?;
    // The load generator never sleeps, so the cluster gets what the router leaves of its CPU.
    Cluster::shared()?.move_to(&[plan.cpu])?;
    slice(&mut rig, LOAD, PHASE)?;

    let (mut quiet, mut busy, mut rates) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        quiet.push(slice(&mut rig, LOAD, PHASE)?);
        let (under_edits, edited) = thread::scope(|scope| {
            let editing = scope.spawn(|| edit(&namespace, plan.cpu));
            (slice(&mut rig, LOAD, PHASE), editing.join())
        });
        busy.push(under_edits?);
        let (rate, last_path) = edited.expect("no panic")?;
        rates.push(rate);
        slice(&mut rig, LOAD, SETTLE)?;
        ensure!(is_post_route(listen, &last_path), "a change has not arrived");
    }
    let ratios = quiet.iter().zip(&busy);
    Ok(Series {
        contender: contender.clone(),
        costs: ratios.map(|(it, busy)| busy.p99_micros / it.p99_micros).collect(),
        details: vec![
            ("quiet p99 µs", median(quiet.iter().map(|it| it.p99_micros))),
            ("p99 µs", median(busy.iter().map(|it| it.p99_micros))),
            ("quiet p50 µs", median(quiet.iter().map(|it| it.p50_micros))),
            ("p50 µs", median(busy.iter().map(|it| it.p50_micros))),
            ("changes/s", median(rates)),
        ],
    })
}

/// Makes one phase's changes. Returns how many it made a second, and the last path that it set.
fn edit(own_namespace: &str, cpu: usize) -> Result<(f64, String)> {
    static MOVES: AtomicUsize = AtomicUsize::new(0);
    // Not the triggers that show whether a router is ready.
    let moved = |count: usize| format!("f{}", count % (CROWD / 2) * 2);
    let path = |count: usize| format!("/moved/{count}");
    pin(cpu)?;
    let began = Instant::now();
    let editors = in_background(EDITORS, |editor| {
        let mut api = Cluster::shared()?.connect()?;
        for change in (editor as u32..CHANGES_PER_PHASE).step_by(EDITORS) {
            sleep((PHASE * change / CHANGES_PER_PHASE).saturating_sub(began.elapsed()));
            if change % 10 == 0 {
                let methods = ["GET", if change % 20 == 0 { "PUT" } else { "POST" }];
                api.edit_trigger(own_namespace, WARM, json!({"methods": methods}))?;
            } else {
                let count = MOVES.fetch_add(1, Ordering::Relaxed);
                api.edit_trigger(CROWDED, &moved(count), json!({"relativeurl": path(count)}))?;
            }
        }
        Ok(())
    });
    editors.into_iter().collect::<Result<()>>()?;
    let rate = f64::from(CHANGES_PER_PHASE) / began.elapsed().max(PHASE).as_secs_f64();
    Ok((rate, path(MOVES.load(Ordering::Relaxed) - 1)))
}
