//! `examples/mcp`: the official Python SDK, as the server and as the client.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};
use std::time::{Duration, Instant};

use super::*;
use crate::leases::{Lease, Lessor};

/// Longer than any stall of a client on a busy machine.
const TTL: Duration = Duration::from_secs(4);

/// `client.py`, whose lease is taken only once it has loaded the SDK.
struct Client {
    program: Background,
    output: BufReader<ChildStdout>,
    lease: Lease,
    notes: Vec<String>,
}

impl Client {
    fn start(gateway: &Lessor) -> Self {
        // The SDK would load `jsonschema` between its first two calls, which can take seconds.
        let script = "import asyncio, client, jsonschema; print(flush=True); \
            asyncio.run(client.main(input()))";
        let mut command = (gateway.sandbox).shell(&format!("exec python3 -c '{script}'"));
        let mut program = Background::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let mut output = BufReader::new(program.0.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();
        let lease = gateway.lease("");
        let url = format!("http://{}/_fngate/l/{}/mcp", gateway.address, lease.token);
        writeln!(program.0.stdin.as_ref().unwrap(), "{url}").unwrap();
        Self { program, output, lease, notes: Vec::new() }
    }

    /// Adds a note, and checks that the server has this client's notes and no others.
    #[track_caller]
    fn remember(&mut self) {
        let note = format!("{}-{}", self.lease.id, self.notes.len());
        writeln!(self.program.0.stdin.as_ref().unwrap(), "{note}").unwrap();
        self.notes.push(note);
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert_eq!(line.trim_end(), self.notes.join(", "));
    }

    /// Goes on for longer than the lease would last without its calls.
    fn work(&mut self) {
        self.remember();
        let began = Instant::now();
        while began.elapsed() < TTL + ms(500) {
            let_pass(ms(200));
            self.remember();
        }
    }
}

#[test]
fn a_stock_client_keeps_its_state_while_it_works_and_is_cleaned_up_after() {
    let site = Sandbox::copy_of("examples/mcp");
    site.edit("fngate.yaml", "ttl: 10m", format!("ttl: {TTL:?}"));
    let gateway = Lessor::start(site.with_tools(EPOLL));
    let visit = |says_goodbye: bool| {
        let mut client = Client::start(&gateway);
        client.work();
        if says_goodbye {
            drop(client.program.0.stdin.take());
            assert!(client.program.0.wait().unwrap().success());
        }
        client.lease
    };
    let leases = std::thread::scope(|scope| {
        let clients = [true, false].map(|polite| scope.spawn(move || visit(polite)));
        clients.map(|client| client.join().unwrap())
    });

    gateway.wait_until_clean();
    assert_eq!(site.processes(), [gateway.process]);
    for lease in leases {
        let late = gateway.get(&format!("/_fngate/l/{}/mcp", lease.token));
        assert_eq!(late.status(), 410);
    }
}
