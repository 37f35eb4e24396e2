//! The command line: `check`, `run`, flags, and errors at start-up.

use crate::support::*;

const VALID: &str = "functions:\n  hello:\n    run: touch started\nroutes:\n  GET /hello: hello\n";

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is missing from:\n{text}");
    }
}

fn check(config: impl AsRef<[u8]>) -> (Option<i32>, String) {
    let sandbox = Sandbox::new();
    sandbox.write("site/fngate.yaml", config);
    sandbox.fngate(&["check"])
}

#[test]
fn help_and_version_say_what_it_is() {
    let sandbox = Sandbox::new();
    let version = format!("fngate {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(sandbox.fngate(&["--version"]), (Some(0), version));
    let (status, help) = sandbox.fngate(&["--help"]);
    assert_eq!(status, Some(0));
    assert_has(&help, &["serve", "run", "check"]);
    let (_, help) = sandbox.fngate(&["serve", "--help"]);
    assert_has(&help, &["--listen", "FNGATE_LISTEN", "127.0.0.1:8888", "--drain", "--state"]);
}

#[test]
fn check_takes_a_file_or_a_folder_and_touches_nothing() {
    let sandbox = Sandbox::new();
    sandbox.configure(VALID);
    for arguments in [&["check"][..], &["check", "fngate.yaml"], &["check", "../site"]] {
        assert_eq!(sandbox.fngate(arguments).0, Some(0), "{arguments:?}");
    }
    assert_eq!(std::fs::read_dir(sandbox.path("site")).unwrap().count(), 1);
}

#[test]
fn check_accepts_a_file_saved_on_windows() {
    let (status, printed) = check(format!("\u{feff}{}\r\n", VALID.replace('\n', "\r\n")));
    assert_eq!(status, Some(0), "{printed}");
}

#[test]
fn check_shows_the_file_the_line_and_the_fix() {
    let with_key = |key: &str| VALID.replace("routes:", &format!("    {key}\nroutes:"));
    for (config, words) in [
        (with_key("concurency: 2"), &["fngate.yaml:4", "concurrency"][..]),
        (with_key("idle: soon"), &["fngate.yaml:4", "soon"]),
        (with_key("max: 2"), &["fngate.yaml:", "concurrency"]),
        (VALID.replace(": hello", ": helo"), &["fngate.yaml:5", "helo", "help"]),
        (VALID.replace("/hello", "/{open"), &["fngate.yaml:5"]),
        (VALID.replace("    run", "\trun"), &["fngate.yaml:3"]),
    ] {
        let (status, printed) = check(&config);
        assert_eq!(status, Some(1), "{config}");
        assert_has(&printed, words);
    }
}

#[test]
fn check_names_a_file_that_is_missing_or_is_not_text() {
    let (status, printed) = Sandbox::new().fngate(&["check", "absent.yaml"]);
    assert_eq!(status, Some(1));
    assert_has(&printed, &["absent.yaml"]);

    let (status, printed) = check(Payload::default().take(5000));
    assert_eq!(status, Some(1));
    assert_has(&printed, &["fngate.yaml"]);
}

#[cfg(not(feature = "etcd"))]
#[test]
fn a_build_without_etcd_says_how_to_get_one() {
    let setup = Setup::new(Io("auto"), "leases: {}\n").flag("--etcd", "127.0.0.1:1");
    let mut launched = setup.spawn();
    assert_eq!(launched.wait_for_exit(), Some(1));
    assert!(launched.log().contains("--features etcd"));
}

#[apply(both_drivers)]
fn serve_refuses_a_broken_config(io: Io) {
    let mut launched = Setup::new(io, &VALID.replace(": hello", ": helo")).spawn();
    assert_eq!(launched.wait_for_exit(), Some(1));
    assert_has(&launched.log(), &["fngate.yaml:5", "helo"]);
}

#[apply(both_drivers)]
fn a_port_in_use_is_an_error_and_not_a_second_listener(io: Io) {
    let first = Gateway::serve(io, VALID);
    for (flag, address) in [("--listen", first.address), ("--admin", first.admin_address)] {
        let mut second = Setup::new(io, VALID).flag(flag, address).spawn();
        assert_eq!(second.wait_for_exit(), Some(1));
        assert_has(&second.log(), &[&address.to_string(), "in use"]);
    }
}

#[apply(both_drivers)]
fn run_serves_one_command_on_every_path(io: Io) {
    let sandbox = Sandbox::new();
    let command = sandbox.function_command();
    let gateway = Setup::within(io, sandbox).run(&command).start();
    assert_eq!(gateway.get("/").ok().json()["target"], "/");
    let reply = gateway.connect().send_post("/any/path?x", b"body").reply();
    assert_eq!(reply.ok().json()["target"], "/any/path?x");
}

#[apply(both_drivers)]
fn a_variable_stands_in_for_a_flag_and_the_flag_wins(io: Io) {
    let setup = Setup::new(io, VALID).without_flag("--workers").env("FNGATE_WORKERS", 3);
    let gateway = setup.env("FNGATE_IO", "auto").start();
    assert_eq!(gateway.workers().len(), 3);
    assert_eq!(gateway.listening["workers"], 3);
    assert_has(gateway.listening["io"].as_str().unwrap(), &[io.0]);
}

#[apply(both_drivers)]
fn state_is_kept_beside_the_config_by_default(io: Io) {
    let gateway = Setup::new(io, &process_config("", "")).without_flag("--state").start();
    gateway.get("/").ok();
    assert!(gateway.sandbox.path("site/.fngate").is_dir());
}

#[apply(both_drivers)]
fn the_log_is_plain_text_unless_json_is_asked_for(io: Io) {
    let plain = Setup::new(io, VALID).without_flag("--log-format").spawn();
    let line = plain.wait_for_log(&["listening", "127.0.0.1:"]);
    assert!(!line.starts_with('{') && !line.contains('\x1b'), "{line:?}");

    let gateway = Gateway::with_process(io, "fail-until=never", "");
    gateway.get("/");
    gateway.wait_for_log(&["start_failed"]);
    for line in gateway.log().lines() {
        assert!(serde_json::from_str::<serde_json::Value>(line).is_ok(), "{line}");
    }
}
