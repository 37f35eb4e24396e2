//! `examples/deploy`: uvicorn and Node behind HAProxy, which tries nothing twice.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::thread;

use serde_json::json;
use socket2::{Domain, Socket, Type};

use super::*;

const DEPLOYS: usize = 20;
const CLIENTS: usize = 8;
/// Not the balancer's address, so an app learns it only if the balancer is believed.
const CLIENT: &str = "127.0.0.7";

struct App {
    name: &'static str,
    prefix: &'static str,
    source: &'static str,
    /// A line that breaks the source.
    fault: &'static str,
}

#[test]
fn fastapi_is_deployed_twenty_times_under_load() {
    let app = App {
        name: "api",
        prefix: "/api",
        source: "main.py",
        fault: "raise SystemExit(\"no data\" + \"base\")",
    };
    deploy_under_load(URING, &app);
}

#[test]
fn node_is_deployed_twenty_times_under_load() {
    let app = App {
        name: "web",
        prefix: "",
        source: "server.js",
        fault: "throw new Error(\"no data\" + \"base\");",
    };
    deploy_under_load(EPOLL, &app);
}

fn deploy_under_load(io: Io, app: &App) {
    let site = Sandbox::copy_of("examples/deploy");
    let gateway = site.with_tools(io).start();
    let (_reservation, port) = reserve_port();
    let front = SocketAddr::from(([127, 0, 0, 1], port));
    site.edit("haproxy.cfg", "127.0.0.1:8080", front);
    site.edit("haproxy.cfg", "127.0.0.1:8888", gateway.address);
    let _balancer = Background::start(&mut site.shell("exec haproxy -db -f haproxy.cfg"));
    eventually("the balancer", || TcpStream::connect(front));

    let seen = Mutex::new(BTreeSet::new());
    thread::scope(|scope| {
        let deploys = scope.spawn(|| deploy_all(&gateway, app, &seen));
        let mut clients = [(); CLIENTS].map(|()| connect(front));
        let (orders, health) = (["/orders", "/health"].map(|it| app.prefix.to_owned() + it)).into();
        // Each order is sent in two halves, so nearly every deploy finds some under way.
        let order = |client: usize| json_post(&orders, &json!({"item": format!("item {client}")}));
        let send_half = |wire: &mut Wire, client, half: usize| {
            let order = order(client);
            let halves: [&str; 2] = order.split_at(order.len() - 5).into();
            wire.send(halves[half]);
        };
        for (client, wire) in clients.iter_mut().enumerate() {
            send_half(wire, client, 0);
        }
        while !deploys.is_finished() {
            for (client, wire) in clients.iter_mut().enumerate() {
                send_half(wire, client, 1);
                let receipt = wire.reply().ok().json();
                assert_eq!(receipt["item"], format!("item {client}"));
                assert_eq!(receipt["client"], CLIENT);
                let release = receipt["release"].as_str().unwrap().to_owned();
                seen.lock().unwrap().insert(release);
                wire.get(&health).ok();
                send_half(wire, client, 0);
            }
        }
        for (client, wire) in clients.iter_mut().enumerate() {
            send_half(wire, client, 1);
            wire.reply().ok();
        }
    });
    assert_eq!(gateway.metric("fngate_failures_total"), 0);
    gateway.wait_for_metric(&format!("fngate_instances function={}", app.name), 1);
    println!("{} requests", gateway.metric("fngate_requests_total"));
}

fn connect(front: SocketAddr) -> Wire {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    let from = SocketAddr::new(CLIENT.parse().unwrap(), 0);
    socket.bind(&from.into()).unwrap();
    socket.connect(&front.into()).unwrap();
    Wire::new(socket)
}

/// Deploys each release once the last has taken an order, and then a broken one.
fn deploy_all(gateway: &Gateway, app: &App, seen: &Mutex<BTreeSet<String>>) {
    let (name, site) = (app.name, &gateway.sandbox);
    let deploy = |release: &str, change: &str| {
        let script = format!("cp -r {name} {release} && {change} && ./deploy {name} {release}");
        let mut command = site.shell(&script);
        command.env("FNGATE_ADMIN", gateway.admin_address.to_string());
        command
    };
    let wait_for_order = |release: &str| {
        wait_until(&format!("an order taken by {release}"), || {
            seen.lock().unwrap().contains(release)
        });
    };
    let serving = || gateway.get(&format!("{}/health", app.prefix)).ok().json()["release"].clone();

    wait_for_order(name);
    for release in (1..=DEPLOYS).map(|number| format!("{name}-{number}")) {
        succeed(deploy(&release, "true"));
        assert_eq!(serving(), release);
        wait_for_order(&release);
    }

    let settings = site.read_lines(&format!("site/{name}.env"));
    let breakage = format!("echo '{}' >> broken/{}", app.fault, app.source);
    let output = deploy("broken", &breakage).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{printed}");
    assert!(printed.contains("no database"), "{printed}");
    assert_eq!(serving(), format!("{name}-{DEPLOYS}"));
    assert_eq!(site.read_lines(&format!("site/{name}.env")), settings);
}
