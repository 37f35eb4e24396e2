//! Slots and the queue: who waits, in what order, and who is turned away.

use std::collections::HashSet;
use std::thread;
use std::time::Instant;

use crate::support::*;

const QUEUED: &str = "fngate_requests_queued function=f";

#[track_caller]
fn assert_turned_away(gateway: &Gateway) {
    let reply = gateway.get("/one-too-many");
    reply.assert_failure(429, "gateway", "queue_full");
    assert!(reply.header("retry-after").unwrap().parse::<u32>().is_ok());
}

#[apply(both_drivers)]
fn a_burst_starts_exactly_the_instances_that_it_needs(io: Io) {
    let config = process_config("listen-after=listen", "concurrency: 50, max: 10");
    let gateway = Setup::new(io, &config).flag("--workers", 4).start();
    let clients: Vec<_> = (0..100).map(|_| gateway.send_get("/?until=answer")).collect();
    gateway.wait_for_metric("fngate_requests_in_flight", 100);
    gateway.sandbox.open_gate("listen");
    gateway.sandbox.wait_for_events("request", 100);
    gateway.sandbox.open_gate("answer");
    for mut client in clients {
        assert!(client.reply().ok().json()["atOnce"].as_u64().unwrap() <= 50);
    }
    assert_eq!(gateway.sandbox.events("start").len(), 2);
}

#[apply(both_drivers)]
fn a_function_without_a_limit_starts_once_for_any_burst(io: Io) {
    let gateway = Gateway::with_process(io, "", "");
    let clients: Vec<_> = (0..50).map(|_| gateway.send_get("/?until=answer")).collect();
    gateway.sandbox.wait_for_events("request", 50);
    gateway.sandbox.open_gate("answer");
    clients.into_iter().for_each(|mut client| _ = client.reply().ok());
    assert_eq!(gateway.sandbox.events("start").len(), 1);
}

#[apply(both_drivers)]
fn the_queue_is_first_come_first_served_and_bounded(io: Io) {
    let gateway = Gateway::with_process(io, "", "concurrency: 1, queue: 3");
    let mut clients = vec![gateway.send_get("/0?until=answer")];
    gateway.sandbox.wait_for_events("request", 1);
    for place in 1..=3 {
        clients.push(gateway.send_get(&format!("/{place}")));
        gateway.wait_for_metric(QUEUED, place);
    }
    assert_turned_away(&gateway);
    assert_turned_away(&gateway);

    gateway.sandbox.open_gate("answer");
    clients.iter_mut().for_each(|client| _ = client.reply().ok());
    let served: Vec<_> = gateway.sandbox.events("request").into_iter().map(|e| e.1).collect();
    assert_eq!(served, ["request /0?until=answer", "request /1", "request /2", "request /3"]);
}

#[apply(both_drivers)]
fn with_no_queue_a_cold_start_is_still_awaited_but_nothing_else(io: Io) {
    let gateway = Gateway::with_process(io, "", "concurrency: 1, queue: 0");
    let mut first = gateway.send_get("/?until=answer");
    gateway.sandbox.wait_for_events("request", 1);
    (0..5).for_each(|_| assert_turned_away(&gateway));
    gateway.sandbox.open_gate("answer");
    first.reply().ok();
}

#[apply(both_drivers)]
fn a_free_slot_is_found_from_any_worker(io: Io) {
    let gateway = Gateway::with_process(io, "", "concurrency: 1, min: 2, max: 2");
    let mut long = gateway.send_get("/?until=answer");
    let busy = gateway.sandbox.wait_for_events("request", 1)[0];
    let others: HashSet<_> = (0..50).map(|_| Process::behind(gateway.get("/")).0).collect();
    assert!(others.len() == 1 && !others.contains(&busy.0), "{others:?} beside {busy:?}");
    gateway.sandbox.open_gate("answer");
    long.reply().ok();
}

#[apply(both_drivers)]
fn limits_are_exact_while_workers_contend(io: Io) {
    let config = process_config("", "concurrency: 2, max: 3");
    let gateway = Setup::new(io, &config).flag("--workers", 4).start();
    let call_often = || {
        let mut client = gateway.connect();
        let at_once = |_| client.get("/?sleep=5").ok().json()["atOnce"].as_u64().unwrap();
        (0..40).map(at_once).max().unwrap()
    };
    let most_at_once = thread::scope(|scope| {
        let callers: Vec<_> = (0..12).map(|_| scope.spawn(call_often)).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).max()
    });
    assert_eq!(most_at_once, Some(2));
    gateway.sandbox.wait_for_events("start", 3);
    assert_eq!(gateway.sandbox.events("start").len(), 3);
}

#[apply(both_drivers)]
fn a_wait_for_a_slot_ends_at_the_timeout(io: Io) {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(io, &upstream, "concurrency: 1, timeout: 1s");
    let _holds_the_slot = gateway.tunnel(&upstream);
    let start = Instant::now();
    gateway.get("/").assert_failure(504, "gateway", "queue_timeout");
    assert_lasted(start, ms(1000));
}

#[apply(both_drivers)]
fn clients_that_give_up_during_a_start_leave_no_slot_taken(io: Io) {
    let gateway = Gateway::with_process(io, "listen-after=listen", "concurrency: 1, max: 2");
    let impatient: Vec<_> = (0..200).map(|_| gateway.send_get("/gone")).collect();
    gateway.wait_for_metric("fngate_requests_in_flight", 200);
    drop(impatient);
    gateway.wait_for_metric("fngate_requests_in_flight", 0);

    gateway.sandbox.open_gate("listen");
    let patient = [gateway.send_get("/?until=answer"), gateway.send_get("/?until=answer")];
    gateway.sandbox.wait_for_events("request /?", 2);
    gateway.sandbox.open_gate("answer");
    patient.into_iter().for_each(|mut client| _ = client.reply().ok());
    assert_eq!(gateway.sandbox.events("request /gone"), []);
}

#[apply(both_drivers)]
fn lasting_overload_costs_bounded_memory_and_spares_other_functions(io: Io) {
    let (slow, other) = (Upstream::tcp(), Server::named("other"));
    let gateway = Gateway::serve(
        io,
        &format!(
            "
            functions:
              f: {{upstream: '{slow}', concurrency: 2, queue: 50}}
              other: {{upstream: '{other}'}}
            routes:
              /*: f
              /other: other
            "
        ),
    );
    let held = [gateway.tunnel(&slow), gateway.tunnel(&slow)];
    let wave = || {
        let mut clients: Vec<_> = (0..100).map(|_| gateway.connect()).collect();
        clients.iter_mut().for_each(|client| _ = client.send_post("/gone", &[b'x'; 1000]));
        wait_for_value("refusals", 50, || clients.iter().filter(|c| !c.is_quiet()).count());
        gateway.get("/other").ok();
        drop(clients);
        gateway.wait_for_metric(QUEUED, 0);
        gateway.process.memory_bytes()
    };
    let memory: Vec<_> = std::iter::repeat_with(wave).take(20).collect();
    assert!(memory[19] < memory[4] + 5_000_000, "{memory:?}");

    drop(held);
    let mut client = gateway.send_get("/present");
    let (mut function, request) = slow.receive();
    assert_eq!(request.target(), "/present");
    function.send(OK);
    client.reply().ok();
}
