//! Functions that break off, fall silent or talk nonsense.

use std::time::Instant;

use crate::support::*;

#[apply(both_drivers)]
fn a_malformed_reply_gets_502(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    for reply in [
        "SSH-2.0-OpenSSH||",
        "HTTP/1.1 20 Short||",
        "HTTP/1.1 200 OK|No colon||",
        "HTTP/1.1 200 OK|Content-Length: 1|Content-Length: 2||ab",
        "HTTP/1.1 200 OK|Content-Length: many||",
        "HTTP/1.1 200 OK|X: bare\rreturn|Content-Length: 0||",
        SWITCH,
        &format!("HTTP/1.1 200 OK|X: {}||", "x".repeat(1 << 20)),
    ] {
        println!("reply: {:?}", &reply[..reply.len().min(80)]);
        let mut client = gateway.send_get("/");
        let (mut function, _) = upstream.receive();
        // The gateway may hang up before it has read all of a head that is too large.
        let _ = function.try_send(reply.replace('|', "\r\n").as_bytes());
        client.reply().assert_failure(502, "function", "bad_reply");
        function.expect_end();
    }
}

#[apply(both_drivers)]
fn a_reply_framed_in_two_ways_never_reaches_the_client_as_such(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send_get("/");
    let (mut function, _) = upstream.receive();
    function.send("HTTP/1.1 200 OK|Content-Length: 1|Transfer-Encoding: chunked||2|ok|0||");
    // RFC 9112 section 6.3 lets a proxy either refuse it or drop the length.
    let reply = client.reply();
    assert!(reply.status() == 502 || reply.text() == "ok", "{reply:?}");
}

#[apply(both_drivers)]
fn bytes_after_a_reply_never_answer_the_next_request(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send_get("/1");
    let (mut sloppy, _) = upstream.receive();
    sloppy.send(&format!("{OK}HTTP/1.1 200 OK|Content-Length: 5||stray"));
    assert_eq!(client.reply().text(), "ok");

    client.send_get("/2");
    upstream.receive().0.send(OK);
    assert_eq!(client.reply().text(), "ok");
}

#[apply(both_drivers)]
fn a_reply_cut_inside_its_head_gets_502(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send_get("/");
    upstream.receive().0.send("HTTP/1.1 200 OK|Content-Le");
    let reply = client.reply();
    assert_eq!(reply.status(), 502);
    assert_eq!(reply.json()["component"], "function");
}

#[apply(both_drivers)]
fn a_silent_function_gets_504_and_the_log_names_the_limit(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "timeout: 500ms");
    let start = Instant::now();
    let mut client = gateway.send_get("/");
    let (mut function, _) = upstream.receive();
    client.reply().assert_failure(504, "function", "function_timeout");
    assert_lasted(start, ms(500));
    function.expect_end();
    upstream.assert_no_new_connection();
    let line = gateway.wait_for_log(&["function_timeout"]);
    assert!(line.replace("function_timeout", "").contains("timeout"), "{line}");
}

/// Both ends of a chunked reply of which the client has read `hello`.
fn begin_reply(gateway: &Gateway, upstream: &Upstream) -> (Wire, Wire) {
    let mut client = gateway.send_get("/");
    let (mut function, _) = upstream.receive();
    function.send(CHUNKED_HEAD).send("5|hello|");
    assert!(client.head().ok().is_chunked());
    client.expect_chunked("hello");
    (client, function)
}

#[apply(both_drivers)]
fn a_chunked_reply_whose_function_dies_gets_no_last_chunk(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let (mut client, function) = begin_reply(&gateway, &upstream);
    drop(function);
    client.expect_end();
    gateway.wait_for_failure("reply_cut");
}

#[apply(both_drivers)]
fn a_chunked_reply_that_stalls_gets_no_last_chunk(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "timeout: 2s");
    let (mut client, mut function) = begin_reply(&gateway, &upstream);
    client.expect_end();
    function.expect_end();
    gateway.wait_for_failure("reply_stalled");
}

#[apply(both_drivers)]
fn a_chunked_reply_that_turns_bad_gets_no_last_chunk(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let (mut client, mut function) = begin_reply(&gateway, &upstream);
    function.send("zz|0||");
    client.expect_end();
    gateway.wait_for_metric("fngate_failures_total component=function", 1);
}

#[apply(both_drivers)]
fn a_reply_shorter_than_its_length_ends_with_a_close(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send_get("/");
    upstream.receive().0.send("HTTP/1.1 200 OK|Content-Length: 10||half");
    assert_eq!(client.head().header("content-length"), Some("10"));
    assert_eq!(client.rest().0, "half");
    gateway.wait_for_failure("reply_cut");
}

/// For such a client a clean close would mean that the body is whole.
#[apply(both_drivers)]
fn a_cut_reply_to_an_old_client_ends_with_a_reset(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send("GET / HTTP/1.0||");
    let (mut function, _) = upstream.receive();
    function.send(CHUNKED_HEAD).send("5|hello|");
    client.head().ok();
    client.expect("hello");
    drop(function);
    assert_eq!(client.rest(), (String::new(), Ending::Reset));
}

#[apply(both_drivers)]
fn a_reset_does_not_pass_for_the_end_of_an_unframed_reply(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send_get("/");
    let (mut function, _) = upstream.receive();
    function.send("HTTP/1.0 200 OK||hello");
    if client.head().ok().is_chunked() {
        client.expect_chunked("hello");
        function.reset();
        client.expect_end();
    } else {
        client.expect("hello");
        function.reset();
        assert_eq!(client.rest().1, Ending::Reset);
    }
    gateway.wait_for_failure("reply_cut");
}
