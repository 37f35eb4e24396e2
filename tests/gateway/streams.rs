//! Bodies in motion: pieces, back-pressure, sheer size, and clients that leave.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::support::*;

const CHUNKED_POST: &str = "POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked||";
const MEGABYTE: usize = 1_000_000;
/// How much a gateway may grow while any amount passes through one exchange.
const MAX_GROWTH: usize = 12 * MEGABYTE;

/// The function sends each piece only once the client has the one before, so any holding back
/// is a deadlock.
#[apply(both_drivers)]
fn each_piece_is_passed_on_as_it_comes(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    for (kind, framing) in [
        ("text/event-stream", "Transfer-Encoding: chunked"),
        ("application/x-ndjson", "Transfer-Encoding: chunked"),
        ("text/plain", "Content-Length: 1000"),
    ] {
        let mut client = gateway.send_get("/");
        let (mut function, _) = upstream.receive();
        function.send(&format!("HTTP/1.1 200 OK|Content-Type: {kind}|{framing}||"));
        let is_chunked = client.head().ok().is_chunked();
        for piece in (0..10).map(|number| format!("token {number}\n")) {
            if is_chunked {
                function.send_chunk(piece.as_bytes());
                client.expect_chunked(&piece);
            } else {
                function.send(&piece);
                client.expect(&piece);
            }
        }
    }
}

#[apply(both_drivers)]
fn both_bodies_stream_at_once(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send(CHUNKED_POST);
    let mut function = upstream.accept();
    function.head();
    function.send(CHUNKED_HEAD);
    client.head().ok();
    for _ in 0..5 {
        client.send_chunk(b"ping");
        function.expect_chunked("ping").send_chunk(b"pong");
        client.expect_chunked("pong");
    }
    client.send("0||");
    function.expect("0||").send("0||");
    client.expect("0||");
}

#[apply(both_drivers)]
fn a_moving_body_outlives_every_timer(io: Io) {
    let upstream = Upstream::tcp();
    let timers = "clientIdle: 1s\nheadTimeout: 1s\n";
    let config = proxy_config(&upstream, "timeout: 1s, upstreamIdle: 100ms") + timers;
    let gateway = Gateway::serve(io, &config);
    let trickle = |from: &mut Wire, to: &mut Wire| {
        for _ in 0..16 {
            let_pass(ms(100));
            from.send_chunk(b"tick");
            to.expect_chunked("tick");
        }
        from.send("0||");
        to.expect("0||");
    };
    let mut client = gateway.send(CHUNKED_POST);
    let mut function = upstream.accept();
    function.head();
    trickle(&mut client, &mut function);
    function.send(CHUNKED_HEAD);
    client.head().ok();
    trickle(&mut function, &mut client);
}

/// Moves `megabytes` of body to a reader that pauses at first and now and then, and checks that
/// the gateway holds the sender back instead of storing the difference.
fn transfer(gateway: &Gateway, from: &mut Wire, to: &mut Wire, megabytes: usize) {
    let is_chunked = to.head().is_chunked();
    let memory_before = gateway.process.memory_bytes();
    let sent = AtomicUsize::new(0);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut payload = Payload::default();
            for _ in 0..megabytes {
                let piece = payload.take(MEGABYTE);
                if is_chunked {
                    from.send_chunk(piece)
                } else {
                    from.send_bytes(piece)
                };
                sent.fetch_add(1, Ordering::Relaxed);
            }
            from.send(if is_chunked { "0||" } else { "" });
        });
        let (mut payload, mut next_pause) = (Payload::default(), 0);
        while payload.position < megabytes * MEGABYTE {
            if payload.position >= next_pause {
                let_pass(ms(250));
                next_pause += 100 * MEGABYTE;
                let growth = gateway.process.memory_bytes().saturating_sub(memory_before);
                assert!(growth < MAX_GROWTH, "grew by {growth} with {sent:?} MB sent");
            }
            let piece = if is_chunked { to.chunk() } else { to.bytes(MEGABYTE) };
            assert!(!piece.is_empty(), "the body ended at {}", payload.position);
            payload.verify(&piece);
        }
        to.expect(if is_chunked { "0||" } else { "" });
    });
}

