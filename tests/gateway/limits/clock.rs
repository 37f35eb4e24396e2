//! A wall clock that is stepped, for the gateway alone, by libfaketime.

use super::ANY_DRIVER;
use crate::leases::{Lessor, config};
use crate::support::*;

/// Linux cannot be set to a year of five digits, and the libraries that write dates panic on one.
/// That gives these tests a bug to set off.
const IMPOSSIBLE: &str = "+9000y";

fn with_own_clock(setup: Setup) -> Setup {
    setup.sandbox.write("clock", "+0\n");
    let file = setup.sandbox.path("clock");
    setup
        .env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
        .env("FAKETIME_TIMESTAMP_FILE", file.display())
        .env("TZ", "UTC")
        .env("RUST_BACKTRACE", 0)
        .env("FAKETIME_NO_CACHE", 1)
        .env("FAKETIME_DISABLE_SHM", 1)
        .env("FAKETIME_DONT_FAKE_MONOTONIC", 1)
}

fn step(gateway: &Gateway, offset: &str) {
    gateway.sandbox.write("clock", format!("{offset}\n"));
}

#[apply(both_drivers)]
fn a_step_moves_dates_and_no_deadline(io: Io) {
    let gateway = Lessor::start(with_own_clock(Setup::new(io, &config("", ""))));
    let year = || {
        let date = gateway.get("/_fngate/nothing").header("date").unwrap().to_owned();
        date.split(' ').nth(3).unwrap().parse::<i32>().unwrap()
    };
    let (this_year, lease) = (year(), gateway.lease(""));
    let instance = gateway.instance(&lease, "/a");
    let mut waiting = gateway.send(&lease.request("GET", "/a?until=end"));
    for years in [20, -40] {
        let brief = gateway.lease(r#"{"ttl":"200ms"}"#);
        step(&gateway, &format!("{years:+}y"));
        wait_until("the date follow", || (year() - this_year - years).abs() <= 1);
        gateway.wait_for_metric("fngate_leases", 1);
        assert_eq!(gateway.renew(&brief).status(), 404);
        assert_eq!(gateway.instance(&lease, "/a"), instance);
    }
    gateway.sandbox.open_gate("end");
    waiting.reply().ok();
    assert_eq!(gateway.delete(&gateway.lease("")).status(), 204);
}

#[apply(both_drivers)]
fn a_panic_in_a_connection_or_in_the_access_log_ends_nothing_else(io: Io) {
    let upstream = Upstream::tcp();
    let setup = Setup::new(io, &proxy_config(&upstream, "concurrency: 2"));
    let gateway = with_own_clock(setup).flag("--access-log", "../access").start();
    let (mut client, mut function) = gateway.tunnel(&upstream);
    let _server = upstream.answer("ok");

    step(&gateway, IMPOSSIBLE);
    wait_until("a connection end without a reply", || !gateway.send_get("/").has_more());
    gateway.wait_for_log(&["panicked", r#""thread":"worker-"#]);
    client.send("still");
    function.expect("still");
    client.reset();
    gateway.wait_for_log(&["panicked", r#""thread":"fngate-blocking""#]);
    let health = "GET /healthz HTTP/1.1|Host: localhost||";
    wait_until("an admin call end", || {
        !Wire::connect(gateway.admin_address).send(health).has_more()
    });

    step(&gateway, "+0");
    gateway.wait_for_metric("fngate_requests_in_flight", 0);
    gateway.get("/").ok();
    gateway.process.signal(Signal::TERM);
    gateway.wait_for_log(&[r#""message":"stopped""#]);
    gateway.crash();
}

#[test]
fn a_panic_in_control_is_a_crash_that_the_next_gateway_recovers_from() {
    let gateway = Lessor::start(with_own_clock(Setup::new(ANY_DRIVER, &config("", ""))));
    let lease = gateway.lease(r#"{"ttl":"24h"}"#);
    let instance = gateway.instance(&lease, "/a");
    // Only the lease's end is then impossible, and the control loop writes that date.
    step(&gateway, "@9999-12-31 06:00:00");
    Wire::connect(gateway.admin_address).send("GET /api/leases HTTP/1.1|Host: localhost||").rest();
    gateway.process.wait_until_dead();
    gateway.wait_for_log(&["error: a task panicked"]);

    let gateway = Lessor::within(ANY_DRIVER, gateway.crash());
    assert_eq!(gateway.instance(&lease, "/a"), instance);
}
