//! A row for each feature of a native route, and for inputs unlike the small usual request.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use bytes::Bytes;
use ring::hmac;

use crate::{
    configs::{self, Configs, Site},
    contender::Kind::{self, *},
    goal::Goal::Lead,
    load::{
        tls,
        traffic::{PATH, Reply, Traffic, Transport, request},
    },
    rows::Row,
    workload::requests::Requests,
};

const CONNECTIONS: usize = 64;
const SECRET: &str = "5f1d7c0a9e3b48d2a6c4e8f01b3d5a79";
const SINGLE_FUNCTIONS: usize = 256;
pub const MANY_ROUTES: usize = 100_000;

const PEERS: &[Kind] = &[Nginx, Haproxy];
const WITH_PEERS: &[Kind] = &[Fngate, Nginx, Haproxy];
const WITH_NGINX: &[Kind] = &[Fngate, FngateBase, Nginx];

fn row(name: &'static str, title: &'static str, traffic: Traffic, configs: Configs) -> Row {
    Row {
        name,
        title,
        contenders: WITH_PEERS,
        workload: Box::new(Requests { configs, ..Requests::new(traffic, CONNECTIONS) }),
        goals: vec![(Fngate, Lead(1.0, PEERS))],
    }
}

/// For a feature beside a plain route of fngate's, and nginx with whatever `nginx` gives it.
fn feature(
    name: &'static str,
    title: &'static str,
    traffic: Traffic,
    fngate: fn(&Site) -> String,
    nginx: fn(&Site) -> String,
) -> Row {
    Row {
        contenders: WITH_NGINX,
        goals: vec![(Fngate, Lead(1.0, &[Nginx]))],
        ..row(name, title, traffic, Configs { fngate, nginx, ..Configs::default() })
    }
}

fn two_workers(
    name: &'static str,
    title: &'static str,
    traffic: Traffic,
    fngate: fn(&Site) -> String,
) -> Row {
    Row {
        contenders: &[Fngate, FngatePair],
        goals: vec![(FngatePair, Lead(0.9, &[Fngate]))],
        ..row(name, title, traffic, Configs { fngate, ..Configs::default() })
    }
}

fn asking(requests: impl IntoIterator<Item = Bytes>) -> Traffic {
    Traffic::new(requests.into_iter().collect(), Reply::sized(128))
}

fn with(header: &str) -> Traffic {
    asking([request("GET", PATH, &[header], &[])])
}

pub fn rows() -> Vec<Row> {
    [shapes(), policies(), tables()].into_iter().flatten().collect()
}

fn shapes() -> Vec<Row> {
    let plain = |name, title, traffic| row(name, title, traffic, Configs::default());
    let over = |transport, reply| Traffic { transport, ..Traffic::get(reply) };
    let encrypted = Configs {
        fngate: fngate_with_tls,
        nginx: nginx_with_tls,
        haproxy: haproxy_with_tls,
        ..Configs::default()
    };
    let long_path =
        format!("{PATH}{}?{}", "/caf%C3%A9-2027".repeat(60), "utm_term=a+b&".repeat(80));
    let pause = Duration::from_micros(200);
    vec![
        Row {
            goals: vec![(Fngate, Lead(1.2, &[Nginx]))],
            ..row("tls", "TLS 1.3, kept alive", over(Transport::Tls, Reply::sized(128)), encrypted)
        },
        row(
            "tls-16k",
            "TLS 1.3, 16 KiB replies",
            over(Transport::Tls, Reply::sized(16 << 10)),
            encrypted,
        ),
        plain("browser", "A browser's head, with 700 bytes of cookies", asking([browser(700)])),
        plain("browser-7k", "The same with 7,000 bytes of cookies", asking([browser(7000)])),
        plain(
            "long-path",
            "A target of 2,000 bytes, with escapes",
            asking([request("GET", &long_path, &[], &[])]),
        ),
        plain("upload-4k", "4 KiB uploads", asking([request("POST", PATH, &[], &[b'x'; 4096])])),
        plain("reply-8k", "8 KiB replies", Traffic::get(Reply::sized(8 << 10))),
        plain("chunked", "Replies of 4 chunks of 256 bytes", Traffic::get(Reply::chunked(4, 256))),
        plain(
            "chunked-40",
            "Replies of 40 chunks of 4 KiB",
            Traffic::get(Reply::chunked(40, 4096)),
        ),
        plain(
            "pieces",
            "1 KiB replies that arrive 100 bytes at a time",
            Traffic::get(Reply::sized(1024).in_pieces(100, pause)),
        ),
        row(
            "events",
            "Streams of 20 events, each passed on as it comes",
            Traffic::get(Reply { pause, ..Reply::chunked(20, 60) }),
            streaming(),
        ),
        row(
            "websocket",
            "128-byte messages echoed through a WebSocket",
            Traffic::echo(128),
            Configs { nginx: nginx_upgrading, ..Configs::default() },
        ),
    ]
}

