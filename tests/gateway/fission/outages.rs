//! An API server that is away, silent, forgetful or large.

use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use super::*;

/// Passes connections on to the real API server.
struct Relay {
    server: Server,
    is_down: Arc<AtomicBool>,
    /// Both sockets of each connection: the router's, then the API server's.
    links: Arc<Mutex<Vec<(Wire, TcpStream)>>>,
}

impl Relay {
    fn start() -> Self {
        let (is_down, links) = (Arc::<AtomicBool>::default(), Arc::<Mutex<Vec<_>>>::default());
        let (refuses, known) = (is_down.clone(), links.clone());
        let server = Upstream::tcp().serve(move |near, _| {
            let far = TcpStream::connect(CLUSTER.address()).unwrap();
            let mut known = known.lock().unwrap();
            if refuses.load(Ordering::SeqCst) {
                return;
            }
            known.push((near.writer(), far.try_clone().unwrap()));
            drop(known);
            near.socket().set_read_timeout(None).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| std::io::copy(&mut near.socket(), &mut &far));
                _ = std::io::copy(&mut &far, &mut near.socket());
            });
        });
        Self { server, is_down, links }
    }

    /// The router's connections stay open, and bring nothing any more.
    fn fall_silent(&self) {
        for (_, far) in self.links.lock().unwrap().iter() {
            _ = far.shutdown(Shutdown::Both);
        }
    }

    fn go_down(&self) {
        self.is_down.store(true, Ordering::SeqCst);
        self.fall_silent();
        for (near, _) in self.links.lock().unwrap().drain(..) {
            _ = near.socket().shutdown(Shutdown::Both);
        }
    }
}

#[test]
fn traffic_goes_on_while_the_api_server_is_away() {
    let (scene, relay) = (Scene::new(), Relay::start());
    scene.trigger("old", "f", json!({}));
    let router = scene.router_through(ANY_DRIVER, &scene.executor, &relay.server).start();
    relay.go_down();
    scene.delete("HTTPTrigger", "old");
    scene.trigger("new", "f", json!({}));
    router.wait_for_log(&["cannot watch httptriggers"]);
    assert_eq!(scene.reached(&router, "/old"), "f");
    router.get("/readyz").ok();

    relay.is_down.store(false, Ordering::SeqCst);
    wait_for_reason(&scene, "new", "RouteAdmitted");
    assert_eq!(["/old", "/new"].map(|it| scene.reached(&router, it)), ["404", "f"]);
}

/// Case C21. Unused connections in the client's pool fall silent too.
#[test]
fn a_silent_watch_is_replaced_within_its_bound() {
    let (scene, relay) = (Scene::new(), Relay::start());
    let router = scene.router_through(ANY_DRIVER, &scene.executor, &relay.server).start();
    relay.fall_silent();
    scene.trigger("t", "f", json!({}));
    let_pass(Duration::from_secs(10));
    wait_until("the silence in the metric", || {
        router.metric("fngate_cluster_silence_seconds") > 20
    });
    scene.wait_to_reach(&router, "/t", "f");
}

/// Stands in for an API server where the real one cannot be steered: it keeps minutes of history,
/// and takes minutes to store 24,000 objects. Functions are listed as given. Each list and watch of
/// triggers waits for the test.
struct Script {
    server: Server,
    calls: mpsc::Receiver<(Wire, Message)>,
}

impl Script {
    fn start(functions: Vec<Value>) -> Self {
        let (pass_on, calls) = mpsc::channel();
        let server = Upstream::tcp().serve(move |mut wire, _| {
            let request = wire.request();
            match request.target().split('?').next().unwrap().rsplit('/').next() {
                Some("httptriggers") => _ = pass_on.send((wire, request)),
                Some("functions") if request.target().contains("watch=true") => {
                    wire.send(CHUNKED_HEAD).socket().set_read_timeout(None).unwrap();
                    wire.has_more();
                }
                Some("functions") => send_page(wire, &functions, ""),
                _ => answer(wire, "404 No", ""),
            }
        });
        Self { server, calls }
    }

    fn router(&self, io: Io, executor: &Server) -> Setup {
        let cluster = json!({"server": format!("http://{}", self.server)});
        router_setup(io, executor, cluster, json!({})).env("ROUTER_ENDPOINTSLICE_CACHE_MODE", "off")
    }

    /// A ready router that has listed the trigger `a`, with its pod and its executor.
    fn serve_one_trigger(&self) -> (Gateway, [Server; 2]) {
        let pod = Server::named("ok");
        let executor = executor_of(&pod);
        let launched = self.router(ANY_DRIVER, &executor).spawn();
        send_page(self.expect("limit="), &[trigger("a", "f")], "");
        (Gateway::once_ready(launched), [pod, executor])
    }

    /// A leading `!` asks for a call that lacks the text.
    #[track_caller]
    fn expect(&self, query: &str) -> Wire {
        let (wire, request) = self.calls.recv_timeout(PATIENCE).expect("a call");
        let text = query.trim_start_matches('!');
        assert_eq!(request.target().contains(text), text == query, "{}", request.line);
        wire
    }
}

fn answer(mut wire: Wire, status_and_headers: &str, body: &str) {
    let length = body.len();
    wire.send(&format!(
        "HTTP/1.1 {status_and_headers}|Connection: close|Content-Length: {length}||"
    ))
    .send_bytes(body.as_bytes());
}

fn send_page(wire: Wire, items: &[Value], next: &str) {
    let page = json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": items});
    answer(wire, "200 OK", &page.to_string());
}

fn send_event(watch: &mut Wire, kind: &str, object: Value) {
    watch.send_chunk(format!("{}\n", json!({"type": kind, "object": object})).as_bytes());
}

