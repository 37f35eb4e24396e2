//! Short names and slow DNS, with the system's resolver and a mock name server.
//!
//! The resolver reads a fixed file and calls a fixed port, so the test runs itself again in network
//! and mount namespaces of its own.

use std::net::UdpSocket;
use std::process::Command;
use std::sync::mpsc;

use super::*;

const INSIDE: &str = "FNGATE_TEST_HAS_OWN_NETWORK";
const RESOLVER: &str =
    "nameserver 127.0.0.1\nsearch svc.cluster.local\noptions ndots:5 timeout:30\n";

/// Passes on each query for an IPv4 address, with its name, and answers it when that is dropped.
fn name_server() -> mpsc::Receiver<Query> {
    let (socket, (pass_on, queries)) = (UdpSocket::bind("127.0.0.1:53").unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        let mut packet = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut packet) {
            let query = Query {
                packet: packet[..length].to_vec(),
                client,
                socket: socket.try_clone().unwrap(),
            };
            if query.wants_ipv4() {
                _ = pass_on.send(query);
            }
        }
    });
    queries
}

struct Query {
    packet: Vec<u8>,
    client: SocketAddr,
    socket: UdpSocket,
}

impl Query {
    fn name(&self) -> String {
        let (mut labels, mut rest) = (Vec::new(), &self.packet[12..]);
        while let [length @ 1..=63, after @ ..] = rest {
            let label;
            (label, rest) = after.split_at(usize::from(*length));
            labels.push(str::from_utf8(label).unwrap());
        }
        labels.join(".")
    }

    fn wants_ipv4(&self) -> bool {
        self.packet.ends_with(&[0, 1, 0, 1])
    }
}

impl Drop for Query {
    /// Full names are at 127.0.0.1, and others nowhere.
    fn drop(&mut self) {
        let is_known = self.wants_ipv4() && self.name().ends_with(".svc.cluster.local");
        self.packet[2..4].copy_from_slice(&[0x81, 0x80]);
        if is_known {
            self.packet[7] = 1;
            self.packet.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 30, 0, 4, 127, 0, 0, 1]);
        }
        _ = self.socket.send_to(&self.packet, self.client);
    }
}

fn run_again_in_own_network() {
    let sandbox = Sandbox::new();
    sandbox.write("resolv.conf", RESOLVER);
    let script = r#"ip link set lo up && mount --bind resolv.conf /etc/resolv.conf && exec "$@""#;
    let output = Command::new("unshare")
        .args(["--map-root-user", "--net", "--mount", "sh", "-c", script, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .current_dir(sandbox.path(""))
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(said.contains("ok. 1 passed"), "{said}");
}

#[apply(both_drivers)]
fn cold_starts_share_one_slow_look_up_while_warm_traffic_goes_on(io: Io) {
    if std::env::var_os(INSIDE).is_none() {
        return run_again_in_own_network();
    }
    let (queries, executor, pod) = (name_server(), MockExecutor::start(), Server::named("ok"));
    let setup = Setup::new(
        io,
        &format!("functions:\n  warm: {{upstream: '{pod}'}}\nroutes:\n  /warm: warm\n"),
    );
    let specs = "\
kind: Function
metadata: {name: cold}
spec: {InvokeStrategy: {ExecutionStrategy: {ExecutorType: poolmgr}}}
---
kind: HTTPTrigger
metadata: {name: cold}
spec: {relativeurl: /cold, methods: [GET], functionref: {type: name, name: cold}}
";
    setup.sandbox.write("site/cold.yaml", specs);
    let url = executor.url().replace("127.0.0.1", "executor.fission");
    let mut gateway = setup.flag("--executor", url).start();

    let clients = Vec::from_iter((0..100).map(|_| gateway.send_get("/cold")));
    let hold_while_warm_traffic_goes_on = |name: &str| {
        let query = queries.recv_timeout(PATIENCE).unwrap();
        assert_eq!(query.name(), format!("{name}.svc.cluster.local"));
        (0..20).for_each(|_| drop(gateway.get("/warm").ok()));
    };
    hold_while_warm_traffic_goes_on("executor.fission");
    let service = pod.to_string().replace("127.0.0.1", "cold.default");
    clients.iter().for_each(|_| executor.expect(GET_SERVICE).grant(&service));
    hold_while_warm_traffic_goes_on("cold.default");
    clients.into_iter().for_each(|mut it| drop(it.reply().ok()));
    executor.wait_for(100, UNTAP);
    assert_eq!(queries.try_iter().count(), 0);
    // Its connections to the executor stay pooled by right, so skip the count of descriptors.
    gateway.process.signal(Signal::TERM);
    gateway.expect_clean_exit();
}
