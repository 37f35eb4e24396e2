//! What clients and functions see.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::{digest, hkdf, hmac};

use super::*;

#[apply(both_drivers)]
fn paths_are_rewritten_and_parameters_cannot_be_forged(io: Io) {
    let scene = Scene::new();
    scene.trigger("user", "f", json!({"relativeurl": r"/u/{id:\d+}", "methods": ["GET"]}));
    scene.trigger("cut", "f", json!({"prefix": "/cut"}));
    scene.trigger("kept", "f", json!({"prefix": "/kept/", "keepPrefix": true}));
    let router = scene.router(io).start();
    for (sent, seen) in [
        ("/cut/cut/a%2Fb?q", "/cut/a%2Fb?q"),
        ("/cut", "/"),
        ("/kept/x", "/kept/x"),
        ("/cut/é", "/%C3%A9"),
        ("/kept/a^b%2F", "/kept/a%5Eb%2F"),
    ] {
        router.get(sent).ok();
        assert_eq!(scene.pod.last().target(), seen);
    }

    let forged = "X-Fission-Params-Role: admin|Trailer: X|Connection: X-Fission-Function-Name";
    let reply = router.send(&format!("GET /u/7?x HTTP/1.1|Host: a|{forged}||")).reply().ok();
    let request = scene.pod.last();
    assert_eq!((request.target(), request.header("trailer")), ("/?x", None));
    let fields = ["params-id", "params-role", "function-name", "full-url", "request-id"];
    let id = reply.header("x-fission-request-id");
    assert_eq!(
        fields.map(|name| request.header(&format!("x-fission-{name}"))),
        [Some("7"), None, Some("f"), Some("/u/7?x"), id]
    );

    assert_eq!(router.get("/u/x").text(), "404 page not found\n");
    let refused = router.connect().send_post("/u/7", b"").reply();
    assert_eq!((refused.status(), refused.header("allow")), (405, Some("GET")));
    let asynchronous =
        router.send("GET /cut HTTP/1.1|Host: a|X-Fission-Invoke-Mode: async||").reply();
    assert_eq!(asynchronous.status(), 501);
    let many: String = (0..20_000).map(|n| format!("X-{n}: {n:030}|")).collect();
    router.send(&format!("GET /cut HTTP/1.1|Host: a|{many}|")).reply().ok();

    let page = Wire::connect(router.router_address("metrics")).get("/metrics").ok().text();
    let series = r#"path="/u/{id:\\d+}",method="GET",code="200""#;
    let lines =
        |name: &str| page.lines().filter(|it| it.starts_with(name) && it.contains(series)).count();
    assert_eq!(lines("fission_function_calls_total"), 1, "{page}");
    assert_eq!(lines("fission_function_overhead_seconds_bucket"), 12);
    assert_eq!(lines("http_requests_total"), 1);
    assert_eq!(lines("fission_function_errors_total"), 0);
}

#[apply(both_drivers)]
fn cors_is_answered_for_listed_origins_only(io: Io) {
    let scene = Scene::new();
    let cors = json!({"allowOrigins": ["https://a.test"], "maxAge": "1m30s"});
    scene.trigger("t", "f", json!({"corsConfig": cors}));
    let router = scene.router(io).start();
    let preflight = |origin| {
        let fields = format!("Host: a|Origin: {origin}|Access-Control-Request-Method: POST");
        router.send(&format!("OPTIONS /t HTTP/1.1|{fields}||")).reply()
    };
    let allowed = preflight("https://a.test");
    assert_eq!(allowed.status(), 204);
    assert_eq!(allowed.header("access-control-allow-methods"), Some("GET, POST"));
    assert_eq!(allowed.header("access-control-max-age"), Some("90"));
    assert_eq!(preflight("https://b.test").status(), 403);
    assert!(scene.pod.seen().is_empty());
}

#[apply(both_drivers)]
fn a_canary_gets_its_share_and_its_own_series(io: Io) {
    let scene = Scene::new();
    scene.function("g", json!({}));
    scene.function("never", json!({}));
    let weights =
        json!({"type": "function-weights", "functionweights": {"f": 1, "g": 1, "never": 0}});
    scene.trigger("t", "", json!({"functionref": weights}));
    let router = scene.router(io).start();
    let mut client = router.connect();
    (0..60).for_each(|_| _ = client.get("/t").ok());
    let calls = |name| router.metric(&format!("fission_function_calls_total function_name={name}"));
    assert_eq!((calls("f") + calls("g"), calls("never")), (60, 0));
    assert!(calls("f") > 0 && calls("g") > 0);
}

#[apply(both_drivers)]
fn a_timeout_is_a_504_and_a_stream_outlasts_it(io: Io) {
    let (namespace, pod) = (Namespace::new(), Upstream::tcp());
    namespace.function("slow", json!({"functionTimeout": 2}));
    namespace.function("stream", json!({"functionTimeout": 2, "streaming": {}}));
    namespace.trigger("slow", "slow", json!({}));
    namespace.trigger("stream", "stream", json!({}));
    let executor = executor_of(&pod);
    let router = namespace.router(io, &executor).start();

    let mut listener = router.send_get("/stream");
    let (mut stream, _) = pod.receive();
    stream.send(CHUNKED_HEAD).send_chunk(b"first");
    listener.head().ok();
    listener.expect_chunked("first");
    router.get("/slow").assert_failure(504, "timeout", "function_timeout");
    stream.send_chunk(b"last").send_chunk(b"");
    listener.expect_chunked("last");
    assert_eq!(router.metric("fission_function_errors_total code=504"), 1);
    assert_eq!(router.metric("fission_invocation_failures_total reason=function_timeout"), 1);
}

