//! The access log.

use std::io::{BufRead, BufReader};

use super::*;

#[track_caller]
fn wait_for_lines(sandbox: &Sandbox, file: &str, count: usize) -> String {
    wait_for_value(file, count, || sandbox.read_lines(file).lines().count());
    sandbox.read_lines(file)
}

#[apply(both_drivers)]
fn every_request_gets_one_line_and_no_query(io: Io) {
    let (server, dead) = (Server::named("ok"), Upstream::refusing());
    let config = format!(
        "functions: {{f: {{upstream: '{server}'}}, dead: {{upstream: '{dead}'}}}}\n\
         routes: {{'GET /f/*': f, /dead: dead}}\ntrustedProxies: [127.0.0.1, 10.0.0.0/8]\n"
    );
    let setup = Setup::new(io, &config).flag("--access-log", "../access");
    let gateway = setup.flag("--workers", 1).start();
    let hops = "X-Forwarded-For: 198.51.100.1, 192.0.2.7, 10.1.1.1";
    let reply = (gateway.send(&format!("GET /f/a?key=secret HTTP/1.1|Host: a|{hops}||"))).reply();
    gateway.get("/dead");
    gateway.get("/nowhere");
    gateway.send("nonsense\0||").reply();

    let text = wait_for_lines(&gateway.sandbox, "access", 4);
    let lines = json_lines(&text);
    let told = |line| pick(line, "client method path status function reason");
    assert_eq!(
        lines.iter().map(told).collect::<Value>(),
        json!([
            ["192.0.2.7", "GET", "/f/a", 200, "f", null],
            ["127.0.0.1", "GET", "/dead", 502, "dead", "unreachable"],
            ["127.0.0.1", "GET", "/nowhere", 404, null, "no_route"],
            ["127.0.0.1", "", "", 400, null, "malformed_request"],
        ])
    );
    assert_eq!(
        pick(&lines[0], "route instance request_id"),
        json!(["GET /f/*", server.to_string(), reply.header("x-request-id")])
    );
    assert!(!text.contains("secret"));
}

#[test]
fn text_stays_text_and_a_rotated_file_is_left_alone() {
    let server = Server::named("ok");
    let setup = Setup::new(ANY_DRIVER, &proxy_config(&server, ""));
    let setup = setup.flag("--access-log-format", "text");
    let gateway = setup.flag("--access-log", "../access").start();
    let sandbox = gateway.sandbox.clone();
    gateway.get("/a\"b\u{202e}\u{9b}").ok();
    let line = wait_for_lines(&sandbox, "access", 1);
    let request = r#" 127.0.0.1 "GET /a\"b\u{202e}\u{9b}" 200 "#;
    assert_has(&line, &[request, "ms route=/* function=f instance=127."]);

    std::fs::rename(sandbox.path("access"), sandbox.path("older")).unwrap();
    gateway.get("/last").ok();
    stop(gateway);
    assert_eq!(sandbox.read_lines("older"), line);
    assert_has(&sandbox.read_lines("access"), &["\"GET /last\" 200"]);
}

#[test]
fn lines_that_cannot_be_written_are_counted() {
    let server = Server::named("ok");
    let setup = Setup::new(ANY_DRIVER, &proxy_config(&server, ""));
    let gateway = setup.flag("--access-log", "/dev/full").start();
    (0..5).for_each(|_| _ = gateway.get("/").ok());
    gateway.wait_for_metric("fngate_access_log_dropped_total", 5);
    gateway.wait_for_log(&["access log lines were lost", "No space left"]);
}

#[test]
fn a_reader_that_stalls_costs_lines_and_no_request() {
    const REQUESTS: usize = 36_000;
    let setup = Setup::new(ANY_DRIVER, "functions: {}\n");
    let path = setup.sandbox.path("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into()).unwrap();
    let reader = std::thread::spawn(|| std::fs::File::open(path).unwrap());
    let gateway = setup.flag("--access-log", "../pipe").start();
    let mut client = gateway.connect();
    for _ in 0..REQUESTS / 100 {
        client.send(&"GET / HTTP/1.1|Host: a||".repeat(100));
        (0..100).for_each(|_| assert_eq!(client.reply().status(), 404));
    }
    let dropped = gateway.metric("fngate_access_log_dropped_total") as usize;
    assert!(dropped > 0);

    let mut lines = BufReader::new(reader.join().unwrap()).lines();
    let kept = std::thread::spawn(move || (lines.nth(REQUESTS - dropped - 1), lines));
    wait_until("a line for each other request", || kept.is_finished());
    stop(gateway);
    let (last, rest) = kept.join().unwrap();
    assert_eq!((last.is_some(), rest.count()), (true, 0));
}

#[test]
fn a_file_that_cannot_be_opened_stops_the_start() {
    let setup = Setup::new(ANY_DRIVER, "functions: {}\n");
    let mut launched = setup.flag("--access-log", "missing/access").spawn();
    assert_eq!(launched.wait_for_exit(), Some(1));
    assert_has(&launched.log(), &["access log missing/access"]);
}
