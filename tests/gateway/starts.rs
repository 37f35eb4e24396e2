//! Cold starts: readiness, the two time limits, failure and back-off.

use std::time::Instant;

use crate::support::*;

#[apply(both_drivers)]
fn a_process_starts_on_the_first_request_and_serves_the_next(io: Io) {
    let gateway = Gateway::with_process(io, "", "");
    assert_eq!(gateway.sandbox.processes(), [gateway.process]);
    let instance = Process::behind(gateway.get("/"));
    for _ in 0..4 {
        assert_eq!(Process::behind(gateway.get("/")), instance);
    }
}

#[apply(both_drivers)]
fn a_body_waits_for_a_process_that_is_slow_to_listen(io: Io) {
    let gateway = Gateway::with_process(io, "listen-after=listen", "");
    let mut client = gateway.connect();
    let (mut writer, body) = (client.writer(), Payload::default().take(1_000_000));
    let upload = std::thread::spawn(move || _ = writer.send_post("/", body));
    gateway.sandbox.wait_for_events("start", 1);
    let_pass(ms(300));
    gateway.sandbox.open_gate("listen");

    client.reply().ok();
    upload.join().unwrap();
    assert!(std::fs::read(gateway.sandbox.path("body")).unwrap() == body);
    assert_eq!(gateway.sandbox.events("request").len(), 1);
}

#[apply(both_drivers)]
fn no_request_is_sent_until_the_ready_path_answers_below_500(io: Io) {
    let gateway = Gateway::with_process(io, "ready-after=ready", "ready: /ready");
    let mut client = gateway.send_get("/");
    gateway.sandbox.wait_for_events("asked 503", 3);
    assert_eq!(gateway.sandbox.events("request"), []);
    gateway.sandbox.open_gate("ready");
    client.reply().ok();
}

#[apply(both_drivers)]
fn a_cold_start_does_not_count_against_the_timeout(io: Io) {
    let gateway = Gateway::with_process(io, "listen-after=listen", "timeout: 1500ms");
    let mut client = gateway.send_get("/?sleep=200");
    let_pass(ms(2000));
    gateway.sandbox.open_gate("listen");
    client.reply().ok();
    gateway.get("/?until=never").assert_failure(504, "function", "function_timeout");
}

#[apply(both_drivers)]
fn a_start_that_never_ends_is_blamed_and_stopped(io: Io) {
    let gateway =
        Gateway::with_process(io, "listen-after=never", "startTimeout: 1s, timeout: 300ms");
    let start = Instant::now();
    gateway.get("/").assert_failure(504, "function", "start_timeout");
    assert_lasted(start, ms(1000));
    gateway.wait_for_log(&["startTimeout"]);
    wait_for_value("the processes", vec![gateway.process], || gateway.sandbox.processes());
}

#[apply(both_drivers)]
fn a_failed_start_is_explained_backs_off_and_heals(io: Io) {
    let gateway = Gateway::with_process(io, "fail-until=repaired", "");
    let clients: Vec<_> = (0..20).map(|_| gateway.send_get("/")).collect();
    for mut client in clients {
        client.reply().assert_failure(502, "function", "start_failed");
    }
    gateway.wait_for_log(&["the database is on fire"]);
    let status = regex::Regex::new(r"(status|code)\W+3\b").unwrap();
    assert!(status.is_match(&gateway.log()));

    let mut client = gateway.connect();
    for _ in 0..30 {
        client.get("/").assert_failure(502, "function", "start_failed");
    }
    let starts = gateway.sandbox.events("start").len();
    assert!(starts <= 10, "{starts} starts for 50 requests");

    gateway.sandbox.open_gate("repaired");
    wait_for_value("the status", 200, || gateway.get("/").status());
}

#[apply(both_drivers)]
fn a_missing_program_is_named_and_an_edit_repairs_it(io: Io) {
    let gateway =
        Gateway::serve(io, "functions: {f: {run: [./no-such-program]}}\nroutes: {/*: f}\n");
    gateway.get("/").assert_failure(502, "function", "start_failed");
    gateway.wait_for_log(&["no-such-program"]);
    gateway.reload(&process_config("", ""));
    wait_for_value("the status", 200, || gateway.get("/").status());
}

#[apply(both_drivers)]
fn a_process_that_dies_in_a_call_fails_only_that_call(io: Io) {
    let gateway = Gateway::with_process(io, "", "");
    let first = Process::behind(gateway.get("/"));
    let reply = gateway.connect().send_post("/?exit=1", b"poison").reply();
    reply.assert_failure(502, "function", "closed_before_reply");
    first.wait_until_reaped();
    assert_ne!(Process::behind(gateway.get("/")), first);
    assert_eq!(gateway.sandbox.events("request /?exit").len(), 1);
}

#[apply(both_drivers)]
fn waiting_requests_outlive_the_death_of_the_instance(io: Io) {
    let gateway = Gateway::with_process(io, "", "concurrency: 1");
    let mut doomed = gateway.send_get("/?until=never");
    let first = gateway.sandbox.wait_for_events("request", 1)[0];
    let waiting: Vec<_> = (0..4).map(|_| gateway.send_get("/")).collect();
    gateway.wait_for_metric("fngate_requests_queued", 4);
    first.signal(Signal::KILL);
    assert_eq!(doomed.reply().status(), 502);
    // The first in line may be sent to the dying process before its listener has closed.
    let statuses: Vec<_> = waiting.into_iter().map(|mut client| client.reply().status()).collect();
    assert!(statuses.iter().filter(|&&status| status == 200).count() >= 3, "{statuses:?}");
}

#[apply(both_drivers)]
fn the_minimum_starts_unasked_stays_and_is_restored(io: Io) {
    let gateway = Gateway::with_process(io, "", "min: 2, max: 3, concurrency: 1, idle: 100ms");
    let first = gateway.sandbox.wait_for_events("start", 2);
    gateway.get("/").ok();
    let_pass(ms(700));
    assert!(first.iter().all(|process| process.is_running()));

    first[0].signal(Signal::KILL);
    first[0].wait_until_reaped();
    wait_for_value("the gateway and its children", 3, || gateway.sandbox.processes().len());
}
