//! When a process is stopped, when it is not, and that nothing of it remains.

use std::net::TcpListener;
use std::time::Instant;

use crate::support::*;

#[apply(both_drivers)]
fn an_idle_process_is_stopped_and_the_next_request_starts_another(io: Io) {
    let gateway = Gateway::with_process(io, "", "idle: 500ms, upstreamIdle: 1m");
    let (mut client, start) = (gateway.connect(), Instant::now());
    let first = Process::behind(client.get("/"));
    first.wait_until_reaped();
    assert_lasted(start, ms(500));
    assert_eq!(gateway.sandbox.events("term").len(), 1);
    assert_ne!(Process::behind(client.send_post("/", b"x").reply()), first);
}

#[apply(both_drivers)]
fn use_on_any_one_worker_keeps_a_process_alive(io: Io) {
    let gateway = Gateway::with_process(io, "", "idle: 1500ms");
    let instance = Process::behind(gateway.get("/"));
    for mut client in [gateway.connect(), gateway.connect()] {
        for _ in 0..18 {
            assert_eq!(Process::behind(client.get("/")), instance);
            let_pass(ms(100));
        }
    }
}

#[apply(both_drivers)]
fn a_quiet_call_or_tunnel_is_not_idleness(io: Io) {
    let gateway = Gateway::with_process(io, "", "idle: 200ms");
    let mut call = gateway.send_get("/?until=answer");
    gateway.sandbox.wait_for_events("request", 1);
    let_pass(ms(1000));
    let mut tunnel = gateway.send(UPGRADE);
    assert_eq!(tunnel.reply().status(), 101);
    gateway.sandbox.open_gate("answer");
    let instance = Process::behind(call.reply());
    let_pass(ms(1000));
    tunnel.send("echo").expect("echo");
    assert_eq!(gateway.sandbox.events("term"), []);
    assert_eq!(gateway.sandbox.events("start").len(), 1);

    drop(tunnel);
    instance.wait_until_reaped();
}

#[apply(both_drivers)]
fn requests_that_race_the_idle_stop_all_succeed(io: Io) {
    let gateway = Gateway::with_process(io, "", "idle: 50ms");
    let mut random = fastrand::Rng::with_seed(5);
    let mut clients = [gateway.connect(), gateway.connect()];
    let mut calls = 0;
    while calls < 20 || gateway.sandbox.events("start").len() < 3 {
        clients[calls % 2].send_post("/", b"once").reply().ok();
        calls += 1;
        let_pass(ms(random.u64(40..60 + 4 * calls as u64)));
        assert!(calls < 100, "it never went idle");
    }
    assert_eq!(gateway.sandbox.events("request").len(), calls);
}

#[apply(both_drivers)]
fn instances_that_a_lighter_load_does_not_need_are_stopped(io: Io) {
    let gateway = Gateway::with_process(io, "", "concurrency: 1, max: 3, idle: 1s");
    let burst: Vec<_> = (0..3).map(|_| gateway.send_get("/?until=answer")).collect();
    gateway.sandbox.wait_for_events("request", 3);
    gateway.sandbox.open_gate("answer");
    burst.into_iter().for_each(|mut client| _ = client.reply().ok());

    let mut client = gateway.connect();
    wait_for_value("the gateway and its children", 2, || {
        client.get("/").ok();
        gateway.sandbox.processes().len()
    });
}

#[apply(both_drivers)]
fn probes_neither_wake_a_function_nor_keep_it_awake(io: Io) {
    let config = process_config("", "idle: 1500ms") + "  /health: {to: f, probe: true}\n";
    let gateway = Gateway::serve(io, &config);
    (0..5).for_each(|_| _ = gateway.get("/health").ok());
    assert_eq!(gateway.sandbox.processes(), [gateway.process]);

    let instance = Process::behind(gateway.get("/"));
    assert_eq!(Process::behind(gateway.get("/health")), instance);
    wait_until("the process stop under probes", || {
        gateway.get("/health").ok();
        !instance.is_running()
    });
    gateway.get("/health").ok();
    assert_eq!(gateway.sandbox.events("start").len(), 1);
}

/// A shell and the server under it, both of which ignore SIGTERM.
struct Stubborn {
    shell: Process,
    server: Process,
    port: String,
}

impl Stubborn {
    fn config(idle: &str) -> String {
        format!(
            "
            functions:
              f:
                run: trap '' TERM; $FUNCTION ignore-term; sleep 60
                idle: {idle}
                stopGrace: 1s
            routes:
              /*: f
            "
        )
    }

    fn wake(gateway: &Gateway) -> Self {
        let reply = gateway.get("/");
        let port = reply.json()["env"]["PORT"].as_str().unwrap().to_owned();
        let server = Process::behind(reply);
        Self { shell: server.parent(), server, port }
    }

    fn expect_gone(self, gateway: &Gateway, since: Instant) {
        self.server.wait_until_dead();
        assert_lasted(since, ms(1000));
        self.shell.wait_until_reaped();
        assert_eq!(gateway.sandbox.events("term").len(), 1, "the whole group is asked first");
        eventually("the port free", || TcpListener::bind(format!("127.0.0.1:{}", self.port)));
    }
}

#[apply(both_drivers)]
fn an_idle_group_that_ignores_sigterm_is_killed_after_the_grace(io: Io) {
    let gateway = Gateway::serve(io, &Stubborn::config("1s"));
    let since = Instant::now() + ms(1000);
    Stubborn::wake(&gateway).expect_gone(&gateway, since);
}

#[apply(both_drivers)]
fn an_interrupt_kills_a_group_that_ignores_sigterm(io: Io) {
    let mut gateway = Gateway::serve(io, &Stubborn::config("1m"));
    let (stubborn, since) = (Stubborn::wake(&gateway), Instant::now());
    gateway.process.signal(Signal::INT);
    stubborn.expect_gone(&gateway, since);
    gateway.expect_clean_exit();
}

#[apply(both_drivers)]
fn the_rest_of_a_group_is_ended_when_its_leader_dies(io: Io) {
    let gateway = Gateway::serve(io, &Stubborn::config("1m"));
    let stubborn = Stubborn::wake(&gateway);
    stubborn.shell.signal(Signal::KILL);
    stubborn.server.wait_until_dead();
}
