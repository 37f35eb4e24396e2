//! Deployments: the shared lookup of a Service, and its cache.

use super::*;

#[apply(both_drivers)]
fn requests_share_one_lookup_even_if_the_first_client_leaves(io: Io) {
    let service = Server::named("ok");
    let scene = Scene::start(io, deployment(), &[&Upstream::refusing()]);
    let first = scene.send_get("/f");
    let lookup = scene.executor.expect(GET_SERVICE);
    let others = Vec::from_iter((0..8).map(|_| scene.send_get("/f")));
    drop(first);
    scene.wait_for_metric("fission_function_calls_total code=499", 1);
    let name = service.to_string().replace("127.0.0.1", "localhost");
    lookup.grant(&name);
    others.into_iter().for_each(|mut it| drop(it.reply().ok()));
    scene.get("/f").ok();
    assert_eq!(service.last().header("host"), Some(&*name));
    wait_until("a tap", || scene.tapped(&name) > 0);
    assert_eq!(scene.executor.calls(GET_SERVICE).len(), 1);
    assert!(scene.executor.calls(UNTAP).is_empty());
}

#[apply(both_drivers)]
fn a_cached_address_that_refuses_is_looked_up_again(io: Io) {
    let (dead, live) = (Upstream::refusing(), Server::named("ok"));
    let scene = Scene::start(io, deployment(), &[&dead]);
    let mut client = scene.send_get("/f");
    scene.executor.expect(GET_SERVICE).grant(&dead);
    scene.executor.expect(GET_SERVICE).grant(&live);
    client.reply().ok();
    scene.get("/f").ok();
    assert_eq!(scene.executor.calls(GET_SERVICE).len(), 2);
}

#[apply(both_drivers)]
fn a_deployment_with_no_ready_pod_asks_for_every_request(io: Io) {
    let (scene, service) = (Scene::start(io, deployment(), &[]), Server::named("ok"));
    for _ in 0..3 {
        let mut client = scene.send_get("/f");
        scene.executor.expect(GET_SERVICE).grant(&service);
        client.reply().ok();
    }
    let fallbacks = "fission_router_endpointcache_fallbacks_total reason=no_endpoints";
    scene.wait_for_metric(fallbacks, 3);
}
