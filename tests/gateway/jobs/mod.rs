//! Whole jobs: each runs a folder of `examples/` with the real servers and clients.
//!
//! They are slow, so each runs on one driver.

mod clients;
mod deploy;
mod home_server;
mod isolated;
mod jupyter;
mod mcp;
mod mistakes;
mod models;

use std::process::{Child, Command};

use crate::support::*;

const URING: Io = Io("uring");
const EPOLL: Io = Io("epoll");

/// This folder, with the scripts that the tests run.
const JOBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gateway/jobs");

/// A program that runs beside the gateway, until this is dropped.
struct Background(Child);

impl Background {
    fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn json_post(target: &str, body: &serde_json::Value) -> String {
    let fields = "Host: a|Content-Type: application/json";
    let length = body.to_string().len();
    format!("POST {target} HTTP/1.1|{fields}|Content-Length: {length}||{body}")
}