fn policies() -> Vec<Row> {
    let plain = || Traffic::get(Reply::sized(128));
    let token = format!("Authorization: Bearer {}", token());
    vec![
        feature(
            "api-key",
            "A route with API keys; nginx compares one header",
            with(&format!("X-Api-Key: {SECRET}")),
            |site| route(site, &format!("auth: {{keys: {SECRET}}}")),
            |site| {
                nginx_location(site, &format!("if ($http_x_api_key != {SECRET}) {{ return 401; }}"))
            },
        ),
        feature(
            "jwt",
            "A route with JWT; nginx checks nothing",
            with(&token),
            |site| route(site, &format!("auth: {{jwt: {{secret: {SECRET}}}}}")),
            configs::nginx,
        ),
        feature(
            "cors",
            "A route with CORS",
            with("Origin: https://app.example.com"),
            |site| route(site, "cors: {origins: https://app.example.com}"),
            |site| {
                configs::nginx(site).replace("add_header", "add_header Access-Control-Allow-Origin $http_origin; add_header Vary Origin; add_header")
            },
        ),
        feature(
            "weights",
            "A split between two functions; nginx has one",
            plain(),
            weighted,
            configs::nginx,
        ),
        feature(
            "limited",
            "A function with a limit that is never met",
            plain(),
            |site| limited(site, 100),
            configs::nginx,
        ),
        feature(
            "queue",
            "64 clients queue for 16 slots; nginx has no queue",
            plain(),
            |site| limited(site, 16),
            configs::nginx,
        ),
        two_workers(
            "workers",
            "Two workers against one, on the same CPU",
            plain(),
            configs::fngate,
        ),
        two_workers(
            "workers-limited",
            "The same over 256 functions with `concurrency: 1`",
            asking((0..SINGLE_FUNCTIONS).map(|n| request("GET", &format!("/f{n}"), &[], &[]))),
            single_functions,
        ),
        two_workers(
            "workers-queue",
            "The same with all clients in the queue of one such function",
            plain(),
            |site| limited(site, 1),
        ),
    ]
}

fn tables() -> Vec<Row> {
    let numbered = |target: fn(usize) -> String| {
        asking((0..1000).map(move |n| request("GET", &target(n), &[], &[])))
    };
    let on_host = |n| {
        let text = String::from_utf8_lossy(&request("GET", PATH, &[], &[]))
            .replace("api.", &format!("h{n}."));
        Bytes::from(text)
    };
    let users = numbered(|n| format!("/fn/v{}/users/{n}/avatar", n % 20));
    vec![
        feature(
            "regex",
            "20 routes with expressions",
            users,
            |site| routes(site, 20, |n| format!("/fn/v{n}/users/{{id:[0-9]+}}/avatar")),
            |site| {
                let location = |n| {
                    format!(
                        "location ~ ^/fn/v{n}/users/[0-9]+/avatar$ {{ proxy_pass http://thumbnail; }}\n"
                    )
                };
                configs::nginx(site)
                    .replace("location", &((0..20).map(location).collect::<String>() + "location"))
            },
        ),
        feature(
            "hosts",
            "10,000 hosts, 1,000 of them busy; nginx has one",
            asking((0..1000).map(on_host)),
            |site| routes(site, 10_000, |n| format!("h{n}.example.com/fn/*")),
            configs::nginx,
        ),
        Row {
            goals: vec![(Fngate, Lead(0.95, &[FngateBase]))],
            ..feature(
                "routes-100k",
                "100,000 routes, 1,000 of them busy; the others have one",
                numbered(|n| format!("/fn/r{}/x", n * 97)),
                many_routes,
                configs::nginx,
            )
        },
    ]
}

