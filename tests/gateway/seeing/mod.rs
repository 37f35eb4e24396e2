//! Seeing inside: the status page, the commands, the access log, timing, traces and monitoring.

mod access_log;
mod commands;
mod explain;
mod monitoring;
mod openapi;
mod page;
mod timing;
mod traces;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

/// For tests whose subject is not on a worker.
const ANY_DRIVER: Io = Io("auto");

fn in_project(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), path].iter().collect()
}

fn json_lines(text: &str) -> Vec<Value> {
    let lines = text.lines().map(serde_json::from_str);
    lines.collect::<Result<_, _>>().expect(text)
}

/// The values of `keys` in an object, so that one assertion shows them all.
fn pick(object: &Value, keys: &str) -> Value {
    keys.split(' ').map(|key| object[key].clone()).collect()
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is missing from:\n{text}");
    }
}

/// `spec` is what follows `functionref` in a flow mapping.
fn trigger(name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: fission.io/v1\nkind: HTTPTrigger\nmetadata: {{name: {name}}}\n\
         spec: {{methods: [GET], functionref: {{type: name, name: f}}, {spec}}}\n"
    )
}

/// For a gateway whose store, router or exporter keeps descriptors to the end.
#[track_caller]
fn stop(mut gateway: Gateway) {
    gateway.process.signal(Signal::TERM);
    gateway.expect_clean_exit();
}

#[track_caller]
fn succeed(command: &mut std::process::Command) {
    let output = command.output().expect("the program, which tests/run installs");
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
}
