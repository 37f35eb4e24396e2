//! A spec folder, with no cluster.

use super::*;

fn route_file(name: &str, function: &str) -> String {
    format!(
        "apiVersion: fission.io/v1\nkind: HTTPTrigger\nmetadata:\n  name: {name}\nspec:\n  \
         methods: [GET]\n  relativeurl: /{name}\n  functionref:\n    type: name\n    name: {function}\n"
    )
}

/// A spec folder keeps its router, so the usual last look at descriptors does not apply.
fn stop(mut gateway: Gateway) {
    gateway.process.signal(Signal::TERM);
    gateway.expect_clean_exit();
}

#[apply(both_drivers)]
fn the_example_serves_its_triggers_from_a_local_process(io: Io) {
    let sandbox = Sandbox::new();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/fission/.");
    assert!(sandbox.command("cp").args(["-r", example, "."]).status().unwrap().success());
    let gateway = Setup::within(io, sandbox).flag("--internal", "127.0.0.1:0").start();
    assert_eq!(gateway.get("/hello/Ada").ok().text(), "Hello, Ada! You reached greeter at /.\n");
    let called =
        Wire::connect(gateway.router_address("internal")).get("/fission-function/greeter/x");
    assert_eq!(called.text(), "Hello, stranger! You reached greeter at /x.\n");
    stop(gateway);
}

#[test]
fn new_files_apply_live_and_a_broken_one_changes_nothing() {
    let pod = Server::named("ok");
    let setup = Setup::new(ANY_DRIVER, &format!("functions:\n  f: {{upstream: '{pod}'}}\n"));
    setup.sandbox.write("site/specs/a.yaml", route_file("a", "f"));
    let gateway = setup.start();
    gateway.get("/a").ok();

    gateway.sandbox.write("site/specs/deep/er/b.yml", route_file("b", "missing"));
    gateway.wait_for_log(&["b.yml:8", "default/missing does not exist"]);
    gateway.get("/a").ok();
    std::fs::write(gateway.sandbox.path("site/specs/deep/er/b.yml"), route_file("b", "f")).unwrap();
    wait_for_value("/b", 200, || gateway.get("/b").status());

    gateway.sandbox.write("site/specs/.specignore", "a.yaml\r\n");
    wait_for_value("/a", 404, || gateway.get("/a").status());
    stop(gateway);
}

#[test]
fn a_function_that_only_the_specs_have_is_warned_of_and_fails_its_calls() {
    let sandbox = Sandbox::new();
    let function = "---\napiVersion: fission.io/v1\nkind: Function\nmetadata: {name: far}\n";
    sandbox.write("site/all.yaml", route_file("a", "far") + function);
    let (status, printed) = sandbox.fngate(&["check"]);
    assert_eq!(status, Some(0));
    assert!(printed.contains("warning: Function default/far has nothing to run it"), "{printed}");

    let gateway = Setup::within(ANY_DRIVER, sandbox.clone()).start();
    gateway.get("/a").assert_failure(500, "executor", "specialization_failed");
    gateway.wait_for_log(&["has nothing to run it"]);
    gateway.wait_for_log(&["nothing runs default/far"]);
    gateway.wait_for_log(&["request failed", "500", "specialization_failed"]);
    stop(gateway);

    let pod = Server::named("ok");
    let executor = executor_of(&pod);
    let setup = Setup::within(ANY_DRIVER, sandbox).flag("--executor", format!("http://{executor}"));
    let gateway = setup.start();
    gateway.get("/a").ok();
    assert!(!gateway.log().contains("has nothing to run it"));
}

#[test]
fn check_finds_the_config_beside_specs_and_skips_foreign_yaml() {
    let sandbox = Sandbox::new();
    sandbox.configure("functions:\n  f: {run: serve}\n");
    let in_utf16 = format!("\u{FEFF}{}", route_file("a", "f").replace('\n', "\r\n"));
    let in_utf16: Vec<_> = in_utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    sandbox.write("site/specs/A.YAML", in_utf16);
    sandbox.write("site/specs/chart.yaml", "{{ not: yaml");
    sandbox.write("site/specs/..data/a.yaml", route_file("a", "f"));
    let ok = (Some(0), "ok: 1 function, 1 route\n".to_owned());
    assert_eq!(sandbox.fngate(&["check", "specs/"]), ok);
    assert_eq!(sandbox.fngate(&["check"]), ok);

    sandbox.write("site/specs/copy.yaml", route_file("a", "f"));
    let (status, printed) = sandbox.fngate(&["check", "specs"]);
    assert_eq!(status, Some(1));
    assert!(printed.contains("defined twice") && printed.contains("copy.yaml:4"), "{printed}");
}
