//! Replicas on a real etcd: what their tests share.

mod chaos;
mod deaths;
mod forwarding;
mod history;
mod outages;
mod setup;

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use crate::leases::{Hook, Lease, Lessor, config};
use crate::support::etcd::Store;
use crate::support::relay::Relay;
use crate::support::*;

const IO: Io = Io("auto");
const RECORDS: &str = "/fngate/leases/";
const TABLE: &str = "/fngate/replicas/partitions";

/// A gateway with a link of its own to each member of the store.
pub struct Replica {
    gateway: Lessor,
    links: Vec<Relay>,
}

impl Replica {
    #[track_caller]
    fn join(store: &Store, config: &str) -> Self {
        Self::start(store, Setup::new(IO, config))
    }

    #[track_caller]
    fn start(store: &Store, setup: Setup) -> Self {
        let links: Vec<_> = store.members.iter().map(|it| it.new_relay()).collect();
        let endpoints: Vec<_> = links.iter().map(|it| format!("http://{}", it.address)).collect();
        let setup = setup.flag("--etcd", endpoints.join(","));
        Self { gateway: Lessor::start(setup.flag("--peer", "127.0.0.1:0")), links }
    }

    fn crash(self) -> Sandbox {
        self.gateway.crash()
    }

    fn cut_off(&self) {
        self.links.iter().for_each(Relay::cut);
    }

    fn reconnect(&self) {
        self.links.iter().for_each(Relay::restore);
    }

    /// Repeats a request for as long as it gets 503, as clients are told to.
    #[track_caller]
    fn insist(&self, request: &str) -> Message {
        eventually("an answer other than 503", || match self.send(request).reply() {
            reply if reply.status() == 503 => Err(reply.text()),
            reply => Ok(reply),
        })
    }

    #[track_caller]
    fn lease(&self, body: &str) -> Lease {
        Lease::granted(&self.insist(&crate::leases::create_request("", body)))
    }

    #[track_caller]
    fn instance(&self, lease: &Lease) -> Process {
        Process::behind(self.insist(&lease.request("GET", "/a")))
    }

    #[track_caller]
    fn renew(&self, lease: &Lease) -> u16 {
        self.insist(&lease.change("PUT")).status()
    }

    #[track_caller]
    fn delete(&self, lease: &Lease) -> u16 {
        self.insist(&lease.change("DELETE")).status()
    }

    /// The lease is told once that its instance has gone, and then gets another.
    #[track_caller]
    fn expect_loss(&self, lease: &Lease, lost: Process) {
        let reply = self.insist(&lease.request("GET", "/a"));
        reply.assert_failure(410, "function", "instance_lost");
        assert_ne!(self.instance(lease), lost);
    }
}

impl Deref for Replica {
    type Target = Lessor;

    fn deref(&self) -> &Lessor {
        &self.gateway
    }
}

fn table(store: &Store) -> Value {
    serde_json::from_str(&store.get(TABLE).unwrap()).unwrap()
}

/// A well-formed token of no lease.
fn unknown_lease(partition: u16) -> Lease {
    let id = format!("{:013x}{partition:03x}", 1);
    let token = format!("{id}.{:032x}", 1);
    Lease { id, token }
}

/// Sets the flag when dropped, so that a failing test ends its threads too.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
