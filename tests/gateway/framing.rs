//! Where each message begins and ends: versions, lengths, chunks, trailers and pipelining.

use crate::support::*;

#[apply(both_drivers)]
fn a_request_and_its_reply_pass_unchanged(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send("PURGE /a?b=c HTTP/1.1|Host: a:81|Content-Length: 4||data");

    let (mut function, request) = upstream.receive();
    assert_eq!(request.line, "PURGE /a?b=c HTTP/1.1");
    assert_eq!(request.header("host"), Some("a:81"));
    assert_eq!(request.text(), "data");

    function.send("HTTP/1.1 503 Later|Set-Cookie: a=1|Set-Cookie: b=2|Content-Length: 4||busy");
    let reply = client.reply();
    assert_eq!((reply.status(), reply.text().as_str()), (503, "busy"));
    assert_eq!(reply.values("set-cookie"), ["a=1", "b=2"]);
}

#[apply(both_drivers)]
fn chunks_and_trailers_pass_both_ways(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send("POST / HTTP/1.1|Host: a|TE: trailers|Connection: TE|");
    client.send("Transfer-Encoding: Chunked||3;note=\"x\"|one|00A|, and more|0|X-Sum: 1||");

    let (mut function, request) = upstream.receive();
    assert_eq!(request.text(), "one, and more");
    assert_eq!(request.trailers, [("x-sum".into(), "1".into())]);

    function.send(CHUNKED_HEAD).send("2|ab|1;x|c|0|X-Sum: 2||");
    let reply = client.reply().ok();
    assert_eq!(reply.text(), "abc");
    assert_eq!(reply.trailers, [("x-sum".into(), "2".into())]);

    client.send_get("/next");
    assert_eq!(function.request().target(), "/next");
    function.send(OK);
    client.reply().ok();
}

#[apply(both_drivers)]
fn messages_may_arrive_a_byte_at_a_time(io: Io) {
    fn dribble(wire: &mut Wire, text: &str) {
        for byte in text.replace('|', "\r\n").bytes() {
            wire.send_bytes(&[byte]);
            let_pass(ms(1));
        }
    }
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.connect();

    dribble(&mut client, "POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked||2;e|up|0|A: 1||");
    let (mut function, request) = upstream.receive();
    assert_eq!((request.text().as_str(), request.trailers.len()), ("up", 1));

    dribble(&mut function, &format!("{CHUNKED_HEAD}4|down|0|B: 2||"));
    let reply = client.reply().ok();
    assert_eq!((reply.text().as_str(), reply.trailers.len()), ("down", 1));
}

#[apply(both_drivers)]
fn bodies_around_every_buffer_size_arrive_whole(io: Io) {
    let server = Upstream::tcp().serve(|mut wire, _| {
        while wire.has_more() {
            let body = wire.request().body;
            wire.send(&format!("HTTP/1.1 200 OK|Content-Length: {}||", body.len()));
            wire.send_bytes(&body);
        }
    });
    let gateway = Gateway::proxy(io, &server, "");
    let (mut client, mut payload) = (gateway.connect(), Payload::default());
    for length in (0..20).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]) {
        let body = payload.take(length);
        assert!(client.send_post("/", body).reply().ok().body == body, "{length} bytes");
    }
}

#[apply(both_drivers)]
fn pipelined_requests_are_answered_in_order(io: Io) {
    let server = Upstream::tcp().serve(|mut wire, _| {
        while wire.has_more() {
            let request = wire.request();
            let echo = format!("{} {}", request.target(), request.text());
            wire.send(CHUNKED_HEAD).send_chunk(echo.as_bytes()).send("0||");
        }
    });
    let gateway = Gateway::serve(io, &proxy_config(&server, "").replace("/*", "/f/*"));
    let round = "GET /f/1 HTTP/1.1|Host: a||\
        POST /f/2 HTTP/1.1|Host: a|Content-Length: 3||two\
        GET /missing HTTP/1.1|Host: a||\
        POST /f/3 HTTP/1.1|Host: a|Transfer-Encoding: chunked||5|three|0||";
    let mut client = gateway.send(&round.repeat(100));
    for _ in 0..100 {
        assert_eq!(client.reply().text(), "/f/1 ");
        assert_eq!(client.reply().text(), "/f/2 two");
        assert_eq!(client.reply().status(), 404);
        assert_eq!(client.reply().text(), "/f/3 three");
    }
}

