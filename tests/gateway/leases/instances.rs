//! Each lease's own instances.

use super::*;

/// C17.
#[apply(both_drivers)]
fn a_lease_stays_on_its_instance_and_is_told_once_when_that_is_lost(io: Io) {
    let gateway = Lessor::serve(io, "", "");
    let lease = gateway.lease("");
    let own = gateway.instance(&lease, "/a");
    let _shifts_the_next_to_the_other_worker = gateway.connect();
    for round in 0..100 {
        if round % 25 == 0 {
            let other = gateway.lease("");
            assert_ne!(gateway.instance(&other, "/a"), own);
            gateway.delete(&other);
        }
        assert_eq!(gateway.instance(&lease, "/a"), own);
    }
    let second = gateway.instance(&lease, "/b");
    own.signal(Signal::KILL);
    own.wait_until_dead();
    gateway.call(&lease, "/a").assert_failure(410, "function", "instance_lost");
    assert_ne!(gateway.instance(&lease, "/a"), own);
    assert_eq!(gateway.instance(&lease, "/b"), second);
}

#[apply(both_drivers)]
fn no_request_that_waited_for_a_lost_instance_gets_a_fresh_one(io: Io) {
    let gateway = Lessor::serve(io, "concurrency: 1", "");
    let lease = gateway.lease("");
    let mut running = gateway.send(&lease.request("POST", "/a?until=never"));
    let instance = gateway.sandbox.wait_for_events("request", 1)[0];
    let waiting = [(); 3].map(|()| gateway.send(&lease.request("GET", "/a")));
    gateway.wait_for_metric("fngate_requests_queued function=a", 3);
    // A dying process closes its sockets one by one, and could still take the next request.
    gateway.process.signal(Signal::STOP);
    instance.signal(Signal::KILL);
    instance.wait_until_dead();
    wait_for_value("its threads", 1, || instance.threads_named("").len());
    gateway.process.signal(Signal::CONT);
    assert_eq!(running.reply().status(), 502);
    for mut client in waiting {
        client.reply().assert_failure(410, "function", "instance_lost");
    }
    assert_ne!(gateway.instance(&lease, "/a"), instance);
}

#[apply(both_drivers)]
fn requests_that_arrive_together_start_one_instance(io: Io) {
    let gateway = Lessor::serve(io, "", "");
    let lease = gateway.lease("");
    let clients = [(); 8].map(|()| gateway.send(&lease.request("GET", "/a")));
    let instances = clients.map(|mut client| Process::behind(client.reply()));
    assert_eq!(instances, [instances[0]; 8]);
    assert_eq!(gateway.metric("fngate_instance_starts_total function=a"), 1);
}

