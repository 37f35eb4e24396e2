//! Leases: what their tests share.

mod api;
mod commands;
mod crashes;
mod expiry;
mod instances;
mod upgrades;

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;

use rustix::fs::CWD;
use serde_json::Value;

use crate::support::*;

/// `/a` and `/b` are `function.py` with `scope: lease`, and `/shared` is the same without.
/// `keys` are more keys of `a`, and `leases` those of the `leases` section.
pub fn config(keys: &str, leases: &str) -> String {
    format!(
        "functions:
  a: {{run: \"exec $FUNCTION\", scope: lease, {keys}}}
  b: {{run: \"exec $FUNCTION\", scope: lease, socket: unix}}
  shared: {{run: \"exec $FUNCTION\"}}
routes: {{/a/*: a, /b/*: b, /shared/*: shared}}
leases: {{{leases}}}
"
    )
}

/// A gateway whose store and leased instances outlast its config, so it is simply stopped.
pub struct Lessor(Option<Gateway>);

impl Lessor {
    #[track_caller]
    pub fn serve(io: Io, keys: &str, leases: &str) -> Self {
        Self::start(Setup::new(io, &config(keys, leases)))
    }

    #[track_caller]
    pub fn start(setup: Setup) -> Self {
        Self(Some(setup.start()))
    }

    #[track_caller]
    pub fn within(io: Io, sandbox: Sandbox) -> Self {
        Self::start(Setup::within(io, sandbox))
    }

    pub fn crash(mut self) -> Sandbox {
        self.0.take().unwrap().crash()
    }

    #[track_caller]
    pub fn create(&self, fields: &str, body: &str) -> Message {
        self.send(&create_request(fields, body)).reply()
    }

    #[track_caller]
    pub fn lease(&self, body: &str) -> Lease {
        Lease::granted(&self.create("", body))
    }

    #[track_caller]
    pub fn call(&self, lease: &Lease, target: &str) -> Message {
        self.send(&lease.request("GET", target)).reply()
    }

    #[track_caller]
    pub fn instance(&self, lease: &Lease, target: &str) -> Process {
        Process::behind(self.call(lease, target))
    }

    #[track_caller]
    pub fn renew(&self, lease: &Lease) -> Message {
        self.send(&lease.change("PUT")).reply()
    }

    #[track_caller]
    pub fn delete(&self, lease: &Lease) -> Message {
        self.send(&lease.change("DELETE")).reply()
    }

    /// Takes `count` leases, over many connections at once.
    pub fn many_leases(&self, count: usize, body: &str) -> Vec<Lease> {
        let mut clients: Vec<_> = (0..100).map(|_| self.connect()).collect();
        let mut leases = Vec::new();
        while leases.len() < count {
            let round = &mut clients[..(count - leases.len()).min(100)];
            round.iter_mut().for_each(|it| _ = it.send(&create_request("", body)));
            leases.extend(round.iter_mut().map(|it| Lease::granted(&it.reply())));
        }
        leases
    }

    /// Puts a file where their parent was, which stops even root.
    pub fn block_scratch_folders(&self) -> Blockade {
        let (place, aside) = (self.sandbox.path("state/scratch"), self.sandbox.path("aside"));
        std::fs::rename(&place, &aside).unwrap();
        std::fs::write(&place, "").unwrap();
        Blockade { place, aside }
    }

    #[track_caller]
    pub fn wait_until_clean(&self) {
        self.wait_for_metric("fngate_leases", 0);
        self.wait_for_metric("fngate_lease_cleanups", 0);
    }
}

impl Deref for Lessor {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        self.0.as_ref().unwrap()
    }
}

impl Drop for Lessor {
    fn drop(&mut self) {
        if let Some(gateway) = self.0.as_mut().filter(|_| !std::thread::panicking()) {
            gateway.wait_for_metric("fngate_requests_in_flight", 0);
            gateway.process.signal(Signal::TERM);
            gateway.expect_clean_exit();
        }
    }
}

/// Dropping it brings the scratch folders back.
pub struct Blockade {
    place: PathBuf,
    aside: PathBuf,
}

impl Drop for Blockade {
    fn drop(&mut self) {
        // In one step, so that no folder seems to be gone in between.
        let exchange = rustix::fs::RenameFlags::EXCHANGE;
        rustix::fs::renameat_with(CWD, &self.aside, CWD, &self.place, exchange).unwrap();
    }
}

/// `fields` is empty, or ends in `|`.
pub fn create_request(fields: &str, body: &str) -> String {
    let length = body.len();
    format!("POST /_fngate/leases HTTP/1.1|Host: a|{fields}Content-Length: {length}||{body}")
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub id: String,
    pub token: String,
}

impl Lease {
    #[track_caller]
    pub fn granted(reply: &Message) -> Self {
        assert_eq!(reply.status(), 201, "{}", reply.text());
        let text = |field: &str| reply.json()[field].as_str().unwrap().to_owned();
        Self { id: text("id"), token: text("token") }
    }

    pub fn request(&self, method: &str, target: &str) -> String {
        format!("{method} {target} HTTP/1.1|Host: a|Fngate-Lease: {}||", self.token)
    }

    pub fn change(&self, method: &str) -> String {
        self.request(method, &format!("/_fngate/leases/{}", self.id))
    }

    pub fn secret(&self) -> &str {
        &self.token[self.id.len() + 1..]
    }
}

/// A server for `onEnd`. `status` answers each call, given the calls before it.
pub struct Hook {
    server: Server,
    accepted: std::sync::Arc<std::sync::Mutex<Vec<Value>>>,
}

impl Hook {
    pub fn new(status: impl Fn(&Value) -> u16 + Send + Sync + 'static) -> Self {
        let accepted = std::sync::Arc::<std::sync::Mutex<Vec<Value>>>::default();
        let record = accepted.clone();
        let server = Upstream::tcp().serve(move |mut wire, _| {
            while wire.has_more() {
                let call = wire.request().json();
                let status = status(&call);
                if status == 200 {
                    record.lock().unwrap().push(call);
                }
                let reply = format!("HTTP/1.1 {status} Status\r\nContent-Length: 0\r\n\r\n");
                let _ = wire.try_send(reply.as_bytes());
            }
        });
        Self { server, accepted }
    }

    pub fn key(&self) -> String {
        format!("onEnd: 'http://{}/ended'", self.server)
    }

    /// The reason of each lease that it has accepted a call for.
    pub fn ended(&self) -> std::collections::BTreeMap<String, String> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let accepted = self.accepted.lock().unwrap();
        accepted.iter().map(|call| (text(&call["id"]), text(&call["reason"]))).collect()
    }
}

/// One request on a new connection to a gateway that may die. `None` without a whole reply.
pub fn try_call(address: SocketAddr, request: &str) -> Option<(u16, Value)> {
    try_call_within(address, request, PATIENCE)
}

pub fn try_call_within(
    address: SocketAddr,
    request: &str,
    patience: std::time::Duration,
) -> Option<(u16, Value)> {
    use std::io::{Read, Write};
    let request = request.replacen('|', "|Connection: close|", 1).replace('|', "\r\n");
    let (mut stream, mut reply) = (std::net::TcpStream::connect(address).ok()?, String::new());
    stream.set_read_timeout(Some(patience)).ok()?;
    stream.write_all(request.as_bytes()).ok()?;
    stream.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    let body = if body.is_empty() { "null" } else { body };
    Some((head.strip_prefix("HTTP/1.1 ")?[..3].parse().ok()?, serde_json::from_str(body).ok()?))
}
