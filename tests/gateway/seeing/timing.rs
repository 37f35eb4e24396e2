//! `Server-Timing`.

use super::*;

fn asking(target: &str) -> String {
    format!("GET {target} HTTP/1.1|Host: a|Fngate-Timing: 1||")
}

/// Queue, cold start and function, in milliseconds.
#[track_caller]
fn times(reply: Message) -> [f64; 3] {
    let mut entries = reply.ok().list("server-timing").into_iter();
    ["queue;dur=", "cold;dur=", "function;dur="]
        .map(|name| entries.next()?.strip_prefix(name)?.parse().ok())
        .map(Option::unwrap)
}

#[apply(both_drivers)]
fn each_wait_is_booked_under_its_cause(io: Io) {
    let gateway = Gateway::with_process(io, "listen-after=boot", "concurrency: 1");
    let mut first = gateway.send(&asking("/"));
    gateway.sandbox.wait_for_events("start", 1);
    let_pass(ms(200));
    gateway.sandbox.open_gate("boot");
    let [_, cold, _] = times(first.reply());
    assert!(cold >= 100.0, "{cold}");

    gateway.wait_for_metric("fngate_requests_in_flight", 0);
    first.send(&asking("/?until=answer"));
    gateway.sandbox.wait_for_events("request", 2);
    let mut second = gateway.send(&asking("/"));
    gateway.wait_for_metric("fngate_requests_queued", 1);
    let_pass(ms(100));
    gateway.sandbox.open_gate("answer");
    let (held, queued) = (times(first.reply()), times(second.reply()));
    assert!(matches!(held, [0.0, 0.0, (100.0..)]), "{held:?}");
    assert!(matches!(queued, [(100.0..), 0.0, _]), "{queued:?}");
    assert_eq!(first.get("/").header("server-timing"), None);
}

#[test]
fn the_flag_says_who_is_told() {
    let server = Server::named("ok");
    let requests = ["", "Fngate-Timing: 1|", "Fngate-Timing: 1|X-Forwarded-For: 192.0.2.1|"];
    for (policy, expected) in [
        ("off", [false, false, false]),
        ("local", [false, true, false]),
        ("asked", [false, true, true]),
        ("always", [true, true, true]),
    ] {
        let setup = Setup::new(ANY_DRIVER, &proxy_config(&server, ""));
        let gateway = setup.flag("--server-timing", policy).start();
        let told = requests.map(|fields| {
            let reply = gateway.send(&format!("GET / HTTP/1.1|Host: a|{fields}|")).reply();
            reply.header("server-timing").is_some()
        });
        assert_eq!(told, expected, "{policy}");
    }
}
