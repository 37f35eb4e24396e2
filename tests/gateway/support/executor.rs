//! A stand-in for Fission's executor, which needs a kubelet. The test says what it answers.

use std::fmt::Display;
use std::sync::{Arc, Mutex, mpsc};

use serde_json::Value;

use super::{Message, PATIENCE, Server, Upstream, eventually};

pub const GET_SERVICE: &str = "/v2/getServiceForFunction";
pub const ENSURE_CAPACITY: &str = "/v2/ensureCapacity";
pub const TAP: &str = "/v2/tapServices";
pub const UNTAP: &str = "/v2/unTapService";

/// It answers taps and untaps by itself. Each lookup waits for the test.
pub struct MockExecutor {
    server: Server,
    calls: Arc<Mutex<Vec<Message>>>,
    lookups: mpsc::Receiver<Lookup>,
}

/// Dropping it closes the connection with no answer.
pub struct Lookup {
    pub request: Message,
    answer: mpsc::Sender<String>,
}

impl MockExecutor {
    pub fn start() -> Self {
        let calls = Arc::<Mutex<Vec<Message>>>::default();
        let (record, (pass_on, lookups)) = (calls.clone(), mpsc::channel());
        let server = Upstream::tcp().serve(move |mut wire, _| {
            while wire.has_more() {
                let request = wire.request();
                record.lock().unwrap().push(request.clone());
                let (answer, answers) = mpsc::channel();
                let lookup = Lookup { request, answer };
                match lookup.request.target() {
                    TAP | UNTAP => lookup.grant(""),
                    _ => drop(pass_on.send(lookup)),
                }
                match answers.recv() {
                    Ok(text) if wire.try_send(text.as_bytes()).is_ok() => {}
                    _ => return,
                }
            }
        });
        Self { server, calls, lookups }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server)
    }

    /// The next lookup, which must be a call to `path`.
    #[track_caller]
    pub fn expect(&self, path: &str) -> Lookup {
        let lookup = self.lookups.recv_timeout(PATIENCE).expect("a lookup");
        assert_eq!(lookup.request.target(), path);
        lookup
    }

    /// The bodies of the calls to `path` so far.
    pub fn calls(&self, path: &str) -> Vec<Value> {
        let calls = self.calls.lock().unwrap();
        let to_path = calls.iter().filter(|call| call.target() == path);
        to_path.map(Message::json).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize, path: &str) -> Vec<Value> {
        eventually(&format!("{count} calls to {path}"), || match self.calls(path) {
            calls if calls.len() == count => Ok(calls),
            calls => Err(calls.len()),
        })
    }
}

impl Lookup {
    pub fn grant(self, address: impl Display) {
        self.reply("200 OK", &address.to_string());
    }

    /// `head` is a status, and then any headers, each after a `|`.
    pub fn reply(self, head: &str, body: &str) {
        let (head, length) = (head.replace('|', "\r\n"), body.len());
        _ = (self.answer)
            .send(format!("HTTP/1.1 {head}\r\nContent-Length: {length}\r\n\r\n{body}"));
    }
}