const HUGE: usize = 300;
const FRAMINGS: [&str; 2] = ["Content-Length: 300000000", "Transfer-Encoding: chunked"];

#[apply(both_drivers)]
fn a_huge_upload_arrives_intact_in_bounded_memory(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    for framing in FRAMINGS {
        let mut client = gateway.send(&format!("PUT / HTTP/1.1|Host: a|{framing}||"));
        let mut function = upstream.accept();
        transfer(&gateway, &mut client, &mut function, HUGE);
        function.send("HTTP/1.1 204 No Content|Connection: close||");
        assert_eq!(client.reply().status(), 204);
    }
}

#[apply(both_drivers)]
fn a_huge_download_arrives_intact_in_bounded_memory(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    for framing in FRAMINGS {
        let mut client = gateway.send_get("/");
        let (mut function, _) = upstream.receive();
        function.send(&format!("HTTP/1.1 200 OK|Connection: close|{framing}||"));
        transfer(&gateway, &mut function, &mut client, HUGE);
    }
}

#[apply(both_drivers)]
fn a_client_that_leaves_cancels_the_call_and_frees_its_slot(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "concurrency: 1");
    let ways_to_leave: [fn(Wire); 2] = [drop, Wire::reset];
    for leave in ways_to_leave {
        let mut client = gateway.connect();
        client.send_post("/think", b"a question");
        let (mut function, _) = upstream.receive();
        leave(client);
        function.expect_end();
    }
    gateway.wait_for_metric("fngate_requests_total function=f code=499", 2);
    gateway.wait_for_metric("fngate_failures_total component=client reason=client_disconnect", 2);
    gateway.wait_for_log(&["client_disconnect", "/think"]);
    upstream.assert_no_new_connection();
}

#[apply(both_drivers)]
fn a_client_that_leaves_a_quiet_stream_cancels_it(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send_get("/");
    let (mut function, _) = upstream.receive();
    function.send(CHUNKED_HEAD).send_chunk(b"first");
    client.head();
    client.expect_chunked("first");
    drop(client);
    function.expect_end();
    gateway.wait_for_failure("client_disconnect");
}

#[apply(both_drivers)]
fn an_abandoned_upload_never_looks_complete(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send(CHUNKED_POST);
    client.send_chunk(b"half");
    let mut function = upstream.accept();
    function.head();
    function.expect_chunked("half");
    drop(client);
    function.expect_end();
    gateway.wait_for_failure("client_disconnect");
}

#[apply(both_drivers)]
fn a_client_that_stops_reading_is_cut_off(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "timeout: 1s");
    let _client = gateway.send_get("/");
    let (mut function, _) = upstream.receive();
    function.send("HTTP/1.1 200 OK|Content-Length: 1000000000||");
    let flood = (0..1000).try_for_each(|_| function.try_send(Payload::default().take(MEGABYTE)));
    assert!(flood.is_err());
    gateway.wait_for_failure("client_stalled");
}

#[apply(both_drivers)]
fn a_function_that_stops_reading_is_blamed_for_the_stall(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "timeout: 1s");
    let mut client = gateway.send("PUT / HTTP/1.1|Host: a|Content-Length: 1000000000||");
    let _function = upstream.accept();
    let mut writer = client.writer();
    let piece = Payload::default().take(MEGABYTE);
    let upload = thread::spawn(move || (0..999).try_for_each(|_| writer.try_send(piece)));
    client.reply().assert_failure(504, "function", "function_timeout");
    let _ = client.socket().shutdown(std::net::Shutdown::Both);
    assert!(upload.join().unwrap().is_err());
}
