//! The examples do what their comments say.

use std::fs;

use crate::support::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

pub fn serve_example(io: Io, name: &str) -> Gateway {
    let site = Sandbox::copy_of(&format!("examples/{name}"));
    site.with_tools(io).start()
}

#[test]
fn every_example_passes_check() {
    for name in fs::read_dir(EXAMPLES).unwrap().flatten().map(|entry| entry.path()) {
        let (status, printed) = Sandbox::new().fngate(&["check", name.to_str().unwrap()]);
        assert_eq!(status, Some(0), "{printed}");
    }
}

#[apply(both_drivers)]
fn hello_starts_a_process_greets_and_stops_it_when_idle(io: Io) {
    let gateway = serve_example(io, "hello");
    let mut client = gateway.connect();
    client.send("HEAD /hello/world HTTP/1.1|Host: a||").head().ok();
    let greeting = client.get("/hello/wide%20world").ok().text();
    let pid = greeting.strip_prefix("Hello, wide world! This is process ").expect(&greeting);
    let process = Process(pid.trim_end_matches(".\n").parse().unwrap());
    assert!(gateway.sandbox.processes().contains(&process));
    process.wait_until_reaped();
}

#[apply(both_drivers)]
fn tokens_streams_to_two_callers_from_two_processes(io: Io) {
    let gateway = serve_example(io, "tokens");
    gateway.get("/health").ok();
    assert_eq!(gateway.sandbox.processes(), [gateway.process]);

    let mut endless = gateway.send_get(&format!("/generate?prompt={}", "and+on+".repeat(500)));
    assert_eq!(endless.head().ok().header("content-type"), Some("text/event-stream"));
    endless.expect_chunked("data: {\"token\": \"and\"}\n\n");

    let story = gateway.get("/generate?prompt=Once").ok().text();
    assert!(story.starts_with("data: {\"token\": \"Once\"}\n\n"), "{story}");
    assert!(story.ends_with("data: [DONE]\n\n"), "{story}");
    gateway.wait_for_metric("fngate_instances function=model state=ready", 2);
}
