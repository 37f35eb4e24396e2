//! Any replica takes any call.

use super::*;
use crate::leases::create_request;

#[apply(both_drivers)]
fn every_call_reaches_the_owner_through_another_replica(io: Io) {
    let (store, config) = (Store::start(1), config("", "inUrl: true"));
    let owner = Replica::start(&store, Setup::new(io, &config));
    let lease = owner.lease("");
    let instance = owner.instance(&lease);
    let other = Replica::start(&store, Setup::new(io, &config).flag("--workers", 3));
    assert_eq!(other.instance(&lease), instance);
    let in_url = format!("/_fngate/l/{}/a/x?y", lease.token);
    assert_eq!(other.get(&in_url).ok().json()["target"], "/a/x?y");

    let revision = store.revision();
    (0..50).for_each(|_| assert_eq!(other.renew(&lease), 200));
    assert_eq!(store.revision(), revision, "renewals write nothing");
    let forged = Lease { token: format!("{}.{:032x}", lease.id, 7), ..lease.clone() };
    (other.call(&forged, "/a")).assert_failure(401, "client", "lease_token_wrong");

    let upgrade =
        lease.request("GET", "/a").replace("||", "|Connection: Upgrade|Upgrade: websocket||");
    let mut socket = other.send(&upgrade);
    assert_eq!(socket.reply().status(), 101);
    socket.send("ping").expect("ping");
    drop(socket);

    // The newcomer has moved no lease, and has room for its own.
    let second = other.lease("");
    assert_eq!(owner.renew(&second), 200);
    for replica in [&owner, &other] {
        assert_eq!(replica.metric("fngate_leases"), 1);
    }
    assert_eq!(store.list(RECORDS).len(), 2);

    assert_eq!(other.delete(&lease), 204);
    for replica in [&owner, &other] {
        (replica.call(&lease, "/a")).assert_failure(410, "client", "lease_ended");
    }
    instance.wait_until_reaped();
    wait_for_value("the records", 1, || store.list(RECORDS).len());
}

