//! The operations, the SDKs' routes, kills and settings.

use std::time::Instant;

use super::*;
use crate::support::etcd::PASSWORD;

const JOB: &[u8] = b"\x0a\x08job-0001";

#[test]
fn operations_answer_in_upstreams_words_in_both_layouts() {
    let platform = Platform::new();
    let manager = platform.manager(json!({}));
    let operate = |arguments: &[&str]| {
        let body = json!(arguments).to_string();
        let mut call = manager.begin("POST /operations", "", body.as_bytes());
        call.reply().ok().json()
    };
    for (before, id) in [(&[][..], "three"), (&["metadata"], "four/ü \"%")] {
        let unknown = format!("{id} remote client id not exist");
        for (name, code, message) in [
            ("KeepAlive", 6031, &*unknown),
            ("NewLease", 6030, "Succeed to create lease"),
            ("NewLease", 6030, "lease existed"),
            ("KeepAlive", 6030, "Succeed to renew lease"),
            ("DelLease", 6030, "Succeed to delete lease"),
            ("KeepAlive", 6031, &unknown),
            ("DelLease", 6030, "Succeed to delete lease"),
            ("keepalive", 6031, "operation not supported"),
            ("CreatePATService", 6040, "requestData format error"),
        ] {
            let reply = operate(&[before, &[name, id, "trace"]].concat());
            assert_eq!(reply, json!({"code": code, "message": message}), "{name}");
        }
    }
    platform.wait_for_killed(&["four/ü \"%", "four/ü \"%", "three", "three"]);
    for count in [0, 1, 2, 5] {
        assert_eq!(operate(&["NewLease"; 5][..count])["code"], 6031);
    }
    let refusal = "pat cr create failed: enableVPCManage is off";
    manager.expect("CreatePATService", "{}", 6040, refusal);
    platform.wait_for_records(&[]);
}

#[test]
fn the_sdks_routes_speak_protobuf_and_a_delete_kills_the_job() {
    let platform = Platform::new();
    let setup = Setup::new(IO, &platform.config(json!({"frontendTokenFile": "jwt"})));
    setup.sandbox.write("site/jwt", "a.b.c\r\n");
    let manager = Manager::start(setup);
    let call = |line| manager.begin(line, "", JOB).reply().ok().body;
    let renew = "POST /client/v1/lease/keepalive";
    for line in ["PUT /client/v1/lease", renew, "DELETE /client/v1/lease"] {
        assert_eq!(call(line), b"\x12\x14success create lease");
    }
    let unknown = b"\x08\xbb\x17\x12\x38code: 6031, message: job-0001 remote client id not exist";
    assert_eq!(call(renew), unknown);

    platform.wait_for_killed(&["job-0001"]);
    let (kill, _) = platform.kills.lock().unwrap()[0].clone();
    assert_eq!(kill.line, "POST /serverless/v1/posix/instance/kill HTTP/1.1");
    assert_eq!(kill.json(), json!({"instanceID": "job-0001", "signal": 2}));
    assert_eq!(kill.header("content-type"), Some("application/json"));
    assert_eq!(kill.header("x-remote-client-id"), Some("job-0001"));
    assert_eq!(kill.header("x-auth"), Some("a.b.c"));
}

