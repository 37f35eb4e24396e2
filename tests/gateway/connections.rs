//! Clients' connections: how they are spread, kept, timed out and shed.

use std::collections::HashMap;
use std::thread;
use std::time::Instant;

use crate::support::*;

/// Each worker has a pool of its own, so the upstream connection tells which worker served.
#[apply(both_drivers)]
fn a_few_lasting_connections_spread_evenly_over_the_workers(io: Io) {
    let server = Server::named("ok");
    let config = proxy_config(&server, "upstreamIdle: 1m");
    let gateway = Setup::new(io, &config).flag("--workers", 4).start();
    let mut clients_by_worker = HashMap::<String, Vec<Wire>>::new();
    for _ in 0..8 {
        let mut client = gateway.connect();
        let worker = client.get("/").ok().header("x-connection").unwrap().to_owned();
        clients_by_worker.entry(worker).or_default().push(client);
    }
    assert_eq!(clients_by_worker.values().map(Vec::len).collect::<Vec<_>>(), [2; 4]);
}

#[apply(both_drivers)]
fn no_client_ever_gets_the_reply_of_another(io: Io) {
    let server = Upstream::tcp().serve(|mut wire, _| {
        while wire.has_more() {
            let target = wire.request().target().to_owned();
            let _ = wire.try_send(
                format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{target}", target.len())
                    .as_bytes(),
            );
        }
    });
    let gateway = &Gateway::proxy(io, &server, "concurrency: 3");
    thread::scope(|scope| {
        for caller in 0..8 {
            scope.spawn(move || {
                let mut client = gateway.connect();
                for call in 0..100 {
                    if call % 5 == 0 {
                        drop(gateway.send_get("/abandoned"));
                    }
                    let target = format!("/{caller}/{call}");
                    assert_eq!(client.get(&target).ok().text(), target);
                }
            });
        }
    });
}

#[apply(both_drivers)]
fn idle_clients_are_closed_and_their_descriptors_released(io: Io) {
    let server = Server::named("ok");
    let config = proxy_config(&server, "upstreamIdle: 200ms") + "clientIdle: 1s\n";
    let gateway = Gateway::serve(io, &config);
    let mut last_request = Instant::now();
    let mut clients = Vec::new();
    for _ in 0..1000 {
        last_request = Instant::now();
        let mut client = gateway.send_get("/");
        client.reply().ok();
        clients.push(client);
    }
    for client in &mut clients {
        assert_eq!(client.rest(), (String::new(), Ending::Closed));
    }
    assert_lasted(last_request, ms(1000));
    gateway.wait_for_first_descriptors();
}

#[apply(both_drivers)]
fn a_client_that_never_speaks_is_closed(io: Io) {
    let gateway =
        Gateway::serve(io, "functions: {}\nroutes: {}\nclientIdle: 300ms\nheadTimeout: 300ms\n");
    let _silent = gateway.connect().rest();
    gateway.wait_for_metric("fngate_connections", 0);
}

#[apply(both_drivers)]
fn the_head_timeout_does_not_run_between_requests(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::serve(io, &(proxy_config(&server, "") + "headTimeout: 1s\n"));
    let mut client = gateway.connect();
    client.get("/").ok();
    let_pass(ms(1500));
    client.get("/").ok();
}

const DESCRIPTORS: usize = 128;

fn short_of_descriptors(io: Io, config: &str) -> Gateway {
    Setup::new(io, config).under(&["prlimit", &format!("--nofile={DESCRIPTORS}")]).start()
}

#[apply(both_drivers)]
fn idle_clients_make_room_when_descriptors_run_short(io: Io) {
    let server = Server::named("ok");
    let gateway = short_of_descriptors(io, &proxy_config(&server, "upstreamIdle: 1m"));
    let mut idle = Vec::new();
    for _ in 0..2 * DESCRIPTORS {
        // A newcomer may be turned away while room is being made, but not for good.
        idle.push(eventually("a newcomer served", || {
            let mut client = gateway.send_get("/");
            let status = client.has_more().then(|| client.reply().status());
            if status == Some(200) { Ok(client) } else { Err(status) }
        }));
    }
}

#[apply(both_drivers)]
fn with_no_descriptor_left_it_sheds_load_without_spinning_and_recovers(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = short_of_descriptors(io, &proxy_config(&upstream, ""));
    let (mut client, mut function) = gateway.tunnel(&upstream);
    let mut crowd: Vec<_> = (0..2 * DESCRIPTORS).map(|_| gateway.connect()).collect();
    for member in &mut crowd {
        let _ = member.try_send(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    }
    wait_until("load shed", || crowd.iter().any(|member| !member.is_quiet()));

    eventually("a restful half second", || {
        let before = gateway.process.cpu_time();
        let_pass(ms(500));
        let spent = gateway.process.cpu_time() - before;
        if spent <= ms(20) { Ok(()) } else { Err(spent) }
    });
    client.send("still");
    function.expect("still");

    drop(crowd);
    let _server = upstream.answer("ok");
    wait_until("service resume", || {
        let mut client = gateway.send_get("/");
        client.has_more() && client.reply().status() == 200
    });
}
