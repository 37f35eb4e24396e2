//! Upgraded connections, such as WebSockets.

use std::thread;

use crate::support::*;

#[apply(both_drivers)]
fn an_upgrade_keeps_its_headers_and_the_bytes_behind_them(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send(
        "GET / HTTP/1.1|Host: a|Connection: keep-alive, Upgrade|Upgrade: websocket|\
         Sec-WebSocket-Key: k||eager",
    );
    let (mut function, request) = upstream.receive();
    assert_eq!(request.list("connection"), ["upgrade"]);
    assert_eq!(request.header("upgrade"), Some("websocket"));
    assert_eq!(request.header("sec-websocket-key"), Some("k"));

    function.send(&format!("{SWITCH}greeting"));
    let reply = client.reply();
    assert_eq!((reply.status(), reply.header("upgrade")), (101, Some("websocket")));
    assert_eq!(reply.list("connection"), ["upgrade"]);
    client.expect("greeting");
    function.expect("eager");
}

#[apply(both_drivers)]
fn a_declined_upgrade_opens_no_tunnel(io: Io) {
    let server = Server::named("plain");
    let gateway = Gateway::serve(io, &proxy_config(&server, "").replace("/*", "/socket"));
    let mut client = gateway.send(&format!("{UPGRADE}GET /private HTTP/1.1|Host: a||"));
    assert_eq!(client.reply().ok().text(), "plain");
    client.reply().assert_failure(404, "gateway", "no_route");
    assert_eq!(server.seen().len(), 1);
}

#[apply(both_drivers)]
fn an_upgrade_that_connection_does_not_name_is_dropped(io: Io) {
    let server = Server::named("plain");
    let gateway = Gateway::proxy(io, &server, "");
    gateway.send("GET / HTTP/1.1|Host: a|Upgrade: websocket||").reply().ok();
    assert_eq!(server.last().header("upgrade"), None);
}

#[apply(both_drivers)]
fn each_direction_of_a_tunnel_closes_by_itself(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let (mut client, mut function) = gateway.tunnel(&upstream);
    client.send("question").stop_sending();
    assert_eq!(function.rest(), ("question".into(), Ending::Closed));
    function.send("answer").stop_sending();
    assert_eq!(client.rest(), ("answer".into(), Ending::Closed));
}

#[apply(both_drivers)]
fn a_reset_at_either_end_ends_the_tunnel(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let (client, mut function) = gateway.tunnel(&upstream);
    client.reset();
    function.expect_end();
    let (mut client, function) = gateway.tunnel(&upstream);
    function.reset();
    client.expect_end();
    gateway.wait_for_metric("fngate_requests_in_flight", 0);
}

#[apply(both_drivers)]
fn an_open_tunnel_holds_its_slot(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "concurrency: 1");
    let tunnel = gateway.tunnel(&upstream);
    let mut waiting = gateway.send_get("/");
    gateway.wait_for_metric("fngate_requests_queued", 1);
    drop(tunnel);
    upstream.receive().0.send(OK);
    waiting.reply().ok();
}

fn short_timers(upstream: &Upstream) -> String {
    proxy_config(upstream, "timeout: 1s, upstreamIdle: 50ms") + "clientIdle: 1s\nheadTimeout: 1s\n"
}

#[apply(both_drivers)]
fn a_quiet_tunnel_is_never_cut(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::serve(io, &short_timers(&upstream));
    let (mut client, mut function) = gateway.tunnel(&upstream);
    let_pass(ms(2000));
    client.send("still");
    function.expect("still").send("here");
    client.expect("here");
}

/// A read that a timer drops may already have taken bytes from the socket.
#[apply(both_drivers)]
fn timers_cost_a_busy_tunnel_no_byte(io: Io) {
    const TOTAL: usize = 100_000_000;
    let upstream = Upstream::tcp();
    let gateway = Gateway::serve(io, &short_timers(&upstream));
    let (client, function) = gateway.tunnel(&upstream);
    thread::scope(|scope| {
        for (seed, mut end) in [(1, client), (2, function)] {
            let mut writer = end.writer();
            scope.spawn(move || {
                let (mut payload, mut random) =
                    (Payload::default(), fastrand::Rng::with_seed(seed));
                while payload.position < TOTAL {
                    let most = 1 << random.u32(..20);
                    let length = random.usize(1..=most).min(TOTAL - payload.position);
                    writer.send_bytes(payload.take(length));
                    if random.u32(..100) == 0 {
                        let_pass(ms(random.u64(45..=55)));
                    }
                }
                writer.stop_sending();
            });
            scope.spawn(move || {
                let mut payload = Payload::default();
                while payload.position < TOTAL {
                    payload.verify(&end.bytes(100_000));
                }
                end.expect_end();
            });
        }
    });
}
