//! Pods from the slice index: admission, quarantine and taps.

use super::*;

#[apply(both_drivers)]
fn a_full_pod_gets_no_more_and_a_grant_counts_on_its_pod(io: Io) {
    let (first, second) = (Upstream::tcp(), Upstream::tcp());
    let scene = Scene::start(io, pool(2), &[&first]);
    let call = |pod: &Upstream| (scene.send_get("/f"), pod.receive().0);
    let mut calls = vec![call(&first), call(&first)];

    let client = scene.send_get("/f");
    let lookup = scene.executor.expect(ENSURE_CAPACITY);
    assert_eq!(lookup.request.json()["observedReadyEndpoints"], 1);
    lookup.grant(&second);
    calls.push((client, second.receive().0));
    scene.add_pod("second", &second);
    calls.push(call(&second));

    let mut refused = scene.send_get("/f");
    scene.executor.expect(ENSURE_CAPACITY).reply("404 Not Found", "");
    scene.executor.expect(GET_SERVICE).reply("400 Bad Request", "");
    assert_eq!(refused.reply().status(), 500);
    for (mut client, mut function) in calls {
        function.send(OK);
        client.reply().ok();
    }
    assert_eq!(scene.untapped(1), [second.to_string()]);
    assert_eq!(scene.metric("fission_router_endpointcache_hits_total"), 3);
}

#[apply(both_drivers)]
fn a_pod_that_refuses_is_skipped_until_its_slices_change(io: Io) {
    let (dead, live) = (Upstream::refusing(), Server::named("live"));
    let scene = Scene::start(io, pool(10), &[&dead, &live]);
    assert_eq!(scene.get("/f").ok().text(), "live");
    scene.wait_for_metric("fission_router_endpointcache_quarantines_total", 1);
    let revived = dead.listen().answer("revived");
    (0..10).for_each(|_| assert_eq!(scene.get("/f").ok().text(), "live"));
    scene.namespace.delete("EndpointSlice", "pod-1");
    wait_until("the pod serve again", || {
        scene.get("/f").ok();
        !revived.seen().is_empty()
    });
}

#[apply(both_drivers)]
fn pods_are_tapped_during_a_long_quiet_call_and_after_a_short_one(io: Io) {
    let (quiet, brief, granted) = (Upstream::tcp(), Server::named("ok"), Upstream::tcp());
    let scene = Scene::start(io, pool(1), &[&quiet]);
    let _indexed = (scene.send_get("/f"), quiet.receive());
    let client = scene.send_get("/f");
    scene.executor.expect(ENSURE_CAPACITY).grant(&granted);
    let _granted = (client, granted.receive());
    // The quiet pod leaves the index while its call goes on.
    scene.namespace.delete("EndpointSlice", "pod-0");
    scene.add_pod("brief", &brief);
    scene.get("/f").ok();

    wait_until("a tap of the short call", || scene.tapped(&brief) > 0);
    let taps = || scene.tapped(&quiet).min(scene.tapped(&granted));
    let so_far = taps();
    wait_until("another tap of each long call", || taps() > so_far);
    assert_eq!(scene.tapped(&brief), 1);
}
