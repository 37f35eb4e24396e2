//! HTTPTrigger.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TriggerSpec {
    pub host: String,
    pub relativeurl: String,
    pub prefix: String,
    pub keep_prefix: bool,
    pub method: String,
    pub methods: Vec<String>,
    pub functionref: FunctionReference,
    pub cors_config: Option<CorsConfig>,
    pub invocation_mode: String,
    pub createingress: bool,
    pub ingressconfig: IngressConfig,
    pub route_config: Option<RouteConfig>,
}

impl TriggerSpec {
    /// `prefix`, or `relativeurl` without one.
    pub fn path(&self) -> &str {
        match self.prefix.is_empty() {
            true => &self.relativeurl,
            false => &self.prefix,
        }
    }

    /// `methods`, and `method` unless that is among them.
    pub fn all_methods(&self) -> Vec<&str> {
        let older = Some(&self.method).filter(|method| !self.methods.contains(method));
        let all = self.methods.iter().chain(older).map(String::as_str);
        all.filter(|method| !method.is_empty()).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FunctionReference {
    pub r#type: String,
    pub name: String,
    pub alias: String,
    pub version: String,
    pub functionweights: BTreeMap<String, i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CorsConfig {
    pub allow_origins: Vec<String>,
    pub allow_methods: Vec<String>,
    pub allow_headers: Vec<String>,
    pub expose_headers: Vec<String>,
    pub allow_credentials: bool,
    pub max_age: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct IngressConfig {
    pub host: String,
    pub path: String,
    pub tls: String,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RouteConfig {
    pub provider: String,
    pub hostnames: Vec<String>,
    pub path: String,
    pub tls: String,
    pub annotations: BTreeMap<String, String>,
    pub gateway: GatewayConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayConfig {
    pub parent_refs: Vec<ParentRef>,
}

/// The Gateway that an HTTPRoute attaches to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ParentRef {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub section_name: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub port: i32,
}

fn is_zero(port: &i32) -> bool {
    *port == 0
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TriggerStatus {
    pub conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub observed_generation: i64,
}
