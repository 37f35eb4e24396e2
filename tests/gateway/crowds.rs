//! A worker with many requests at once, which then reads its sockets in an order of its own.

use std::sync::mpsc;

use crate::support::*;

const CLIENTS: usize = 100;

fn crowd(io: Io, server: &Server) -> (Gateway, Vec<Wire>) {
    let config = proxy_config(server, "upstreamIdle: 1m");
    let gateway = Setup::new(io, &config).flag("--workers", 1).start();
    let clients = (0..CLIENTS).map(|_| gateway.connect()).collect();
    (gateway, clients)
}

/// The worker finds all that `send` has sent in one turn.
fn at_once(gateway: &Gateway, send: impl FnOnce()) {
    gateway.process.signal(Signal::STOP);
    send();
    gateway.process.signal(Signal::CONT);
}

#[apply(both_drivers)]
fn each_of_a_crowd_gets_its_own_reply_however_that_is_written(io: Io) {
    let server = Upstream::tcp().serve(|mut wire, number| {
        while wire.has_more() {
            let text = wire.request().text();
            let sized = format!("HTTP/1.1 200 OK|Content-Length: {}||", text.len());
            match number % 3 {
                0 => wire.send(&(sized + &text)),
                1 => wire.send(&sized).send(&text[..2]).send(&text[2..]),
                _ => wire.send(CHUNKED_HEAD).send_chunk(text.as_bytes()).send_chunk(b""),
            };
        }
    });
    let (gateway, mut clients) = crowd(io, &server);
    for round in 0..12 {
        let body = |number| format!("{number} in round {round};").repeat(1 << round);
        at_once(&gateway, || {
            for (number, client) in clients.iter_mut().enumerate() {
                client.send_post("/", body(number).as_bytes());
            }
        });
        for (number, client) in clients.iter_mut().enumerate() {
            assert!(client.reply().ok().text() == body(number), "{number} in round {round}");
        }
    }
}

#[apply(both_drivers)]
fn a_post_is_not_lost_on_a_connection_that_closed_after_a_busy_worker_pooled_it(io: Io) {
    let (accepted, connections) = mpsc::channel();
    let server = Upstream::tcp().serve(move |mut wire, _| {
        wire.request();
        accepted.send(wire).unwrap();
    });
    let (gateway, mut clients) = crowd(io, &server);
    for _ in 0..3 {
        clients.iter_mut().for_each(|client| _ = client.send_post("/", b"once"));
        let next = |_| connections.recv_timeout(PATIENCE).expect("a new connection");
        let mut functions: Vec<_> = (0..CLIENTS).map(next).collect();
        at_once(&gateway, || functions.iter_mut().for_each(|function| _ = function.send(OK)));
        clients.iter_mut().for_each(|client| _ = client.reply().ok());
        // A drop would not close a socket that another test's child has inherited for a moment.
        functions.iter_mut().for_each(Wire::stop_sending);
    }
}

#[apply(both_drivers)]
fn the_start_of_a_short_reply_does_not_wait_long_for_its_rest(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send_get("/");
    let (mut function, _) = upstream.receive();
    function.send("HTTP/1.1 200 OK|Content-Length: 6||ab");
    client.head().ok();
    for piece in ["cd", "ef"] {
        client.bytes(2);
        function.send(piece);
    }
    client.expect("ef");
}
