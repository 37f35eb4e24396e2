//! The events that a frontend without a manager writes to etcd.

use std::time::SystemTime;

use super::*;

const EVENTS: &str = "/sn/lease/";

impl Platform {
    /// An event that is `age` seconds old.
    pub(super) fn emit(&self, kind: &str, id: &str, age: i64) {
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 - age;
        let event = json!({"type": kind, "remoteClientId": id, "timestamp": timestamp});
        self.store.put(&format!("{EVENTS}{id}"), event.to_string());
    }

    #[track_caller]
    pub(super) fn wait_until_events_are_handled(&self) {
        wait_for_value("the events", Default::default(), || self.store.list(EVENTS));
    }
}

#[test]
fn events_create_renew_and_end_leases_even_under_a_prefix() {
    let platform = Platform::new();
    platform.emit("NewLease", "listed", 9999);
    let manager = platform.manager(json!({"routerEtcd": {"azPrefix": "az1"}}));
    platform.emit("NewLease", "brief", 0);
    platform.emit("DelLease", "brief", 0);
    platform.emit("KeepAlive", "fresh", 0);
    platform.emit("KeepAlive", "future", -1 << 62);
    platform.emit("KeepAlive", "late", 300);
    platform.emit("KeepAlive", "nearly-late", 297);
    platform.emit("KeepAlive", "listed", 9999);
    platform.wait_for_killed(&["brief", "late", "nearly-late"]);
    platform.wait_until_events_are_handled();
    for id in ["fresh", "future", "listed"] {
        assert!(manager.has(id), "{id}");
        assert!(platform.store.get(&format!("/az1{RECORDS}{id}")).is_some());
    }
}

#[test]
fn malformed_events_are_reported_and_harm_nothing() {
    let platform = Platform::new();
    let manager = platform.manager(json!({}));
    manager.create("a");
    let delete = r#"{"type":"DelLease","remoteClientId":"a","timestamp":1}"#;
    let foreign = ["/sn/lease", "/sn/leaseX/a"];
    (foreign.iter()).for_each(|key| platform.store.put(key, delete));
    let malformed = [
        "",
        &delete[..20],
        r#"["DelLease","a",1]"#,
        r#"{"type":"dellease","remoteClientId":"a","timestamp":1}"#,
        r#"{"type":"KeepAlive","remoteClientId":"b"}"#,
        r#"{"type":"DelLease","timestamp":1}"#,
        &"[".repeat(100_000),
    ];
    for (index, value) in malformed.iter().enumerate() {
        platform.store.put(&format!("{EVENTS}bad-{index}"), value);
    }
    platform.wait_until_events_are_handled();
    manager.wait_for_metric("fngate_yuanrong_malformed_total", malformed.len() as u64);
    manager.wait_for_log(&["malformed event", "bad-4"]);
    assert!(manager.has("a"));
    assert_eq!(platform.attempts(), 0);
    assert_eq!(platform.store.list("/sn/").len(), foreign.len());
}

#[test]
fn an_event_that_waits_for_a_kill_stays_in_etcd_and_holds_up_no_other() {
    let platform = Platform::new();
    let manager = platform.manager(json!({}));
    platform.refuse_kills(true);
    platform.emit("DelLease", "reused", 0);
    platform.emit("NewLease", "reused", 0);
    platform.emit("NewLease", "other", 0);
    let waiting = || platform.store.list(EVENTS).into_keys().collect();
    wait_for_value("the events", vec![format!("{EVENTS}reused")], waiting);
    assert!(manager.has("other") && !manager.has("reused"));

    platform.refuse_kills(false);
    platform.wait_until_events_are_handled();
    assert!(manager.has("reused"));
    assert_eq!(platform.killed(), ["reused"]);
}
