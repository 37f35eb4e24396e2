//! Each limit at its value, one past it, and far past it.

use std::net::SocketAddr;

use super::ANY_DRIVER;
use crate::support::*;

const KIB: usize = 1024;
const MIB: usize = KIB * KIB;
const CHUNKED: &str = "POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked||";

/// What is limited, the limit, a text of a given size, and a part of the refusal.
type Row = (&'static str, usize, fn(usize) -> String, &'static str);

/// `attempt` returns the refusal, if there is one.
fn check(rows: &[Row], mut attempt: impl FnMut(String) -> Option<String>) {
    for &(what, limit, make, refusal) in rows {
        assert_eq!(attempt(make(limit)), None, "{what} at its limit");
        for size in [limit + 1, limit * 15] {
            let found = attempt(make(size));
            assert!(
                found.as_ref().is_some_and(|it| it.contains(refusal)),
                "{what}, {size}: {found:?}"
            );
        }
    }
}

/// `text`, with its `*` grown until it has `size` bytes on the wire.
fn padded(text: &str, size: usize) -> String {
    let others = text.len() - 1 + text.matches('|').count();
    text.replace('*', &"a".repeat(size - others))
}

fn names(count: usize) -> String {
    (0..count).map(|number| format!("n{number}")).collect::<Vec<_>>().join(",")
}

fn refusal_of(address: SocketAddr, request: &str) -> Option<String> {
    let mut client = Wire::connect(address);
    // A refusal may come before all is sent.
    let _ = client.try_send(request.replace('|', "\r\n").as_bytes());
    let reply = client.reply();
    (reply.status() >= 300).then(|| format!("{} {}", reply.status(), reply.text()))
}

/// Reads until the gateway has sent the last chunk, or has given up.
fn answer_whole_requests(mut wire: Wire, _: usize) {
    let is_chunked = wire.has_more() && wire.head().is_chunked();
    let mut body = Vec::new();
    while is_chunked && !body.ends_with(b"\r\n\r\n") {
        if !wire.has_more() {
            return;
        }
        body.extend(wire.bytes(1));
    }
    let _ = wire.try_send(b"HTTP/1.1 204 Fine\r\nConnection: close\r\n\r\n");
}

#[apply(both_drivers)]
fn of_a_request(io: Io) {
    fn lease(body: String) -> String {
        format!("POST /_fngate/leases HTTP/1.1|Host: a|Content-Length: {}||{body}", body.len())
    }
    let rows: &[Row] = &[
        ("a target", 64 * KIB, |n| padded("GET /* HTTP/1.1|Host: a||", n), "head_too_large"),
        (
            "tiny fields",
            (64 * KIB - 27) / 4,
            |n| format!("GET / HTTP/1.1|Host: a|{}|", "a:|".repeat(n)),
            "head_too_large",
        ),
        (
            "names in Connection",
            32,
            |n| format!("GET / HTTP/1.1|Host: a|Connection: {}||", names(n)),
            "malformed_request",
        ),
        (
            "a size line",
            4 * KIB,
            |n| format!("{CHUNKED}{}a|0||", padded("1;*|", n)),
            "bad_request_body",
        ),
        (
            "trailers",
            16 * KIB,
            |n| format!("{CHUNKED}0|{}", padded("a: *||", n)),
            "bad_request_body",
        ),
        (
            "trailer fields",
            96,
            |n| format!("{CHUNKED}0|{}|", "a: b|".repeat(n)),
            "bad_request_body",
        ),
        (
            "a lease call",
            16 * KIB,
            |n| lease(format!("{{{}}}", " ".repeat(n - 2))),
            "body_too_large",
        ),
    ];
    let server = Upstream::tcp().serve(answer_whole_requests);
    let gateway = Gateway::serve(io, &(proxy_config(&server, "") + "leases: {}\n"));
    check(rows, |request| refusal_of(gateway.address, &request));
    // The lease store stays open, which the usual last checks would take for a leak.
    gateway.crash();
}

#[apply(both_drivers)]
fn of_a_reply(io: Io) {
    let rows: &[Row] = &[
        ("a head", MIB, |n| padded("HTTP/1.1 204 Fine|A: *||", n), "bad_reply"),
        (
            "names in Connection",
            32,
            |n| format!("HTTP/1.1 204 Fine|Connection: {}||", names(n)),
            "bad_reply",
        ),
    ];
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "upstreamIdle: 0s");
    check(rows, |reply| {
        std::thread::scope(|scope| {
            scope.spawn(|| upstream.receive().0.try_send(reply.replace('|', "\r\n").as_bytes()));
            refusal_of(gateway.address, "GET / HTTP/1.1|Host: a||")
        })
    });
}

