//! Replies that come before the request has ended: 1xx, `Expect` and early answers.

use std::thread;

use crate::support::*;

const EXPECTING: &str = "PUT /f HTTP/1.1|Host: a|Expect: 100-continue|Content-Length: 4||";
const HUGE_POST: &str = "POST /f HTTP/1.1|Host: a|Content-Length: 50000000||";

fn final_reply(client: &mut Wire) -> Message {
    std::iter::repeat_with(|| client.reply()).find(|reply| reply.status() >= 200).unwrap()
}

/// Sends the body of [`HUGE_POST`] for as long as anyone takes it.
fn keep_uploading(client: &Wire) -> thread::JoinHandle<()> {
    let mut writer = client.writer();
    thread::spawn(move || _ = (0..1000).try_for_each(|_| writer.try_send(&[b'x'; 50_000])))
}

#[apply(both_drivers)]
fn interim_replies_reach_the_client_as_they_come(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send_get("/");
    let (mut function, _) = upstream.receive();

    function.send("HTTP/1.1 103 Early Hints|Link: </a.css>; rel=preload||");
    let hints = client.reply();
    assert_eq!((hints.status(), hints.header("link")), (103, Some("</a.css>; rel=preload")));

    function.send(&format!("HTTP/1.1 102 Processing||{OK}"));
    assert_eq!(client.reply().status(), 102);
    assert_eq!(client.reply().ok().text(), "ok");
}

#[apply(both_drivers)]
fn an_old_client_gets_no_interim_reply(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send("PUT / HTTP/1.0|Expect: 100-continue|Content-Length: 1||x");
    let (mut function, _) = upstream.receive();
    function.send("HTTP/1.1 100 Continue||HTTP/1.1 103 Early Hints||").send(OK);
    assert_eq!(client.reply().ok().text(), "ok");
}

#[apply(both_drivers)]
fn a_waiting_client_is_told_to_continue_even_if_the_function_never_says_so(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "");
    let mut client = gateway.send(EXPECTING);
    assert_eq!(client.reply().status(), 100);
    client.send("data").reply().ok();
    assert_eq!(server.last().text(), "data");
    client.get("/").ok();
}

#[apply(both_drivers)]
fn a_function_that_says_continue_itself_gives_one_final_reply(io: Io) {
    let server = Upstream::tcp().serve(|mut wire, _| {
        let head = wire.head();
        wire.send("HTTP/1.1 100 Continue||");
        assert_eq!(wire.with_body(head).text(), "data");
        wire.send(OK);
    });
    let gateway = Gateway::proxy(io, &server, "");
    let mut client = gateway.send(EXPECTING);
    assert_eq!(client.reply().status(), 100);
    assert_eq!(final_reply(client.send("data")).ok().text(), "ok");
    assert!(client.is_quiet());
}

#[apply(both_drivers)]
fn a_refusal_does_not_wait_for_the_body(io: Io) {
    let gateway = Gateway::serve(io, "functions: {}\nroutes: {}\n");
    let mut client = gateway.send(EXPECTING);
    client.reply().assert_failure(404, "gateway", "no_route");
    // Nobody can tell whether the next bytes would be the body or another request.
    client.expect_end();

    let mut client = gateway.send(HUGE_POST);
    let upload = keep_uploading(&client);
    client.reply().assert_failure(404, "gateway", "no_route");
    upload.join().unwrap();
}

#[apply(both_drivers)]
fn an_unknown_expectation_is_refused(io: Io) {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(io, &server, "");
    let reply = gateway.send(&EXPECTING.replace("100-continue", "a-miracle")).reply();
    reply.assert_failure(417, "client", "unsupported_expectation");
}

fn answer_early(io: Io, then: fn(Wire) -> Option<Wire>) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send(HUGE_POST);
    let upload = keep_uploading(&client);
    let mut function = upstream.accept();
    function.head();
    function.send("HTTP/1.1 413 Too Large|Content-Length: 2||no");
    let _held = then(function);

    let reply = client.reply();
    assert_eq!((reply.status(), reply.text().as_str()), (413, "no"));
    client.expect_end();
    upload.join().unwrap();

    // One request per worker: a half-used connection in either pool would swallow it.
    for _ in 0..2 {
        let mut client = gateway.send_get("/after");
        upstream.receive().0.send("HTTP/1.1 204 No Content|Connection: close||");
        assert_eq!(client.reply().status(), 204);
    }
}

#[apply(both_drivers)]
fn an_early_answer_arrives_though_the_function_closes(io: Io) {
    answer_early(io, |_| None);
}

#[apply(both_drivers)]
fn an_early_answer_arrives_though_the_function_stops_reading(io: Io) {
    answer_early(io, Some);
}