#[test]
fn the_function_hears_of_the_client_and_the_owner_guards_the_route() {
    let (store, upstream) = (Store::start(1), Upstream::tcp());
    let config = |route: &str, more: &str| {
        format!(
            "functions: {{f: {{upstream: '{upstream}'}}}}
routes: {{/*: {{to: f, {route}}}}}
leases: {{open: true}}
{more}"
        )
    };
    let guarded = config("auth: {keys: [a-key-of-the-owner]}", "trustedProxies: [127.0.0.9]");
    let owner = Replica::join(&store, &guarded);
    let setup = Setup::new(IO, &config("", "tls: [{cert: a.pem, key: a.key}]"));
    crate::tls::certify(&setup.sandbox, "a", "a.test");
    let (other, lease) = (Replica::start(&store, setup), owner.lease(""));
    let call = |from: &str, more: &str| {
        let token = &lease.token;
        let arguments = format!(
            " -i --interface {from} -H 'Fngate-Lease: {token}' -H 'X-Forwarded-For: 10.1.1.1' \
             -H 'Proxy-Authorization: Fngate-Peer x 10.2.2.2 http id' {more} @/x"
        );
        crate::tls::curl(&other, "a", "a.test", &arguments).unwrap()
    };
    assert!(call("127.0.0.8", "").contains("no_credentials"));

    for (from, hops) in [("127.0.0.8", "127.0.0.8"), ("127.0.0.9", "10.1.1.1, 127.0.0.9")] {
        std::thread::scope(|threads| {
            let reply = threads.spawn(|| call(from, "-H 'X-Api-Key: a-key-of-the-owner'"));
            let (mut function, request) = upstream.receive();
            function.send("HTTP/1.1 204 No Content|Connection: close||");
            assert_eq!(request.header("x-forwarded-for"), Some(hops));
            assert_eq!(request.header("x-forwarded-proto"), Some("https"));
            assert!(request.header("host").unwrap().starts_with("a.test:"));
            for secret in ["fngate-lease", "x-api-key", "proxy-authorization"] {
                assert_eq!(request.header(secret), None);
            }
            let (reply, id) = (reply.join().unwrap(), request.header("x-request-id").unwrap());
            assert_eq!(reply.matches(&format!("X-Request-Id: {id}")).count(), 1, "{reply}");
        });
    }
}

#[test]
fn bodies_stream_both_ways_through_two_replicas() {
    let (store, upstream) = (Store::start(1), Upstream::tcp());
    let config = proxy_config(&upstream, "") + "leases: {}\n";
    let [owner, other] = [(); 2].map(|()| Replica::join(&store, &config));
    let head = owner.lease("").request("POST", "/");
    let mut client = other.send(&head.replace("||", "|Transfer-Encoding: chunked||"));
    let mut function = upstream.accept();
    function.head();
    function.send(CHUNKED_HEAD);
    assert_eq!(client.head().status(), 200);
    for word in ["one", "two"] {
        client.send_chunk(word.as_bytes());
        function.expect_chunked(word).send_chunk(word.as_bytes());
        client.expect_chunked(word);
    }
    // A client that leaves is noticed two hops on.
    drop(client);
    function.expect_end();
}

#[test]
fn the_peer_listener_serves_only_replicas_and_passes_nothing_on() {
    let (store, config) = (Store::start(1), config("", ""));
    let owner = Replica::join(&store, &config);
    let lease = owner.lease("");
    let peer = owner.listening["peer"].as_str().unwrap().parse().unwrap();
    let guess = "Proxy-Authorization: Fngate-Peer guess 127.0.0.1 http id|";
    for request in [create_request("", ""), create_request(guess, ""), lease.change("DELETE")] {
        let reply = Wire::connect(peer).send(&request).reply();
        reply.assert_failure(403, "client", "not_a_replica");
    }
    assert_eq!(owner.renew(&lease), 200);

    // Calls for this one's leases go to a replica that does not own them.
    let advertised = Setup::new(IO, &config).flag("--peer-advertise", peer);
    let misnamed = Replica::start(&store, advertised);
    let reply = owner.send(&misnamed.lease("").change("PUT")).reply();
    reply.assert_failure(503, "gateway", "owner_unavailable");
    assert_eq!(owner.metric("fngate_replica_forwarded_total"), 1);
}

#[test]
fn a_short_secret_is_replaced_and_a_long_one_is_taken() {
    const SECRET: &str = "/fngate/replicas/secret";
    let (store, config) = (Store::start(1), config("", ""));
    store.put(SECRET, "");
    let [owner, other] = [(); 2].map(|()| Replica::join(&store, &config));
    let made = store.get(SECRET);
    assert_eq!(made.as_ref().unwrap().len(), 32);
    store.put(SECRET, "fifteen letters");
    wait_for_value("the secret", made, || store.get(SECRET));

    store.put(SECRET, "just sixteen now");
    let (late, lease) = (Replica::join(&store, &config), owner.lease(""));
    for replica in [&late, &other] {
        wait_for_value("a renewal", 200, || replica.renew(&lease));
    }
    assert_eq!(store.get(SECRET).unwrap(), "just sixteen now");
}

#[test]
fn a_connection_to_a_silent_owner_is_probed() {
    let (store, config) = (Store::start(1), config("", ""));
    let [owner, other] = [(); 2].map(|()| Replica::join(&store, &config));
    let lease = owner.lease("");
    other.instance(&lease);
    let mut waiting = other.send(&lease.request("POST", "/a?until=probed"));
    owner.sandbox.wait_for_events("request /a?until", 1);
    let peer: std::net::SocketAddr = owner.listening["peer"].as_str().unwrap().parse().unwrap();
    let port = format!(":{:04X}", peer.port());
    // The kernel shows a keep-alive timer as 02, with the hundredths of a second that it has left.
    let is_probed_soon = |line: &str| {
        let columns: Vec<_> = line.split_whitespace().collect();
        let left = columns[5].strip_prefix("02:").filter(|_| columns[2].ends_with(&port));
        left.is_some_and(|it| u32::from_str_radix(it, 16).unwrap() <= 400)
    };
    wait_until("a keep-alive timer", || {
        std::fs::read_to_string("/proc/net/tcp").unwrap().lines().any(is_probed_soon)
    });
    owner.sandbox.open_gate("probed");
    waiting.reply().ok();
}

#[test]
fn a_replica_that_finds_no_vacant_partition_has_another_create_for_it() {
    let (store, config) = (Store::start(1), config("", ""));
    let first = Replica::join(&store, &config);
    let mut table = table(&store);
    let share = table["replicas"].as_object().unwrap().values().next().unwrap();
    let mut rest = share.clone();
    let is_vacant = |it: &u16| !share["partitions"].as_array().unwrap().contains(&(*it).into());
    rest["partitions"] = (0..4096).filter(is_vacant).collect();
    table["replicas"]["hoarder"] = rest;
    store.put("/fngate/replicas/members/hoarder", "");
    store.put(TABLE, table.to_string());

    let late = Replica::join(&store, &config);
    assert_eq!(late.metric("fngate_replica_partitions"), 0);
    assert_eq!(late.renew(&late.lease("")), 200);
    assert_eq!(first.metric("fngate_leases"), 1);
}