#[test]
fn bad_calls_are_refused_and_change_nothing() {
    let platform = Platform::new();
    let manager = platform.manager(json!({"maxLeases": 1}));
    let long_id = json!(["NewLease", "x".repeat(1025), ""]).to_string();
    let (put, post) = ("PUT /client/v1/lease", "POST /operations");
    for (line, headers, body, status) in [
        (put, "", &b""[..], 400),
        (put, "", b"\x0a\x00", 400),
        (put, "", b"\x0a\x09short", 400),
        (put, "", b"\x0a\x01\xff", 400),
        (put, "Origin: https://a.example|", JOB, 403),
        (put, "Fngate-Timeout: soon|", JOB, 400),
        (post, "", br#"["NewLease",1,""]"#, 400),
        (post, "", long_id.as_bytes(), 400),
        (post, "", &[b' '; 65_537], 413),
        ("GET /client/v1/lease", "", b"", 405),
        ("PUT /client/v2/lease", "", JOB, 404),
    ] {
        let reply = manager.begin(line, headers, body).reply();
        assert_eq!(reply.status(), status, "{line} {}", reply.text());
    }
    manager.create("only");
    assert_eq!(manager.operate("NewLease", "more").status(), 503);
    platform.wait_for_records(&["only"]);
}

#[test]
fn renewals_write_nothing() {
    let platform = Platform::new();
    let manager = platform.manager(json!({}));
    manager.create("kept");
    let revision = platform.store.revision();
    (0..50).for_each(|_| assert!(manager.has("kept")));
    assert_eq!(platform.store.revision(), revision);
}

#[test]
fn a_lease_without_renewals_expires() {
    let platform = Platform::new();
    let manager = platform.manager(json!({"leaseTtl": "3s"}));
    let start = Instant::now();
    manager.create("left");
    manager.create("kept");
    wait_until("a kill", || manager.has("kept") && platform.attempts() > 0);
    assert_lasted(start, ms(3000));
    assert_eq!(platform.killed(), ["left"]);
    assert!(!manager.has("left"));
}

#[test]
fn kills_run_32_at_a_time() {
    let (platform, frontend) = (Platform::new(), Upstream::tcp());
    let manager = platform.manager(json!({"frontend": format!("http://{frontend}")}));
    let delete = |number: u32| manager.begin_operation("", "DelLease", &number.to_string());
    let _callers: Vec<_> = (0..33).map(delete).collect();
    manager.wait_for_metric("fngate_yuanrong_pending_kills", 33);
    let mut held: Vec<_> = (0..32).map(|_| frontend.receive().0).collect();
    frontend.assert_no_new_connection();
    held.pop();
    answer_kill(&mut frontend.receive().0, 0);
    manager.wait_for_metric("fngate_yuanrong_pending_kills", 32);
}

#[test]
fn with_keys_a_lease_answers_only_to_its_creator() {
    let (platform, keys) = (Platform::new(), json!({"keys": ["alice", "bob"]}));
    let status = |manager: &Manager, header, name| {
        manager.begin_operation(header, name, "a").reply().status()
    };
    let first = platform.manager(keys.clone());
    assert_eq!(status(&first, "", "DelLease"), 401);
    assert_eq!(status(&first, "X-Auth: eve|", "NewLease"), 401);
    assert_eq!(status(&first, "X-Auth: alice|", "NewLease"), 200);

    let standby = platform.manager(keys);
    assert_eq!(status(&standby, "X-Auth: bob|", "DelLease"), 403);
    drop(first);
    assert_eq!(status(&standby, "X-Auth: bob|", "KeepAlive"), 403);
    assert_eq!(platform.attempts(), 0);
    let bearer = "Authorization: Bearer alice|";
    assert_eq!(status(&standby, bearer, "DelLease"), 200);
    platform.wait_for_killed(&["a"]);
}

#[test]
fn upstreams_settings_work_with_tls_and_a_password_together() {
    let platform = Platform::on(Store::secured());
    let file = |name| platform.store.folder.path(name);
    let config = platform.config(json!({
        "leaseRenewMinute": 0,
        "leaseBypass": true,
        "enableHealthCheck": true,
        "metaEtcd": {"servers": []},
        "alarmConfig": {"enableAlarm": true},
        "routerEtcd": {
            "sslEnable": true, "authType": "TLS", "azPrefix": "", "limitRate": 0,
            "cafile": file("ca.crt"), "certfile": file("client.crt"), "keyfile": file("client.key"),
            "user": "root", "password": PASSWORD,
        },
    }));
    // The port is fixed, so the address is this process's own.
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let pod = std::net::Ipv4Addr::new(127, 128 + high, middle, low);
    let manager = Manager::start(Setup::new(IO, &config).env("POD_IP", pod));
    let bypassed = manager.begin("PUT /client/v1/lease", "", JOB).reply();
    assert_eq!(bypassed.body, b"\x12\x0elease bypassed");
    manager.create("a");
    assert!(manager.has("a"));
    platform.wait_for_records(&["a"]);

    let mut probe = Wire::connect((pod, 9994).into());
    assert_eq!(probe.get("/healthcheck").ok().text(), "");
    assert_eq!(probe.send_post("/operations", b"[]").reply().status(), 404);
    let misplaced = Setup::new(IO, &config).env("POD_IP", "nowhere").spawn();
    misplaced.wait_for_log(&["POD_IP", "needs an IP address"]);
}

#[test]
fn mistakes_in_the_section_are_named() {
    let sandbox = Sandbox::new();
    let whole = "frontend: 'http://127.0.0.1:1', routerEtcd: {servers: 'localhost:1'";
    for (section, said) in [
        ("routerEtcd: {servers: 'localhost:1'}", "needs `frontend`"),
        ("routerEtcd: {}", "has no server"),
        ("routerEtcd: {servers: localhost}", "HOST:PORT"),
        (&format!("{whole}}}, leaseRenewMinute: -1"), "from 0 to"),
        (&format!("{whole}, sslEnable: true, keyfile: k}}"), "together"),
        (&format!("{whole}, password: s3cret, usr: a}}"), "`user`?"),
        (&format!("{whole}, password: s3cret"), "error"),
    ] {
        sandbox.configure(&format!("yuanrong: {{{section}}}"));
        let site = sandbox.path("site");
        let (status, printed) = sandbox.fngate(&["check", site.to_str().unwrap()]);
        assert!(status == Some(1) && printed.contains(said), "{printed}");
        assert!(!printed.contains("s3cret"), "{printed}");
    }
}
