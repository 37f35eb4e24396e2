//! Requests that are malformed, ambiguous, too large or too slow.

use std::time::Instant;

use crate::support::*;

/// Each is followed by a good request, which must not be served.
fn assert_all_refused(io: Io, status: u16, requests: &[&str]) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "");
    for request in requests {
        let mut client = gateway.send(&format!("{request}GET /next HTTP/1.1|Host: a||"));
        let reply = client.reply();
        assert_eq!(reply.status(), status, "{request:.200}");
        assert_eq!(reply.json()["component"], "client", "{request:.200}");
        assert_eq!(client.rest(), (String::new(), Ending::Closed), "{request:.200}");
    }
    gateway.get("/good").ok();
    assert_eq!(server.seen().iter().map(Message::target).collect::<Vec<_>>(), ["/good"]);
}

#[apply(both_drivers)]
fn ambiguous_framing_gets_400_and_a_close(io: Io) {
    let requests = [
        "POST / HTTP/1.1|Host: a|Content-Length: 3|Transfer-Encoding: chunked||0||",
        "POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked|Content-Length: 5||0||",
        "POST / HTTP/1.1|Host: a|Content-Length: 0|Content-Length: 1||x",
        "POST / HTTP/1.1|Host: a|Content-Length: 0, 1||x",
        "POST / HTTP/1.1|Host: a|Content-Length: +1||x",
        "POST / HTTP/1.1|Host: a|Content-Length: -1||",
        "POST / HTTP/1.1|Host: a|Content-Length: 0x1||x",
        "POST / HTTP/1.1|Host: a|Content-Length: 1 1||x",
        "POST / HTTP/1.1|Host: a|Content-Length:||",
        "POST / HTTP/1.1|Host: a|Content-Length: 18446744073709551617||x",
        "POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked, identity||0||",
        "POST / HTTP/1.1|Host: a|Transfer-Encoding:||",
        "POST / HTTP/1.0|Connection: keep-alive|Transfer-Encoding: chunked||0||",
    ];
    assert_all_refused(io, 400, &requests);
}

#[apply(both_drivers)]
fn a_malformed_head_gets_400_and_a_close(io: Io) {
    let requests = [
        "GET / HTTP/1.1||",
        "GET / HTTP/1.1|Host: a|Host: b||",
        "GET / HTTP/1.1|Host: a b||",
        "GET / HTTP/1.1|Host: a/b||",
        "GET / HTTP/1.1|Host: user@a||",
        "GET / HTTP/1.1| Host: a||",
        "GET / HTTP/1.1|Host: a|No colon||",
        "GET / HTTP/1.1|Host: a|: nameless||",
        "GET / HTTP/1.1|Host: a|X: nul\0||",
        "GET / HTTP/1.1|Host: a|X: bare\rreturn||",
        "GET / HTTP/1.1|Host: a|X: folded| line||",
        "POST / HTTP/1.1|Host: a|Transfer-Encoding : chunked||0||",
        "GET /a b HTTP/1.1|Host: a||",
        "GET relative HTTP/1.1|Host: a||",
        "GET * HTTP/1.1|Host: a||",
        "GET /||",
        "GET / HTTP/2.0|Host: a||",
        "G(T / HTTP/1.1|Host: a||",
        "\x16\x03\x01\x02\0\x01\0",
    ];
    assert_all_refused(io, 400, &requests);
}

#[apply(both_drivers)]
fn a_malformed_chunk_gets_400_and_a_close(io: Io) {
    let server = Upstream::tcp().serve(|mut wire, _| _ = wire.rest());
    let gateway = Gateway::proxy(io, &server, "");
    for body in [
        "zz|a|0||",
        "|a|0||",
        "-1|a|0||",
        "0x1|a|0||",
        "1|ab|0||",
        "1\na|0||",
        "1|a\n0||",
        "1;x\ny|a|0||",
        "10000000000000001|a|0||",
        "0|not a trailer||",
    ] {
        let head = "POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked||";
        let mut client = gateway.send(&format!("{head}{body}GET /next HTTP/1.1|Host: a||"));
        println!("body: {body:?}");
        client.reply().assert_failure(400, "client", "bad_request_body");
        client.expect_end();
    }
}

#[apply(both_drivers)]
fn a_body_that_turns_bad_is_cut_off_at_the_function(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send("POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked||4|good|");
    let mut function = upstream.accept();
    function.head();
    function.expect_chunked("good");

    client.send("zz|0||GET /next HTTP/1.1|Host: a||");
    client.reply().assert_failure(400, "client", "bad_request_body");
    function.expect_end();
}

