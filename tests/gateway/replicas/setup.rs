//! Starting a replica: its flags, its credentials and its name.

use super::*;
use crate::support::etcd::PASSWORD;

#[track_caller]
fn assert_refused(setup: Setup, cause: &str) {
    let mut launched = setup.spawn();
    assert_ne!(launched.wait_for_exit(), Some(0));
    assert!(launched.log().contains(cause), "{}", launched.log());
}

#[test]
fn a_secured_store_takes_a_certificate_a_password_and_a_prefix() {
    let store = Store::secured();
    let file = |name| store.folder.path(name).display().to_string();
    let setup = || {
        Setup::new(IO, &config("inheritEnv: true", ""))
            .flag("--etcd", format!("https://{}", store.endpoints()[0]))
            .flag("--etcd-prefix", "/blue")
            .flag("--etcd-ca", file("ca.crt"))
            .flag("--etcd-cert", file("client.crt"))
            .flag("--etcd-key", file("client.key"))
            .flag("--etcd-user", "root")
    };
    let first = Lessor::start(setup().env("FNGATE_ETCD_PASSWORD", PASSWORD));
    store.folder.write("password", format!("\u{feff}{PASSWORD}\r\n"));
    let second = Lessor::start(setup().flag("--etcd-password-file", file("password")));
    let reply = second.call(&first.lease(""), "/a").ok();
    assert!(!reply.text().contains(PASSWORD) && !first.log().contains(PASSWORD));
    assert!(store.list("/").keys().all(|key| key.starts_with("/blue/fngate/")));

    assert_refused(setup(), "needs FNGATE_ETCD_PASSWORD");
    let guessing = || setup().env("FNGATE_ETCD_PASSWORD", "guess");
    assert_refused(guessing(), "authentication failed");
    assert_refused(guessing().flag("--etcd-ca", file("none")), "cannot read");
}

#[test]
fn what_cannot_work_is_refused_at_the_start() {
    let store = Store::start(1);
    let setup = || Setup::new(IO, &config("", "")).flag("--etcd", &store.endpoints()[0]);
    assert_refused(setup().flag("--etcd", "etcd"), "HOST:PORT");
    assert_refused(setup().flag("--etcd-session", "1s"), "from 2s to 60s");
    assert_refused(setup().flag("--peer", "0.0.0.0:0"), "--peer-advertise");

    let original = Lessor::start(setup());
    let copy = setup().flag("--etcd-session", "2s");
    let name = original.sandbox.read_lines("state/replica");
    copy.sandbox.write("state/replica", name);
    assert_refused(copy, "if this state folder is a copy");
    assert_eq!(original.renew(&original.lease("")).status(), 200);

    store.put(&format!("/new{TABLE}"), r#"{"version":2}"#);
    assert_refused(setup().flag("--etcd-prefix", "/new"), "it has format 2");
    assert_eq!(store.list("/new").len(), 1);
}

#[test]
fn a_replica_waits_for_etcd_and_can_be_stopped_meanwhile() {
    let store = Store::start(1);
    let relay = &store.members[0].relay;
    relay.cut();
    let [mut stopped, patient] = [(); 2].map(|()| {
        let launched = Setup::new(IO, &config("", "")).flag("--etcd", relay.address).spawn();
        launched.wait_for_log(&["etcd at", "failed"]);
        launched
    });
    stopped.process.signal(Signal::TERM);
    assert_eq!(stopped.wait_for_exit(), Some(0));
    relay.restore();
    let mut gateway = Gateway::once_ready(patient);
    let reply = gateway.send(&unknown_lease(7).change("PUT")).reply();
    reply.assert_failure(404, "client", "lease_ended");
    gateway.process.signal(Signal::TERM);
    gateway.expect_clean_exit();
}
