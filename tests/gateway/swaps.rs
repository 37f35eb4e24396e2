//! One instance giving way to another: restarts, fixed ports, groups and `stop` commands.

use std::time::Instant;

use crate::support::*;

fn restart(gateway: &Gateway, function: &str) -> (Option<i32>, String) {
    let admin = gateway.admin_address.to_string();
    gateway.sandbox.fngate(&["restart", function, "--admin", &admin])
}

fn journal(gateway: &Gateway) -> Vec<String> {
    let events = gateway.sandbox.events("").into_iter();
    events.map(|(_, event)| event).collect()
}

#[apply(both_drivers)]
fn a_restart_lets_the_old_instance_finish(io: Io) {
    let gateway = Gateway::with_process(io, "", "");
    let mut call = gateway.send_get("/?until=answer");
    let old = gateway.sandbox.wait_for_events("request", 1)[0];
    assert_eq!(restart(&gateway, "f"), (Some(0), "restarted f\n".to_owned()));
    assert_ne!(Process::behind(gateway.get("/")), old);
    gateway.sandbox.open_gate("answer");
    assert_eq!(Process::behind(call.reply()), old);
    old.wait_until_reaped();
}

#[apply(both_drivers)]
fn a_broken_release_leaves_the_old_one_serving(io: Io) {
    let gateway = Gateway::with_process(io, "fail-until=sound", "");
    gateway.sandbox.open_gate("sound");
    let old = Process::behind(gateway.get("/"));
    std::fs::remove_file(gateway.sandbox.path("sound.gate")).unwrap();
    let (status, printed) = restart(&gateway, "f");
    assert_eq!(status, Some(1));
    assert!(printed.contains("status 3") && printed.contains("on fire"), "{printed}");
    assert_eq!(Process::behind(gateway.get("/")), old);

    let (status, printed) = restart(&gateway, "g/h");
    assert_eq!((status, &*printed), (Some(1), "error: there is no function \"g/h\"\n"));
}

#[apply(both_drivers)]
fn on_a_fixed_port_the_old_instance_stops_first(io: Io) {
    let (_reservation, port) = reserve_port();
    let gateway = Gateway::with_process(io, "", &format!("port: {port}"));
    assert_eq!(gateway.get("/1").ok().json()["env"]["PORT"], port.to_string());
    assert_eq!(restart(&gateway, "f").0, Some(0));
    gateway.get("/2").ok();
    assert_eq!(journal(&gateway), ["start", "request /1", "term", "start", "request /2"]);
}

#[apply(both_drivers)]
fn a_stranger_on_the_fixed_port_gets_no_request(io: Io) {
    let (stranger, port) = reserve_port();
    stranger.listen(1024).unwrap();
    let gateway = Gateway::with_process(io, "", &format!("port: {port}"));
    gateway.get("/").assert_failure(502, "function", "start_failed");
    gateway.wait_for_log(&["in use by another program", "`port`"]);
}

#[apply(both_drivers)]
fn a_server_on_the_wrong_port_is_told_which_key_to_set(io: Io) {
    let (_reservation, port) = reserve_port();
    let config = process_config("", "").replace("exec", &format!("PORT={port} exec"));
    let gateway = Gateway::serve(io, &config);
    let _call = gateway.send_get("/");
    gateway.wait_for_log(&[&format!("set `port: {port}`")]);
}

#[apply(both_drivers)]
fn members_of_a_group_take_turns_in_order_of_arrival(io: Io) {
    let member = "{run: \"exec $FUNCTION\", group: gpu, concurrency: 1}";
    let config = format!(
        "functions: {{a: {member}, b: {member}, c: {member}}}\nroutes: {{/a: a, /b: b, /c: c}}\n"
    );
    let gateway = Gateway::serve(io, &config);
    let mut calls = vec![gateway.send_get("/a?until=answer")];
    gateway.sandbox.wait_for_events("request", 1);
    for function in ["a", "c", "b"] {
        calls.push(gateway.send_get(&format!("/{function}")));
        gateway.wait_for_metric(&format!("fngate_requests_queued function={function}"), 1);
    }
    gateway.sandbox.open_gate("answer");
    calls.iter_mut().for_each(|call| _ = call.reply().ok());
    let turns =
        "start,request /a?until=answer,request /a,term,start,request /c,term,start,request /b";
    assert_eq!(journal(&gateway).join(","), turns);
}

#[apply(both_drivers)]
fn another_members_start_does_not_count_against_timeout(io: Io) {
    let config = "functions:
  slow: {run: \"exec $FUNCTION listen-after=loaded\", group: gpu}
  quick: {run: \"exec $FUNCTION\", group: gpu, timeout: 1500ms, startTimeout: 1500ms}
routes: {/slow: slow, /quick: quick}
";
    let gateway = Gateway::serve(io, config);
    let mut first = gateway.send_get("/slow?until=answer");
    gateway.sandbox.wait_for_events("start", 1);
    let mut second = gateway.send_get("/quick");
    let_pass(ms(3200));
    assert!(second.is_quiet());

    // The requests that the other member then serves do count.
    let loaded = Instant::now();
    gateway.sandbox.open_gate("loaded");
    assert_eq!(second.reply().json()["reason"], "queue_timeout");
    assert_lasted(loaded, ms(1500));
    gateway.sandbox.open_gate("answer");
    first.reply().ok();
}

/// The server leaves as a container would: nothing ties it to the command that started it.
#[apply(both_drivers)]
fn a_stop_command_ends_a_server_that_outlives_its_client(io: Io) {
    let run = "env -u FNGATE_INSTANCE setsid $FUNCTION & echo $! > pid";
    let stop = "kill $(cat pid)";
    let config = format!(
        "functions:\n  f: {{run: \"{run}\", stop: \"{stop}\", idle: 200ms}}\nroutes:\n  /*: f\n"
    );
    let gateway = Gateway::serve(io, &config);
    Process::behind(gateway.get("/")).wait_until_reaped();
    assert_eq!(journal(&gateway), ["start", "request /", "term"]);
}