fn browser(cookie_bytes: usize) -> Bytes {
    let cookie = format!("Cookie: {}", "_ga=GA1.2.1873.17; ".repeat(cookie_bytes / 19).trim_end());
    let headers = [
        "Connection: keep-alive",
        "sec-ch-ua: \"Chromium\";v=\"156\", \"Not=A?Brand\";v=\"24\"",
        "sec-ch-ua-mobile: ?0",
        "sec-ch-ua-platform: \"Linux\"",
        "Upgrade-Insecure-Requests: 1",
        "Sec-Fetch-Site: same-origin",
        "Sec-Fetch-Mode: navigate",
        "Sec-Fetch-User: ?1",
        "Sec-Fetch-Dest: document",
        "Referer: https://api.example.com/gallery/2027/january?page=3",
        "Priority: u=0, i",
        &cookie,
    ];
    request("GET", PATH, &headers, &[])
}

fn token() -> String {
    let parts = [r#"{"alg":"HS256","typ":"JWT"}"#, r#"{"sub":"user-1","exp":4102444800}"#];
    let signed = parts.map(|part| BASE64.encode(part)).join(".");
    let signature =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), signed.as_bytes());
    format!("{signed}.{}", BASE64.encode(signature))
}

fn route(site: &Site, keys: &str) -> String {
    configs::fngate(site).replace("*: thumbnail", &format!("*: {{to: thumbnail, {keys}}}"))
}

fn routes(site: &Site, count: usize, key: fn(usize) -> String) -> String {
    let lines: String = (0..count).map(|n| format!("  \"{}\": thumbnail\n", key(n))).collect();
    configs::fngate(site).replace("  /fn/*: thumbnail\n", &lines)
}

pub fn many_routes(site: &Site) -> String {
    routes(site, MANY_ROUTES, |n| format!("GET /fn/r{n}/{{name}}"))
}

fn weighted(site: &Site) -> String {
    let second = format!("  canary: {{upstream: \"{}\"}}\nroutes:", site.function);
    configs::fngate(site)
        .replace("*: thumbnail", "*: {to: {thumbnail: 90, canary: 10}}")
        .replace("routes:", &second)
}

fn limited(site: &Site, slots: usize) -> String {
    configs::fngate(site).replace("routes:", &format!("    concurrency: {slots}\nroutes:"))
}

fn single_functions(site: &Site) -> String {
    configs::numbered(SINGLE_FUNCTIONS, |_| {
        format!("upstream: \"{}\", concurrency: 1", site.function)
    })
}

fn nginx_location(site: &Site, directives: &str) -> String {
    configs::nginx(site).replace("proxy_pass", &format!("{directives} proxy_pass"))
}

/// The peers pass each piece on at once only when told to.
pub fn streaming() -> Configs {
    Configs {
        nginx: nginx_unbuffered,
        haproxy: |site| {
            configs::haproxy(site).replace("http-reuse", "option http-no-delay\n    http-reuse")
        },
        ..Configs::default()
    }
}

fn nginx_unbuffered(site: &Site) -> String {
    nginx_location(site, "proxy_buffering off;")
}

fn nginx_upgrading(site: &Site) -> String {
    configs::nginx(site)
        .replace("Connection \"\";", "Connection upgrade; proxy_set_header Upgrade $http_upgrade;")
}

fn fngate_with_tls(site: &Site) -> String {
    format!("{}tls: {{cert: {:?}}}\n", configs::fngate(site), tls::write_identity(site.folder))
}

fn nginx_with_tls(site: &Site) -> String {
    let file = tls::write_identity(site.folder);
    let certificate = format!(
        "ssl_certificate {file:?}; ssl_certificate_key {file:?}; proxy_buffer_size 32k; proxy_buffers 4 32k;"
    );
    configs::nginx(site)
        .replace(" backlog", " ssl backlog")
        .replace("proxy_http_version", &(certificate + " proxy_http_version"))
}

fn haproxy_with_tls(site: &Site) -> String {
    configs::haproxy(site)
        .replace(" backlog", &format!(" ssl crt {:?} backlog", tls::write_identity(site.folder)))
}
