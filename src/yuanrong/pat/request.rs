//! The scheduler's request for a Pat, and the next step towards answering it.

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{API_VERSION, Edit, Failure, Name, Pat, Pod};

const PODS_WANTED: i64 = 2;
const KEEP_ALIVE_SECONDS: u32 = 60;

/// Its keys are in lower case, because Go matches them in any.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Request {
    #[serde(rename = "id")]
    _unused: String,
    namespace: String,
    domainid: String,
    projectid: String,
    vpcid: String,
    subnetid: String,
    tenantcidr: String,
    hostvmcidr: String,
    gateway: String,
    xrole: String,
    securitygroups: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// The reply's message.
    Answer(String),
    Edit(Edit),
    /// For the next version of the Pat.
    Wait,
}

impl Request {
    pub fn read(data: &str) -> Result<Self, Failure> {
        let fields: Option<Map<_, _>> = serde_json::from_str(data).map_err(|_| Failure::Format)?;
        let fields = fields.into_iter().flatten().filter(|(_, it)| !it.is_null());
        let fields: Map<_, _> = fields.map(|(key, it)| (key.to_lowercase(), it)).collect();
        let mut request = Self::deserialize(fields).map_err(|_| Failure::Format)?;
        request.securitygroups.sort_unstable();
        Ok(request)
    }

    /// Refuses one that could change the meaning of a URL.
    pub fn name(&self) -> Result<Name, Failure> {
        for (field, text) in [("namespace", &self.namespace), ("subnetID", &self.subnetid)] {
            let is_plain = |it: u8| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
            if !text.bytes().all(is_plain) || text.starts_with('.') {
                let why = format!("{field} cannot be part of a Kubernetes name");
                return Err(Failure::Refused(why));
            }
        }
        if self.namespace.is_empty() {
            return Err(Failure::Refused("namespace is empty".into()));
        }
        let hash = digest(&SHA256, self.securitygroups.concat().as_bytes());
        let hash = u32::from_be_bytes(hash.as_ref().first_chunk().copied().unwrap_or_default());
        Ok(Name {
            namespace: self.namespace.clone(),
            name: format!("pat-{}-{hash:08x}", self.subnetid),
        })
    }

    pub fn step(&self, name: &Name, pat: Option<&Pat>) -> Result<Step, Failure> {
        let Some(pat) = pat else {
            return Ok(Step::Edit(Edit::Create(self.resource(name))));
        };
        if pat.metadata.deletion_timestamp.is_some() {
            return Ok(Step::Wait);
        }
        if let Some(field) = self.difference(pat) {
            let why = format!("{} exists with another spec.vpc.{field}", name.name);
            return Err(Failure::Refused(why));
        }
        // The controller is about to remove these.
        let is_idle = |pod: &Pod| {
            let mut idle = pat.idle_pods().split_terminator(',');
            idle.any(|name| name == pod.pat_pod_name)
        };
        let pods: Vec<_> = pat.active_pods().filter(|pod| !is_idle(pod)).collect();
        let count = pat.spec.require_count;
        let is_shrunk = count <= 0 || (pods.is_empty() && !pat.idle_pods().is_empty());
        Ok(match pods[..] {
            _ if is_shrunk => Step::Edit(pat.resize(count.max(PODS_WANTED), "")),
            [] => Step::Wait,
            _ => Step::Answer(answer(&name.namespace, &pods)),
        })
    }

    /// The name does not tell networks apart: the groups `ab`, `c` and `a`, `bc` share one.
    fn difference(&self, pat: &Pat) -> Option<&'static str> {
        let vpc = &pat.spec.vpc;
        let mut groups = vpc.security_groups.clone();
        groups.iter_mut().for_each(|groups| groups.sort_unstable());
        if groups.is_some_and(|groups| groups != self.securitygroups) {
            return Some("security_groups");
        }
        let ids = [
            ("domain_id", &vpc.domain_id, &self.domainid),
            ("project_id", &vpc.project_id, &self.projectid),
            ("vpc_id", &vpc.vpc_id, &self.vpcid),
            ("subnet_id", &vpc.subnet_id, &self.subnetid),
        ];
        let mut known = ids.iter().filter(|(_, a, b)| !a.is_empty() && !b.is_empty());
        known.find(|(_, a, b)| a != b).map(|(field, ..)| *field)
    }

    fn resource(&self, name: &Name) -> Value {
        json!({
            "apiVersion": API_VERSION,
            "kind": "Pat",
            "metadata": {"namespace": name.namespace, "name": name.name},
            "spec": {
                "keep_alive_timeout": KEEP_ALIVE_SECONDS,
                "require_count": PODS_WANTED,
                "delegate_role": self.xrole,
                "environment_id": self.namespace,
                "vpc": {
                    "domain_id": self.domainid,
                    "project_id": self.projectid,
                    "vpc_id": self.vpcid,
                    "subnet_id": self.subnetid,
                    "tenant_cidr": self.tenantcidr,
                    "host_vm_cidr": self.hostvmcidr,
                    "gateway": self.gateway,
                    "security_groups": self.securitygroups,
                    "ipv6_enable": false,
                },
            },
        })
    }
}

fn answer(namespace: &str, pods: &[&Pod]) -> String {
    #[derive(Serialize)]
    struct Placed<'a> {
        namespace: &'a str,
        #[serde(flatten)]
        pod: &'a Pod,
    }
    let pods: Vec<_> = pods.iter().map(|pod| Placed { namespace, pod }).collect();
    let pods = serde_json::to_string(&pods).expect("plain fields");
    format!(r#"{{"patPods":{pods}}}"#)
}
