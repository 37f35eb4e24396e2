//! In place of openYuanrong's manager, on a real etcd. The frontend is a stand-in that takes kills.

mod calls;
mod events;
mod faults;
mod pat;
mod snapshot;

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::etcd::Store;
use crate::support::*;

/// The workers have no part in any of this.
const IO: Io = Io("epoll");
const RECORDS: &str = "/fngate/yuanrong/leases/";

/// An etcd and a frontend.
struct Platform {
    store: Store,
    frontend: Server,
    /// Every attempt, and whether it was granted.
    kills: Arc<Mutex<Vec<(Message, bool)>>>,
    refuses_kills: Arc<AtomicBool>,
}

impl Platform {
    fn new() -> Self {
        Self::on(Store::start(1))
    }

    fn on(store: Store) -> Self {
        let (kills, refuses_kills) = <(Arc<Mutex<Vec<_>>>, Arc<AtomicBool>)>::default();
        let (record, refuses) = (kills.clone(), refuses_kills.clone());
        let frontend = Upstream::tcp().serve(move |mut wire, _| {
            while wire.has_more() {
                let (kill, is_refused) = (wire.request(), refuses.load(Ordering::SeqCst));
                record.lock().unwrap().push((kill, !is_refused));
                answer_kill(&mut wire, if is_refused { 1003 } else { 0 });
            }
        });
        Self { store, frontend, kills, refuses_kills }
    }

    /// `keys` are added to the section, and those of its `routerEtcd` to that.
    fn config(&self, keys: Value) -> String {
        let mut section = json!({
            "listen": "127.0.0.1:0",
            "frontend": format!("http://{}", self.frontend),
            "routerEtcd": {},
        });
        (section.as_object_mut().unwrap()).extend(keys.as_object().unwrap().clone());
        let etcd = section["routerEtcd"].as_object_mut().unwrap();
        (etcd.entry("servers")).or_insert(self.store.endpoints().into());
        format!("yuanrong: {section}\n")
    }

    #[track_caller]
    fn manager(&self, keys: Value) -> Manager {
        Manager::start(Setup::new(IO, &self.config(keys)))
    }

    fn refuse_kills(&self, refuses: bool) {
        self.refuses_kills.store(refuses, Ordering::SeqCst);
    }

    fn attempts(&self) -> usize {
        self.kills.lock().unwrap().len()
    }

    /// Sorted.
    fn killed(&self) -> Vec<String> {
        let kills = self.kills.lock().unwrap();
        let granted = kills.iter().filter(|(_, is_granted)| *is_granted);
        let id = |kill: &Message| kill.json()["instanceID"].as_str().unwrap().to_owned();
        let mut ids: Vec<_> = granted.map(|(kill, _)| id(kill)).collect();
        ids.sort();
        ids
    }

    #[track_caller]
    fn wait_for_killed(&self, ids: &[&str]) {
        let ids = ids.iter().map(|&id| id.to_owned()).collect();
        wait_for_value("the killed jobs", ids, || self.killed());
    }

    #[track_caller]
    fn wait_for_records(&self, ids: &[&str]) {
        let keys: Vec<_> = ids.iter().map(|id| format!("{RECORDS}{id}")).collect();
        let stored = || self.store.list(RECORDS).into_keys().collect();
        wait_for_value("the records", keys, stored);
    }
}

fn answer_kill(wire: &mut Wire, code: i32) {
    let body = json!({"code": code, "message": "", "payload": ""}).to_string();
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
    let _ = wire.try_send((head + &body).as_bytes());
}

/// Stops cleanly when it is dropped.
struct Manager {
    gateway: Option<Gateway>,
    address: SocketAddr,
}

impl Manager {
    #[track_caller]
    fn start(setup: Setup) -> Self {
        let gateway = setup.start();
        let line = gateway.wait_for_log(&["serving openYuanrong"]);
        let fields: Value = serde_json::from_str(&line).unwrap();
        Self {
            address: fields["address"].as_str().unwrap().parse().unwrap(),
            gateway: Some(gateway),
        }
    }

    /// Each of `headers` ends in `|`.
    #[track_caller]
    fn begin(&self, line: &str, headers: &str, body: &[u8]) -> Wire {
        let (mut wire, length) = (Wire::connect(self.address), body.len());
        let head = format!("{line} HTTP/1.1|Host: a|{headers}Content-Length: {length}||");
        wire.send(&head).send_bytes(body);
        wire
    }

    #[track_caller]
    fn begin_operation(&self, headers: &str, name: &str, data: &str) -> Wire {
        let arguments = json!([name, data, ""]).to_string();
        self.begin("POST /operations", headers, arguments.as_bytes())
    }

    #[track_caller]
    fn operate(&self, name: &str, data: &str) -> Message {
        self.begin_operation("", name, data).reply()
    }

    #[track_caller]
    fn expect(&self, name: &str, data: &str, code: i32, message: &str) {
        let reply = self.operate(name, data).ok().json();
        assert_eq!(reply, json!({"code": code, "message": message}));
    }

    #[track_caller]
    fn create(&self, id: &str) {
        self.expect("NewLease", id, 6030, "Succeed to create lease");
    }

    #[track_caller]
    fn delete(&self, id: &str) {
        self.expect("DelLease", id, 6030, "Succeed to delete lease");
    }

    /// Renews the lease, if there is one.
    #[track_caller]
    fn has(&self, id: &str) -> bool {
        self.operate("KeepAlive", id).ok().json()["code"] == 6030
    }

    #[track_caller]
    fn health(&self) -> u16 {
        self.begin("GET /healthcheck", "", b"").reply().status()
    }

    fn crash(mut self) {
        self.gateway.take().unwrap().crash();
    }
}

impl Deref for Manager {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        self.gateway.as_ref().unwrap()
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        if let Some(gateway) = &mut self.gateway
            && !std::thread::panicking()
        {
            gateway.process.signal(Signal::TERM);
            gateway.expect_clean_exit();
        }
    }
}
