//! Moving in from upstream's snapshot, and back.

use super::*;

const SNAPSHOT: &str = "/faas/state/recover/faasmanager";

fn export(platform: &Platform, keys: Value) -> (Option<i32>, String) {
    let sandbox = Sandbox::new();
    sandbox.configure(&platform.config(keys));
    sandbox.fngate(&["yuanrong", "export", sandbox.path("site").to_str().unwrap()])
}

#[test]
fn the_snapshot_is_imported_once_and_can_be_written_back() {
    let platform = Platform::new();
    let old = r#"{"PatKeyList":{"k":{"v":{}}},"RemoteClientList":{"a":{},"b":{},"c":{}}}"#;
    platform.store.put(SNAPSHOT, old);
    assert_eq!(export(&platform, json!({})).0, Some(1));
    platform.emit("DelLease", "c", 0);
    let manager = platform.manager(json!({}));
    manager.delete("a");
    manager.create("Z");
    platform.wait_for_records(&["Z", "b"]);
    drop(manager);
    assert_eq!(platform.store.get(SNAPSHOT).unwrap(), old);

    let manager = platform.manager(json!({}));
    assert!(!manager.has("a") && manager.has("b"));
    platform.refuse_kills(true);
    manager.delete("pending");
    drop(manager);
    let (status, printed) = export(&platform, json!({}));
    assert!(status == Some(0) && printed.contains("1 pending"), "{printed}");
    let new = r#"{"PatKeyList":{"k":{"v":{}}},"RemoteClientList":{"Z":{},"b":{}}}"#;
    assert_eq!(platform.store.get(SNAPSHOT).unwrap(), new);
}

#[test]
fn what_cannot_be_read_is_reported_and_left_until_it_is_mended() {
    let (platform, keys) = (Platform::new(), json!({"routerEtcd": {"azPrefix": "az"}}));
    let (broken, record) = (r#"{"RemoteClientList":{"a":"#, format!("/az{RECORDS}newer"));
    platform.store.put(SNAPSHOT, broken);
    platform.store.put(&record, r#"{"v":2,"ended":true}"#);
    let manager = platform.manager(keys.clone());
    manager.wait_for_log(&["malformed snapshot"]);
    manager.wait_for_log(&["unreadable lease record", "newer"]);
    manager.create("b");
    drop(manager);
    assert_eq!(platform.store.get(SNAPSHOT).unwrap(), broken);
    assert!(platform.store.get(&record).is_some());

    platform.store.put(SNAPSHOT, [broken, "{}}}"].concat());
    let manager = platform.manager(keys.clone());
    assert!(manager.has("a") && manager.has("b"));
    assert_eq!(platform.attempts(), 0);
    assert!(export(&platform, keys).1.contains("still serves"));
    let exported = platform.store.get(&format!("/az{SNAPSHOT}")).unwrap();
    assert!(exported.ends_with(r#"{"a":{},"b":{}}}"#), "{exported}");
}
