//! A route's `auth` and `cors`.

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "0123456789abcdef0123456789abcdef";

fn config(server: &Server, route: &str) -> String {
    format!(
        "functions: {{f: {{upstream: '{}'}}}}\nroutes:\n  GET,PUT /in: {{to: f, {route}}}\n",
        server
    )
}

fn ask(gateway: &Gateway, method: &str, fields: &str) -> Message {
    gateway.send(&format!("{method} /in HTTP/1.1|Host: a|{fields}||")).reply()
}

fn with_token(
    gateway: &Gateway,
    algorithm: Algorithm,
    key: &EncodingKey,
    claims: Value,
) -> Message {
    let token = jsonwebtoken::encode(&Header::new(algorithm), &claims, key).unwrap();
    ask(gateway, "GET", &format!("Authorization: Bearer {token}"))
}

#[apply(both_drivers)]
fn keys_come_from_files_and_variables_and_stop_at_the_gateway(io: Io) {
    let (server, sandbox) = (Server::named("hello"), Sandbox::new());
    sandbox.configure(&config(&server, "auth: {keys: [{file: keys}, {env: KEY}]}"));
    sandbox.write("site/keys", "\u{feff}first\r\n\r\n# the old one\r\n second \r\n");
    let gateway = Setup::within(io, sandbox).env("KEY", "third").start();
    for field in ["Authorization: bearer first", "X-Api-Key: second", "X-Api-Key: third"] {
        ask(&gateway, "GET", field).ok();
        assert_eq!(
            (server.last().header("authorization"), server.last().header("x-api-key")),
            (None, None)
        );
    }
    let refused = gateway.get("/in");
    refused.assert_failure(401, "client", "no_credentials");
    assert_eq!(refused.header("www-authenticate"), Some("Bearer"));
    ask(&gateway, "GET", "X-Api-Key: firs").assert_failure(401, "client", "bad_credentials");

    gateway.sandbox.write("site/keys", "fourth");
    wait_for_value("the old key", 401, || ask(&gateway, "GET", "X-Api-Key: first").status());
    ask(&gateway, "GET", "X-Api-Key: fourth").ok();
    assert!(
        !gateway.log().contains("firs") && !gateway.admin("/api/routes").text().contains("fourth")
    );
}

