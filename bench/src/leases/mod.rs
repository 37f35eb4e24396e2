//! The lease rows: fngate beside etcd's own leases.

pub mod etcd;
pub mod gateway;
mod replicas;
mod workloads;

use crate::{
    contender::Kind::*,
    goal::Goal::{AtMost, Lead},
    rows::Row,
};
use replicas::Replicas;

pub fn rows() -> Vec<Row> {
    vec![
        Row {
            name: "lease-renew",
            title: "Renewals among 1,000,000 leases, 256 clients",
            contenders: &[Fngate, FngateFew, FngatePair, Etcd],
            workload: Box::new(workloads::Renewals),
            goals: vec![(Fngate, Lead(2.5, &[Etcd])), (Fngate, Lead(0.8, &[FngateFew]))],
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
        Row {
            name: "replica-create",
            title: "Durable creates on etcd with 500,000 leases, 256 clients",
            contenders: &[Fngate],
            workload: Box::new(Replicas::Creates),
            goals: vec![(Fngate, AtMost(1e6 / 20_000.0))],
        },
        Row {
            name: "replica-bytes",
            title: "Bytes sent to etcd per create, with 200,000 leases against none",
            contenders: &[Fngate],
            workload: Box::new(Replicas::Bytes),
            goals: vec![(Fngate, AtMost(1.05))],
        },
        Row {
            name: "replica-renew",
            title: "Messages to etcd that renewals add",
            contenders: &[Fngate],
            workload: Box::new(Replicas::Renewals),
            // Two spans of one length differ by a few keep-alives.
            goals: vec![(Fngate, AtMost(0.1))],
        },
        Row {
            name: "replica-forward",
            title: "CPU time of a leased call through another replica, against a direct one",
            contenders: &[FngateLeased],
            workload: Box::new(Replicas::Forwarding),
            goals: vec![(FngateLeased, AtMost(2.5))],
        },
    ]
}
