use super::*;

#[track_caller]
fn assert_one_error(text: &str, expected: &str) {
    let report = refused(text);
    let is_right = report.contains(expected) && report.matches("error: ").count() == 1;
    assert!(is_right, "expected only {expected:?} of\n{text}\n\n{report}");
}

#[test]
fn every_mistake_is_shown_with_its_place_and_fix() {
    let text = "\
functions:
  hello:
    run: app
    start_timeout: 5s
    idle: 30
routes:
  GET /a/{x}: helo
  GET /a/{y}: hello
";
    assert_eq!(refused(text), include_str!("report.txt").trim_end());
    assert_eq!(refused(&text.replace('\n', "\r\n")), refused(text));
}

#[test]
fn a_bad_function_is_explained_once() {
    for (keys, expected) in [
        ("", "neither `run` nor `upstream`"),
        ("run: a, upstream: 'a:1'", "both `run` and `upstream`"),
        ("run: ''", "names no program"),
        ("run: python3\u{A0}a.py", "no-break"),
        ("run: []", "names no program"),
        ("run: [a, {b: c}]", "quote each word"),
        ("run: a, env: {A: b,c}", "quote a value that holds `,`"),
        ("run: a, run: b", "written twice"),
        ("run: a, colour: red", "the keys here are run, upstream"),
        ("run: a, max: 2", "needs `concurrency`"),
        ("run: a, max: 2, concurrency: 0", "from 1 to 1000000"),
        ("run: a, max: 2, concurrency: 1, port: 80", "cannot share one `port`"),
        ("run: a, min: 2", "set `max: 2`"),
        ("run: a, min: 2, max: lots", "from 1 to 10000"),
        ("run: a, min: 1, group: g", "remove `min`"),
        ("run: a, port: 70000", "from 1 to 65535"),
        ("run: a, port: 80, socket: unix", "no effect"),
        ("run: a, socket: udp", "write `tcp`"),
        ("run: a, queue: -1", "from 0 to"),
        ("run: a, idle: 0s", "from `1ms` to `30d`"),
        ("run: a, idle: 99999999999999999999y", "write a number and one of"),
        ("run: a, idle: 5M", "means months"),
        ("run: a, idle: ", "holds nothing"),
        ("run: a, inheritEnv: maybe", "true or false"),
        ("run: a, ready: healthz", "start with `/`"),
        (r#"run: a, ready: "/a\r\nb""#, "percent-encode"),
        ("run: a, dir: no/such", "no folder `/no/such`"),
        ("run: a, envFile: no/such", "no file `/no/such`"),
        ("run: a, env: {PORT: 80}", "`port: N`"),
        (r#"run: a, env: {A: "\0"}"#, "NUL"),
        ("upstream: []", "lists no address"),
        ("upstream: 9000", "`127.0.0.1:9000`"),
        ("upstream: localhost", "`host:port`"),
        ("upstream: '127.0.0.256:80'", "`host:port`"),
        ("upstream: 'http://a:1/base'", "nothing after it"),
        ("upstream: 'https://a'", "plain HTTP"),
        ("upstream: ['a:1', 'A:1']", "twice"),
        (&format!("upstream: 'unix:/{}'", "a".repeat(107)), "107 bytes"),
        ("upstream: 'a:1', idle: 1s", "no effect"),
    ] {
        assert_one_error(&format!("functions: {{a: {{{keys}}}}}\nroutes: {{/a: a}}"), expected);
    }
}

#[test]
fn a_name_must_be_safe_as_a_file_name() {
    for name in ["../a", "a/b", ".", "-a", "a b", "", "é", &"a".repeat(64)] {
        let text = format!("functions: {{'{name}': {{run: a}}}}");
        assert_one_error(&text, "cannot be a function's name");
    }
}

#[test]
fn only_members_of_one_group_share_a_port() {
    for (a, b) in [("", ""), ("group: g", ""), ("group: g", "group: h")] {
        let text =
            format!("functions:\n a: {{run: a, port: 80, {a}}}\n b: {{run: b, port: 80, {b}}}");
        assert_one_error(&text, "`a` and `b` both use port 80");
    }
}

#[test]
fn a_bad_route_is_explained_once() {
    for (routes, expected) in [
        ("/a:", "needs a function"),
        ("/a: [a]", "needs a function"),
        ("/a: {strip: false}", "names no function"),
        ("/a: {to: {a: 0}}", "weight above 0"),
        ("/a: {to: {}}", "weight above 0"),
        ("/a: {to: {a: 90%}}", "digits only"),
        ("/a: {to: {a: 1, other: 1}}", "add it under `functions`"),
        ("/a: {to: a, strip: true}", "end the route with `/*`"),
        ("/a/:id: a", "`{id}`"),
        ("/a: a\n /a: a", "written twice"),
        ("H/a: a\n h.//%61: a", "take the same requests"),
        ("GET,PUT /a: a\n PUT /a: a", "take the same requests"),
    ] {
        assert_one_error(&format!("functions: {{a: {{run: a}}}}\nroutes:\n {routes}"), expected);
    }
}

#[test]
fn a_bad_file_is_explained_once() {
    let doubling = (1..30).map(|n| format!("x-{n}: &{n} [*{0}, *{0}]\n", n - 1));
    let chain = (1..99).map(|n| format!("x-{n}: &{n} [*{}]\n", n - 1));
    for (text, expected) in [
        ("", "empty"),
        ("# nothing\n", "empty"),
        ("- a", "needs a map"),
        ("function: {}", "did you mean `functions`?"),
        ("functions:\n\ta: 1", "spaces, not tabs"),
        ("functions: {a: {run: 'a}}", "invalid YAML"),
        ("functions: *none", "define the anchor"),
        ("functions: [a]\nroutes: {/a: a}", "needs a map"),
        ("functions: !include a", "tags"),
        ("x-a: &a [*a]", "its own anchor"),
        ("routes: {}\n---\nroutes: {}", "second YAML document"),
        ("functions:\u{A0}\n a: b", "no-break"),
        ("functions:\n\u{A0}a: b", "no-break"),
        ("```yaml\nroutes: {}\n```", "Markdown"),
        ("<<: 1", "merges only maps"),
        ("trustedProxies: [lb.example]", "with no name or port"),
        ("x-a: &a {run: a, idle: 1}\nfunctions: {a: *a, b: *a}", "add a unit"),
        (&format!("x-a: {}{}", "[".repeat(99), "]".repeat(99)), "32 deep"),
        (&format!("x-0: &0 a\n{}", doubling.collect::<String>()), "256 MiB"),
        (&format!("x-0: &0 a\n{}", chain.collect::<String>()), "32 deep"),
    ] {
        assert_one_error(text, expected);
    }
    let latin1 = from_bytes(b"functions:\n  a: {run: caf\xE9}").unwrap_err().to_string();
    assert!(latin1.contains("not UTF-8") && latin1.contains("fngate.yaml:2:"), "{latin1}");
}

#[test]
fn no_error_shows_an_env_value() {
    for function in [
        "{run: a, env: {A: hunter2}, idle: 5}",
        "{idle: 5, run: a, evn: {A: hunter2}}",
        "{run: a, env: [A=hunter2], idle: 5}",
        "{run: a, env: A=hunter2}",
        "{run: a, env: {A=hunter2, B:hunter2}}",
        "{run: a, env: {DB URL=hunter2, a.b=hunter2/*}}",
        "{run: a, env: {A: hunter2, A: hunter2}}",
        "{run: a, env: {A: [hunter2]}}",
        "{run: a, env: {A: {hunter2}}}",
        "{run: a, env: {A: abc,hunter2!}}",
        "{run: a, env: {PORT: hunter2}}",
        "{run: a, env: {A: 'hunter2}}",
        "{run: a, env: {A: *hunter2}}",
        "{run: a, env: {A: !hunter2 }}",
        "{run: a, env: {A: x}, idle: 5} # was hunter2",
        "\n  run: a\n  env:\n  A: hunter2",
        "\n  run: a\n  env:\n   A: hunter2: b",
        "\n  run: a\n  env:\n   A: b\n   B hunter2\n",
    ] {
        let report = refused(&format!("functions:\n a: {function}"));
        assert!(!report.contains("hunter2"), "{report}");
    }
    let report = refused("routes:\n /a:\n  auth:\n   jwt:\n    secret: hunter2: b");
    assert!(!report.contains("hunter2"), "{report}");
}

#[test]
fn a_flood_of_mistakes_is_cut_short() {
    let routes: String = (0..150).map(|n| format!(" /{n}: a\n")).collect();
    assert!(refused(&format!("routes:\n{routes}")).ends_with("error: and 50 more"));
}

#[test]
fn a_missing_or_endless_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let report = |path: &Path| load(path).unwrap_err().to_string();
    assert!(report(folder.path()).contains("fngate run -- CMD"));
    std::fs::write(folder.path().join("fngate.yml"), "").unwrap();
    assert!(report(folder.path()).contains("rename"));
    assert!(report(Path::new("/dev/zero")).contains("64 MiB"));
}

#[test]
fn no_damage_to_a_file_causes_a_panic_or_a_raw_control_character() {
    let text = "x-a: &a {idle: 1s}\nfunctions:\n  é:\n    <<: *a\n    run: |\n      a\n    \
                env: {A: 'é', B: \"b\"}\nroutes:\n  GET /{a:[0-9]+}/*: {to: {é: 1}}\n";
    let noise: Vec<_> = "\n\r\t :,-?#&*!|>'\"{}[]=é\u{1b}\u{FEFF}\0".chars().collect();
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut damaged: Vec<_> = text.chars().collect();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..damaged.len() - 3);
            damaged.splice(at..at + rng.usize(..3), rng.choice(&noise).copied());
        }
        if let Err(error) = from_bytes(String::from_iter(damaged).as_bytes()) {
            let report = error.to_string();
            let is_plain = !report.contains(['\u{1b}', '\0', '\r']);
            assert!(is_plain && report.contains("fngate.yaml:"), "seed {seed}: {report}");
        }
    }
}
