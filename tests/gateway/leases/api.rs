//! The lease API, its refusals, and where tokens never appear.

use super::*;

#[apply(both_drivers)]
fn a_lease_is_created_renewed_and_deleted_through_any_worker(io: Io) {
    let gateway = Lessor::serve(io, "", "ttl: 1m");
    let created = gateway.send("POST /_fngate/leases HTTP/1.1|Host: a||").reply();
    let lease = Lease::granted(&created);
    assert_eq!(created.json()["ttlMs"], 60_000);
    let commits = gateway.metric("fngate_lease_commits_total");

    // Open at once, so that they are dealt to both workers.
    let mut clients = [(); 4].map(|()| gateway.connect());
    let_pass(ms(5));
    for client in &mut clients {
        let renewed = client.send(&lease.change("PUT")).reply().ok().json();
        assert!(renewed["expiresAt"].as_str() > created.json()["expiresAt"].as_str());
        assert_eq!(renewed.get("token"), None);
    }
    assert_eq!(gateway.metric("fngate_lease_renewals_total"), 4);
    assert_eq!(gateway.metric("fngate_lease_commits_total"), commits, "a renewal wrote");
    for client in &mut clients {
        assert_eq!(client.send(&lease.change("DELETE")).reply().status(), 204);
        client.send(&lease.change("PUT")).reply().assert_failure(404, "client", "lease_ended");
    }
    gateway.call(&lease, "/a").assert_failure(410, "client", "lease_ended");
    assert_eq!(gateway.metric("fngate_leases_ended_total reason=deleted"), 1);
}

