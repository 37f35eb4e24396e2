//! `fngate explain`.

use super::*;

const ROUTES: &str = "
leases: {}
routes:
  /*: f
  /items/*: {to: {f: 3, g: 1}, strip: true}
  /items/{id}: f
  GET /items/{id:[0-9]+}: g
  /items/{n:[0-9]+}: f
  POST /items/7: f
  shop.test/items/*: f
";

fn config(address: impl std::fmt::Display, routes: &str) -> String {
    format!("functions:\n  f: {{upstream: '{address}'}}\n  g: {{upstream: '{address}'}}\n{routes}")
}

#[track_caller]
fn explain(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    let (status, text) = sandbox.fngate(&[&["explain", "--json"], arguments].concat());
    assert_eq!(status, Some(0), "{text}");
    serde_json::from_str(&text).unwrap()
}

fn losers(explanation: &Value) -> Value {
    let lost = explanation["lost"].as_array().unwrap().iter();
    lost.map(|it| pick(it, "route why")).collect()
}

#[test]
fn it_names_the_winner_and_why_each_other_route_lost() {
    let sandbox = Sandbox::new();
    sandbox.configure(&config("127.0.0.1:1", ROUTES));
    let explanation = explain(&sandbox, &["get", "/items//%37#top"]);
    assert_eq!(explanation["route"], "GET /items/{id:[0-9]+}");
    assert_eq!(
        losers(&explanation),
        json!([
            ["POST /items/7", "it takes only POST"],
            ["/items/{n:[0-9]+}", "the winner names the method"],
            ["/items/{id}", "at segment 2, a constrained variable beats a variable"],
            ["/items/*", "at segment 2, a constrained variable beats `/*`"],
            ["/*", "at segment 1, literal text beats `/*`"],
            ["shop.test/items/*", "it is for the host shop.test"],
        ])
    );
    let hosted = explain(&sandbox, &["GET", "Shop.test:8888/items/7"]);
    assert_eq!(hosted["route"], "shop.test/items/*");
    assert_eq!(explain(&sandbox, &["GET", "/a/%2e%2e/b"])["answer"]["status"], 400);

    let (_, text) = sandbox.fngate(&["explain", "GET", "/items/a/b c?x"]);
    assert_has(&text, &["to f (75%), g (25%)", "GET /a/b%20c?x HTTP/1.1"]);
    assert!(!sandbox.path("site/.fngate").exists());
    assert_eq!(
        explain(&sandbox, &["GET", "/?a=<b>"])["forwarded"]["line"],
        "GET /?a=%3Cb%3E HTTP/1.1"
    );
    assert_eq!(explain(&sandbox, &["POST", "/_fngate/leases"])["route"], Value::Null);
    for wrong in [&["G T", "/"][..], &["GET", "http://"], &["GET", "/", "-H", "a"]] {
        let (status, text) = sandbox.fngate(&[&["explain"], wrong].concat());
        assert!(status == Some(1) && text.starts_with("error: "), "{text}");
    }
}

#[test]
fn it_shows_what_a_function_really_receives_in_both_dialects() {
    let server = Server::named("ok");
    let routes = "routes:\n  /own/*: {to: f, strip: true}\n";
    let setup = Setup::new(ANY_DRIVER, &config(&server, routes));
    let triggers = [
        trigger("exact", "relativeurl: '/t/{name}'"),
        trigger("long", "prefix: /t/"),
        trigger("short", "prefix: /"),
    ];
    setup.sandbox.write("site/specs/all.yaml", triggers.concat());
    let gateway = setup.start();
    for target in ["/own/a%2Fb?x=1", "/t/Ada?x=1", "/t/deep/er"] {
        let forged = "x-forwarded-host: forged";
        let told = explain(&gateway.sandbox, &["GET", &format!("http://a{target}"), "-H", forged]);
        gateway.send(&format!("GET {target} HTTP/1.1|Host: a|{forged}||")).reply().ok();
        let (told, seen) = (&told["forwarded"], server.last());
        assert_eq!(told["line"], seen.line);
        let told: Vec<(String, String)> = serde_json::from_value(told["headers"].clone()).unwrap();
        let steady = |(name, value): (String, String)| match name.to_lowercase() {
            name if name.ends_with("request-id") || name == "traceparent" => name,
            name => format!("{name}: {}", value.replace("<instance>", &server.to_string())),
        };
        assert_eq!(
            told.into_iter().map(steady).collect::<Vec<_>>(),
            seen.headers.into_iter().map(steady).collect::<Vec<_>>()
        );
    }
    for (target, why) in [
        ("/t/Ada", "an exact path beats a prefix"),
        ("/t/deep/er", "prefix is longer"),
        ("/own/a", "fngate.yaml"),
    ] {
        let lost = losers(&explain(&gateway.sandbox, &["GET", target]));
        assert_has(&lost[0].to_string(), &[why]);
    }
    assert_eq!(explain(&gateway.sandbox, &["GET", "/readyz"])["route"], Value::Null);
    stop(gateway);
}
