//! The rows of the benchmark, with their goals. To measure something new, add an entry to `all`.

use crate::{
    configs::{self, Configs, Site},
    contender::Kind::{self, *},
    goal::Goal::{self, Any, AtMost, Lead},
    load::traffic::{PATH, Reply, Traffic, request},
    workload::{
        Workload, cold_start::ColdStart, idle_memory::IdleMemory, requests::Requests,
        sleeping::Sleeping,
    },
};

const PEERS: &[Kind] = &[Nginx, Haproxy];
const WITH_PEERS: &[Kind] = &[Fngate, FngateEpoll, Nginx, Haproxy];
/// The relay copies every byte, so it is a limit only for small messages.
const WITH_RELAY: &[Kind] = &[Fngate, FngateEpoll, Nginx, Haproxy, Relay];
const EVERYONE: &[Kind] = &[Fngate, FngateUnix, FngateEpoll, Nginx, Haproxy, Relay, RelayUnix];

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub struct Row {
    /// What filters match.
    pub name: &'static str,
    pub title: &'static str,
    pub contenders: &'static [Kind],
    pub workload: Box<dyn Workload>,
    pub goals: Vec<(Kind, Goal)>,
}

pub fn all() -> Vec<Row> {
    let small = || Traffic::get(Reply::sized(128));
    let asking = |request| Traffic::new(vec![request], Reply::sized(128));
    let ahead_of_peers = |times| vec![(Fngate, Lead(times, PEERS))];
    let well_ahead = || {
        vec![
            (Fngate, Any(vec![Lead(1.6, &[Nginx]), Lead(0.95, &[Relay])])),
            (FngateUnix, Any(vec![Lead(2.0, &[Nginx]), Lead(0.95, &[RelayUnix])])),
            (FngateEpoll, Lead(1.1, &[Nginx])),
        ]
    };
    let mut rows = vec![
        Row {
            name: "small-1",
            title: "128-byte replies, 1 connection",
            contenders: WITH_RELAY,
            workload: Box::new(Requests::new(small(), 1)),
            goals: ahead_of_peers(1.0),
        },
        Row {
            name: "small-64",
            title: "128-byte replies, 64 connections",
            contenders: EVERYONE,
            workload: Box::new(Requests::new(small(), 64)),
            goals: well_ahead(),
        },
        Row {
            name: "small-1024",
            title: "128-byte replies, 1024 connections",
            contenders: EVERYONE,
            workload: Box::new(Requests::new(small(), 1024)),
            goals: well_ahead(),
        },
        Row {
            name: "reconnect",
            title: "One connection per request, 64 at a time",
            contenders: WITH_RELAY,
            workload: Box::new(Requests::new(
                asking(request("GET", PATH, &["Connection: close"], &[])),
                64,
            )),
            goals: ahead_of_peers(1.25),
        },
        Row {
            name: "reply-64k",
            title: "64 KiB replies, 64 connections",
            contenders: WITH_PEERS,
            workload: Box::new(Requests::new(Traffic::get(Reply::sized(64 * KIB)), 64)),
            goals: ahead_of_peers(1.25),
        },
        Row {
            name: "reply-1m",
            title: "1 MiB replies, 8 connections",
            contenders: WITH_PEERS,
            workload: Box::new(Requests::new(Traffic::get(Reply::sized(MIB)), 8)),
            goals: ahead_of_peers(1.0),
        },
        Row {
            name: "upload-1m",
            title: "1 MiB uploads, 8 connections",
            contenders: WITH_PEERS,
            workload: Box::new(Requests::new(
                asking(request("POST", PATH, &[], &vec![b'x'; MIB])),
                8,
            )),
            goals: ahead_of_peers(1.0),
        },
        Row {
            name: "fixed-rate",
            title: "Latency at 70% of nginx's highest rate",
            contenders: WITH_RELAY,
            workload: Box::new(Requests {
                share_of_nginx_rate: Some(0.7),
                ..Requests::new(small(), 64)
            }),
            goals: vec![(Fngate, Lead(2.0, &[Nginx]))],
        },
        Row {
            name: "recorded",
            title: "128-byte replies, 64 connections, every exchange recorded",
            contenders: &[Fngate, Nginx],
            workload: Box::new(Requests { configs: recording(true), ..Requests::new(small(), 64) }),
            goals: Vec::new(),
        },
        Row {
            name: "beside-recorded",
            title: "128-byte replies, 64 connections, beside a route that records",
            contenders: &[Fngate, Nginx, Relay],
            workload: Box::new(Requests {
                configs: recording(false),
                ..Requests::new(small(), 64)
            }),
            goals: vec![(Fngate, Any(vec![Lead(1.6, &[Nginx]), Lead(0.95, &[Relay])]))],
        },
        Row {
            name: "idle-memory",
            title: "Memory per idle connection",
            contenders: WITH_PEERS,
            workload: Box::new(IdleMemory),
            goals: vec![(Fngate, AtMost(600.0))],
        },
        Row {
            name: "cold-start",
            title: "Cold start, beyond the process's own time to listen",
            contenders: &[Fngate],
            workload: Box::new(ColdStart::Alone),
            goals: vec![(Fngate, AtMost(3.0))],
        },
        Row {
            name: "group-swap",
            title: "A swap within a group, beyond the processes' own stop and start",
            contenders: &[Fngate],
            workload: Box::new(ColdStart::Swap),
            goals: vec![(Fngate, AtMost(10.0))],
        },
        Row {
            name: "sleeping-memory",
            title: "Memory with 1,000 sleeping functions",
            contenders: &[Fngate],
            workload: Box::new(Sleeping::Memory),
            goals: vec![(Fngate, AtMost(20.0))],
        },
        Row {
            name: "sleeping-cpu",
            title: "CPU time with 1,000 sleeping functions",
            contenders: &[Fngate],
            workload: Box::new(Sleeping::Cpu),
            // What `top` shows as 0.0.
            goals: vec![(Fngate, AtMost(0.5))],
        },
    ];
    rows.extend(crate::features::rows());
    rows.extend(crate::operations::rows());
    rows.extend(crate::commands::rows());
    rows.extend(crate::observing::rows());
    rows.extend(crate::fission::rows());
    rows.extend(crate::leases::rows());
    rows.extend(crate::yuanrong::rows());
    rows
}

/// The peers record nothing.
fn recording(on_the_measured_route: bool) -> Configs {
    let fngate: fn(&Site) -> String = match on_the_measured_route {
        true => |site| {
            configs::fngate(site).replace(": thumbnail\n", ": {to: thumbnail, record: true}\n")
        },
        false => |site| configs::fngate(site) + "  /other: {to: thumbnail, record: true}\n",
    };
    Configs { fngate, ..Configs::default() }
}
