//! `examples/jupyter`: the real kernel gateway, and its page in Chromium.

use std::path::PathBuf;

use serde_json::json;

use super::*;
use crate::leases::Lessor;

/// What the page shows after `code` has been typed into it.
fn type_in(browser: &mut Browser, tab: &Tab, code: &str) -> String {
    let script = format!(
        "new Promise((resolve) => {{
            const shown = document.querySelector('pre');
            new MutationObserver(() => resolve(shown.lastChild.data)).observe(shown, {{childList: true}});
            document.forms[0].code.value = {};
            document.forms[0].requestSubmit();
        }})",
        json!(code)
    );
    let shown = browser.evaluate(tab, &script);
    let (_prompt, output) = shown.as_str().unwrap().split_once('\n').unwrap();
    output.trim().to_owned()
}

#[test]
fn each_browser_has_a_kernel_that_goes_with_its_lease() {
    let setup = Sandbox::copy_of("examples/jupyter").with_tools(URING);
    let gateway = Lessor::start(setup.env("CLOUD_KEY", "of the gateway"));
    let mut browser = Browser::start();
    let [(red_lease, red), (blue_lease, blue)] = ["red", "blue"].map(|project| {
        let body = json!({"ttl": "1h", "params": {"project": project}});
        let lease = gateway.lease(&body.to_string());
        let url = format!("http://{}/_fngate/l/{}/", gateway.address, lease.token);
        (lease, browser.open(&url))
    });
    let mut run = |tab, code: &str| type_in(&mut browser, tab, code);

    for tab in [&red, &blue] {
        run(tab, "import os, subprocess");
        run(tab, "colour = os.environ['FNGATE_PARAM_PROJECT']");
    }
    assert_eq!(run(&red, "colour"), "'red'");
    assert_eq!(run(&blue, "colour"), "'blue'");

    let variables = run(&red, "print(*os.environ)");
    let variables: Vec<_> = variables.split(' ').collect();
    assert!(variables.contains(&"FNGATE_SCRATCH"), "{variables:?}");
    // Cargo sets its own for the tests, and so for the gateway.
    let leaked = |name: &&str| *name == "CLOUD_KEY" || name.starts_with("CARGO");
    assert!(!variables.iter().any(leaked), "{variables:?}");

    let scratch = PathBuf::from(run(&red, "print(os.environ['FNGATE_SCRATCH'])"));
    run(&red, "open('result.csv', 'w').close()");
    assert!(scratch.join("result.csv").exists());
    assert_eq!(run(&blue, "os.path.exists('result.csv')"), "False");

    assert_eq!(run(&red, "os.getpgrp() == os.getpid()"), "True");
    let stray = "subprocess.Popen(['sleep', '600'], start_new_session=True).pid";
    let processes = ["os.getppid()", "os.getpid()", stray];
    let processes = processes.map(|code| Process(run(&red, code).parse().unwrap()));
    assert!(processes.iter().all(|process| process.is_running()));

    assert_eq!(gateway.delete(&red_lease).status(), 204);
    wait_until("the folder deleted", || !scratch.exists());
    assert!(!processes.iter().any(|process| process.is_running()));
    assert_eq!(run(&red, "colour"), "the kernel has gone");
    assert_eq!(run(&blue, "colour"), "'blue'");

    assert_eq!(gateway.delete(&blue_lease).status(), 204);
    gateway.wait_until_clean();
}
