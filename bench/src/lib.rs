//! Measures fngate beside nginx, HAProxy and a bare relay. `docs/performance.md` has the method.
//!
//! [`rows`] lists what is measured. Each row names a [`workload`], which starts the
//! [`contender`]s, puts [`load`] on them and returns [`series`] for the [`report`].

pub mod chart;
pub mod commands;
pub mod configs;
pub mod contender;
pub mod features;
pub mod fission;
pub mod framing;
pub mod goal;
pub mod leases;
pub mod load;
pub mod net;
pub mod observing;
pub mod operations;
pub mod relay;
pub mod report;
pub mod rows;
pub mod series;
pub mod sys;
pub mod workload;
pub mod yuanrong;
