//! Latency while triggers change, against that of the same router while none does.
//!
//! Most changes move a trigger of the crowd to a new path. Every tenth changes the methods of the
//! trigger that is under load. Any failed request fails the row.
//!
//! The cluster shares the router's CPU. What that alone costs shows in a third phase, with as many
//! writes to triggers that the router does not watch.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    cluster::{Api, CROWD, CROWDED, Cluster, in_background},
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
    workload::{
        Plan, Rig, Workload,
        requests::{Slice, slice},
    },
};

const LOAD: Pace = Pace::PerSecond(10_000.0);
const CONNECTIONS: usize = 64;
const ROUNDS: usize = 7;
const PHASE: Duration = Duration::from_secs(2);
const CHANGES_PER_PHASE: u32 = 200;
/// So that one slow write does not hold up the next.
const EDITORS: usize = 4;
/// A change and its conditions.
const WRITES_PER_CHANGE: usize = 2;
/// For the last changes' conditions to be written.
const SETTLE: Duration = Duration::from_millis(500);

static MOVES: AtomicUsize = AtomicUsize::new(0);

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

    let elsewhere = format!("{namespace}-unwatched");
    let mut api = Cluster::shared()?.connect()?;
    api.create_namespace(&elsewhere)?;
    (0..EDITORS)
        .try_for_each(|it| api.create_trigger(&elsewhere, &format!("f{it}"), "GET", "/"))?;

    let (mut quiet, mut unwatched, mut busy, mut rates) = (vec![], vec![], vec![], vec![]);
    for round in 0..ROUNDS {
        quiet.push(slice(&mut rig, LOAD, PHASE)?);
        let stir = |api: &mut Api, change| stir(api, &elsewhere, round, change);
        unwatched.push(phase_with(&mut rig, plan.cpu, stir)?.0);
        let (under_edits, rate) =
            phase_with(&mut rig, plan.cpu, |api, it| edit(api, &namespace, it))?;
        busy.push(under_edits);
        let last_path = moved_path(MOVES.load(Ordering::Relaxed) - 1);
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
            ("unwatched p99 µs", median(unwatched.iter().map(|it| it.p99_micros))),
            ("p99 µs", median(busy.iter().map(|it| it.p99_micros))),
            ("quiet p50 µs", median(quiet.iter().map(|it| it.p50_micros))),
            ("p50 µs", median(busy.iter().map(|it| it.p50_micros))),
            ("changes/s", median(rates)),
        ],
    })
}

/// One phase of load while `change` is made again and again. Also returns how often a second.
fn phase_with(
    rig: &mut Rig,
    cpu: usize,
    change: impl Fn(&mut Api, u32) -> Result<()> + Sync,
) -> Result<(Slice, f64)> {
    let edit_all = || -> Result<f64> {
        pin(cpu)?;
        let began = Instant::now();
        let editors = in_background(EDITORS, |editor| {
            let mut api = Cluster::shared()?.connect()?;
            (editor as u32..CHANGES_PER_PHASE).step_by(EDITORS).try_for_each(|number| {
                sleep((PHASE * number / CHANGES_PER_PHASE).saturating_sub(began.elapsed()));
                change(&mut api, number)
            })
        });
        editors.into_iter().collect::<Result<()>>()?;
        Ok(f64::from(CHANGES_PER_PHASE) / began.elapsed().max(PHASE).as_secs_f64())
    };
    thread::scope(|scope| {
        let editing = scope.spawn(edit_all);
        Ok((slice(rig, LOAD, PHASE)?, editing.join().expect("no panic")?))
    })
}

fn edit(api: &mut Api, own_namespace: &str, change: u32) -> Result<()> {
    if change.is_multiple_of(10) {
        let methods = ["GET", if change.is_multiple_of(20) { "PUT" } else { "POST" }];
        return api.edit_trigger(own_namespace, WARM, json!({"methods": methods}));
    }
    let count = MOVES.fetch_add(1, Ordering::Relaxed);
    // Not the triggers that show whether a router is ready.
    let moved = format!("f{}", count % (CROWD / 2) * 2);
    api.edit_trigger(CROWDED, &moved, json!({"relativeurl": moved_path(count)}))
}

fn moved_path(count: usize) -> String {
    format!("/moved/{count}")
}

fn stir(api: &mut Api, namespace: &str, round: usize, change: u32) -> Result<()> {
    let trigger = format!("f{}", change as usize % EDITORS);
    (0..WRITES_PER_CHANGE).try_for_each(|write| {
        let path = format!("/{round}/{change}/{write}");
        api.edit_trigger(namespace, &trigger, json!({"relativeurl": path}))
    })
}