#[apply(both_drivers)]
fn a_refused_request_starts_nothing_and_a_function_inherits_no_secret(io: Io) {
    let config = "
functions:
  f:
    run: echo \"[$KEY|$OTHER]\" > seen; exec $FUNCTION
routes: {/*: {to: f, auth: {keys: {env: KEY}}}}";
    let gateway = Setup::new(io, config).env("KEY", "k").env("OTHER", "o").start();
    assert_eq!(gateway.get("/").status(), 401);
    assert_eq!(gateway.sandbox.processes(), [gateway.process]);
    ask(&gateway, "GET", "X-Api-Key: k").ok();
    assert_eq!(gateway.sandbox.read_lines("site/seen"), "[|o]\n");
}

#[test]
fn no_spelling_of_a_guarded_path_reaches_an_open_route() {
    let server = Server::named("hello");
    let routes = "/admin/*: {to: f, auth: {keys: k}}, '/a:b': {to: f, auth: {keys: k}}, /*: f";
    let gateway = Gateway::serve(
        Io("auto"),
        &format!("functions: {{f: {{upstream: '{}'}}}}\nroutes: {{{routes}}}", server),
    );
    let statuses = [
        "//%61dmin/x",
        "/admin%2fx",
        "/%2Fadmin",
        "/x/../admin",
        "/admin;a/x",
        "/a%3Ab",
        "/other%2Fx;a",
    ]
    .map(|path| gateway.get(path).status());
    assert_eq!(statuses, [401, 400, 400, 400, 400, 400, 200]);
}

#[apply(both_drivers)]
fn a_token_needs_the_secret_the_issuer_the_audience_and_its_time(io: Io) {
    let server = Server::named("hello");
    let route = "auth: {jwt: {secret: {env: JWT}, issuer: us, audience: api}}";
    let gateway = Setup::new(io, &config(&server, route)).env("JWT", SECRET).start();
    let signed = |secret: &str, claims| {
        with_token(
            &gateway,
            Algorithm::HS384,
            &EncodingKey::from_secret(secret.as_bytes()).unwrap(),
            claims,
        )
    };
    signed(SECRET, json!({"iss": "us", "aud": ["web", "api"]})).ok();
    assert!(server.last().header("authorization").is_some());
    signed(SECRET, json!({"iss": "us", "aud": "api", "exp": 1})).assert_failure(
        401,
        "client",
        "token_out_of_time",
    );
    for (secret, claims) in [
        ("other", json!({"iss": "us", "aud": "api"})),
        (SECRET, json!({"iss": "them", "aud": "api"})),
        (SECRET, json!({"iss": "us", "aud": "web"})),
        (SECRET, json!({})),
    ] {
        signed(secret, claims).assert_failure(401, "client", "bad_credentials");
    }
}

#[test]
fn a_key_does_not_vouch_for_a_token() {
    let server = Server::named("hello");
    let route = format!("auth: {{keys: k, jwt: {{secret: {SECRET}}}}}");
    let gateway = Gateway::serve(Io("auto"), &config(&server, &route));
    for other in ["forged.jwt.x", "k"] {
        ask(&gateway, "GET", &format!("X-Api-Key: k|Authorization: Bearer {other}")).ok();
        assert_eq!(server.last().header("authorization"), None);
    }
}

#[test]
fn each_kind_of_public_key_verifies_and_is_never_a_shared_secret() {
    type Read = fn(&[u8]) -> jsonwebtoken::errors::Result<EncodingKey>;
    let server = Server::named("hello");
    for (kind, algorithm, read) in [
        ("RSA", Algorithm::RS256, EncodingKey::from_rsa_pem as Read),
        ("EC -pkeyopt ec_paramgen_curve:P-256", Algorithm::ES256, EncodingKey::from_ec_pem),
        ("EC -pkeyopt ec_paramgen_curve:P-384", Algorithm::ES384, EncodingKey::from_ec_pem),
        ("ED25519", Algorithm::EdDSA, EncodingKey::from_ed_pem),
    ] {
        let sandbox = Sandbox::new();
        sandbox.configure(&config(&server, "auth: {jwt: {publicKey: public}}"));
        let line = format!(
            "openssl genpkey -algorithm {kind} | tee private | openssl pkey -pubout > public"
        );
        let made =
            sandbox.command("sh").current_dir(sandbox.path("site")).args(["-c", &line]).output();
        assert!(made.unwrap().status.success());
        let [private, public] =
            ["site/private", "site/public"].map(|it| std::fs::read(sandbox.path(it)).unwrap());
        let gateway = Setup::within(Io("auto"), sandbox).start();
        with_token(&gateway, algorithm, &read(&private).unwrap(), json!({})).ok();
        let forged = with_token(
            &gateway,
            Algorithm::HS256,
            &EncodingKey::from_secret(&public).unwrap(),
            json!({}),
        );
        forged.assert_failure(401, "client", "bad_credentials");
    }
}

#[apply(both_drivers)]
fn a_listed_origin_passes_its_preflight_and_can_read_even_a_refusal(io: Io) {
    let server = Server::named("hello");
    let route = "auth: {keys: k}, cors: {origins: 'HTTPS://App.test:443/', credentials: true, expose: X-Total}";
    let gateway = Gateway::serve(io, &config(&server, route));
    let preflight = |origin, method| {
        let asked = format!(
            "Access-Control-Request-Method: {method}|Access-Control-Request-Headers: x-api-key"
        );
        ask(&gateway, "OPTIONS", &format!("Origin: {origin}|{asked}"))
    };
    let allowed = preflight("https://app.test", "PUT");
    assert_eq!(allowed.status(), 204);
    for (name, value) in [
        ("origin", "https://app.test"),
        ("methods", "PUT"),
        ("headers", "x-api-key"),
        ("credentials", "true"),
    ] {
        assert_eq!(allowed.header(&format!("access-control-allow-{name}")), Some(value));
    }
    preflight("https://evil.test", "PUT").assert_failure(403, "client", "origin_not_allowed");
    assert_eq!(preflight("https://app.test", "DELETE").status(), 405);
    assert!(server.seen().is_empty());

    for (key, status) in [("k", 200), ("wrong", 401)] {
        let reply = ask(&gateway, "GET", &format!("Origin: https://app.test|X-Api-Key: {key}"));
        assert_eq!(
            (reply.status(), reply.header("access-control-allow-origin")),
            (status, Some("https://app.test"))
        );
        assert_eq!(reply.header("access-control-expose-headers"), Some("x-total"));
    }
    let other = ask(&gateway, "GET", "Origin: https://evil.test|X-Api-Key: k");
    assert_eq!(
        (other.header("access-control-allow-origin"), other.header("vary")),
        (None, Some("Origin"))
    );
}

#[test]
fn an_auth_that_could_let_anyone_in_is_refused_without_showing_secrets() {
    let server = Server::named("hello");
    for (route, words) in [
        ("auth: ", "no way in"),
        ("auth: {keys: []}", "no key"),
        ("auth: {keys: $HUNTER2}", "not expanded"),
        ("auth: {keys: {env: hunter2}}", "not set"),
        ("auth: {keys: 'hunter2 hunter2'}", "not fit"),
        ("auth: {jwt: {secret: hunter2}}", "shorter than 32"),
        ("auth: {jwt: {publicKey: fngate.yaml}}", "no PEM public key"),
        ("cors: {origins: '*', credentials: true}", "every web page"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.configure(&config(&server, route));
        let (status, output) = sandbox.fngate(&["check"]);
        assert_eq!(status, Some(1), "{route}");
        assert!(output.contains(words) && !output.to_lowercase().contains("hunter2"), "{output}");
    }
}
