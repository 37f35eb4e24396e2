//! `fngate status`, `logs` and `completions`.

use std::fs::File;

use super::*;

const CONFIG: &str = r#"
functions:
  good: {run: "printf 'hello \\033[2J\\n'; exec $FUNCTION"}
  broken: {run: "exec $FUNCTION fail-until=never"}
  fixed: {upstream: "127.0.0.1:1"}
routes: {/good: good, /broken: broken}
"#;

fn ask(gateway: &Gateway, words: &str) -> (Option<i32>, String) {
    let words = format!("{words} --admin {}", gateway.admin_address);
    gateway.sandbox.fngate(&words.split(' ').collect::<Vec<_>>())
}

#[test]
fn status_shows_counts_and_why_requests_failed() {
    let gateway = Gateway::serve(ANY_DRIVER, CONFIG);
    (0..3).for_each(|_| _ = gateway.get("/good").ok());
    let failed = gateway.get("/broken");
    gateway.get("/\u{9b}2J");
    let status = eventually("both failures", || {
        let status = json_lines(&ask(&gateway, "status --json").1).remove(0);
        (status["failures"][1].is_object()).then_some(status).ok_or(())
    });
    let functions = status["functions"].as_array().unwrap().iter();
    assert_eq!(
        (functions.map(|it| pick(it, "name requests errors failing"))).collect::<Value>(),
        json!([["broken", 1, 1, true], ["fixed", 0, 0, null], ["good", 3, 0, null]])
    );
    let [p50, p99] = ["p50Ms", "p99Ms"].map(|key| status["traffic"][key].as_f64().unwrap());
    assert!(0.0 < p50 && p50 < p99);
    assert_eq!(
        pick(&status["failures"][1], "reason function requestId"),
        json!(["start_failed", "broken", failed.header("x-request-id")])
    );

    let (exit, text) = ask(&gateway, "status BROK");
    assert_eq!(exit, Some(0));
    assert_has(&text, &["serving on", "exited with status 3", r"GET /\u{9b}2J"]);
    assert!(!text.contains("good"), "{text}");
}

#[test]
fn logs_shows_the_last_lines_and_follows_new_instances() {
    let gateway = Gateway::serve(ANY_DRIVER, CONFIG);
    assert_eq!(ask(&gateway, "logs good"), (Some(0), String::new()));
    gateway.get("/good?print=200").ok();
    gateway.get("/broken");
    assert_has(&ask(&gateway, "logs").1, &[r"| hello \u{1b}[2J", "| the database is on fire"]);
    for (name, words) in [("none", "no function"), ("fixed", "runs itself")] {
        let (exit, text) = ask(&gateway, &format!("logs {name}"));
        assert!(exit == Some(1) && text.contains(words), "{text}");
    }

    let sandbox = &gateway.sandbox;
    let mut follower = (sandbox.command(BINARY))
        .args(["logs", "good", "-f", "-n", "1", "--json", "--admin"])
        .arg(gateway.admin_address.to_string())
        .stdout(File::create(sandbox.path("followed")).unwrap())
        .spawn()
        .unwrap();
    let followed = || {
        let lines = json_lines(&sandbox.read_lines("followed"));
        lines.iter().map(|it| it["text"].clone()).collect::<Value>()
    };
    let last = "a line on standard error";
    wait_for_value("the last line", json!([last]), followed);
    assert_eq!(ask(&gateway, "restart good").0, Some(0));
    gateway.get("/good?print=0").ok();
    wait_for_value("the new lines", json!([last, "hello \u{1b}[2J", last]), followed);
    follower.kill().unwrap();
    follower.wait().unwrap();
}

#[test]
fn bash_completes_commands_and_flags() {
    let sandbox = Sandbox::new();
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(fngate expl) COMP_CWORD=1; _fngate fngate expl fngate; echo "${COMPREPLY[@]}"
        COMP_WORDS=(fngate logs --fol) COMP_CWORD=2; _fngate fngate --fol logs; echo "${COMPREPLY[@]}""#;
    let shown = sandbox.command("bash").args(["-c", script, BINARY]).output();
    assert_eq!(String::from_utf8_lossy(&shown.unwrap().stdout), "explain\n--follow\n");
    for shell in ["zsh", "fish"] {
        assert_has(&sandbox.fngate(&["completions", shell]).1, &["server-timing"]);
    }
}
