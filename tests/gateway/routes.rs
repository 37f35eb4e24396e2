//! Which function a request reaches, and under which path.

use crate::support::*;

/// A gateway with the functions `a`, `b` and `c`, each of which answers with its name.
fn with_routes(io: Io, routes: &[&str]) -> (Gateway, [Server; 3]) {
    let servers = ["a", "b", "c"].map(Server::named);
    let [a, b, c] = &servers;
    let config = format!(
        "functions:\n  a: {{upstream: '{a}'}}\n  b: {{upstream: '{b}'}}\n  c: {{upstream: '{c}'}}\n\
         routes:\n  {}\n",
        routes.join("\n  ")
    );
    (Gateway::serve(io, &config), servers)
}

#[apply(both_drivers)]
fn the_most_specific_route_wins_whatever_the_order(io: Io) {
    let routes = ["/users/*: a", "/users/{id}: b", "/users/me: c", "/n/{n:[0-9]+}: b", "/*: c"];
    let (gateway, _servers) = with_routes(io, &routes);
    let mut client = gateway.connect();
    for (path, function) in [
        ("/users", "a"),
        ("/users/7/posts", "a"),
        ("/users/7?x=/y", "b"),
        ("/users/me", "c"),
        ("//users//%6de", "c"),
        ("/%75sers/7", "b"),
        ("/usersx", "c"),
        ("/n/12", "b"),
        ("/n/12x", "c"),
    ] {
        assert_eq!(client.get(path).ok().text(), function, "{path}");
    }
}

#[apply(both_drivers)]
fn a_route_with_a_host_wins_for_that_host_alone(io: Io) {
    let (gateway, _servers) = with_routes(io, &["/cart: a", "shop.test/*: b"]);
    for (host, function) in [("shop.test", "b"), ("SHOP.test:8080", "b"), ("other.test", "a")] {
        let reply = gateway.send(&format!("GET /cart HTTP/1.1|Host: {host}||")).reply();
        assert_eq!(reply.ok().text(), function, "{host}");
    }
}

#[apply(both_drivers)]
fn an_absolute_target_overrides_the_host_header(io: Io) {
    let (gateway, [_a, b, _c]) = with_routes(io, &["/*: a", "shop.test/*: b"]);
    for (target, path) in [("http://shop.test/x?y", "/x?y"), ("HTTP://shop.test?y", "/?y")] {
        let reply = gateway.send(&format!("GET {target} HTTP/1.1|Host: other.test||")).reply();
        assert_eq!(reply.ok().text(), "b");
        assert_eq!((b.last().target(), b.last().header("host")), (path, Some("shop.test")));
    }
}

#[apply(both_drivers)]
fn an_unknown_path_gets_404_and_a_wrong_method_405(io: Io) {
    let (gateway, _servers) = with_routes(io, &["GET /item: a", "PUT,DELETE /item: b"]);
    let mut client = gateway.connect();
    client.get("/other").assert_failure(404, "gateway", "no_route");

    let refusal = client.send("POST /item HTTP/1.1|Host: a||").reply();
    refusal.assert_failure(405, "gateway", "method_not_allowed");
    let mut allowed = refusal.list("allow");
    allowed.sort();
    assert_eq!(allowed, ["delete", "get", "head", "put"]);

    client.send("HEAD /item HTTP/1.1|Host: a||").head().ok();
    assert_eq!(client.send("DELETE /item HTTP/1.1|Host: a||").reply().text(), "b");
}

#[apply(both_drivers)]
fn a_dot_segment_gets_400_however_it_is_written(io: Io) {
    let (gateway, [a, ..]) = with_routes(io, &["/*: a"]);
    for path in ["/a/../b", "/a/./b", "/a/..", "/a/%2e%2E/b", "/a/.%2e?x", "/%2e"] {
        gateway.get(path).assert_failure(400, "client", "bad_path");
    }
    assert_eq!(a.seen().len(), 0);
    gateway.get("/.well-known/a..b/...?x=/../").ok();
}

#[apply(both_drivers)]
fn the_function_sees_the_raw_path_less_a_stripped_prefix(io: Io) {
    let (gateway, [a, ..]) = with_routes(io, &["/files/*: {to: a, strip: true}", "/kept/*: a"]);
    for (sent, seen) in [
        ("/files/a%2Fb/c%20d/%252F?x=%26&x=a+b", "/a%2Fb/c%20d/%252F?x=%26&x=a+b"),
        ("/files/files/x", "/files/x"),
        ("/%66iles/x//y/", "/x//y/"),
        ("/files", "/"),
        ("/files?x", "/?x"),
        ("//%6bept//x%7e?", "//%6bept//x%7e?"),
    ] {
        gateway.get(sent).ok();
        assert_eq!(a.last().target(), seen);
    }
}

#[apply(both_drivers)]
fn a_split_follows_its_weights(io: Io) {
    let (gateway, [a, b, c]) = with_routes(io, &["/*: {to: {a: 80, b: 20, c: 0}}"]);
    let mut client = gateway.connect();
    (0..1000).for_each(|_| _ = client.get("/").ok());
    let [a, b, c] = [a, b, c].map(|server| server.seen().len());
    // Six standard deviations either side, if the choice is random.
    assert!((124..=276).contains(&b) && a + b == 1000 && c == 0, "{a}, {b}, {c}");
}

#[apply(both_drivers)]
fn every_one_of_thousands_of_routes_is_served_once_ready(io: Io) {
    let route =
        |number: usize| format!("/tenant{number}/{{item}}: {}", ["a", "b", "c"][number % 3]);
    let routes: Vec<_> = (0..3000).map(route).collect();
    let (gateway, _servers) = with_routes(io, &routes.iter().map(|r| &**r).collect::<Vec<_>>());
    for number in (0..3000).rev().step_by(97) {
        let reply = gateway.get(&format!("/tenant{number}/x")).ok();
        assert_eq!(reply.text(), ["a", "b", "c"][number % 3]);
    }
}
