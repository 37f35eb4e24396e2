//! A gateway that serves, and the checks that end every test.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::Deref;

use serde_json::Value;

use super::*;

/// Declare it before the connections to it, so that they close first. Dropping it checks that:
///
/// - no request or connection is still counted;
/// - with its functions removed, it has no child and no descriptor that it lacked at the start;
/// - SIGTERM ends it with status 0, and no thread has panicked.
pub struct Gateway {
    launched: Launched,
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    /// The fields of the `listening` line.
    pub listening: Value,
    first_descriptors: Vec<String>,
    ended: bool,
}

impl Gateway {
    #[track_caller]
    pub fn serve(io: Io, config: &str) -> Self {
        Setup::new(io, config).start()
    }

    /// See [`proxy_config`].
    #[track_caller]
    pub fn proxy(io: Io, address: impl Display, keys: &str) -> Self {
        Self::serve(io, &proxy_config(address, keys))
    }

    /// See [`process_config`].
    #[track_caller]
    pub fn with_process(io: Io, options: &str, keys: &str) -> Self {
        Self::serve(io, &process_config(options, keys))
    }

    #[track_caller]
    pub fn once_ready(launched: Launched) -> Self {
        let line = launched.wait_for_log(&[r#""message":"listening""#]);
        let listening: Value = serde_json::from_str(&line).unwrap();
        let listening = listening.get("fields").unwrap_or(&listening).clone();
        let address = |field: &str| listening[field].as_str().unwrap().parse().unwrap();
        let mut gateway = Self {
            launched,
            address: address("listen"),
            admin_address: address("admin"),
            listening,
            first_descriptors: Vec::new(),
            ended: false,
        };
        wait_for_value("/readyz", 200, || gateway.admin("/readyz").status());
        gateway.first_descriptors = gateway.process.descriptors();
        gateway
    }

    #[track_caller]
    pub fn connect(&self) -> Wire {
        Wire::connect(self.address)
    }

    /// A new connection on which `text` has been sent.
    #[track_caller]
    pub fn send(&self, text: &str) -> Wire {
        let mut client = self.connect();
        client.send(text);
        client
    }

    /// A new connection on which a GET has been sent.
    #[track_caller]
    pub fn send_get(&self, target: &str) -> Wire {
        let mut client = self.connect();
        client.send_get(target);
        client
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Message {
        self.send_get(target).reply()
    }

    /// Both ends of a connection upgraded through `upstream`: the client's, then the function's.
    #[track_caller]
    pub fn tunnel(&self, upstream: &Upstream) -> (Wire, Wire) {
        let mut client = self.send(UPGRADE);
        let (mut function, _) = upstream.receive();
        function.send(SWITCH);
        assert_eq!(client.reply().status(), 101);
        (client, function)
    }

    #[track_caller]
    pub fn admin(&self, target: &str) -> Message {
        let host = self.admin_address;
        let request = format!("GET {target} HTTP/1.1|Host: {host}|Connection: close||");
        Wire::connect(host).send(&request).reply()
    }

    /// The sum of the series that `selector` matches. It is a name and then any labels, as in
    /// `"fngate_requests_total function=f code=200"`.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> u64 {
        let mut words = selector.split(' ');
        let name = words.next();
        let labels: Vec<_> = words.map(|label| label.replacen('=', "=\"", 1) + "\"").collect();
        let page = self.admin("/metrics").ok().text();
        page.lines()
            .filter(|line| line.split(['{', ' ']).next() == name)
            .filter(|line| labels.iter().all(|label| line.contains(label)))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as u64)
            .sum()
    }

    #[track_caller]
    pub fn wait_for_metric(&self, selector: &str, wanted: u64) {
        wait_for_value(selector, wanted, || self.metric(selector));
    }

    /// Waits until exactly one request has been counted as failed for `reason`.
    #[track_caller]
    pub fn wait_for_failure(&self, reason: &str) {
        self.wait_for_metric(&format!("fngate_failures_total reason={reason}"), 1);
    }

    /// Saves the config, and spares the test the file watcher's delay.
    pub fn reload(&self, config: &str) {
        self.sandbox.configure(config);
        self.process.signal(Signal::HUP);
    }

    pub fn workers(&self) -> Vec<Process> {
        self.process.threads_named("worker-")
    }

    /// Waits until every open descriptor is one that it had at the start.
    #[track_caller]
    pub fn wait_for_first_descriptors(&self) {
        wait_for_value("the descriptors opened since the start", Vec::new(), || {
            let mut open = self.process.descriptors();
            for first in &self.first_descriptors {
                if let Some(index) = open.iter().position(|target| target == first) {
                    open.swap_remove(index);
                }
            }
            open
        });
    }

    /// Ends it with SIGKILL, and leaves its children running.
    pub fn crash(mut self) -> Sandbox {
        self.ended = true;
        self.sandbox.clone()
    }

    /// For a gateway that has been told to stop.
    #[track_caller]
    pub fn expect_clean_exit(&mut self) {
        self.ended = true;
        assert_eq!(self.launched.wait_for_exit(), Some(0));
        wait_for_value("the processes left behind", Vec::new(), || self.sandbox.processes());
        assert!(!self.log().contains("panicked"));
    }
}

impl Deref for Gateway {
    type Target = Launched;

    fn deref(&self) -> &Launched {
        &self.launched
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if self.ended || std::thread::panicking() {
            return;
        }
        for gauge in ["requests_in_flight", "requests_queued", "connections"] {
            self.wait_for_metric(&format!("fngate_{gauge}"), 0);
        }
        if self.sandbox.path("site/fngate.yaml").exists() {
            // Pooled connections and instances hold descriptors by right, until their function goes.
            self.reload("functions: {}\nroutes: {}\n");
            self.wait_for_first_descriptors();
            wait_for_value("the processes", vec![self.process], || self.sandbox.processes());
        }
        self.process.signal(Signal::TERM);
        self.expect_clean_exit();
    }
}
