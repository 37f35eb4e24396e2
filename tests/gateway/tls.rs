//! TLS on the public listener, with certificates from `openssl` and `curl` as the client.

use std::process::Output;

use crate::support::*;

fn run(sandbox: &Sandbox, line: &str) -> Output {
    let mut shell = sandbox.command("sh");
    shell.current_dir(sandbox.path("site")).args(["-c", line]).output().unwrap()
}

/// Writes `FILE.pem` and `FILE.key`.
pub fn certify(sandbox: &Sandbox, file: &str, name: &str) {
    let line = format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={file} \
         -addext 'subjectAltName=DNS:{name}' -keyout {file}.key -out {file}.pem"
    );
    assert!(run(sandbox, &line).status.success());
}

fn start(io: Io, upstream: impl std::fmt::Display) -> Gateway {
    let sandbox = Sandbox::new();
    let tls = "tls: [{cert: a.pem, key: a.key}, {cert: b.pem, key: b.key}]";
    sandbox.configure(&format!("{}\n{tls}\n", proxy_config(upstream, "")));
    certify(&sandbox, "a", "a.test");
    certify(&sandbox, "b", "*.b.test");
    Setup::within(io, sandbox).start()
}

/// Trusts only `FILE.pem`. `@` in `arguments` stands for the gateway's URL.
pub fn curl(gateway: &Gateway, file: &str, host: &str, arguments: &str) -> Result<String, String> {
    let port = gateway.address.port();
    let arguments = arguments.replace(" @", &format!(" https://{host}:{port}"));
    let line = format!(
        "curl -sS -m 60 --noproxy '*' --cacert {file}.pem --resolve {host}:{port}:127.0.0.1{arguments}"
    );
    let Output { status, stdout, stderr } = run(&gateway.sandbox, &line);
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if status.success() { Ok(text(stdout)) } else { Err(text(stderr)) }
}

#[apply(both_drivers)]
fn each_name_gets_its_certificate_and_the_function_hears_of_https(io: Io) {
    let server = Server::named("hello");
    let gateway = start(io, &server);
    assert_eq!(curl(&gateway, "a", "a.test", " @/").unwrap(), "hello");
    assert_eq!(curl(&gateway, "b", "X.b.test", " --tls-max 1.2 @/").unwrap(), "hello");
    assert_eq!(server.last().header("x-forwarded-proto"), Some("https"));
    assert!(curl(&gateway, "a", "x.b.test", " @/").is_err());
    assert_eq!(curl(&gateway, "a", "other.test", " -k @/").unwrap(), "hello");
}

#[apply(both_drivers)]
fn a_renewed_certificate_is_served_and_a_broken_one_is_not(io: Io) {
    let server = Server::named("hello");
    let gateway = start(io, &server);
    certify(&gateway.sandbox, "new", "a.test");
    run(&gateway.sandbox, "cp a.pem old.pem && cp new.pem a.pem");
    gateway.wait_for_log(&["does not belong"]);
    assert_eq!(curl(&gateway, "old", "a.test", " @/").unwrap(), "hello");
    run(&gateway.sandbox, "cp new.key a.key");
    eventually("the new certificate", || curl(&gateway, "new", "a.test", " @/"));
}

#[apply(both_drivers)]
fn large_bodies_pass_both_ways_and_a_quiet_connection_keeps_its_session(io: Io) {
    let server = Upstream::tcp().serve(|mut wire, _| {
        while wire.has_more() {
            let body = wire.request().body;
            wire.send(&format!("HTTP/1.1 200 OK|Content-Length: {}||", body.len()))
                .send_bytes(&body);
        }
    });
    let gateway = start(io, &server);
    run(&gateway.sandbox, "head -c 12000000 /dev/urandom > sent");
    let twice =
        " --rate 20/m -H Expect: -T sent -o first @/ -T sent -o second @/ -w '%{num_connects}'";
    assert_eq!(curl(&gateway, "a", "a.test", twice).unwrap(), "10");
    assert!(run(&gateway.sandbox, "cmp sent first && cmp sent second").status.success());
}

#[apply(both_drivers)]
fn plain_http_is_told_that_the_port_speaks_tls(io: Io) {
    let server = Server::named("hello");
    let gateway = start(io, &server);
    gateway.get("/").assert_failure(400, "client", "tls_required");
    assert!(server.seen().is_empty());
}
