//! Connections to functions: pools, resending, and the choice among fixed addresses.

use crate::support::*;

fn several(addresses: &[&dyn std::fmt::Display], routes: &str) -> String {
    let list: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    format!("functions:\n  f: {{upstream: {list:?}}}\nroutes:\n  {routes}\n")
}

/// A client, and the connection that its worker now keeps in its pool.
fn warm_up(gateway: &Gateway, upstream: &Upstream) -> (Wire, Wire) {
    let mut client = gateway.send_get("/warm-up");
    let (mut function, _) = upstream.receive();
    function.send(OK);
    client.reply().ok();
    (client, function)
}

#[apply(both_drivers)]
fn a_pooled_connection_outlives_the_clients_that_use_it(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "upstreamIdle: 1m");
    for _ in 0..20 {
        let mut client = gateway.send("GET / HTTP/1.1|Host: a|Connection: close||");
        let reply = client.reply().ok();
        assert!(matches!(reply.header("x-connection"), Some("0" | "1")), "one per worker");
        client.expect_end();
    }
}

#[apply(both_drivers)]
fn a_connection_that_the_function_will_close_is_not_reused(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "upstreamIdle: 1m");
    let mut client = gateway.connect();
    for reply in ["HTTP/1.1 200 OK|Connection: close", "HTTP/1.0 200 OK"] {
        client.send_get("/");
        let (mut function, _) = upstream.receive();
        function.send(&format!("{reply}|Content-Length: 2||ok"));
        assert_eq!(client.reply().ok().header("connection"), None, "the client is kept");
        function.expect_end();
    }
}

#[apply(both_drivers)]
fn pooled_connections_expire_and_release_their_descriptors(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "upstreamIdle: 200ms");
    let mut clients: Vec<_> = (0..100).map(|_| gateway.send_get("/")).collect();
    let mut functions: Vec<_> = (0..100).map(|_| upstream.receive().0).collect();
    functions.iter_mut().for_each(|function| _ = function.send(OK));
    clients.drain(..).for_each(|mut client| _ = client.reply().ok());
    functions.iter_mut().for_each(Wire::expect_end);
    gateway.wait_for_first_descriptors();
}

#[apply(both_drivers)]
fn requests_that_race_the_functions_idle_close_all_succeed(io: Io) {
    let server = Upstream::tcp().serve(|mut wire, _| {
        while wire.has_more() {
            wire.request();
            wire.send(OK).socket().set_read_timeout(Some(ms(8))).unwrap();
        }
    });
    let gateway = Gateway::proxy(io, &server, "");
    let (mut client, mut random) = (gateway.connect(), fastrand::Rng::with_seed(3));
    for _ in 0..200 {
        client.get("/").ok();
        let_pass(ms(random.u64(6..=14)));
    }
}

#[apply(both_drivers)]
fn a_post_is_not_sent_on_a_connection_that_has_closed(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "upstreamIdle: 1m");
    let (mut client, function) = warm_up(&gateway, &upstream);
    drop(function);
    let_pass(ms(200));
    client.send_post("/", b"order");
    let (mut function, request) = upstream.receive();
    assert_eq!(request.text(), "order");
    function.send(OK);
    client.reply().ok();
}

#[apply(both_drivers)]
fn a_harmless_request_that_dies_on_a_reused_connection_is_resent(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "upstreamIdle: 1m");
    let (mut client, mut function) = warm_up(&gateway, &upstream);
    for request in [
        "GET /again HTTP/1.1|Host: a||",
        "HEAD /again HTTP/1.1|Host: a||",
        "OPTIONS /again HTTP/1.1|Host: a||",
        "POST /again HTTP/1.1|Host: a|Idempotency-Key: 1||",
    ] {
        client.send(request);
        let first = function.request();
        drop(function);
        function = upstream.accept();
        let second = function.request();
        assert_eq!((second.line, second.headers), (first.line, first.headers));
        function.send("HTTP/1.1 204 No Content||");
        assert_eq!(client.reply().status(), 204);
    }
}

