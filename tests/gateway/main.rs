//! The black-box suite: the real binary, driven through real sockets, processes and signals.
//!
//! `cargo test --test gateway streams::` runs one topic, and `cargo test --test gateway ::epoll`
//! one driver. [`support`] tells how to write a test.

mod support;

mod admin;
mod admission;
mod auth;
mod bad_replies;
mod bad_requests;
mod commands;
mod connections;
mod corners;
mod crowds;
mod docs;
mod drain;
#[cfg(feature = "etcd")]
mod etcd;
mod examples;
mod executor;
mod fission;
mod framing;
mod headers;
mod host;
mod interim;
mod jobs;
mod leases;
mod limits;
mod processes;
mod records;
mod recovery;
mod reload;
#[cfg(feature = "etcd")]
mod replicas;
mod routes;
mod seeing;
mod soak;
mod starts;
mod stops;
mod streams;
mod swaps;
mod tls;
mod tunnels;
mod upstreams;
#[cfg(feature = "etcd")]
mod yuanrong;