#[apply(both_drivers)]
fn a_request_sent_while_another_waits_is_kept(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send_get("/first");
    let (mut function, _) = upstream.receive();
    client.send("GET /second HT");
    let_pass(ms(100));
    function.send(OK);
    client.reply().ok();

    client.send("TP/1.1|Host: a||");
    assert_eq!(function.request().target(), "/second");
    function.send(OK);
    client.reply().ok();
}

#[apply(both_drivers)]
fn nothing_is_served_after_a_request_that_asks_to_close(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "");
    let mut client =
        gateway.send("GET /1 HTTP/1.1|Host: a|Connection: close||GET /2 HTTP/1.1|Host: a||");
    assert_eq!(client.reply().ok().list("connection"), ["close"]);
    client.expect_end();
    assert_eq!(server.seen().len(), 1);
}

#[apply(both_drivers)]
fn a_blank_line_before_a_request_is_ignored(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "");
    let mut client = gateway.send("POST / HTTP/1.1|Host: a|Content-Length: 1||x|");
    client.reply().ok();
    client.get("/").ok();
}

#[apply(both_drivers)]
fn replies_without_a_body_end_at_their_head(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send("HEAD / HTTP/1.1|Host: a||");
    let (mut function, _) = upstream.receive();
    function.send("HTTP/1.1 200 OK|Content-Length: 100||");
    assert_eq!(client.head().header("content-length"), Some("100"));

    let mut exchange = |method: &str, reply: &str| {
        client.send(&format!("{method} / HTTP/1.1|Host: a||"));
        function.request();
        function.send(reply);
        client.head()
    };
    assert_eq!(exchange("HEAD", CHUNKED_HEAD).status(), 200);
    assert_eq!(exchange("GET", "HTTP/1.1 304 Same|Transfer-Encoding: chunked||").status(), 304);
    assert_eq!(exchange("GET", "HTTP/1.1 304 Same|Content-Length: 7||").status(), 304);
    let empty = exchange("GET", "HTTP/1.1 204 No Content||");
    assert_eq!(empty.status(), 204);
    assert_eq!((empty.header("content-length"), empty.header("transfer-encoding")), (None, None));
    assert_eq!(exchange("GET", OK).status(), 200);
    client.expect("ok");
}

#[apply(both_drivers)]
fn the_gateways_own_reply_to_a_head_has_no_body(io: Io) {
    let gateway = Gateway::serve(io, "functions: {}\nroutes: {}\n");
    let mut client = gateway.send("HEAD / HTTP/1.1|Host: a||");
    assert_eq!(client.head().status(), 404);
    client.get("/").assert_failure(404, "gateway", "no_route");
}

#[apply(both_drivers)]
fn an_old_client_is_kept_only_if_it_asks(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "");
    let mut client = gateway.send("GET / HTTP/1.0|Connection: Keep-Alive||");
    assert_eq!(client.reply().ok().list("connection"), ["keep-alive"]);
    assert_eq!(client.send("GET / HTTP/1.0||").reply().ok().text(), "ok");
    assert_eq!(client.rest(), (String::new(), Ending::Closed));

    let request = server.last();
    assert!(request.line.ends_with("1.0") || request.header("host").is_some(), "{request:?}");
}

#[apply(both_drivers)]
fn an_old_client_never_gets_chunks(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send("GET / HTTP/1.0|Host: a|Connection: keep-alive||");
    let (mut function, _) = upstream.receive();
    function.send(CHUNKED_HEAD).send("3|one|");
    assert_eq!(client.head().ok().header("transfer-encoding"), None);
    client.expect("one");
    function.send("3|two|0|X-Sum: 1||");
    assert_eq!(client.rest(), ("two".into(), Ending::Closed));
}

#[apply(both_drivers)]
fn an_old_function_may_end_its_reply_by_closing(io: Io) {
    let server = Upstream::tcp().serve(|mut wire, _| {
        wire.request();
        wire.send("HTTP/1.0 200 OK||until the end");
    });
    let gateway = Gateway::proxy(io, &server, "");
    for request in ["GET / HTTP/1.1|Host: a||", "GET / HTTP/1.0||"] {
        assert_eq!(gateway.send(request).reply().ok().text(), "until the end");
    }
    assert_eq!(gateway.metric("fngate_failures_total"), 0);
}
