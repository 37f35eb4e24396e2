//! The Fission router, against a real API server. The executor and the pods are stand-ins, since
//! no kubelet runs.

mod doors;
mod outages;
mod process;
mod records;
mod requests;
mod specs;
mod triggers;

use serde_json::{Value, json};

use crate::support::*;

/// A namespace with the function `f`, and an executor that sends every request to one pod.
struct Scene {
    namespace: Namespace,
    pod: Server,
    executor: Server,
}

impl Scene {
    fn new() -> Self {
        Self::within(Namespace::new())
    }

    fn within(namespace: Namespace) -> Self {
        namespace.function("f", json!({}));
        let pod = Server::named("ok");
        Self { namespace, executor: executor_of(&pod), pod }
    }

    fn router(&self, io: Io) -> Setup {
        self.namespace.router(io, &self.executor)
    }

    /// The function that GET of `path` reaches, or the status if it reaches none.
    fn reached(&self, router: &Gateway, path: &str) -> String {
        match router.get(path).status() {
            200 => self.pod.last().header("x-fission-function-name").unwrap().into(),
            status => status.to_string(),
        }
    }

    #[track_caller]
    fn wait_to_reach(&self, router: &Gateway, path: &str, function: &str) {
        wait_for_value(path, function.to_owned(), || self.reached(router, path));
    }
}

impl std::ops::Deref for Scene {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

/// Answers every call with the address of `pod`.
fn executor_of(pod: &impl ToString) -> Server {
    Server::named(pod.to_string().leak())
}

/// `null` if the trigger has none of this type for its current generation.
fn condition(namespace: &Namespace, trigger: &str, kind: &str) -> Value {
    let trigger = namespace.get("HTTPTrigger", trigger);
    let all = trigger["status"]["conditions"].as_array();
    let is_it = |it: &&Value| {
        it["type"] == kind && it["observedGeneration"] == trigger["metadata"]["generation"]
    };
    all.into_iter().flatten().find(is_it).cloned().unwrap_or_default()
}

#[track_caller]
fn wait_for_reason(namespace: &Namespace, trigger: &str, reason: &str) {
    let status = if reason == "RouteAdmitted" { "True" } else { "False" };
    for kind in ["RouteAdmitted", "Ready"] {
        wait_for_value(kind, json!([status, reason]), || {
            let found = condition(namespace, trigger, kind);
            json!([found["status"], found["reason"]])
        });
    }
}

/// For tests whose subject is the control thread, which no driver touches.
const ANY_DRIVER: Io = Io("auto");
