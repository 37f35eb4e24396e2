//! Which Pat pods the platform's instances use.

use foldhash::HashMap;
use serde::Deserialize;

use super::{Name, Pat, Pod, or_default};

/// Where the platform keeps its instances.
pub const INSTANCES: &str = "/sn/instance/";
const EXECUTORS: [&str; 2] = ["0-system-faasExecutor", "0-system-serveExecutor"];
/// The status codes of an instance that no longer runs.
const ENDED: [i64; 5] = [-1, 4, 6, 7, 10];

#[derive(Debug, Default)]
pub struct Usage {
    /// By the instance's key.
    pods: HashMap<String, Vec<Name>>,
    users: HashMap<Name, usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Instance {
    #[serde(deserialize_with = "or_default")]
    instance_status: InstanceStatus,
    #[serde(deserialize_with = "or_default")]
    create_options: CreateOptions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InstanceStatus {
    code: i64,
}

#[derive(Default, Deserialize)]
struct CreateOptions {
    /// A [`Network`], as JSON inside the string.
    #[serde(rename = "DELEGATE_NETWORK_CONFIG")]
    network: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Network {
    #[serde(default, deserialize_with = "or_default")]
    pat_instances: Vec<Name>,
}

impl Usage {
    /// `key` has no `azPrefix`. After an error, the instance keeps the pods that it had.
    pub fn put(&mut self, key: &str, value: &[u8]) -> Result<(), serde_json::Error> {
        if !is_executor(key) {
            return Ok(());
        }
        let instance: Instance = serde_json::from_slice(value)?;
        if ENDED.contains(&instance.instance_status.code) {
            self.remove(key);
        } else if let Some(network) = instance.create_options.network.filter(|it| !it.is_empty()) {
            let Network { pat_instances } = serde_json::from_str(&network)?;
            self.remove(key);
            for pod in &pat_instances {
                *self.users.entry(pod.clone()).or_default() += 1;
            }
            self.pods.insert(key.to_owned(), pat_instances);
        }
        Ok(())
    }

    pub fn remove(&mut self, key: &str) {
        for pod in self.pods.remove(key).unwrap_or_default() {
            match self.users.get_mut(&pod) {
                Some(users) if *users > 1 => *users -= 1,
                _ => _ = self.users.remove(&pod),
            }
        }
    }

    pub fn needs(&self, pat: &Pat) -> bool {
        pat.status.pat_pods.iter().any(|pod| self.has(pat, pod))
    }

    pub(super) fn has(&self, pat: &Pat, pod: &Pod) -> bool {
        self.users.contains_key(&Name {
            namespace: pat.metadata.namespace.clone(),
            name: pod.pat_pod_name.clone(),
        })
    }
}

/// `/sn/instance/business/yrk/tenant/T/function/F/version/V/defaultaz/X/INSTANCE`
fn is_executor(key: &str) -> bool {
    let parts: Vec<_> = key.split('/').collect();
    parts.len() == 14
        && [parts[2], parts[5], parts[7]] == ["instance", "tenant", "function"]
        && EXECUTORS.iter().any(|name| parts[8].starts_with(name))
}
