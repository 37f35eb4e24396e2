//! Pat resources, whose pods give functions a way into a tenant's VPC.
//!
//! A [`Request`] decides how one is provided, and [`Upkeep`] how it shrinks and goes once the
//! [`Usage`] of its pods has ended. Each decision is about one version of the [`Pat`], and each
//! [`Edit`] applies to that version only.

mod request;
mod upkeep;
mod usage;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

pub use request::{Request, Step};
pub use upkeep::Upkeep;
pub use usage::{INSTANCES, Usage};

pub const API_VERSION: &str = "patservice.cap.io/v1";
pub const PLURAL: &str = "pats";
const IDLE_ANNOTATION: &str = "patservice.cap.io/idle-pods";

/// Each message begins with upstream's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("requestData format error")]
    Format,
    #[error("pat cr create failed: {0}")]
    Refused(String),
    #[error("query pat pod info failed")]
    Late,
    #[error("query pat pod info failed: {0}")]
    Unseen(String),
}

/// A Pat or a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, PartialEq)]
pub enum Edit {
    Create(Value),
    /// A merge patch, which keeps the fields that we do not know.
    Patch(Value),
    /// With the version to delete.
    Delete(String),
}

#[derive(Debug, Deserialize)]
pub struct Pat {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default, deserialize_with = "or_default")]
    status: Status,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    resource_version: String,
    deletion_timestamp: Option<String>,
    #[serde(default)]
    annotations: std::collections::BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    require_count: i64,
    vpc: Vpc,
}

/// The fields that say which network the pods are in.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Vpc {
    domain_id: String,
    project_id: String,
    vpc_id: String,
    subnet_id: String,
    security_groups: Option<Vec<String>>,
}

#[derive(Debug, Default, Deserialize)]
struct Status {
    #[serde(default, deserialize_with = "or_default")]
    pat_pods: Vec<Pod>,
}

/// Read from the status, and written to the reply.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all(serialize = "camelCase"))]
struct Pod {
    #[serde(rename(serialize = "patContainerIP"))]
    pat_container_ip: String,
    #[serde(rename(serialize = "patVmIP"))]
    pat_vm_ip: String,
    #[serde(rename(serialize = "patPortIP"))]
    pat_port_ip: String,
    pat_mac_addr: String,
    pat_gateway: String,
    pat_pod_name: String,
    tenant_cidr: String,
    sub_meta_digest: String,
    #[serde(skip_serializing)]
    status: String,
}

impl Pat {
    pub fn version(&self) -> &str {
        &self.metadata.resource_version
    }

    fn active_pods(&self) -> impl Iterator<Item = &Pod> {
        let pods = self.status.pat_pods.iter();
        pods.filter(|pod| pod.status == "Active")
    }

    /// Their names, sorted and joined by commas.
    fn idle_pods(&self) -> &str {
        let annotations = &self.metadata.annotations;
        annotations.get(IDLE_ANNOTATION).map_or("", String::as_str)
    }

    fn resize(&self, require_count: i64, idle_pods: &str) -> Edit {
        let annotations = json!({IDLE_ANNOTATION: idle_pods});
        Edit::Patch(json!({
            "metadata": {"resourceVersion": self.version(), "annotations": annotations},
            "spec": {"require_count": require_count},
        }))
    }
}

/// Go writes an empty list or map as `null`.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    value: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(value)?.unwrap_or_default())
}
