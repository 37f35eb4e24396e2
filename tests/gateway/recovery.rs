//! After a crash, the next gateway adopts or stops every child of the last.

use crate::support::*;

/// The sandbox of a gateway that was killed, and the child that outlives it.
fn crash_with_a_child(io: Io, keys: &str) -> (Sandbox, Process) {
    let gateway = Gateway::with_process(io, "", keys);
    let child = Process::behind(gateway.get("/"));
    (gateway.crash(), child)
}

#[apply(both_drivers)]
fn a_child_is_adopted_and_can_still_write_its_output(io: Io) {
    for keys in ["socket: tcp", "socket: unix"] {
        let (sandbox, child) = crash_with_a_child(io, keys);
        let second = Setup::within(io, sandbox).start();
        assert_eq!(Process::behind(second.get("/?print=100")), child);
        let third = Setup::within(io, second.crash()).start();
        assert_eq!(Process::behind(third.get("/")), child);
    }
}

#[apply(both_drivers)]
fn an_adopted_child_is_stopped_when_idle(io: Io) {
    let (sandbox, child) = crash_with_a_child(io, "");
    sandbox.configure(&process_config("", "idle: 300ms"));
    let _gateway = Setup::within(io, sandbox).start();
    child.wait_until_dead();
}

#[apply(both_drivers)]
fn the_death_of_an_adopted_child_is_noticed(io: Io) {
    let (sandbox, child) = crash_with_a_child(io, "min: 1");
    let gateway = Setup::within(io, sandbox).start();
    assert_eq!(Process::behind(gateway.get("/")), child);
    child.signal(Signal::KILL);
    let successor = gateway.sandbox.wait_for_events("start", 2)[1];
    assert_eq!(Process::behind(gateway.get("/")), successor);
}

#[apply(both_drivers)]
fn a_child_whose_function_is_gone_is_stopped(io: Io) {
    let (sandbox, child) = crash_with_a_child(io, "");
    sandbox.configure("functions: {}\nroutes: {}\n");
    let _gateway = Setup::within(io, sandbox).start();
    child.wait_until_dead();
}

#[apply(both_drivers)]
fn a_child_whose_function_was_edited_is_replaced(io: Io) {
    let (sandbox, child) = crash_with_a_child(io, "env: {VERSION: old}");
    sandbox.configure(&process_config("", "env: {VERSION: new}"));
    let gateway = Setup::within(io, sandbox).start();
    wait_until("the new version", || gateway.get("/").ok().json()["env"]["VERSION"] == "new");
    child.wait_until_dead();
}

#[apply(both_drivers)]
fn a_child_that_died_meanwhile_is_forgotten(io: Io) {
    let (sandbox, child) = crash_with_a_child(io, "");
    child.signal(Signal::KILL);
    child.wait_until_dead();
    let gateway = Setup::within(io, sandbox).start();
    assert_ne!(Process::behind(gateway.get("/")), child);
}

#[apply(both_drivers)]
fn a_child_that_was_still_starting_is_not_lost(io: Io) {
    let first = Gateway::with_process(io, "listen-after=listen", "");
    let _client = first.send_get("/");
    first.sandbox.wait_for_events("start", 1);
    let gateway = Setup::within(io, first.crash()).start();
    gateway.sandbox.open_gate("listen");
    gateway.get("/").ok();
    wait_for_value("the gateway and its children", 2, || gateway.sandbox.processes().len());
}

#[apply(both_drivers)]
fn a_second_gateway_cannot_take_the_children_of_a_live_one(io: Io) {
    let gateway = Gateway::with_process(io, "", "");
    let child = Process::behind(gateway.get("/"));
    let mut second = Setup::within(io, gateway.sandbox.clone()).spawn();
    assert_eq!(second.wait_for_exit(), Some(1));
    assert!(second.log().contains("state"), "{}", second.log());
    assert_eq!(Process::behind(gateway.get("/")), child);
}
