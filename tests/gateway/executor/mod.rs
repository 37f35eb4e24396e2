//! How a Fission router finds instances: with a real API server, and a mock executor.

mod grants;
mod index;
mod names;
mod services;

use std::cell::Cell;
use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::Deref;
use std::time::Instant;

use serde_json::{Value, json};

use crate::support::*;

/// A router with one function, `f`, on the prefix `/f`.
struct Scene {
    gateway: Gateway,
    executor: MockExecutor,
    namespace: Namespace,
    /// Slices made only to see that the router has had those before them.
    markers: Cell<u64>,
}

fn pool(requests_per_pod: u32) -> Value {
    json!({"requestsPerPod": requests_per_pod, "unmodelled": "kept"})
}

fn deployment() -> Value {
    json!({"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "newdeploy"}}})
}

/// A slice has one port, so each pod has its own. The API server refuses loopback addresses in
/// a slice of type `IPv4`.
fn create_slice(namespace: &Namespace, function: &str, name: &str, pod: SocketAddr) {
    let labels = json!({
        "fission.io/managed-by": "fission",
        "functionNamespace": namespace.name,
        "functionName": function,
    });
    let slice = json!({
        "metadata": {"labels": labels},
        "addressType": "FQDN",
        "ports": [{"port": pod.port()}],
        "endpoints": [{"addresses": [pod.ip()], "targetRef": {"kind": "Pod", "uid": name}}],
    });
    namespace.create("EndpointSlice", name, slice);
}

fn address_of(pod: &dyn Display) -> SocketAddr {
    pod.to_string().parse().unwrap()
}

impl Scene {
    fn start(io: Io, spec: Value, pods: &[&dyn Display]) -> Self {
        let (namespace, executor) = (Namespace::new(), MockExecutor::start());
        namespace.function("f", spec);
        namespace.trigger("f", "f", json!({"prefix": "/f"}));
        for (number, &pod) in pods.iter().enumerate() {
            create_slice(&namespace, "f", &format!("pod-{number}"), address_of(pod));
        }
        let gateway = namespace.router(io, executor.url()).start();
        wait_for_value("/readyz", 200, || gateway.get("/readyz").status());
        Self { gateway, executor, namespace, markers: Cell::new(0) }
    }

    fn add_pod(&self, name: &str, pod: &dyn Display) {
        create_slice(&self.namespace, "f", name, address_of(pod));
        // That slice shows in no metric, but one of another function after it does.
        let (size, marker) = ("fission_router_endpointcache_size", format!("after-{name}"));
        let markers = self.markers.replace(self.markers.get() + 1) + 1;
        create_slice(&self.namespace, &marker, &marker, address_of(pod));
        self.wait_for_metric(size, 1 + markers);
    }

    /// The addresses of exactly `count` untaps, in order.
    #[track_caller]
    fn untapped(&self, count: usize) -> Vec<String> {
        let untaps = self.executor.wait_for(count, UNTAP);
        let address = |untap: &Value| untap["ServiceURL"].as_str().unwrap().to_owned();
        untaps.iter().map(address).collect()
    }

    /// How often this address has been tapped.
    fn tapped(&self, address: &dyn Display) -> usize {
        let (batches, url) = (self.executor.calls(TAP), format!("http://{address}"));
        let taps = batches.iter().flat_map(|batch| batch.as_array().unwrap());
        taps.filter(|tap| tap["ServiceURL"] == url).count()
    }
}

impl Deref for Scene {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.gateway
    }
}
