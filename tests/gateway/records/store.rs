//! The limits of the store, and what becomes of it between runs.

use std::fs;

use super::*;

fn stop(mut gateway: Gateway) -> Sandbox {
    gateway.process.signal(Signal::TERM);
    gateway.expect_clean_exit();
    gateway.sandbox.clone()
}

#[test]
fn records_outlast_a_stop_and_a_crash_until_they_are_too_old() {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(ANY, &server, "record: true");
    gateway.get("/before-the-stop");
    let gateway = Setup::within(ANY, stop(gateway)).start();
    gateway.get("/before-the-crash");
    gateway.wait_for_metric("fngate_records_stored_total", 1);
    let gateway = Setup::within(ANY, gateway.crash()).start();
    assert_eq!(gateway.records().len(), 2);

    let gateway = Setup::within(ANY, stop(gateway)).flag("--record-age", "1s").start();
    gateway.get("/young");
    gateway.wait_for_metric("fngate_records_stored_total", 1);
    gateway.wait_for_metric("fngate_records_bytes", 0);
    assert!(gateway.records().is_empty());
    stop(gateway);
}

#[test]
fn the_oldest_make_room_and_one_that_could_never_fit_is_counted() {
    let server = Server::named("ok");
    let setup = Setup::new(ANY, &proxy_config(&server, "record: true"));
    let gateway = setup.flag("--record-space", "1MiB").start();
    let mut client = gateway.connect();
    for number in 0..100 {
        client.send_post(&format!("/{number}"), &[b'x'; 50_000]).reply().ok();
    }
    client.send_post("/huge", &vec![b'x'; 1 << 20]).reply().ok();
    let records = gateway.records();
    assert!((10..=20).contains(&records.len()) && records[0]["target"] == "/99");
    assert_eq!(gateway.metric("fngate_records_dropped_total reason=too_large"), 1);
    assert!(gateway.output(&["records"]).contains("warning: 1 "));
    let file = gateway.sandbox.path("state/records.redb");
    let size = fs::metadata(&file).unwrap().len();
    assert!(size < 3 << 20, "{size}");

    gateway.output(&["records", "--clear"]);
    assert!(gateway.records().is_empty() && !file.exists());
}

#[test]
fn a_damaged_store_is_left_alone_and_costs_only_records() {
    let server = Server::named("ok");
    let gateway = Gateway::proxy(ANY, &server, "record: true");
    gateway.get("/first");
    let sandbox = stop(gateway);
    let file = sandbox.path("state/records.redb");
    let mut damaged = fs::read(&file).unwrap();
    let places: Vec<_> = memchr::memmem::find_iter(&damaged, "/first").collect();
    places.into_iter().for_each(|at| damaged[at] ^= 1);
    fs::write(&file, &damaged).unwrap();

    let gateway = Setup::within(ANY, sandbox).start();
    gateway.wait_for_log(&["records.redb", "it is damaged"]);
    gateway.get("/second").ok();
    assert!(gateway.refusal(&["records"]).contains("it is damaged"));
    assert_eq!(gateway.metric("fngate_records_dropped_total reason=store_failed"), 1);
    assert!(fs::read(&file).unwrap() == damaged);

    fs::remove_file(&file).unwrap();
    gateway.get("/third").ok();
    assert_eq!(gateway.records().len(), 1);
}

#[test]
fn both_processes_of_an_upgrade_record() {
    let upstream = Upstream::tcp();
    let gateway = Gateway::proxy(ANY, &upstream, "record: true");
    let mut slow = gateway.send_get("/old");
    let (mut old_call, _) = upstream.receive();
    gateway.process.signal(Signal::USR2);
    wait_until("the successor", || gateway.log().matches(r#""message":"listening""#).count() == 2);
    let mut quick = gateway.send_get("/new");
    upstream.receive().0.send("HTTP/1.1 204 No Content||");
    quick.reply();
    wait_until("the first record", || gateway.records().len() == 1);
    old_call.send("HTTP/1.1 204 No Content||");
    slow.reply();
    wait_until("the second record", || gateway.records().len() == 2);
    gateway.crash();
}
