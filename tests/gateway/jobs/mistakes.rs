//! A newcomer's mistakes: what the gateway says, and what an editor does.

use super::*;

/// Checks what `fngate restart` prints for a Node server that listens at `place`.
#[track_caller]
fn assert_advice(place: &str, status: u16, advice: &str) {
    let site = Sandbox::new();
    let server = format!("http.createServer((_, reply) => reply.writeHead({status}).end())");
    let run = format!("[node, -e, \"{server}.listen({place})\"]");
    site.configure(&format!(
        "functions:\n  f: {{run: {run}, ready: /health, startTimeout: 1s}}\nroutes:\n  /*: f\n"
    ));
    let gateway = site.with_tools(EPOLL).start();
    let admin = gateway.admin_address.to_string();
    // On a busy machine, a second may be too short for Node to listen at all.
    eventually(advice, || {
        let (status, printed) = site.fngate(&["restart", "f", "--admin", &admin]);
        assert_eq!(status, Some(1), "{printed}");
        printed.contains(advice).then_some(()).ok_or(printed)
    });
}

#[test]
fn the_wrong_port_names_port() {
    let (_reservation, port) = reserve_port();
    let advice = format!("make it listen on $PORT, or set `port: {port}`");
    assert_advice(&format!("{port}, '127.0.0.1'"), 200, &advice);
}

#[test]
fn the_wrong_address_names_run() {
    let advice = "make `run` bind 127.0.0.1";
    assert_advice("process.env.PORT, '127.0.0.2'", 200, advice);
}

#[test]
fn never_becoming_ready_names_ready_and_start_timeout() {
    let advice = "still answers 503 Service Unavailable; check `ready`, or raise `startTimeout`";
    assert_advice("process.env.PORT, '127.0.0.1'", 503, advice);
}

#[test]
fn the_schema_accepts_every_example_and_marks_a_typo() {
    let site = Sandbox::new();
    site.configure("functions:\n  f: {run: serve, idel: 5m}\n");
    let faults = succeed(site.shell(&format!(
        "python3 '{JOBS}/check_schema.py' '{ROOT}/docs/fngate.schema.json' \
            '{ROOT}'/examples/*/fngate.yaml fngate.yaml"
    )));
    assert_eq!(faults, "fngate.yaml: $.functions.f\n");
}
