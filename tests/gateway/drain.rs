//! Shutting down without failing what is in flight.

use std::time::Instant;

use crate::support::*;

#[apply(both_drivers)]
fn a_drain_ends_idle_connections_then_calls_then_tunnels_then_processes(io: Io) {
    let mut gateway = Setup::new(io, &process_config("", "")).flag("--drain", "3s").start();
    let mut idle = gateway.connect();
    idle.get("/").ok();
    let mut tunnel = gateway.send(UPGRADE);
    assert_eq!(tunnel.reply().status(), 101);
    let mut call = gateway.send_get("/?until=answer");
    gateway.sandbox.wait_for_events("request", 2);

    let start = Instant::now();
    gateway.process.signal(Signal::TERM);
    idle.expect_end();
    assert_eq!(gateway.admin("/readyz").status(), 503);
    gateway.admin("/healthz").ok();

    gateway.sandbox.open_gate("answer");
    assert_eq!(call.reply().ok().list("connection"), ["close"]);
    call.expect_end();
    tunnel.send("echo").expect("echo");
    assert_eq!(gateway.sandbox.events("term"), []);

    tunnel.expect_end();
    assert_lasted(start, ms(3000));
    gateway.expect_clean_exit();
    assert_eq!(gateway.sandbox.events("term").len(), 1);
}

#[apply(both_drivers)]
fn a_drain_serves_those_that_wait_and_ends_with_the_last(io: Io) {
    let config = process_config("listen-after=listen", "concurrency: 1");
    let mut gateway = Setup::new(io, &config).flag("--drain", "1h").start();
    let clients: Vec<_> = (0..3).map(|_| gateway.send_get("/")).collect();
    gateway.wait_for_metric("fngate_requests_in_flight", 3);

    gateway.process.signal(Signal::INT);
    wait_for_value("/readyz", 503, || gateway.admin("/readyz").status());
    gateway.sandbox.open_gate("listen");
    clients.into_iter().for_each(|mut client| _ = client.reply().ok());
    gateway.expect_clean_exit();
}

#[apply(both_drivers)]
fn a_stream_cut_by_the_end_of_a_drain_does_not_look_complete(io: Io) {
    let upstream = Upstream::tcp();
    let mut gateway = Setup::new(io, &proxy_config(&upstream, "")).flag("--drain", "200ms").start();
    let mut client = gateway.send_get("/");
    let (mut function, _) = upstream.receive();
    function.send(CHUNKED_HEAD).send_chunk(b"first");
    client.head().ok();
    client.expect_chunked("first");

    gateway.process.signal(Signal::TERM);
    client.expect_end();
    gateway.expect_clean_exit();
}

#[apply(both_drivers)]
fn a_process_that_is_still_starting_is_stopped_too(io: Io) {
    let mut gateway = Gateway::with_process(io, "listen-after=never", "min: 1");
    gateway.sandbox.wait_for_events("start", 1);
    gateway.process.signal(Signal::TERM);
    gateway.expect_clean_exit();
}

#[apply(both_drivers)]
fn the_port_can_be_bound_again_right_after_a_stop(io: Io) {
    let server = Server::named("ok");
    let first = Gateway::proxy(io, &server, "");
    // The gateway closes first, which leaves its side of the connection in TIME_WAIT.
    first.send("GET / HTTP/1.0||").rest();
    let address = first.address;
    drop(first);
    let second = Setup::new(io, &proxy_config(&server, "")).flag("--listen", address).start();
    second.get("/").ok();
}
