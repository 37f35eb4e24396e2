//! Changes to the config of a running gateway.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::support::*;

/// Adds a route that shows when the config is in force, and waits for that.
fn apply_config(gateway: &Gateway, config: &str, mark: usize) {
    gateway.reload(&format!("{config}  PUT /mark/{mark}: f\n"));
    wait_until("the config in force", || {
        gateway.admin("/api/routes").text().contains(&format!("/mark/{mark}\""))
    });
}

#[apply(both_drivers)]
fn a_saved_change_applies_to_connections_that_are_already_open(io: Io) {
    let servers = ["first", "renamed over", "written in place"].map(Server::named);
    let gateway = Gateway::proxy(io, &servers[0], "");
    let mut clients = [gateway.connect(), gateway.connect()];
    let mut expect_all = |name: &str| {
        for client in &mut clients {
            wait_for_value("the reply", name.to_owned(), || client.get("/").text());
        }
    };
    expect_all("first");
    gateway.sandbox.configure(&proxy_config(&servers[1], ""));
    expect_all("renamed over");
    std::fs::write(gateway.sandbox.path("site/fngate.yaml"), proxy_config(&servers[2], ""))
        .unwrap();
    expect_all("written in place");
}

#[apply(both_drivers)]
fn a_broken_change_is_reported_and_the_running_config_stays(io: Io) {
    let (old, new) = (Server::named("old"), Server::named("new"));
    let gateway = Gateway::proxy(io, &old, "");
    gateway.reload(&proxy_config(&new, "timeuot: 1s"));
    gateway.wait_for_log(&["timeuot", "fngate.yaml"]);
    assert_eq!(gateway.get("/").text(), "old");
    gateway.admin("/readyz").ok();

    gateway.reload(&proxy_config(&new, "timeout: 10s"));
    wait_for_value("the reply", "new".to_owned(), || gateway.get("/").ok().text());
}

#[apply(both_drivers)]
fn edits_to_other_routes_leave_streams_and_processes_alone(io: Io) {
    let events = Upstream::tcp();
    let config = |extra: &str| {
        process_config("", "")
            .replace("routes:", &format!("  g: {{upstream: '{events}'}}\nroutes:"))
            + "  /events: g\n"
            + extra
    };
    let gateway = Gateway::serve(io, &config(""));
    let mut tunnel = gateway.send(UPGRADE);
    assert_eq!(tunnel.reply().status(), 101);
    let mut listener = gateway.send_get("/events");
    let (mut source, _) = events.receive();
    source.send(CHUNKED_HEAD);
    listener.head().ok();

    for round in 0..30 {
        apply_config(&gateway, &config(["  /b: f\n", "  /b: g\n", ""][round % 3]), round);
        let text = format!("round {round}");
        tunnel.send(&text).expect(&text);
        source.send_chunk(text.as_bytes());
        listener.expect_chunked(&text);
    }
    assert_eq!(gateway.sandbox.events("start").len(), 1);
}

#[apply(both_drivers)]
fn a_change_of_limits_applies_at_once_and_keeps_the_process(io: Io) {
    let gateway = Gateway::with_process(io, "", "concurrency: 1");
    let mut held = gateway.send_get("/?until=answer");
    let first = gateway.sandbox.wait_for_events("request", 1)[0];
    let mut waiting = gateway.send_get("/");
    gateway.wait_for_metric("fngate_requests_queued", 1);

    let limits = "concurrency: 1, max: 2, idle: 1h, timeout: 2m, queue: 5";
    gateway.reload(&process_config("", limits));
    let second = Process::behind(waiting.reply());
    gateway.sandbox.open_gate("answer");
    held.reply().ok();

    // Two calls at once need both processes.
    let calls = [(); 2].map(|()| gateway.send_get("/?until=again"));
    gateway.sandbox.wait_for_events("request /?until=again", 2);
    gateway.sandbox.open_gate("again");
    let used = calls.map(|mut call| Process::behind(call.reply()));
    assert!(used.contains(&first) && used.contains(&second), "{used:?}");
}

fn replace_under_load(io: Io, keys: &str) {
    let config =
        |version: u32| process_config("", &format!("env: {{VERSION: v{version}}}, {keys}"));
    let gateway = Gateway::serve(io, &config(0));
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut client = gateway.connect();
                while !done.load(Ordering::Relaxed) {
                    client.send_post("/?sleep=10", b"not to be resent").reply().ok();
                }
            });
        }
        let edits = scope.spawn(|| {
            for version in 0..4 {
                gateway.reload(&config(version));
                wait_until("the new version", || {
                    gateway.get("/").ok().json()["env"]["VERSION"] == format!("v{version}")
                });
            }
        });
        let outcome = edits.join();
        done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    gateway.sandbox.events("start")[0].0.wait_until_reaped();
}

#[apply(both_drivers)]
fn editing_a_function_under_load_fails_no_request(io: Io) {
    replace_under_load(io, "");
}

#[apply(both_drivers)]
fn editing_a_limited_function_under_load_fails_no_request(io: Io) {
    replace_under_load(io, "concurrency: 1, max: 2");
}

#[apply(both_drivers)]
fn a_replaced_process_finishes_its_calls_before_it_is_stopped(io: Io) {
    let gateway = Gateway::with_process(io, "", "");
    let mut long = gateway.send_get("/?until=answer");
    let old = gateway.sandbox.wait_for_events("request", 1)[0];
    gateway.reload(&process_config("", "env: {VERSION: new}"));
    wait_until("a new process", || Process::behind(gateway.get("/")) != old);
    assert_eq!(gateway.sandbox.events("term"), []);

    gateway.sandbox.open_gate("answer");
    assert_eq!(Process::behind(long.reply()), old);
    old.wait_until_reaped();
}

#[apply(both_drivers)]
fn removing_a_function_lets_calls_finish_and_fails_those_that_wait(io: Io) {
    let gateway = Gateway::with_process(io, "", "concurrency: 1");
    let mut running = gateway.send_get("/?until=answer");
    gateway.sandbox.wait_for_events("request", 1);
    let mut waiting = gateway.send_get("/");
    gateway.wait_for_metric("fngate_requests_queued", 1);

    gateway.reload("functions: {}\nroutes: {}\n");
    waiting.reply().assert_failure(503, "gateway", "function_removed");
    wait_for_value("the status", 404, || gateway.get("/").status());
    gateway.sandbox.open_gate("answer");
    Process::behind(running.reply()).wait_until_reaped();
}

#[apply(both_drivers)]
fn settings_change_live(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "");
    gateway.reload(&(proxy_config(&server, "") + "trustedProxies: [127.0.0.1/32]\n"));
    wait_until("the proxy trusted", || {
        gateway.send("GET / HTTP/1.1|Host: a|X-Forwarded-Proto: https||").reply().ok();
        server.last().header("x-forwarded-proto") == Some("https")
    });
}
