//! Leases that run out.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::*;

/// C15.
#[apply(both_drivers)]
fn the_instances_of_a_client_that_stops_renewing_go_and_no_others(io: Io) {
    let hook = Hook::new(|_| 200);
    let gateway = Lessor::serve(io, "", &hook.key());
    let (kept, left) = (gateway.lease(""), gateway.lease(r#"{"ttl":"3s"}"#));
    let mut renewed = Instant::now();
    let [own, doomed] = [&kept, &left].map(|lease| {
        ["/a", "/b"].map(|target| {
            renewed = Instant::now();
            gateway.renew(&left).ok();
            gateway.instance(lease, target)
        })
    });
    let listing = gateway.admin("/api/leases").json();
    let listed =
        listing["leases"].as_array().unwrap().iter().find(|it| it["id"] == kept.id).unwrap();
    assert_eq!(listed["instances"][0]["pid"], own[0].0);
    assert!(listed["expiresAt"].is_string());

    // Calls do not renew it.
    wait_until("the lease end", || gateway.call(&left, "/a").status() == 410);
    assert_lasted(renewed, ms(3000));
    doomed.iter().for_each(|it| it.wait_until_reaped());
    wait_for_value("the hook's calls", [(left.id, "expired".to_owned())].into(), || hook.ended());
    assert_eq!(["/a", "/b"].map(|target| gateway.instance(&kept, target)), own);
}

#[apply(both_drivers)]
fn use_renews_a_lease_that_asks_for_it_and_so_does_an_open_stream(io: Io) {
    let gateway = Lessor::serve(io, "", "renew: use, ttl: 1s");
    let lease = gateway.lease("");
    let instance = gateway.instance(&lease, "/a");
    let began = Instant::now();
    while began.elapsed() < ms(1300) {
        assert_eq!(gateway.instance(&lease, "/a"), instance);
        let_pass(ms(120));
    }
    let upgrade =
        lease.request("GET", "/a").replacen('|', "|Connection: upgrade|Upgrade: echo|", 1);
    let mut stream = gateway.send(&upgrade);
    assert_eq!(stream.reply().status(), 101);
    let_pass(ms(1500));
    stream.send("still here").expect("still here");
    let closed = Instant::now();
    drop(stream);
    instance.wait_until_reaped();
    assert_lasted(closed, ms(1000));
}

/// C16.
#[apply(both_drivers)]
fn a_renewal_at_the_deadline_wins_or_loses_and_never_both(io: Io) {
    const TTL: u64 = 1000;
    let ends = Arc::new(Mutex::new(std::collections::BTreeMap::new()));
    let noted = ends.clone();
    let hook = Hook::new(move |call| {
        noted.lock().unwrap().insert(call["id"].as_str().unwrap().to_owned(), Instant::now());
        200
    });
    let gateway = Lessor::serve(io, "", &format!("ttl: {TTL}ms, {}", hook.key()));
    let mut random = fastrand::Rng::with_seed(16);
    let mut plan = Vec::new();
    for _ in 0..10 {
        let leases = gateway.many_leases(100, "");
        let deadline = Instant::now() + ms(TTL);
        plan.extend(leases.into_iter().map(|it| (deadline - ms(25) + ms(random.u64(..30)), it)));
        let_pass(ms(30));
    }
    plan.sort_by_key(|(at, _)| *at);
    let mut client = gateway.connect();
    let mut winners = Vec::new();
    for (at, lease) in &plan {
        let_pass(at.saturating_duration_since(Instant::now()));
        let sent = Instant::now();
        match client.send(&lease.change("PUT")).reply().status() {
            200 => winners.push((&lease.id, sent)),
            404 => assert_eq!(client.send(&lease.request("GET", "/a")).reply().status(), 410),
            other => panic!("a renewal got {other}"),
        }
    }
    gateway.wait_until_clean();
    let ends = ends.lock().unwrap();
    assert_eq!(ends.len(), 1000);
    for (id, renewed) in winners {
        assert!(ends[id] >= renewed + ms(TTL), "{id} was renewed, and ended all the same");
    }
}

/// C19, with the hook as the stop that is slow and fails.
#[test]
fn a_mass_expiry_is_cleaned_up_a_few_at_a_time_with_retries() {
    let (running, peak) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let (tried, noted_peak) = (Mutex::new(BTreeSet::new()), peak.clone());
    let hook = Hook::new(move |call| {
        noted_peak.fetch_max(running.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        let_pass(ms(5));
        running.fetch_sub(1, Ordering::SeqCst);
        let mut tried = tried.lock().unwrap();
        let fails = tried.insert(call["id"].to_string()) && tried.len() % 10 == 0;
        if fails { 500 } else { 200 }
    });
    let io = Io("auto");
    let gateway = Lessor::serve(io, "", &hook.key());
    let kept = gateway.lease("");
    let instance = gateway.instance(&kept, "/a");
    let doomed = gateway.many_leases(10_000, r#"{"ttl":"3s"}"#);
    // A restart gives all that are left the same deadline.
    let gateway = Lessor::within(io, gateway.crash());
    let_pass(ms(3000));
    let mut client = gateway.connect();
    for lease in doomed.iter().rev().step_by(20) {
        assert_eq!(client.send(&lease.request("GET", "/shared")).reply().status(), 410);
        client.send(&kept.change("PUT")).reply().ok();
    }
    assert_eq!(gateway.instance(&kept, "/a"), instance);
    wait_for_value("the leases cleaned up", 10_000, || hook.ended().len());
    assert!(gateway.metric("fngate_lease_hook_failures_total") > 0);
    // Calls of the gateway that crashed may overlap with those of its successor.
    assert!((2..=64).contains(&peak.load(Ordering::SeqCst)), "{peak:?} at once");
}

#[test]
fn a_lease_neither_expires_nor_stalls_its_calls_during_a_drain() {
    let io = Io("auto");
    let mut first = Setup::new(io, &config("", "")).start();
    let mut running = first.send_get("/shared?until=go");
    first.sandbox.wait_for_events("request", 1);
    let lease = Lease::granted(&first.send(&create_request("", r#"{"ttl":"3s"}"#)).reply());
    // A request that has begun keeps its connection through the drain.
    let request = lease.request("GET", "/shared");
    let mut late = first.send(request.strip_suffix('|').unwrap());
    first.send(&lease.change("PUT")).reply().ok();
    first.process.signal(Signal::TERM);
    first.wait_for_log(&["draining"]);
    let_pass(ms(3300));
    late.send("|").reply().ok();
    first.sandbox.open_gate("go");
    running.reply().ok();
    drop((late, running));
    first.expect_clean_exit();
    Lessor::within(io, first.sandbox.clone()).renew(&lease).ok();
}
