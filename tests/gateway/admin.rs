//! The admin listener: health, metrics and listings.

use crate::support::*;

#[apply(both_drivers)]
fn admin_paths_belong_to_the_admin_listener_alone(io: Io) {
    let server = Server::named("the function");
    let gateway = Gateway::proxy(io, &server, "");
    for path in ["/healthz", "/readyz", "/metrics", "/api/functions", "/api/routes"] {
        gateway.admin(path).ok();
        assert_eq!(gateway.get(path).text(), "the function");
    }
    assert_eq!(gateway.admin("/unknown").status(), 404);
}

#[apply(both_drivers)]
fn counters_add_up_across_workers_and_survive_a_reload(io: Io) {
    let (server, dead) = (Server::named("ok"), Upstream::refusing());
    let config = |dead_keys: &str| {
        format!(
            "
            functions:
              live: {{upstream: '{server}'}}
              dead: {{upstream: '{dead}', {dead_keys}}}
            routes:
              /live: live
              /dead: dead
            "
        )
    };
    let gateway = Setup::new(io, &config("")).flag("--workers", 3).start();
    for (path, times) in [("/live", 7), ("/dead", 4), ("/unknown", 2)] {
        (0..times).for_each(|_| _ = gateway.get(path));
    }
    gateway.reload(&config("timeout: 9s").replace("/dead:", "/moved:"));
    wait_until("the reload", || gateway.admin("/api/routes").text().contains("/moved"));

    gateway.wait_for_metric("fngate_requests_total function=live code=200", 7);
    gateway.wait_for_metric("fngate_requests_total function=dead code=502", 4);
    gateway.wait_for_metric("fngate_failures_total function=dead reason=unreachable", 4);
    gateway.wait_for_metric("fngate_failures_total component=gateway reason=no_route", 2);
    gateway.wait_for_metric("fngate_failures_total", 6);
}

#[apply(both_drivers)]
fn gauges_and_listings_show_what_is_happening_now(io: Io) {
    let gateway = Gateway::with_process(io, "", "concurrency: 2");
    let clients: Vec<_> = (0..5).map(|_| gateway.send_get("/?until=answer")).collect();
    let instance = gateway.sandbox.wait_for_events("request", 2)[0];
    gateway.wait_for_metric("fngate_connections", 5);
    gateway.wait_for_metric("fngate_requests_in_flight function=f", 5);
    gateway.wait_for_metric("fngate_requests_queued function=f", 3);
    gateway.wait_for_metric("fngate_instances function=f state=ready", 1);
    let listing = gateway.admin("/api/functions").ok().json().to_string();
    assert!(listing.contains(&format!("\"pid\":{}", instance.0)), "{listing}");

    gateway.sandbox.open_gate("answer");
    clients.into_iter().for_each(|mut client| _ = client.reply().ok());
}

#[apply(both_drivers)]
fn a_web_page_cannot_reach_the_admin_listener(io: Io) {
    let gateway = Gateway::serve(io, "functions: {}\nroutes: {}\n");
    let own = gateway.admin_address;
    for headers in ["Host: rebound.test".into(), format!("Host: {own}|Origin: http://page.test")] {
        let request = format!("GET /api/functions HTTP/1.1|{headers}||");
        assert_eq!(Wire::connect(own).send(&request).reply().status(), 403, "{headers}");
    }
}