#[apply(both_drivers)]
fn the_body_of_a_refused_request_is_never_taken_for_a_request(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::serve(io, &proxy_config(&server, "").replace("/*", "/f"));
    let mut client = gateway.connect();
    client.send_post("/missing", b"GET /f HTTP/1.1\r\nHost: a\r\n\r\n");
    client.send("GET /missing HTTP/1.1|Host: a|Connection: close||");
    assert_eq!(client.reply().status(), 404);
    assert!(!client.rest().0.contains("HTTP/1.1 200"));
    assert_eq!(server.seen().len(), 0);
}

#[apply(both_drivers)]
fn what_the_gateway_cannot_speak_is_refused_by_name(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "");
    let refusal = |request: &str| gateway.send(request).reply();
    refusal("POST / HTTP/1.1|Host: a|Transfer-Encoding: gzip, chunked||0||").assert_failure(
        501,
        "client",
        "unsupported_transfer_coding",
    );
    refusal(&format!("CONNECT {server} HTTP/1.1|Host: {server}||")).assert_failure(
        501,
        "client",
        "unsupported_method",
    );
    assert_eq!(server.seen().len(), 0);
}

#[apply(both_drivers)]
fn a_head_over_64_kib_gets_431(io: Io) {
    let long_header = format!("GET / HTTP/1.1|Host: a|Cookie: {}||", "c".repeat(65_536));
    let long_target = format!("GET /{} HTTP/1.1|Host: a||", "t".repeat(200_000));
    let many_headers = format!("GET / HTTP/1.1|Host: a|{}|", "X: 1|".repeat(12_000));
    assert_all_refused(io, 431, &[&long_header, &long_target, &many_headers]);
}

#[apply(both_drivers)]
fn a_head_of_64_kib_is_served(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "");
    let cookie = "c".repeat(65_536 - "GET / HTTP/1.1\r\nHost: a\r\nCookie: \r\n\r\n".len());
    gateway.send(&format!("GET / HTTP/1.1|Host: a|Cookie: {cookie}||")).reply().ok();
    assert!(server.last().header("cookie") == Some(&cookie));
}

#[apply(both_drivers)]
fn a_head_that_trickles_in_times_out(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::serve(io, &(proxy_config(&server, "") + "headTimeout: 500ms\n"));
    let start = Instant::now();
    let mut client = gateway.send("GET / HTTP/1.1|Host: a|X-Slow: ");
    wait_until("a reply", || !client.is_quiet() || client.try_send(b"s").is_err());
    assert_lasted(start, ms(500));
    client.reply().assert_failure(408, "client", "head_timeout");
    client.expect_end();
    gateway.wait_for_log(&["head_timeout", "headTimeout"]);
}

#[apply(both_drivers)]
fn a_body_that_stalls_times_out_and_frees_the_function(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "timeout: 500ms");
    let mut client = gateway.send("POST / HTTP/1.1|Host: a|Content-Length: 10||half");
    let mut function = upstream.accept();
    function.head();
    client.reply().assert_failure(408, "client", "client_stalled");
    assert_eq!(function.rest().0, "half");
}

#[apply(both_drivers)]
fn damaged_requests_harm_no_other_connection(io: Io) {
    let server = Upstream::tcp().serve(|mut wire, _| {
        wire.has_more();
        wire.send("HTTP/1.1 200 OK|Connection: close|Content-Length: 0||").rest();
    });
    let gateway = Gateway::proxy(io, &server, "");
    let mut bystanders = [gateway.connect(), gateway.connect()];
    let whole = "POST /a%20b?c HTTP/1.1|Host: a|Transfer-Encoding: chunked||3;e|abc|0|T: 1||";
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..400 {
        let mut request = whole.replace('|', "\r\n").into_bytes();
        let place = random.usize(..request.len());
        match random.u8(..3) {
            0 => request[place] = random.u8(..),
            1 => request.insert(place, random.u8(..)),
            _ => request.truncate(place),
        }
        let mut client = gateway.connect();
        client.send_bytes(&request);
        if random.bool() {
            client.reset();
        } else {
            client.stop_sending();
            client.rest();
        }
    }
    for bystander in &mut bystanders {
        bystander.get("/").ok();
    }
    assert_eq!(gateway.workers().len(), 2);
}
