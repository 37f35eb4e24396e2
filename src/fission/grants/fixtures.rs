//! Functions and slices for tests.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use crate::fission::endpoints::{Endpoint, Slice};
use crate::model::{Executed, ExecutorKind, Function, PackedObject, Provider};

#[derive(Clone, Copy)]
pub struct Shape {
    pub kind: ExecutorKind,
    pub requests_per_pod: u32,
    pub generation: u64,
    pub resource_version: u64,
    pub timeout_seconds: u64,
}

impl Shape {
    pub fn of(kind: ExecutorKind) -> Self {
        Self { kind, requests_per_pod: 1, generation: 1, resource_version: 1, timeout_seconds: 60 }
    }
}

pub fn function(name: &str, shape: Shape) -> Arc<Function> {
    let executor_type = match shape.kind {
        ExecutorKind::Deployment => "container",
        _ => "poolmgr",
    };
    let object = json!({
        "metadata": {
            "name": name, "namespace": "ns", "uid": format!("uid-{name}"),
            "generation": shape.generation, "resourceVersion": shape.resource_version.to_string(),
        },
        "spec": {
            "idletimeout": 77, "functionTimeout": shape.timeout_seconds,
            "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": executor_type}},
        },
    });
    Arc::new(Function {
        record: None,
        name: name.into(),
        provider: Provider::Executor(Executed {
            kind: shape.kind,
            object: PackedObject::new(&serde_json::value::to_raw_value(&object).unwrap()),
        }),
        concurrency: NonZeroU32::new(shape.requests_per_pod),
        queue: 0,
        timeout: Duration::ZERO,
        upstream_idle: Duration::ZERO,
    })
}

pub fn pod(number: u8) -> SocketAddr {
    ([10, 0, 0, number], 8888).into()
}

pub fn slice(function: &str, ready_pods: &[u8]) -> Option<Slice> {
    let endpoint = |&number: &u8| Endpoint {
        pod: Some((format!("pod-{number}").into(), pod(number))),
        is_ready: true,
    };
    Some(Slice { function: function.into(), endpoints: ready_pods.iter().map(endpoint).collect() })
}
