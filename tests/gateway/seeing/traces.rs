//! Trace context and OTLP. The collector is `collector.py`, since no package has the real one.

use std::fs::File;
use std::process::Child;
use std::time::SystemTime;

use super::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

struct Collector {
    child: Child,
    home: Sandbox,
    address: String,
}

impl Collector {
    fn start(home: Sandbox, options: &str) -> Self {
        let child = (home.command(&PYTHON))
            .arg(in_project("tests/gateway/seeing/collector.py"))
            .current_dir(home.path(""))
            .args(options.split(' '))
            .stdout(File::create(home.path("spans")).unwrap())
            .spawn();
        let mut collector = Self { child: child.unwrap(), home, address: String::new() };
        let port = eventually("the collector's port", || collector.lines().pop().ok_or(()));
        collector.address = format!("127.0.0.1:{port}");
        collector
    }

    fn lines(&self) -> Vec<Value> {
        json_lines(&self.home.read_lines("spans"))
    }

    #[track_caller]
    fn spans(&self, count: usize) -> Vec<Value> {
        wait_for_value("the spans", count, || self.lines().len() - 1);
        self.lines().split_off(1)
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn exporting(setup: Setup, address: impl std::fmt::Display) -> Setup {
    let setup = setup.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}"));
    setup.env("OTEL_BSP_SCHEDULE_DELAY", 10)
}

fn traced(target: &str, flags: &str) -> String {
    let parent = format!("00-{TRACE}-{CALLER}-{flags}");
    format!("GET {target} HTTP/1.1|Host: a|traceparent: {parent}|tracestate: a=b||")
}

#[test]
fn without_an_exporter_context_passes_untouched() {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(ANY_DRIVER, &server, "");
    gateway.get("/").ok();
    assert_eq!(server.last().header("traceparent"), None);
    gateway.send(&traced("/", "01")).reply().ok();
    assert_eq!(server.last().values("traceparent"), [format!("00-{TRACE}-{CALLER}-01")]);
}

#[test]
fn either_protocol_delivers_a_span_between_caller_and_function() {
    for (receiver, protocol) in [("http", "http/protobuf"), ("grpc", "grpc")] {
        let collector = Collector::start(Sandbox::new(), &format!("{receiver} refuse-first"));
        let server = Server::named("ok");
        let config = proxy_config(&server, "").replace("/*:", "GET /items/{id}:");
        let gateway = exporting(Setup::new(ANY_DRIVER, &config), &collector.address)
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .env("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20s3cret")
            .env("OTEL_RESOURCE_ATTRIBUTES", "service.name=overruled, team=a%2Cb")
            .env("OTEL_SERVICE_NAME", "shop")
            .start();
        gateway.send(&traced("/items/7?q", "01")).reply().ok();

        let span = collector.spans(1).remove(0);
        assert_eq!(
            pick(&span, "name kind status trace parent service.name team"),
            json!([
                "GET /items/{id}",
                "SPAN_KIND_SERVER",
                "STATUS_CODE_UNSET",
                TRACE,
                CALLER,
                "shop",
                "a,b"
            ])
        );
        assert_eq!(
            pick(&span, "url.scheme url.path http.response.status_code faas.invoked_name"),
            json!(["http", "/items/7", 200, "f"])
        );
        assert_eq!(span["headers"]["authorization"], "Bearer s3cret");
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert!(now.abs_diff(span["start"].as_u64().unwrap() / 1_000_000_000) < 600);
        let (seen, id) = (server.last(), span["id"].as_str().unwrap());
        assert_eq!(seen.values("traceparent"), [format!("00-{TRACE}-{id}-01")]);
        assert_eq!(seen.header("tracestate"), Some("a=b"));
        gateway.wait_for_metric("fngate_traced_requests_exported_total", 1);
        stop(gateway);
    }
}

#[apply(both_drivers)]
fn only_sampled_requests_are_exported_in_batches_and_at_exit(io: Io) {
    let collector = Collector::start(Sandbox::new(), "http");
    let server = Server::named("ok");
    let gateway = exporting(Setup::new(io, &proxy_config(&server, "")), &collector.address)
        .env("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
        .env("OTEL_TRACES_SAMPLER_ARG", 0)
        .env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 3)
        .env("OTEL_BSP_SCHEDULE_DELAY", 3_600_000)
        .start();
    for request in [traced("/no", "00"), traced("/no", "invalid")] {
        gateway.send(&request).reply().ok();
        assert!(server.last().header("traceparent").unwrap().ends_with("-00"));
    }
    assert_eq!(server.last().header("tracestate"), None);
    (0..4).for_each(|_| _ = gateway.send(&traced("/yes", "01")).reply().ok());
    collector.spans(3);
    stop(gateway);
    let told: Value = (collector.spans(4).iter()).map(|it| pick(it, "url.path batch")).collect();
    assert_eq!(told, json!([["/yes", 3], ["/yes", 3], ["/yes", 3], ["/yes", 1]]));
}

#[test]
fn a_cold_start_is_a_span_and_the_credentials_stay_with_the_gateway() {
    let home = Sandbox::new();
    home.issue_certificates();
    let collector = Collector::start(home.clone(), "grpc tls");
    let file = |name| home.path(name).display().to_string();
    let gateway = exporting(Setup::new(ANY_DRIVER, &process_config("", "")), "")
        .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &collector.address)
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        .env("OTEL_EXPORTER_OTLP_CERTIFICATE", file("ca.crt"))
        .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", file("client.crt"))
        .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", file("client.key"))
        .env("OTEL_EXPORTER_OTLP_HEADERS", "key=s3cret")
        .start();
    let account = gateway.get("/").ok().text();
    assert!(account.contains("OTLP_PROTOCOL") && !account.contains("s3cret"));
    let (whole, cold) = eventually("the spans", || match &collector.lines()[..] {
        [_port, whole, cold, ..] => Ok((whole.clone(), cold.clone())),
        _ => Err(gateway.log()),
    });
    assert_eq!(pick(&whole, "parent faas.coldstart"), json!(["", true]));
    assert_eq!(
        pick(&cold, "name trace parent start"),
        json!(["cold start", whole["trace"], whole["id"], whole["start"]])
    );
    assert!(cold["start"].as_u64() < cold["end"].as_u64());
    assert!(cold["end"].as_u64() <= whole["end"].as_u64());
    stop(gateway);
}