#[test]
fn of_a_trusted_request_id() {
    let server = Server::named("ok");
    let config = proxy_config(&server, "") + "trustedProxies: [127.0.0.1]\n";
    let gateway = Gateway::serve(ANY_DRIVER, &config);
    check(&[("an id", 192, |n| "a".repeat(n), "replaced")], |id| {
        let reply = gateway.send(&format!("GET / HTTP/1.1|Host: a|X-Request-Id: {id}||")).reply();
        (reply.ok().header("x-request-id") != Some(&id)).then(|| "replaced".into())
    });
}

#[test]
fn of_the_admin_api() {
    fn page(of: &str, limit: usize) -> String {
        format!("GET /api/{of}={limit} HTTP/1.1|Host: localhost||")
    }
    let rows: &[Row] = &[
        ("a head", 64 * KIB, |n| padded("GET /healthz HTTP/1.1|Host: localhost|A: *||", n), "431"),
        ("leases", 10_000, |n| page("leases?limit", n), "400"),
        ("records", 1000, |n| page("records?limit", n), "400"),
    ];
    let gateway = Gateway::serve(ANY_DRIVER, "functions: {}\n");
    check(rows, |request| refusal_of(gateway.admin_address, &request));
}

#[test]
fn of_a_config() {
    fn function(keys: String) -> String {
        format!("functions: {{f: {{run: a, {keys}}}}}")
    }
    fn route(key: String) -> String {
        format!("functions: {{f: {{run: a}}}}\nroutes:\n  ? '{key}'\n  : f")
    }
    let rows: &[Row] = &[
        ("depth", 32, |n| format!("x-a:\n{}a", "- ".repeat(n - 1)), "deep"),
        ("a name", 63, |n| format!("functions: {{{}: {{run: a}}}}", "a".repeat(n)), "63"),
        ("a group", 63, |n| function(format!("group: {}", "a".repeat(n))), "63"),
        ("a duration", 30, |n| function(format!("idle: {n}d")), "30d"),
        ("max", 10_000, |n| function(format!("concurrency: 1, max: {n}")), "10000"),
        ("concurrency", 1_000_000, |n| function(format!("concurrency: {n}")), "1000000"),
        ("queue", 1_000_000, |n| function(format!("queue: {n}")), "1000000"),
        ("maxBody", 16, |n| function(format!("record: {{maxBody: {n}MiB}}")), "16"),
        ("leases.max", 100_000_000, |n| format!("leases: {{max: {n}}}"), "100000000"),
        ("a path", 4096, |n| route(padded("/*", n)), "4096"),
        ("a host", 253, |n| route("a".repeat(n) + "/"), "253"),
    ];
    let sandbox = Sandbox::new();
    check(rows, |config| {
        sandbox.configure(&config);
        let (status, printed) = sandbox.fngate(&["check"]);
        assert!(matches!(status, Some(0 | 1)), "{status:?}: {printed}");
        (status != Some(0)).then_some(printed)
    });
}

#[test]
fn an_env_file_without_end_fails_the_start() {
    let doubling = format!("A=aaaaaaaa\n{}", "A=${A}${A}\n".repeat(60));
    let causes = [("/dev/zero", "64 MiB"), ("../pipe", "a pipe"), ("../doubling", "128 KiB")];
    for (file, cause) in causes {
        let setup = Setup::new(ANY_DRIVER, &process_config("", &format!("envFile: {file}")));
        setup.sandbox.write("doubling", &doubling);
        rustix::fs::mkfifoat(rustix::fs::CWD, setup.sandbox.path("pipe"), 0o600.into()).unwrap();
        let gateway = setup.start();
        gateway.get("/").assert_failure(502, "function", "start_failed");
        gateway.wait_for_log(&["start failed", "envFile", cause]);
    }
}

#[test]
fn a_spec_folder_is_refused_although_its_many_files_come_before_the_manifests() {
    let sandbox = Sandbox::new();
    sandbox.configure(&proxy_config("127.0.0.1:1", ""));
    sandbox.write("site/z.yaml", "apiVersion: fission.io/v1\nkind: Function\n");
    // Links are much quicker to make than files, but a file can have only so many.
    for first in (0..100_000).step_by(10_000) {
        let path = |number: usize| sandbox.path(&format!("site/{number}"));
        std::fs::write(path(first), "").unwrap();
        (1..10_000).for_each(|it| std::fs::hard_link(path(first), path(first + it)).unwrap());
    }
    let (status, output) = sandbox.fngate(&["check"]);
    assert!(status == Some(1) && output.contains("more than 100000 files"), "{output}");
}
