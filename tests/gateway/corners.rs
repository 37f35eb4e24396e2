//! Rare turns of TCP, where two mechanisms of the data plane meet.

use std::time::Duration;

use crate::support::*;

const UPLOAD: &str = "POST / HTTP/1.1|Host: a";

#[apply(both_drivers)]
fn an_upload_in_small_chunks_stops_when_the_function_does(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "timeout: 1s");
    let mut client = gateway.send(&format!("{UPLOAD}|Transfer-Encoding: chunked||"));
    let _deaf = upstream.accept();
    let mut writer = client.writer();
    let chunk = format!("1000\r\n{}\r\n", "x".repeat(0x1000));
    std::thread::spawn(move || while writer.try_send(chunk.as_bytes()).is_ok() {});
    client.reply().assert_failure(504, "function", "function_timeout");
    client.stop_sending();
}

#[apply(both_drivers)]
fn a_pooled_connection_that_closed_after_its_client_went_quiet_is_not_used(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "upstreamIdle: 1m");
    let mut client = gateway.connect();
    for pause in [1500, 0] {
        client.send_post("/", b"once");
        let (mut function, _) = upstream.receive();
        function.send("HTTP/1.1 200 OK|Content-Length: 0||");
        client.reply().ok();
        let_pass(Duration::from_millis(pause));
        function.stop_sending();
    }
}

#[apply(both_drivers)]
fn a_reset_during_an_upload_does_not_complete_the_reply(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "");
    let mut client = gateway.send(&format!("{UPLOAD}|Content-Length: 9999999999||"));
    let mut function = upstream.accept();
    let mut writer = client.writer();
    std::thread::spawn(move || while writer.try_send(&[b'x'; 65536]).is_ok() {});
    function.send("HTTP/1.0 200 OK||partial");
    assert_eq!(client.head().status(), 200);
    assert_eq!(client.chunk(), b"partial");
    function.reset();
    assert_eq!(client.rest().0, "");
}

#[apply(both_drivers)]
fn an_urgent_byte_does_not_stall_a_spliced_upload(io: Io) {
    let server = Server::named("hello");
    let gateway = Gateway::proxy(io, &server, "");
    let mut client = gateway.send(&format!("{UPLOAD}|Content-Length: 200000||"));
    client.send_bytes(&[b'a'; 100_000]);
    let_pass(Duration::from_millis(200));
    client.socket().send_out_of_band(b"!").unwrap();
    client.send_bytes(&[b'b'; 100_000]).reply().ok();
    assert_eq!(server.last().body.len(), 200_000);
}