#[test]
fn a_silent_collector_costs_spans_and_no_request() {
    let (server, silent) = (Server::named("ok"), Upstream::tcp());
    let gateway = exporting(Setup::new(ANY_DRIVER, &proxy_config(&server, "")), &silent)
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", 200)
        .env("OTEL_BSP_MAX_QUEUE_SIZE", 4)
        .start();
    (0..30).for_each(|_| _ = gateway.get("/").ok());
    gateway.wait_for_metric("fngate_traced_requests_dropped_total", 30);
    gateway.wait_for_log(&["spans are being dropped", "OTEL_EXPORTER_OTLP_TIMEOUT"]);
    stop(gateway);
}

#[test]
fn fission_bundle_takes_the_charts_variables_and_exports_unsampled_errors() {
    let collector = Collector::start(Sandbox::new(), "grpc");
    let namespace = Namespace::new();
    namespace.function("f", json!({}));
    namespace.trigger("broken", "f", json!({}));
    let pod = Upstream::tcp().serve(|mut wire, _| {
        while wire.has_more() {
            let status = wire.request().header("x-status").unwrap_or("200").to_owned();
            wire.send(&format!("HTTP/1.1 {status} Status|Content-Length: 0||"));
        }
    });
    let executor = Server::named(pod.to_string().leak());
    let router = (namespace.router(ANY_DRIVER, &executor))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.address)
        .env("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
        .env("OTEL_TRACES_SAMPLER_ARG", "0")
        .start();
    router.get("/broken").ok();
    router.send("GET /broken HTTP/1.1|Host: a|X-Status: 500||").reply();
    stop(router);
    let spans = collector.lines().into_iter();
    let told = spans.filter(|it| it["kind"] == "SPAN_KIND_SERVER");
    assert_eq!(
        (told.map(|it| pick(&it, "service.name name status fission.function.name")))
            .collect::<Value>(),
        json!([["Fission-Router", "GET /broken", "STATUS_CODE_ERROR", "f"]])
    );
}