#[apply(both_drivers)]
fn a_body_may_come_in_pieces(io: Io) {
    let gateway = Lessor::serve(io, "", "");
    let head =
        "POST /_fngate/leases HTTP/1.1|Host: a|Transfer-Encoding: chunked|Expect: 100-continue||";
    let mut client = gateway.send(head);
    assert_eq!(client.reply().status(), 100);
    client.send_chunk(br#"{"ttl":"#).send_chunk(br#""7s"}"#).send("0||");
    assert_eq!(client.reply().json()["ttlMs"], 7000);
}

#[apply(both_drivers)]
fn bad_input_names_its_cause_and_changes_nothing(io: Io) {
    let gateway = Lessor::serve(io, "", "params: [repo]");
    let (mine, other) = (gateway.lease(""), gateway.lease(""));
    let instance = gateway.instance(&mine, "/a");
    for (body, cause) in
        [(r#"{"tll":"1s"}"#, "`tll`"), (r#"{"ttl":"9999h"}"#, "`maxTtl`"), ("{", "EOF")]
    {
        let reply = gateway.create("", body);
        assert_eq!(reply.status(), 400);
        assert!(reply.json()["message"].as_str().unwrap().contains(cause), "{}", reply.text());
    }
    gateway.create("", &" ".repeat(20_000)).assert_failure(413, "client", "body_too_large");

    let with_token = |token: String| Lease { token, ..mine.clone() };
    let forged = with_token(format!("{}.{}", mine.id, other.secret()));
    let malformed = with_token(mine.id.clone());
    for (lease, reason) in [(&forged, "lease_token_wrong"), (&malformed, "lease_token_malformed")] {
        for reply in [gateway.renew(lease), gateway.delete(lease), gateway.call(lease, "/a")] {
            reply.assert_failure(401, "client", reason);
        }
    }
    let crossed = with_token(other.token.clone());
    gateway.delete(&crossed).assert_failure(401, "client", "token_of_another_lease");
    let bare = format!("DELETE /_fngate/leases/{} HTTP/1.1|Host: a||", mine.id);
    gateway.send(&bare).reply().assert_failure(401, "client", "lease_token_missing");
    gateway.get("/a").assert_failure(401, "client", "lease_token_missing");
    assert_eq!(gateway.get("/_fngate/leases").header("allow"), Some("POST"));
    assert_eq!(gateway.get(&format!("/_fngate/l/{}/a", mine.token)).status(), 404);

    assert_eq!(gateway.metric("fngate_leases"), 2);
    assert_eq!(gateway.instance(&mine, "/a"), instance);
}

#[apply(both_drivers)]
fn max_counts_the_leases_that_live(io: Io) {
    let gateway = Lessor::serve(io, "", "max: 2");
    let (first, _second) = (gateway.lease(""), gateway.lease(""));
    gateway.create("", "").assert_failure(429, "gateway", "too_many_leases");
    assert_eq!(gateway.delete(&first).status(), 204);
    gateway.lease("");
}

#[test]
fn a_create_needs_a_key_and_a_listed_origin() {
    let gateway =
        Lessor::serve(Io("auto"), "", "keys: [one, two], origins: ['https://app.example']");
    for fields in ["", "Authorization: Bearer three|", "Authorization: Basic two|"] {
        gateway.create(fields, "").assert_failure(401, "client", "lease_key_missing_or_wrong");
    }
    let from =
        |origin: &str| gateway.create(&format!("Authorization: bearer two|Origin: {origin}|"), "");
    from("https://other.example").assert_failure(403, "client", "origin_not_allowed");
    let preflight = "OPTIONS /_fngate/leases HTTP/1.1|Host: a|Origin: https://app.example||";
    for (reply, status) in
        [(gateway.send(preflight).reply(), 204), (from("https://app.example"), 201)]
    {
        assert_eq!(reply.status(), status);
        assert_eq!(reply.header("access-control-allow-origin"), Some("https://app.example"));
    }
    assert_eq!(gateway.metric("fngate_leases"), 1);
}

#[test]
fn leases_are_not_offered_to_strangers_unless_the_config_says_so() {
    let everywhere =
        |leases| Setup::new(Io("auto"), &config("", leases)).flag("--listen", "0.0.0.0:0");
    let mut refused = everywhere("").spawn();
    assert_eq!(refused.wait_for_exit(), Some(1));
    assert!(refused.log().contains("`leases.keys`"));

    let gateway = Lessor::start(everywhere("keys: [k]"));
    gateway.reload(&config("", ""));
    gateway.wait_for_log(&["the running one stays", "`leases.keys`"]);

    let sandbox = Sandbox::new();
    for (leases, status) in [("", 1), ("open: true", 0)] {
        sandbox.configure(&(config("", leases) + "trustedProxies: [127.0.0.1]"));
        assert_eq!(sandbox.fngate(&["check"]).0, Some(status));
    }
}

#[test]
fn without_leases_in_the_config_their_paths_are_routed() {
    let server = Server::named("f");
    let gateway = Gateway::proxy(Io("auto"), &server, "");
    assert_eq!(gateway.send(&create_request("", "")).reply().ok().text(), "f");
}

#[apply(both_drivers)]
fn a_token_reaches_no_function_log_listing_or_file(io: Io) {
    let server = Server::named("f");
    let config = format!("{}  /broken: g\nleases: {{inUrl: true}}", proxy_config(&server, ""));
    let down = Upstream::refusing();
    let config = config.replace("routes:", &format!("  g: {{upstream: '{down}'}}\nroutes:"));
    let gateway = Lessor::start(Setup::new(io, &config).flag("--log-level", "debug"));
    let lease = gateway.lease("");
    let prefix = format!("/_fngate/l/{}", lease.token);

    let mut seen = String::new();
    for (target, received) in [("/x%20y?q", "/x%20y?q"), ("", "/"), ("?q", "/?q")] {
        gateway.get(&format!("{prefix}{target}")).ok();
        assert_eq!(server.last().target(), received);
    }
    gateway.call(&lease, "/").ok();
    gateway.send(&format!("GET / HTTP/1.1|Host: a|Referer: http://a{prefix}/page||")).reply().ok();
    for target in [
        format!("{prefix}/../x"),
        format!("/_fngate/leases/{}", lease.token),
        format!("{prefix}/broken"),
    ] {
        seen += &format!("{:?}", gateway.get(&target).text());
    }
    gateway.wait_for_log(&["GET /broken"]);
    seen += &format!("{:?}{}", server.seen(), gateway.log());
    seen += &(gateway.admin("/api/leases").text() + &gateway.admin("/metrics").text());
    seen += &String::from_utf8_lossy(
        &std::fs::read(gateway.sandbox.path("state/leases.redb")).unwrap(),
    );
    assert!(seen.contains(&lease.id) && !seen.contains(lease.secret()));
}
