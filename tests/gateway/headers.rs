//! Which headers pass, which stop at the gateway, and which it adds.

use std::collections::HashSet;

use crate::support::*;

const FORWARDED: &str = "GET / HTTP/1.1|Host: a|X-Forwarded-For: 192.0.2.1|\
    X-Forwarded-For: 192.0.2.2|X-Forwarded-Proto: https|X-Forwarded-Host: shop.test|\
    Forwarded: for=192.0.2.1|X-Request-Id: from-outside||";

#[track_caller]
fn assert_lacks(message: &Message, names: &[&str]) {
    for name in names {
        assert_eq!(message.header(name), None, "{name}");
    }
}

#[apply(both_drivers)]
fn hop_headers_stop_at_the_gateway_in_both_directions(io: Io) {
    const HOPS: &str = "X-Hop: 1|Keep-Alive: timeout=5|Proxy-Connection: keep-alive|X-End: 2";
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client =
        gateway.send(&format!("GET / HTTP/1.1|Host: a|Connection: close, x-HOP|{HOPS}||"));

    let (mut function, request) = upstream.receive();
    assert_lacks(&request, &["connection", "x-hop", "keep-alive", "proxy-connection"]);
    assert_eq!(request.header("x-end"), Some("2"));

    function.send(&format!("HTTP/1.1 200 OK|{HOPS}|Connection: X-Hop|Content-Length: 0||"));
    let reply = client.reply().ok();
    assert_lacks(&reply, &["x-hop", "keep-alive", "proxy-connection"]);
    assert_eq!((reply.header("connection"), reply.header("x-end")), (Some("close"), Some("2")));
    client.expect_end();
}

#[apply(both_drivers)]
fn connection_cannot_strip_what_frames_or_identifies_a_request(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "");
    let named = "Connection: Content-Length, Host, X-Forwarded-For, X-Request-Id";
    gateway.send(&format!("POST / HTTP/1.1|Host: a|{named}|Content-Length: 4||data")).reply().ok();
    let request = server.last();
    assert_eq!((request.text().as_str(), request.header("host")), ("data", Some("a")));
    assert_eq!(request.header("x-forwarded-for"), Some("127.0.0.1"));
    assert!(request.header("x-request-id").is_some());
}

#[apply(both_drivers)]
fn other_headers_keep_their_order_and_their_text(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "");
    let values: Vec<_> = (0..90).map(|number| format!("caf\u{e9}\t {number}")).collect();
    let lines: String = values.iter().map(|value| format!("X-Many: {value}|")).collect();
    gateway.send(&format!("GET / HTTP/1.1|Host: a|X-Empty:|{lines}|")).reply().ok();
    assert_eq!(server.last().values("x-many"), values);
    assert_eq!(server.last().header("x-empty"), Some(""));
}

#[apply(both_drivers)]
fn forwarding_headers_from_a_stranger_are_replaced(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::serve(io, &(proxy_config(&server, "") + "trustedProxies: [10.0.0.0/8]"));
    gateway.send(FORWARDED).reply().ok();
    let request = server.last();
    assert_eq!(request.list("x-forwarded-for"), ["127.0.0.1"]);
    assert_eq!(request.header("x-forwarded-proto"), Some("http"));
    assert_eq!(request.header("x-forwarded-host"), Some("a"));
    assert!(request.header("x-request-id").is_some_and(|id| id != "from-outside"));
    assert_lacks(&request, &["forwarded"]);
}

#[apply(both_drivers)]
fn forwarding_headers_from_a_trusted_proxy_are_kept(io: Io) {
    let server = Server::named("ok");
    let gateway =
        Gateway::serve(io, &(proxy_config(&server, "") + "trustedProxies: [127.0.0.0/8]"));
    gateway.send(FORWARDED).reply().ok();
    let request = server.last();
    assert_eq!(request.list("x-forwarded-for"), ["192.0.2.1", "192.0.2.2", "127.0.0.1"]);
    assert_eq!(request.header("x-forwarded-proto"), Some("https"));
    assert_eq!(request.header("x-forwarded-host"), Some("shop.test"));
    assert_eq!(request.header("x-request-id"), Some("from-outside"));

    gateway.get("/").ok();
    assert_eq!(server.last().header("x-forwarded-proto"), Some("http"));
}

#[apply(both_drivers)]
fn every_request_gets_an_id_of_its_own(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "");
    for _ in 0..4 {
        let mut client = gateway.connect();
        (0..25).for_each(|_| _ = client.get("/").ok());
    }
    let seen = server.seen();
    let ids: HashSet<_> =
        seen.iter().filter_map(|request| request.header("x-request-id")).collect();
    assert_eq!(ids.len(), 100);
}

#[apply(both_drivers)]
fn one_id_ties_the_function_the_error_and_the_log_together(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.connect();
    client.send_post("/orders?secret=hunter2", b"x");
    let (_, request) = upstream.receive();
    let id = request.header("x-request-id").unwrap();
    assert_eq!(client.reply().json()["requestId"], id);
    gateway.wait_for_log(&[id, "closed_before_reply", "/orders"]);
    assert!(!gateway.log().contains("hunter2"));
}

#[apply(both_drivers)]
fn a_clients_text_stays_text_in_errors_and_logs(io: Io) {
    let upstream = Upstream::refusing();
    let config = proxy_config(&upstream, "") + "trustedProxies: [127.0.0.1/32]";
    let gateway = Gateway::serve(io, &config);
    let request = r#"GET /x","level":"forged HTTP/1.1|Host: a|X-Request-Id: a","reason":"b\||"#;
    gateway.send(request).reply().assert_failure(502, "function", "unreachable");
    let line: serde_json::Value = serde_json::from_str(&gateway.wait_for_log(&["forged"])).unwrap();
    assert_ne!(line["level"], "forged");
}
