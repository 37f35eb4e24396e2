//! `fngate replay`.

use super::*;

#[apply(both_drivers)]
fn a_replay_is_the_same_request_but_for_its_mark(io: Io) {
    let server = Server::named("ok");
    let config = format!(
        "functions:\n  f: {{upstream: '{server}'}}\nroutes:\n  /api/*: {{to: f, strip: true, record: true}}\n"
    );
    let gateway = Gateway::serve(io, &config);
    let body: Vec<u8> = (0..=255).cycle().take(500_000).collect();
    let mut client = gateway.send(
        "PATCH /api/a%20b?c=d&c HTTP/1.1|Host: h|X-A: 1|x-b: é|X-A: 2|Content-Length: 500000||",
    );
    client.send_bytes(&body).reply().ok();
    let id = gateway.newest_id();
    gateway.output(&["replay", &id]);

    let [first, second] = &server.seen()[..] else { panic!("not two requests") };
    let lasting = |request: &Message| {
        let headers = request
            .headers
            .iter()
            .filter(|(name, _)| !["x-request-id", "fngate-replay"].contains(&&**name));
        (request.line.clone(), headers.cloned().collect::<Vec<_>>())
    };
    assert_eq!(lasting(first), lasting(second));
    assert!(second.body == body);
    assert_eq!([first, second].map(|it| it.header("fngate-replay")), [None, Some(&*id)]);
    assert_eq!(gateway.records()[0]["replayOf"], id);
}

#[test]
fn another_function_can_be_compared_with_the_recorded_one() {
    let (old, new) = (Server::named(r#"{"a":1,"b":2}"#), Server::named(r#"{"a":1,"b":3}"#));
    let config = format!(
        "functions:\n  old: {{upstream: '{old}', record: true}}\n  new: {{upstream: '{new}'}}\nroutes:\n  /*: old\n"
    );
    let gateway = Setup::new(ANY, &config).flag("--workers", 1).start();
    gateway.get("/");
    let id = gateway.newest_id();
    let (status, printed) = gateway.command(&["replay", &id, "--to", "new", "--exit-code"]);
    assert!(status == Some(3) && printed.contains("\n-  \"b\": 2\n+  \"b\": 3\n"), "{printed}");
    let outcome: Value = serde_json::from_str(&gateway.output(&["replay", &id, "--json"])).unwrap();
    assert!(outcome["diff"]["body"].is_null(), "{outcome}");
    assert!(gateway.refusal(&["replay", &id, "--to", "gone"]).contains("no function \"gone\""));
    assert!(gateway.refusal(&["replay", "nothing"]).contains("no record \"nothing\""));
    assert_eq!([old.seen().len(), new.seen().len()], [2, 1]);
}

#[test]
fn neither_a_replay_nor_a_forged_mark_gets_past_auth() {
    let (open, guarded) = (Server::named("open"), Server::named("guarded"));
    let config = format!(
        "
        functions:
          open: {{upstream: '{open}'}}
          guarded: {{upstream: '{guarded}', record: true}}
        routes:
          /open: open
          /guarded: {{to: guarded, auth: {{keys: {{env: KEY}}}}}}
        "
    );
    let key = "a-key-that-is-long-enough-to-be-taken";
    let gateway = Setup::new(ANY, &config).env("KEY", key).start();
    gateway.send(&format!("GET /guarded?sig=s HTTP/1.1|Host: h|X-Api-Key: {key}||")).reply().ok();
    let id = gateway.newest_id();
    let forged = |path| {
        gateway
            .send(&format!(
                "GET {path} HTTP/1.1|Host: h|Fngate-Replay: {id} guarded|fngate_replay: 1||"
            ))
            .reply()
    };
    assert_eq!(forged("/guarded").status(), 401);
    assert_eq!(forged("/open").text(), "open");
    assert!(!format!("{:?}", open.last()).contains("replay"));

    assert!(gateway.refusal(&["replay", &id]).contains("--set"));
    let bare = gateway.output(&["replay", &id, "--force"]);
    assert!(bare.contains("+status 401") && bare.contains("X-Api-Key was redacted"), "{bare}");
    assert_eq!(guarded.seen().len(), 1);
    gateway.sandbox.write("site/headers", format!("\u{feff}X-Api-Key: {key}\r\n\r\n"));
    assert!(
        gateway.output(&["replay", &id, "-H", "@headers", "--set", "sig=a b"]).contains(": 200 in")
    );
    assert_eq!(guarded.last().target(), "/guarded?sig=a+b");
}

#[test]
fn a_lease_token_in_a_path_is_not_kept_and_can_be_supplied() {
    let config = process_config("", "scope: lease, record: true") + "leases: {inUrl: true}\n";
    let gateway = Gateway::serve(ANY, &config);
    let lease = gateway.connect().send_post("/_fngate/leases", b"").reply().json();
    let token = lease["token"].as_str().unwrap();
    gateway.get(&format!("/_fngate/l/{token}/x")).ok();
    let id = gateway.newest_id();
    assert!(gateway.store_holds(&token[..16]) && !gateway.store_holds(&token[17..]));
    let printed = gateway.output(&["replay", &id, "-H", &format!("Fngate-Lease: {token}")]);
    assert!(printed.contains(": 200 in"), "{printed}");
    assert_eq!(gateway.records()[0]["function"], "f");

    // The store of leases stays open, which a gateway that is dropped would take for a leak.
    let mut gateway = gateway;
    gateway.process.signal(Signal::TERM);
    gateway.expect_clean_exit();
}

#[test]
fn a_reply_that_never_ends_is_compared_as_far_as_it_came_and_differs() {
    let server = Upstream::tcp().serve(|mut wire, _| {
        let is_replay = wire.request().header("fngate-replay").is_some();
        wire.send("HTTP/1.1 200 OK|Connection: close|Transfer-Encoding: chunked||")
            .send_chunk(b"event");
        match is_replay {
            true => _ = wire.has_more(),
            false => _ = wire.send("0||"),
        }
    });
    let gateway = Gateway::proxy(ANY, &server, "record: true");
    gateway.get("/");
    let id = gateway.newest_id();
    wait_until("the stream's beginning to come in time", || {
        let (_, printed) = gateway.command(&["replay", &id, "--timeout", "300ms"]);
        printed.contains("the reply differs\na body is not whole") && !printed.contains("-event")
    });
}