fn object(name: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name, "namespace": "default", "uid": name}, "spec": spec})
}

fn trigger(name: &str, function: &str) -> Value {
    let reference = json!({"type": "name", "name": function});
    object(
        name,
        json!({"relativeurl": format!("/{name}"), "method": "GET", "functionref": reference}),
    )
}

/// Case C20.
#[test]
fn lost_history_leads_to_a_new_list_and_fails_no_request() {
    let (api, pod) = (Script::start(vec![object("f", json!({}))]), Server::named("ok"));
    let executor = executor_of(&pod);
    let launched = api.router(ANY_DRIVER, &executor).spawn();
    send_page(api.expect("limit="), &[trigger("a", "f"), trigger("b", "f")], "");
    let router = Gateway::once_ready(launched);
    let statuses = || ["/a", "/b", "/c"].map(|path| router.get(path).status());

    let mut watch = api.expect("watch=true");
    send_event(watch.send(CHUNKED_HEAD), "ERROR", json!({"code": 410, "message": "too old"}));
    send_page(api.expect("limit="), &[trigger("c", "f")], "second");
    let last_page = api.expect("continue=second");
    wait_for_value("the routes meanwhile", [200, 200, 200], statuses);
    send_page(last_page, &[trigger("b", "f")], "");
    wait_for_value("the routes", [404, 200, 200], || {
        let found = statuses();
        assert_eq!(found[1], 200);
        found
    });
}

#[test]
fn a_watch_resumes_at_its_last_bookmark_after_the_pause_that_was_asked_for() {
    let api = Script::start(vec![object("f", json!({}))]);
    let (_router, _servers) = api.serve_one_trigger();
    let mut watch = api.expect("allowWatchBookmarks=true");
    send_event(watch.send(CHUNKED_HEAD), "BOOKMARK", json!({"metadata": {"resourceVersion": "7"}}));
    watch.send_chunk(br#"{"type":"ADDED","obj"#).send("0||");

    // The API server's flow control says it only in the header, and a proxy's JSON has no `code`.
    for (head, body) in [
        ("429 No|Retry-After: 1", "Too many requests, please try again later."),
        ("503 No", r#"{"message": "wait", "details": {"retryAfterSeconds": 1}}"#),
    ] {
        let (watch, refused) = (api.expect("resourceVersion=7"), Instant::now());
        answer(watch, head, body);
        let mut again = api.expect("resourceVersion=7");
        assert!(refused.elapsed() >= Duration::from_secs(1), "{head}");
        send_event(again.send(CHUNKED_HEAD), "BOOKMARK", json!({}));
        again.send("0||");
    }
}

#[test]
fn a_list_that_fails_removes_nothing_and_one_that_expires_is_made_in_one_piece() {
    let api = Script::start(vec![object("f", json!({}))]);
    let (router, _servers) = api.serve_one_trigger();
    let mut watch = api.expect("watch=true");
    send_event(watch.send(CHUNKED_HEAD), "ERROR", json!({"code": 500, "message": "undecodable"}));
    answer(api.expect("limit="), "200 OK", r#"{"kind": "Status", "metadata": {}}"#);
    send_page(api.expect("limit="), &[], "second");
    answer(api.expect("continue=second"), "410 Gone", r#"{"code": 410, "reason": "Expired"}"#);
    let whole = api.expect("!limit=");
    router.get("/a").ok();
    send_page(whole, &[trigger("b", "f")], "");
    wait_for_value("the routes", [404, 200], || ["/a", "/b"].map(|it| router.get(it).status()));
}

#[test]
fn no_proxy_exempts_the_api_server_from_a_proxy() {
    let (scene, proxy) = (Scene::new(), Server::named("not the API server"));
    let setup = scene.router(ANY_DRIVER).env("HTTPS_PROXY", format!("http://{proxy}"));
    setup.env("NO_PROXY", "127.0.0.1").start().get("/readyz").ok();
    assert!(proxy.seen().is_empty());
}

/// Case C23.
#[apply(both_drivers)]
fn twelve_thousand_routes_serve_once_ready_and_while_they_change(io: Io) {
    let names: Vec<_> = (0..12_000).map(|number| format!("n{number}")).collect();
    let api = Script::start(names.iter().map(|name| object(name, json!({}))).collect());
    let triggers: Vec<_> = names.iter().map(|name| trigger(name, name)).collect();
    let pod = Server::named("ok");
    let executor = executor_of(&pod);
    let launched =
        api.router(io, &executor).env("KUBE_CLIENT_QPS", 1).env("KUBE_CLIENT_BURST", 1).spawn();

    send_page(api.expect("limit="), &triggers[1..], "second");
    let last_page = api.expect("continue=second");
    let listening: Value = serde_json::from_str(&launched.wait_for_log(&["listening"])).unwrap();
    let connect = |field: &str| Wire::connect(listening[field].as_str().unwrap().parse().unwrap());
    assert_eq!(connect("listen").get("/readyz").text(), "router mux not yet built\n");
    connect("listen").get("/router-healthz").ok();
    let admin = connect("admin").send("GET /readyz HTTP/1.1|Host: localhost||").reply();
    assert_eq!(admin.status(), 503);
    send_page(last_page, &triggers[..1], "");

    let router = Gateway::once_ready(launched);
    assert_eq!(router.metric("fission_router_routes listener=public"), 12_000);
    let (mut client, mut watch) = (router.connect(), api.expect("watch=true"));
    watch.send(CHUNKED_HEAD);
    for name in names.iter().step_by(40) {
        send_event(&mut watch, "MODIFIED", trigger(name, "n1"));
        client.get(&format!("/{name}")).ok();
    }
    wait_until("the last change", || {
        client.get("/n11960").ok();
        pod.last().header("x-fission-function-name") == Some("n1")
    });
}
