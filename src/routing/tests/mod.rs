mod fission;
mod native;
mod paths;
mod scan;

use super::*;

/// The status that a miss gets, or the value found.
fn outcome<T: ToString>(lookup: Lookup<T>) -> String {
    match lookup {
        Lookup::Found(value) => value.to_string(),
        Lookup::WrongMethod => "405".into(),
        Lookup::NotFound => "404".into(),
    }
}

/// Looks up a request written as `METHOD host/path`.
fn ask<T: ToString>(table: &RouteTable<T>, request: &str) -> String {
    let (method, url) = request.split_once(' ').unwrap();
    let (host, path) = url.split_at(url.find('/').unwrap());
    outcome(table.lookup(method, host, path.as_bytes()))
}

fn parameters<T>(table: &RouteTable<T>, key: &str, path: &[u8]) -> Vec<String> {
    let mut found = Vec::new();
    table.parameters(key, path, |name, value| {
        found.push(format!("{name}={}", value.escape_ascii()));
    });
    found
}
