//! Slots that the executor grants, and the untaps that give them back.

use super::*;

/// The prefix is cut once, however many attempts are made.
#[apply(both_drivers)]
fn a_dead_address_is_replaced_and_both_are_untapped(io: Io) {
    let scene = Scene::start(io, pool(1), &[]);
    let (dead, live) = (Upstream::refusing(), Server::named("ok"));
    let mut client = scene.connect();
    client.send_post("/f/f/x?q=1", b"abc");
    scene.executor.expect(GET_SERVICE).grant(&dead);
    scene.executor.expect(GET_SERVICE).grant(&live);
    client.reply().ok();
    let [request] = &live.seen()[..] else {
        panic!("not exactly one request");
    };
    assert_eq!((request.target(), &*request.text()), ("/f/x?q=1", "abc"));
    assert_eq!(scene.untapped(2), [dead.to_string(), live.to_string()]);
}

#[apply(both_drivers)]
fn the_untap_follows_the_last_byte_and_names_the_object_that_was_sent(io: Io) {
    let (scene, pod) = (Scene::start(io, pool(1), &[]), Upstream::tcp());
    let mut client = scene.send("GET /f HTTP/1.1|Host: a|X-Fission-Request-ID: mine||");
    let lookup = scene.executor.expect(GET_SERVICE);
    assert_eq!(lookup.request.header("x-fission-request-id"), Some("mine"));
    let sent = lookup.request.json();
    assert_eq!(sent["spec"]["unmodelled"], "kept");
    lookup.grant(&pod);
    let (mut function, _) = pod.receive();
    function.send(CHUNKED_HEAD).send_chunk(b"a");
    client.head();

    let edit = json!({"spec": {"unmodelled": "changed"}});
    scene.namespace.patch("Function", "f", edit);
    wait_until("the new object reach the executor", || {
        let mut other = scene.send_get("/f");
        let lookup = scene.executor.expect(GET_SERVICE);
        let is_new = lookup.request.json()["spec"]["unmodelled"] == "changed";
        lookup.reply("404 Not Found", "");
        other.reply().assert_failure(500, "executor", "specialization_failed");
        is_new
    });
    assert!(scene.executor.calls(UNTAP).is_empty());
    function.send("0||");
    let untaps = scene.executor.wait_for(1, UNTAP);
    assert_eq!(untaps[0]["FnMetadata"], sent["metadata"]);
}

#[apply(both_drivers)]
fn clients_that_give_up_during_a_cold_start_leak_no_slot(io: Io) {
    const CLIENTS: usize = 200;
    let (scene, pod) = (Scene::start(io, pool(1), &[]), Server::named("ok"));
    for round in 1..=2 {
        let leave = |_| {
            let _client = scene.send_get("/f");
            scene.executor.expect(GET_SERVICE)
        };
        let mut lookups = Vec::from_iter((0..CLIENTS).map(leave));
        scene.wait_for_metric("fission_function_calls_total code=499", (round * CLIENTS) as u64);
        lookups.drain(..2).for_each(|lookup| lookup.grant(&pod));
        lookups.into_iter().for_each(|it| it.reply("429 Too Many Requests", "at the cap"));
        scene.untapped(round * 4 - 2);

        let clients = [scene.send_get("/f"), scene.send_get("/f")];
        let lookups = [(); 2].map(|()| scene.executor.expect(GET_SERVICE));
        lookups.into_iter().for_each(|lookup| lookup.grant(&pod));
        clients.into_iter().for_each(|mut it| drop(it.reply().ok()));
        scene.untapped(round * 4);
    }
    assert_eq!(pod.seen().len(), 4);
    assert_eq!(scene.executor.calls(GET_SERVICE).len(), 2 * (CLIENTS + 2));
}

#[apply(both_drivers)]
fn a_refused_lookup_is_sent_again_but_an_unanswered_one_is_not(io: Io) {
    let scene = Scene::start(io, pool(1), &[]);
    let mut client = scene.send_get("/f");
    let first = scene.executor.expect(GET_SERVICE);
    let began = Instant::now();
    first.reply("503 Unavailable|Retry-After: 2", "not the leader");
    drop(scene.executor.expect(GET_SERVICE));
    assert_lasted(began, ms(2000));
    client.reply().assert_failure(500, "executor", "specialization_failed");
    assert_eq!(scene.executor.calls(GET_SERVICE).len(), 2);
}

#[apply(both_drivers)]
fn an_answer_that_is_no_address_fails_the_request_and_is_untapped(io: Io) {
    let scene = Scene::start(io, pool(1), &[]);
    let mut client = scene.send_get("/f");
    scene.executor.expect(GET_SERVICE).grant("");
    scene.executor.expect(GET_SERVICE).grant("no address");
    client.reply().assert_failure(500, "executor", "specialization_failed");
    assert_eq!(scene.untapped(1), ["no address"]);
}

#[apply(both_drivers)]
fn a_slot_granted_during_shutdown_is_given_back(io: Io) {
    let (mut scene, pod) = (Scene::start(io, pool(1), &[]), Server::named("ok"));
    let client = scene.send_get("/f");
    let lookup = scene.executor.expect(GET_SERVICE);
    scene.process.signal(Signal::TERM);
    drop(client);
    scene.wait_for_log(&["draining"]);
    lookup.grant(&pod);
    scene.gateway.expect_clean_exit();
    assert_eq!(scene.executor.calls(UNTAP).len(), 1);
}