#[apply(both_drivers)]
fn an_instance_gets_its_params_and_a_scratch_folder_and_nothing_else(io: Io) {
    let setup = Setup::new(io, &config("", "params: [repo, base-ref]"));
    let gateway = Lessor::start(setup.env("CLOUD_SECRET", "s"));
    let lease = gateway.lease(r#"{"params":{"repo":"$(x) 'é'","base-ref":""}}"#);
    let env = gateway.call(&lease, "/a").ok().json()["env"].take();
    assert_eq!(env["FNGATE_PARAM_REPO"], "$(x) 'é'");
    assert_eq!(env["FNGATE_PARAM_BASE_REF"], "");
    assert_eq!(env["FNGATE_LEASE_ID"], lease.id);
    assert!(env.get("PATH").is_some() && env.get("CLOUD_SECRET").is_none());
    assert!(!env.to_string().contains(lease.secret()));

    let scratch = PathBuf::from(env["FNGATE_SCRATCH"].as_str().unwrap());
    gateway.sandbox.write("outside/kept", "");
    std::os::unix::fs::symlink(gateway.sandbox.path("outside"), scratch.join("link")).unwrap();
    gateway.delete(&lease);
    wait_until("the scratch folder go", || !scratch.exists());
    assert!(gateway.sandbox.path("outside/kept").exists());
}

#[apply(both_drivers)]
fn a_delete_reaches_every_worker_first_and_cuts_what_is_in_flight(io: Io) {
    let gateway = Lessor::serve(io, "", "");
    let lease = gateway.lease("");
    let mut clients = [(); 4].map(|()| gateway.connect());
    for (client, target) in clients.iter_mut().zip(["/a", "/a", "/shared", "/shared"]) {
        client.send(&lease.request("GET", target)).reply().ok();
    }
    let instance = gateway.instance(&lease, "/a");
    let mut stuck = gateway.send(&lease.request("POST", "/a?until=never"));
    gateway.sandbox.wait_for_events("request /a?until", 1);
    assert_eq!(gateway.delete(&lease).status(), 204);
    for (client, target) in clients.iter_mut().zip(["/a", "/a", "/shared", "/shared"]) {
        client.send(&lease.request("GET", target)).reply().assert_failure(
            410,
            "client",
            "lease_ended",
        );
    }
    stuck.reply().assert_failure(410, "client", "lease_ended");
    instance.wait_until_reaped();
}

#[apply(both_drivers)]
fn at_max_a_lease_waits_for_another_to_end(io: Io) {
    let gateway = Lessor::serve(io, "max: 1, queue: 1", "");
    let [first, impatient, second, third] = [(); 4].map(|()| gateway.lease(""));
    let instance = gateway.instance(&first, "/a");
    let leaving = gateway.send(&impatient.request("GET", "/a"));
    gateway.wait_for_metric("fngate_requests_queued function=a", 1);
    drop(leaving);
    gateway.wait_for_metric("fngate_requests_queued function=a", 0);

    let mut waiting = gateway.send(&second.request("GET", "/a"));
    gateway.wait_for_metric("fngate_requests_queued function=a", 1);
    gateway.call(&third, "/a").assert_failure(429, "gateway", "queue_full");
    gateway.delete(&first);
    assert_ne!(Process::behind(waiting.reply()), instance);
    assert!(!instance.is_running());
    assert_eq!(gateway.sandbox.events("start").len(), 2);
}

#[apply(both_drivers)]
fn a_start_that_fails_loses_nothing_and_frees_its_room(io: Io) {
    let config = config("max: 1", "").replacen("$FUNCTION", "$FUNCTION fail-until=fixed", 1);
    let gateway = Lessor::start(Setup::new(io, &config));
    let lease = gateway.lease("");
    gateway.call(&lease, "/a").assert_failure(502, "function", "start_failed");
    gateway.sandbox.open_gate("fixed");
    gateway.instance(&lease, "/a");
}

#[apply(both_drivers)]
fn an_instance_outlasts_idleness_edits_and_a_crash_after_them(io: Io) {
    let gateway = Lessor::serve(io, "idle: 1ms, env: {V: old}", "");
    let lease = gateway.lease("");
    let instance = gateway.instance(&lease, "/a");
    gateway.reload(&config("env: {V: new}", ""));
    gateway.wait_for_log(&["config reloaded"]);
    assert_eq!(gateway.call(&gateway.lease(""), "/a").ok().json()["env"]["V"], "new");
    assert_eq!(gateway.instance(&lease, "/a"), instance);
    let gateway = Lessor::within(io, gateway.crash());
    assert_eq!(gateway.instance(&lease, "/a"), instance);
}

#[test]
fn a_stop_command_that_fails_is_run_again() {
    let stop = "stop: 'test -e tried && kill -9 $FNGATE_PID || ! touch tried'";
    let gateway = Lessor::serve(Io("auto"), stop, "");
    let lease = gateway.lease("");
    let instance = gateway.instance(&lease, "/a");
    gateway.delete(&lease);
    instance.wait_until_reaped();
    assert_eq!(gateway.sandbox.events("term"), []);
}

#[test]
fn a_scratch_folder_is_tried_again_until_it_has_gone() {
    let hook = Hook::new(|_| 200);
    let gateway = Lessor::serve(Io("auto"), "", &hook.key());
    let lease = gateway.lease("");
    gateway.instance(&lease, "/a");
    let scratch = gateway.sandbox.path(&format!("state/scratch/{}", lease.id));
    let blockade = gateway.block_scratch_folders();
    gateway.delete(&lease);
    gateway.wait_for_log(&["cannot remove a scratch folder", "try again"]);
    assert!(hook.ended().is_empty());
    drop(blockade);
    gateway.wait_until_clean();
    assert!(!scratch.exists() && hook.ended().contains_key(&lease.id));
}

#[test]
fn when_its_function_becomes_a_shared_one_a_lease_keeps_its_instance_or_hears_of_the_loss() {
    let gateway = Lessor::serve(Io("auto"), "", "");
    let leases = [(); 3].map(|()| gateway.lease(""));
    let [before, after, kept] = leases.each_ref().map(|it| gateway.instance(it, "/a"));
    before.signal(Signal::KILL);
    before.wait_until_reaped();
    gateway.reload(&config("", "").replacen("scope: lease, ", "", 1));
    let shared = eventually("the edit", || match gateway.get("/a") {
        reply if reply.status() == 200 => Ok(Process::behind(reply)),
        reply => Err(reply.status()),
    });
    assert_eq!(gateway.instance(&gateway.lease(""), "/a"), shared);
    assert_eq!(gateway.instance(&leases[1], "/a"), after);
    after.signal(Signal::KILL);
    after.wait_until_reaped();
    let expect_one_loss = |gateway: &Lessor, lease| {
        gateway.call(lease, "/a").assert_failure(410, "function", "instance_lost");
        let shared = Process::behind(gateway.get("/a"));
        (0..3).for_each(|_| assert_eq!(gateway.instance(lease, "/a"), shared));
    };
    leases[..2].iter().for_each(|lease| expect_one_loss(&gateway, lease));
    assert_eq!(gateway.instance(&leases[2], "/a"), kept);

    let sandbox = gateway.sandbox.clone();
    drop(gateway);
    let gateway = Lessor::within(Io("auto"), sandbox);
    gateway.call(&leases[0], "/a").ok();
    expect_one_loss(&gateway, &leases[2]);
}
