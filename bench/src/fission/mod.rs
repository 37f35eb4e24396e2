//! The rows about Fission: fngate as `fission-bundle` beside upstream's router, with a real API
//! server, the chart's settings and a mock executor.

mod cluster;
mod edits;
mod router;
mod signed;
mod workloads;

use crate::{
    contender::Kind::{self, *},
    goal::Goal::{AtMost, Lead},
    rows::Row,
};
use workloads::{Change, Memory, Ready, SignedCalls, WarmCalls};

const ROUTERS: &[Kind] = &[FngateFission, Fission];

pub fn rows() -> Vec<Row> {
    let warm_calls = |name, title, connections| Row {
        name,
        title,
        contenders: &[FngateFission, Fngate, Fission],
        workload: Box::new(WarmCalls { connections }),
        goals: vec![
            (FngateFission, Lead(10.0, &[Fission])),
            (FngateFission, Lead(0.95, &[Fngate])),
        ],
    };
    let signed_calls = |name, title, body_length| Row {
        name,
        title,
        contenders: ROUTERS,
        workload: Box::new(SignedCalls(body_length)),
        goals: vec![(FngateFission, Lead(1.0, &[Fission]))],
    };
    vec![
        warm_calls("fission-64", "Warm poolmgr call, 64 connections", 64),
        warm_calls("fission-1024", "Warm poolmgr call, 1024 connections", 1024),
        signed_calls("fission-signed", "Signed call with a body of 1 KiB", 1 << 10),
        signed_calls("fission-signed-64k", "The same with 64 KiB", 64 << 10),
        Row {
            name: "fission-idle",
            title: "Resident memory of an idle router",
            contenders: ROUTERS,
            workload: Box::new(Memory { is_crowded: false }),
            goals: vec![(FngateFission, AtMost(15.0))],
        },
        Row {
            name: "fission-memory",
            title: "Resident memory with 12,000 functions and triggers",
            contenders: ROUTERS,
            workload: Box::new(Memory { is_crowded: true }),
            goals: vec![(FngateFission, AtMost(60.0))],
        },
        Row {
            name: "fission-ready",
            title: "Time until 12,000 triggers serve",
            contenders: ROUTERS,
            workload: Box::new(Ready),
            goals: vec![(FngateFission, Lead(2.0, &[Fission]))],
        },
        Row {
            name: "fission-change",
            title: "Time until a change to one trigger among 12,000 serves",
            contenders: ROUTERS,
            workload: Box::new(Change),
            goals: vec![(FngateFission, AtMost(1.0))],
        },
        Row {
            name: "fission-edits",
            title: "Latency under 100 trigger changes a second among 12,000",
            contenders: &[FngateFission],
            workload: Box::new(edits::Edits),
            goals: vec![(FngateFission, AtMost(2.0))],
        },
    ]
}