#[test]
fn failed_connections_are_tried_again_only_within_the_functions_timeout() {
    let (namespace, pod) = (Namespace::new(), Upstream::refusing());
    namespace.function("f", json!({"functionTimeout": 30}));
    namespace.trigger("t", "f", json!({}));
    let executor = executor_of(&pod);
    // The pauses would be 1 ms, then 100 s.
    let setup = namespace.router(ANY_DRIVER, &executor).env("ROUTER_ROUND_TRIP_TIMEOUT", "1ms");
    let router = setup.env("ROUTER_ROUNDTRIP_TIMEOUT_EXPONENT", 100_000).start();
    router.get("/t").assert_failure(500, "function", "connection_refused");
}

#[test]
fn replies_lose_what_go_drops_and_async_admin_calls_get_501() {
    let (namespace, pod) = (Namespace::new(), Upstream::tcp());
    namespace.function("f", json!({}));
    namespace.trigger("t", "f", json!({}));
    let executor = executor_of(&pod);
    let router = namespace.router(ANY_DRIVER, &executor).start();
    let mut client = router.send_get("/t");
    let fields = "Content-Type: a/b|Trailer: X|X-Content-Type-Options:|ETag: e";
    pod.receive().0.send(&format!("HTTP/1.1 304 Not Modified|{fields}||"));
    let reply = client.head();
    let names = ["content-type", "trailer", "x-content-type-options", "etag"];
    assert_eq!(names.map(|name| reply.header(name)), [None, None, Some("nosniff"), Some("e")]);

    let mut internal = Wire::connect(router.router_address("internal"));
    let paths = ["/v1/async/dlq/list", "/v1/async/dlq/purge", "/v1/async"];
    assert_eq!(paths.map(|path| internal.get(path).status()), [501, 405, 404]);
}

/// The fields that sign a POST to the internal listener.
fn signature(master: &str, target: &str, body: &str) -> String {
    let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(master.as_bytes());
    let key = secret.expand(&[b"fission-internal-v1:router-internal"], hmac::HMAC_SHA256);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let body = hex(digest::digest(&digest::SHA256, body.as_bytes()).as_ref());
    let text = format!("POST\n{target}\n{body}\n{}", now - now % 60);
    let signed = hex(hmac::sign(&key.unwrap().into(), text.as_bytes()).as_ref());
    format!("X-Fission-Auth-Timestamp: {now}|X-Fission-Auth-Signature: {signed}")
}

#[apply(both_drivers)]
fn the_internal_listener_takes_only_signed_calls(io: Io) {
    let scene = Scene::new();
    let setup = scene.router(io).env("FISSION_INTERNAL_AUTH_SECRET", "new");
    let router = setup.env("FISSION_INTERNAL_AUTH_SECRET_OLD", "old").start();
    let target = format!("/fission-function/{}/f/sub?a=1", scene.name);
    let post = |master, signed_body| {
        let fields = signature(master, &target, signed_body);
        let request = format!("POST {target} HTTP/1.1|Host: a|{fields}|Content-Length: 2||hi");
        Wire::connect(router.router_address("internal")).send(&request).reply().status()
    };
    let statuses = [post("new", "hi"), post("old", "hi"), post("other", "hi"), post("new", "ho")];
    assert_eq!(statuses, [200, 200, 401, 401]);
    let request = scene.pod.last();
    assert_eq!((request.target(), &*request.text()), ("/sub?a=1", "hi"));
    assert_eq!(request.header("x-fission-auth-signature"), None);
    assert_eq!(router.get(&target).status(), 404);
}

#[apply(both_drivers)]
fn the_feature_config_turns_login_on_and_a_broken_one_leaves_it_on(io: Io) {
    let scene = Scene::new();
    scene.trigger("t", "f", json!({}));
    let setup = scene.router(io).env("JWT_SIGNING_KEY", "key");
    let router = setup.env("AUTH_USERNAME", "admin").env("AUTH_PASSWORD", "pass").start();
    router.get("/t").ok();
    let features = BASE64_STANDARD.encode("auth: {enabled: true, jwtExpiryTime: 600}");
    router.sandbox.write("features", features);
    wait_for_value("/t", 401, || router.get("/t").status());

    router.get("/").ok();
    assert_eq!(router.connect().send_post("/", b"").reply().status(), 401);

    let log_in = |password| {
        let body = json!({"username": "admin", "password": password}).to_string();
        router.connect().send_post("/auth/login", body.as_bytes()).reply()
    };
    assert_eq!(log_in("guess").status(), 401);
    let token = log_in("pass").json()["accesstoken"].as_str().unwrap().to_owned();
    router.send(&format!("GET /t HTTP/1.1|Host: a|Authorization: Bearer {token}||")).reply().ok();

    router.sandbox.write("features", "auth: {enabled: false}");
    router.wait_for_metric("fission_router_mux_materialize_failures_total", 1);
    assert_eq!(router.get("/t").status(), 401);
    router.get("/readyz").ok();
}
