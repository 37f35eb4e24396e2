//! The lease rows: fngate beside etcd's own leases.

pub mod etcd;
mod gateway;
mod workloads;

use crate::{
    contender::Kind::*,
    goal::Goal::{AtMost, Lead},
    rows::Row,
};

pub fn rows() -> Vec<Row> {
    vec![
        Row {
            name: "lease-renew",
            title: "Renewals among 1,000,000 leases, 256 clients",
            contenders: &[Fngate, FngateFew, FngatePair, Etcd],
            workload: Box::new(workloads::Renewals),
            goals: vec![
                (Fngate, Lead(2.5, &[Etcd])),
                (Fngate, Lead(0.8, &[FngateFew])),
            ],
        },
        Row {
            name: "lease-create",
            title: "Durable creates, 256 clients",
            contenders: &[Fngate, Etcd],
            workload: Box::new(workloads::Creates),
            goals: vec![(Fngate, Lead(4.0, &[Etcd]))],
        },
        Row {
            name: "lease-expiry",
            title: "Time until 100,000 leases with one deadline have ended durably",
            contenders: &[Fngate],
            workload: Box::new(workloads::Expiry),
            goals: vec![(Fngate, AtMost(2.0))],
        },
        Row {
            name: "lease-memory",
            title: "Memory per lease",
            contenders: &[Fngate, Etcd],
            workload: Box::new(workloads::Memory),
            goals: vec![(Fngate, AtMost(200.0))],
        },
        Row {
            name: "lease-restart",
            title: "Time until ready with 1,000,000 leases, after kill -9",
            contenders: &[Fngate],
            workload: Box::new(workloads::Restart),
            goals: vec![(Fngate, AtMost(3.0))],
        },
        Row {
            name: "lease-invoke",
            title: "128-byte replies with and without a lease, 2 workers, 64 connections",
            contenders: &[FngatePair, FngateLeased],
            workload: Box::new(workloads::Invocations),
            goals: vec![(FngateLeased, Lead(0.87, &[FngatePair]))],
        },
    ]
}
