//! What a function's process is given, and what it is not.

use std::path::Path;

use crate::support::*;

#[apply(both_drivers)]
fn a_process_gets_its_folder_and_its_variables(io: Io) {
    let sandbox = Sandbox::new();
    sandbox.write("site/app/.keep", "");
    sandbox.write("site/vars.env", "\u{feff}FROM_FILE=file\r\n\r\n# note\r\nBOTH=file\r\n");
    sandbox.configure(&process_config("", "dir: app, envFile: vars.env, env: {BOTH: $(config)}"));
    let gateway = Setup::within(io, sandbox).env("INHERITED", "yes").start();
    let account = gateway.get("/").ok().json();
    assert_eq!(account["dir"].as_str(), gateway.sandbox.path("site/app").to_str());
    let env = &account["env"];
    assert_eq!([&env["FROM_FILE"], &env["BOTH"], &env["INHERITED"]], ["file", "$(config)", "yes"]);
}

#[apply(both_drivers)]
fn the_env_file_is_read_at_each_start(io: Io) {
    let sandbox = Sandbox::new();
    sandbox.write("vars.env", "KEY=old\n");
    sandbox.configure(&process_config("", "envFile: ../vars.env, idle: 100ms"));
    let gateway = Setup::within(io, sandbox).start();
    let reply = gateway.get("/");
    assert_eq!(reply.json()["env"]["KEY"], "old");
    gateway.sandbox.write("vars.env", "KEY=new\n");
    Process::behind(reply).wait_until_reaped();
    assert_eq!(gateway.get("/").ok().json()["env"]["KEY"], "new");
}

#[apply(both_drivers)]
fn without_inheritance_only_the_basics_pass(io: Io) {
    let setup = Setup::new(io, &process_config("", "inheritEnv: false"));
    let gateway = setup.env("CLOUD_SECRET", "hunter2").env("HOME", "/home/someone").start();
    let account = gateway.get("/").ok().json();
    assert_eq!(account["env"]["HOME"], "/home/someone");
    assert!(account["env"]["PATH"].is_string());
    assert!(!account.to_string().contains("hunter2"));
}

#[apply(both_drivers)]
fn a_list_is_run_without_a_shell(io: Io) {
    let sandbox = Sandbox::new();
    let command = [&sandbox.function_command()[..], &["listen-after=a $b; c".into()]].concat();
    sandbox.configure(&format!("functions: {{f: {{run: {command:?}}}}}\nroutes: {{/*: f}}\n"));
    sandbox.open_gate("a $b; c");
    let gateway = Setup::within(io, sandbox).start();
    assert_eq!(Process::behind(gateway.get("/")).parent(), gateway.process);
}

#[apply(both_drivers)]
fn a_process_may_listen_on_a_unix_socket(io: Io) {
    let gateway = Gateway::with_process(io, "", "socket: unix, idle: 300ms");
    for _ in 0..2 {
        let reply = gateway.get("/").ok();
        let socket = reply.json()["env"]["FNGATE_SOCKET"].as_str().unwrap().to_owned();
        Process::behind(reply).wait_until_reaped();
        let folder = Path::new(&socket).parent().unwrap();
        wait_until("the socket's folder removed", || !folder.exists());
    }
}

#[apply(both_drivers)]
fn a_process_inherits_no_descriptor_and_no_signal_mask(io: Io) {
    let config = "functions: {f: {run: [sleep, '60']}}\nroutes: {/*: f}\n";
    let gateway = Gateway::serve(io, config);
    let _clients = [gateway.connect(), gateway.connect(), gateway.send_get("/")];
    let child = eventually("the child", || {
        let is_sleep = |process: &Process| process.status("Name").as_deref() == Some("sleep");
        gateway.sandbox.processes().into_iter().find(is_sleep).ok_or("none")
    });
    // The loader holds a fourth for a moment.
    wait_for_value("its descriptors", 3, || child.descriptors().len());
    let descriptors = child.descriptors();
    assert!(descriptors.iter().all(|target| target.starts_with('/')), "{descriptors:?}");

    let signals = |field| u64::from_str_radix(&child.status(field).unwrap(), 16).unwrap();
    assert_eq!(signals("SigBlk"), 0);
    assert_eq!(signals("SigIgn") & (1 << (libc::SIGPIPE - 1)), 0);
}

fn output_files(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path());
    let texts = entries.flat_map(|path| match path.is_dir() {
        true => output_files(&path),
        false => std::fs::read_to_string(path).into_iter().collect(),
    });
    texts.filter(|text| text.contains("ooo") || text.contains("standard error")).collect()
}

#[apply(both_drivers)]
fn output_is_kept_across_starts(io: Io) {
    let gateway = Gateway::with_process(io, "", "idle: 100ms");
    for _ in 0..2 {
        Process::behind(gateway.get("/?print=100")).wait_until_reaped();
    }
    let output = output_files(&gateway.sandbox.path("state")).concat();
    assert_eq!(output.matches(&"o".repeat(99)).count(), 2);
    assert_eq!(output.matches("a line on standard error").count(), 2);
}

#[apply(both_drivers)]
fn output_files_stay_bounded_while_the_process_runs(io: Io) {
    let gateway = Gateway::with_process(io, "", "");
    let instance = Process::behind(gateway.get("/?print=60000000"));
    let state = gateway.sandbox.path("state");
    wait_until("the output trimmed", || output_files(&state).concat().len() < 30_000_000);
    assert_eq!(Process::behind(gateway.get("/?print=100")), instance);
    assert!(output_files(&state).concat().contains("a line on standard error"));
}

#[apply(both_drivers)]
fn a_process_may_have_the_huge_pages_that_the_gateway_does_without(io: Io) {
    let gateway = Gateway::with_process(io, "", "");
    let allowed = |process: Process| process.status("THP_enabled").unwrap();
    assert_eq!([Process::behind(gateway.get("/")), gateway.process].map(allowed), ["1", "0"]);
}