#[apply(both_drivers)]
fn a_request_that_may_have_had_an_effect_is_never_resent(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "upstreamIdle: 1m");
    for request in [
        "POST / HTTP/1.1|Host: a|Content-Length: 5||order",
        "POST / HTTP/1.1|Host: a||",
        "DELETE / HTTP/1.1|Host: a||",
        "GET / HTTP/1.1|Host: a|Content-Length: 5||query",
    ] {
        let (mut client, mut function) = warm_up(&gateway, &upstream);
        client.send(request);
        function.request();
        drop(function);
        client.reply().assert_failure(502, "function", "closed_before_reply");
        upstream.assert_no_new_connection();
    }
}

#[apply(both_drivers)]
fn a_request_that_kills_a_fresh_connection_is_not_resent(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send_get("/poison");
    upstream.receive();
    client.reply().assert_failure(502, "function", "closed_before_reply");
    upstream.assert_no_new_connection();
}

#[apply(both_drivers)]
fn a_dead_address_costs_no_request_and_is_tried_again_later(io: Io) {
    let (dead, live) = (Upstream::refusing(), Server::named("live"));
    let gateway = Gateway::serve(io, &several(&[&dead, &live], "/api/*: {to: f, strip: true}"));
    let mut client = gateway.connect();
    for _ in 0..10 {
        client.send_post("/api/api/x?q=1", b"abc").reply().ok();
    }
    let seen: Vec<_> = live.seen().iter().map(|r| format!("{} {}", r.target(), r.text())).collect();
    assert_eq!(seen, ["/api/x?q=1 abc"; 10]);

    let _revived = dead.listen().answer("revived");
    wait_for_value("the reply", "revived".to_owned(), || gateway.get("/api").ok().text());
}

#[apply(both_drivers)]
fn a_function_with_no_live_address_gets_502_until_one_returns(io: Io) {
    let (first, second) = (Upstream::refusing(), Upstream::refusing());
    let gateway = Gateway::serve(io, &several(&[&first, &second], "/*: f"));
    for _ in 0..4 {
        gateway.get("/").assert_failure(502, "function", "unreachable");
    }
    let _revived = second.listen().answer("revived");
    wait_for_value("the status", 200, || gateway.get("/").status());
}

#[apply(both_drivers)]
fn the_least_loaded_address_gets_the_request(io: Io) {
    let (slow, quick) = (Upstream::tcp(), Server::named("quick"));
    let config = several(&[&slow, &quick], "/*: f");
    // Without a limit, workers share no counts.
    let gateway = Setup::new(io, &config).flag("--workers", 1).start();
    let held = eventually("a request at the slow address", || {
        let client = gateway.send_get("/");
        wait_until("the request arrive", || !client.is_quiet() || slow.has_connection());
        slow.has_connection().then_some(client).ok_or("it went to the quick one")
    });
    let _function = slow.accept();
    for _ in 0..20 {
        assert_eq!(gateway.get("/").text(), "quick");
    }
    drop(held);
}

#[apply(both_drivers)]
fn a_unix_socket_is_pooled_like_any_address(io: Io) {
    let sandbox = Sandbox::new();
    let server = Upstream::unix(&sandbox.path("f.sock")).answer("over unix");
    let gateway = Gateway::proxy(io, &server, "upstreamIdle: 1m");
    let (mut client, body) = (gateway.connect(), Payload::default().take(900_000));
    for _ in 0..3 {
        let reply = client.send_post("/", body).reply().ok();
        assert_eq!((&*reply.text(), reply.header("x-connection")), ("over unix", Some("0")));
        assert!(server.last().body == body);
    }
}

#[apply(both_drivers)]
fn a_missing_unix_socket_gets_502(io: Io) {
    let sandbox = Sandbox::new();
    let gateway = Gateway::proxy(io, format!("unix:{}", sandbox.path("none").display()), "");
    gateway.get("/").assert_failure(502, "function", "unreachable");
}

#[apply(both_drivers)]
fn a_host_name_is_resolved(io: Io) {
    let server = Server::named("by name");
    let gateway = Gateway::proxy(io, server.to_string().replace("127.0.0.1", "localhost"), "");
    assert_eq!(gateway.get("/").ok().text(), "by name");
}
