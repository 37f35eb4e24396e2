//! What is recorded, and that the exchange itself is none the worse for it.

use serde_json::json;

use super::*;

#[apply(both_drivers)]
fn both_messages_are_kept_whole_without_their_framing(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "record: true");
    let mut client =
        gateway.send("PUT /a?b=c HTTP/1.1|Host: h|X-A: 1|X-A: 2|Transfer-Encoding: chunked||");
    let mut function = upstream.accept();
    client.send_chunk(b"one").send_chunk(b"\xff").send("0||");
    assert_eq!(function.request().body, b"one\xff");
    function.send("HTTP/1.1 103 Hints||HTTP/1.1 201 Made|X-B: 3||until the close");
    drop(function);
    assert_eq!(client.head().status(), 103);
    let reply = client.reply();

    let id = reply.header("x-request-id").unwrap();
    let record = gateway.admin(&format!("/api/records/{id}")).ok().json();
    let facts =
        ["method", "target", "host", "status", "function", "route", "whole"].map(|it| &record[it]);
    assert_eq!(json!(facts), json!(["PUT", "/a?b=c", "h", 201, "f", "/*", true]));
    assert_eq!(
        record["request"]["headers"],
        json!([{"name": "X-A", "value": "1"}, {"name": "X-A", "value": "2"}])
    );
    assert_eq!(record["request"]["body"], json!({"base64": "b25l/w=="}));
    assert_eq!(record["reply"]["message"]["body"], "until the close");
    let shown = gateway.output(&["records", id]);
    assert!(shown.contains("> PUT http://h/a?b=c\n") && shown.contains("< X-B: 3\n"), "{shown}");
}

#[apply(both_drivers)]
fn a_large_body_passes_whole_and_is_kept_up_to_its_limit(io: Io) {
    let echo = Upstream::tcp().serve(|mut wire, _| {
        while wire.has_more() {
            let body = wire.request().body;
            wire.send(&format!("HTTP/1.1 200 OK|Content-Length: {}||", body.len()))
                .send_bytes(&body);
        }
    });
    let gateway = Gateway::proxy(io, &echo, "record: {maxBody: 300KB}");
    for (length, extent) in [(300_000, "whole"), (300_001, "cut"), (3_000_000, "cut")] {
        let body = &"0123456".repeat(length)[..length];
        assert!(gateway.connect().send_post("/", body.as_bytes()).reply().text() == body);
        let record = &gateway.records()[0];
        for message in [&record["request"], &record["reply"]["message"]] {
            assert_eq!(json!([message["extent"], message["length"]]), json!([extent, length]));
            assert!(message["body"] == body[..300_000]);
        }
    }
    assert!(
        gateway.refusal(&["replay", &gateway.newest_id(), "--force"]).contains("not kept whole")
    );
    gateway.wait_for_metric("fngate_records_backlog_bytes", 0);
}

#[apply(both_drivers)]
fn failures_and_tunnels_are_recorded_as_the_client_saw_them(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "record: true");
    let (mut client, mut function) = gateway.tunnel(&upstream);
    client.send("tunnelled");
    function.expect("tunnelled");
    drop((client, function));
    gateway.wait_for_metric("fngate_records_stored_total", 1);
    for reply in ["", "HTTP/1.1 200 OK|Content-Length: 9||half"] {
        let mut client = gateway.send_get("/");
        upstream.receive().0.send(reply);
        client.head();
    }
    gateway.wait_for_metric("fngate_records_stored_total", 3);
    let outcome = |it: &Value| {
        json!([it["reply"]["status"], it["failure"], it["reply"]["message"]["extent"]])
    };
    let mut outcomes: Vec<_> = gateway.records().iter().map(outcome).collect();
    outcomes.sort_by_key(|it| it[0].as_u64());
    assert_eq!(
        json!(outcomes),
        json!([
            [101, null, "whole"],
            [200, "reply_cut", "cut"],
            [502, "closed_before_reply", "whole"]
        ])
    );
    assert!(!gateway.store_holds("tunnelled"));
}

#[test]
fn a_route_overrules_its_function_and_filters_find_each_record() {
    let (server, dead) = (Server::named("ok"), Upstream::refusing());
    let config = format!(
        "
        functions:
          loud: {{upstream: '{server}', record: true}}
          quiet: {{upstream: '{server}'}}
          dead: {{upstream: '{dead}', record: true}}
        routes:
          /a: loud
          /b: {{to: loud, record: false}}
          /c: quiet
          GET /d: {{to: quiet, record: true}}
          /e: dead
        "
    );
    let gateway = Gateway::serve(ANY, &config);
    gateway.get("/b");
    gateway.get("/c");
    assert!(gateway.records().is_empty() && !gateway.sandbox.path("state/records.redb").exists());
    for path in ["/a", "/d", "/e"] {
        gateway.get(path);
    }
    for (filters, targets) in [
        (&[][..], "/e /d /a"),
        (&["--function", "loud"], "/a"),
        (&["--route", "GET /d"], "/d"),
        (&["--status", "5xx", "--since", "1h"], "/e"),
        (&["--until", "1h"], ""),
        (&["--limit", "2"], "/e /d"),
    ] {
        let listed: Vec<Value> =
            serde_json::from_str(&gateway.output(&[&["records", "--json"], filters].concat()))
                .unwrap();
        let listed: Vec<_> = listed.iter().map(|it| it["target"].as_str().unwrap()).collect();
        assert_eq!(listed.join(" "), targets, "{filters:?}");
    }
    let first = gateway.admin("/api/records?limit=2").json();
    let second = gateway
        .admin(&format!("/api/records?limit=2&after={}", first["next"].as_str().unwrap()))
        .json();
    assert_eq!(json!([second["records"][0]["target"], second["next"]]), json!(["/a", null]));
    assert_eq!(gateway.admin("/api/records?status=bad").status(), 400);
    let table = gateway.output(&["records"]);
    assert!(table.lines().nth(1).unwrap().ends_with("GET /e   unreachable"), "{table}");

    let archive: Value =
        serde_json::from_str(&gateway.output(&["records", "--har", "--status", "200"])).unwrap();
    let entries = archive["log"]["entries"].as_array().unwrap();
    assert_eq!(entries.len(), 2);
    assert!(entries[0]["request"]["url"].as_str().unwrap().ends_with("/d"));
    assert_eq!(entries[0]["response"]["content"]["text"], "ok");
}

#[test]
fn secrets_reach_the_function_and_never_the_disk_or_the_terminal() {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(ANY, &upstream, "record: {redact: X-Tenant}");
    let mut client = gateway.send(
        "POST /visible?token=hush1 HTTP/1.1|Host: h|Authorization: Bearer hush2|X-Tenant: hush3|Content-Length: 20||{\"password\":\"hush4\"}",
    );
    let (mut function, request) = upstream.receive();
    assert_eq!(format!("{request:?}{}", request.text()).matches("hush").count(), 4);
    function.send("HTTP/1.1 200 OK|Set-Cookie: a=hush5|Content-Length: 4||\x1b[2J");
    assert_eq!(client.reply().header("set-cookie"), Some("a=hush5"));
    let shown = gateway.output(&["records", &gateway.newest_id()[..8]]);
    assert!(shown.matches("[redacted]").count() == 5 && !shown.contains('\x1b'), "{shown}");
    assert!(gateway.store_holds("/visible") && !gateway.store_holds("hush"));
}
