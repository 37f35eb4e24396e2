//! `examples/home-server`. No container engine runs here: `docker.py` stands in for one.

use std::os::unix::net::UnixStream;

use socket2::Socket;

use super::*;

struct Home {
    site: Sandbox,
    daemon: Background,
    /// Apart from the site, as containers are none of the gateway's processes.
    engine: Sandbox,
    _ports: [Socket; 2],
}

impl Home {
    fn new() -> Self {
        let (site, engine) = (Sandbox::copy_of("examples/home-server"), Sandbox::new());
        let home = engine.path("site").display().to_string();
        let docker = format!("exec '{}' -IS '{JOBS}/docker.py' '{home}'", *PYTHON);
        site.install("docker", &format!("{docker} \"$@\""));
        let daemon = Background::start(&mut engine.shell(&format!("{docker} daemon")));
        eventually("the daemon", || UnixStream::connect(engine.path("site/docker.sock")));
        // Both are marked first, since a free port may have the other's digits in it.
        site.edit("fngate.yaml", "808", "PORT");
        let ports = ["PORT1", "PORT2"].map(|mark| {
            let (reservation, port) = reserve_port();
            site.edit("fngate.yaml", mark, port);
            reservation
        });
        Self { site, daemon, engine, _ports: ports }
    }

    fn containers(&self) -> Vec<Process> {
        let mut processes = self.engine.processes();
        processes.retain(|process| process.0 != self.daemon.0.id());
        processes
    }

    /// Kills each `docker run`, which leaves its container running.
    fn kill_clients(&self, gateway: Option<Process>) {
        let clients = self.site.processes().into_iter();
        for client in clients.filter(|&process| Some(process) != gateway) {
            client.signal(Signal::KILL);
            client.wait_until_dead();
        }
    }
}

fn visit(gateway: &Gateway, app: &str, path: &str) -> Message {
    let request = format!("GET {path} HTTP/1.1|Host: {app}.localhost:8888||");
    gateway.send(&request).reply().ok()
}

#[test]
fn apps_wake_by_host_name_and_sleep_despite_probes() {
    let home = Home::new();
    home.site.edit("fngate.yaml", "idle: 15m", "idle: 500ms");
    let gateway = home.site.with_tools(URING).start();
    for (app, image, probe) in
        [("git", "gitea/gitea", "/api/healthz"), ("vault", "vaultwarden/server", "/alive")]
    {
        let starts = format!("fngate_instance_starts_total function={app}");
        visit(&gateway, app, probe);
        assert_eq!(gateway.metric(&starts), 0);
        for _ in 0..2 {
            assert_eq!(visit(&gateway, app, "/").json()["image"], image);
            wait_for_value("the containers", Vec::new(), || {
                visit(&gateway, app, probe);
                home.containers()
            });
        }
        assert_eq!(gateway.metric(&starts), 2);
    }
}

#[test]
fn forgetting_port_names_the_key() {
    let home = Home::new();
    home.site.edit("fngate.yaml", "    port:", "    x-port:");
    home.site.edit("fngate.yaml", "startTimeout: 10m", "startTimeout: 1s");
    let gateway = home.site.with_tools(URING).start();
    let mut call = gateway.send("GET / HTTP/1.1|Host: git.localhost||");
    assert_eq!(call.reply().json()["reason"], "start_timeout");
    gateway.wait_for_log(&["nothing listens", "set `port`"]);
}

#[test]
fn no_container_survives_a_stop_whatever_has_crashed() {
    let home = Home::new();
    let start = || home.site.with_tools(EPOLL).start();
    let container = |gateway: &Gateway| Process::behind(visit(gateway, "git", "/"));

    // The client crashes.
    let gateway = start();
    let first = container(&gateway);
    home.kill_clients(Some(gateway.process));
    first.wait_until_dead();

    // The gateway and the client crash.
    let second = container(&gateway);
    gateway.crash();
    home.kill_clients(None);
    assert_eq!(home.containers(), [second]);
    let gateway = start();
    second.wait_until_dead();

    // The gateway crashes, and the next is told to stop.
    let third = container(&gateway);
    gateway.crash();
    let mut gateway = start();
    assert_eq!(container(&gateway), third);
    visit(&gateway, "vault", "/");
    assert_eq!(home.containers().len(), 2);
    gateway.process.signal(Signal::TERM);
    gateway.expect_clean_exit();
    assert_eq!(home.containers(), []);
}
