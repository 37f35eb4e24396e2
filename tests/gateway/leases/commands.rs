//! `fngate leases`, `fngate with-lease`, and the example that uses them.

use super::*;

const IO: Io = Io("auto");

#[test]
fn leases_are_listed_in_pages_and_one_can_be_ended() {
    let gateway = Lessor::serve(IO, "", "");
    let mut leases = gateway.many_leases(5, "");
    leases.sort_by(|a, b| a.id.cmp(&b.id));
    let instance = gateway.instance(&leases[0], "/a");
    let first = gateway.admin("/api/leases?limit=3").json();
    assert_eq!(first["next"], leases[2].id);
    let second = gateway.admin(&format!("/api/leases?limit=2&after={}", leases[2].id)).json();
    assert_eq!(
        (&second["leases"][1]["id"], &second["next"]),
        (&leases[4].id.clone().into(), &Value::Null)
    );
    assert_eq!(gateway.admin("/api/leases?limit=0").status(), 400);

    let admin = gateway.admin_address.to_string();
    let run = |words: &[&str]| {
        gateway.sandbox.fngate(&[&["leases"], words, &["--admin", &admin]].concat())
    };
    let (_, table) = run(&[]);
    let row = table.lines().nth(1).unwrap();
    assert!(
        row.starts_with(&leases[0].id) && row.ends_with(&format!("a (ready, pid {})", instance.0)),
        "{table}"
    );
    assert_eq!(run(&["end", &leases[0].id]).0, Some(0));
    instance.wait_until_reaped();
    let (status, printed) = run(&["end", &leases[0].id]);
    assert!(status == Some(1) && printed.contains("there is no lease"), "{printed}");
    assert!(!run(&["end", &leases[1].token]).1.contains(leases[1].secret()));
    let listed: Vec<Value> = serde_json::from_str(&run(&["--json"]).1).unwrap();
    assert_eq!(listed.len(), 4);
}

#[test]
fn with_lease_holds_a_lease_for_as_long_as_its_command_runs() {
    let gateway = Lessor::serve(IO, "", "keys: [k], params: [repo]");
    let listen = gateway.address.to_string();
    let (status, printed) =
        gateway.sandbox.fngate(&["with-lease", "--listen", &listen, "--", "true"]);
    assert!(status == Some(1) && printed.contains("FNGATE_LEASE_KEY"), "{printed}");

    let script = "trap 'exit 7' TERM; echo $FNGATE_LEASE_ID $FNGATE_LEASE > ../lease; while sleep 0.05; do :; done";
    let mut holder = gateway.sandbox.command(BINARY);
    holder.args(["with-lease", "--listen", &listen, "--ttl", "1500ms", "--param", "repo=a=b"]);
    let mut holder =
        holder.args(["--", "sh", "-c", script]).env("FNGATE_LEASE_KEY", "k").spawn().unwrap();
    let lease = eventually("the token", || {
        let line = gateway.sandbox.read_lines("lease");
        let (id, token) = line.trim().split_once(' ').ok_or("not yet")?;
        Ok::<_, &str>(Lease { id: id.into(), token: token.into() })
    });
    wait_until("it outlive its TTL", || gateway.metric("fngate_lease_renewals_total") > 3);
    assert_eq!(gateway.call(&lease, "/a").ok().json()["env"]["FNGATE_PARAM_REPO"], "a=b");
    Process(holder.id()).signal(Signal::TERM);
    assert_eq!(holder.wait().unwrap().code(), Some(7));
    assert_eq!(gateway.metric("fngate_leases_ended_total reason=deleted"), 1);
}

#[test]
fn the_sandbox_example_keeps_each_clients_variables_apart() {
    let gateway = Lessor(Some(crate::examples::serve_example(IO, "sandbox")));
    let listen = gateway.address.to_string();
    let session = |lines: &[&str]| {
        let client = ["with-lease", "--listen", &listen, "--", &PYTHON, "client.py"];
        gateway.sandbox.fngate(&[&client, lines].concat())
    };
    assert_eq!(session(&["x = 6", "print('hi')", "x * 7"]), (Some(0), "hi\n42\n".to_owned()));
    assert!(session(&["x"]).1.contains("NameError"));
    wait_for_value("the processes", vec![gateway.process], || gateway.sandbox.processes());
}
