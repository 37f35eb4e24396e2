//! A function gateway. `docs/architecture.md` explains the threads and the layers.

pub mod admission;
pub mod auth;
pub mod certificates;
pub mod cli;
pub mod config;
pub mod control;
pub mod cors;
pub mod fission;
pub mod forwarding;
pub mod http1;
pub mod lease;
pub mod link;
pub mod model;
pub mod record;
pub mod routing;
pub mod scaling;
pub mod sys;
pub mod trace;
pub mod worker;
pub mod yuanrong;
