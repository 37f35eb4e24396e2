//! The Ingress and HTTPRoute objects that triggers ask for.
//!
//! Each has its trigger's name and lives in the router's namespace, so names can clash. An object
//! belongs to the trigger that its labels name, and no other trigger touches it.

mod wishes;

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Value, json};

pub use wishes::{Action, Step, Wishes};

use super::objects::{Key, ParentRef, RouteConfig, TriggerSpec};

/// Lists the annotations that came from the trigger, so that those it drops can be removed.
const OWN_ANNOTATIONS: &str = "fngate-annotations";
/// A digest of the spec as it was wanted. The stored spec has defaults added, so a field that the
/// trigger has dropped would not show otherwise.
const SPEC_DIGEST: &str = "fngate-spec";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Door {
    Ingress,
    HttpRoute,
}

impl Door {
    pub fn api_version(self) -> &'static str {
        match self {
            Self::Ingress => "networking.k8s.io/v1",
            Self::HttpRoute => "gateway.networking.k8s.io/v1",
        }
    }

    /// The fields of the spec that are the router's. `ingressClassName`, for one, is not.
    fn own_fields(self) -> &'static [&'static str] {
        match self {
            Self::Ingress => &["rules", "tls"],
            Self::HttpRoute => &["rules", "hostnames", "parentRefs"],
        }
    }
}

impl fmt::Display for Door {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ingress => "Ingress",
            Self::HttpRoute => "HTTPRoute",
        })
    }
}

/// What one trigger asks for.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Exposure {
    is_http_route: bool,
    function: String,
    hosts: Vec<String>,
    path: String,
    annotations: BTreeMap<String, String>,
    /// A secret, and the host that it is for.
    tls: Option<(String, String)>,
    parents: Vec<ParentRef>,
}

impl Exposure {
    pub fn of(spec: &TriggerSpec) -> Option<Self> {
        let mut exposure = match &spec.route_config {
            Some(route) if route.provider == "gateway" => Self::http_route(route),
            Some(route) if route.provider == "ingress" => Self::ingress(spec, Some(route)),
            None if spec.createingress => Self::ingress(spec, None),
            _ => return None,
        };
        exposure.function.clone_from(&spec.functionref.name);
        exposure.hosts.retain(|host| !matches!(&**host, "" | "*"));
        Some(exposure)
    }

    fn ingress(spec: &TriggerSpec, route: Option<&RouteConfig>) -> Self {
        let config = &spec.ingressconfig;
        let (host, path) = match config.host.is_empty() || config.path.is_empty() {
            true => (&spec.host, spec.path()),
            false => (&config.host, &*config.path),
        };
        let first_host = route.and_then(|route| route.hostnames.first());
        let route_path = route.map(|route| &*route.path).filter(|it| !it.is_empty());
        let secret = route.map_or(&config.tls, |route| &route.tls);
        let tls_host = first_host.unwrap_or(&config.host);
        Self {
            hosts: vec![first_host.unwrap_or(host).clone()],
            path: route_path.unwrap_or(path).to_owned(),
            annotations: route.map_or(&config.annotations, |route| &route.annotations).clone(),
            tls: (!secret.is_empty()).then(|| (secret.clone(), tls_host.clone())),
            ..Self::default()
        }
    }

    fn http_route(route: &RouteConfig) -> Self {
        Self {
            is_http_route: true,
            hosts: route.hostnames.clone(),
            path: match route.path.is_empty() {
                true => "/".into(),
                false => route.path.clone(),
            },
            annotations: route.annotations.clone(),
            parents: route.gateway.parent_refs.clone(),
            ..Self::default()
        }
    }

    pub fn door(&self) -> Door {
        match self.is_http_route {
            true => Door::HttpRoute,
            false => Door::Ingress,
        }
    }

    /// The object as it would be created.
    fn object(&self, trigger: &Key, default_parent: Option<&ParentRef>) -> Result<Value, String> {
        let spec = match self.door() {
            Door::Ingress => self.ingress_spec(),
            Door::HttpRoute => self.http_route_spec(default_parent)?,
        };
        let digest = ring::digest::digest(&ring::digest::SHA256, spec.to_string().as_bytes());
        let digest = digest.as_ref()[..8].iter().map(|byte| format!("{byte:02x}"));
        let keys: Vec<_> = self.annotations.keys().map(String::as_str).collect();
        let mut annotations = self.annotations.clone();
        annotations.insert(OWN_ANNOTATIONS.into(), keys.join(","));
        annotations.insert(SPEC_DIGEST.into(), digest.collect());
        Ok(json!({
            "apiVersion": self.door().api_version(),
            "kind": self.door().to_string(),
            "metadata": {
                "name": trigger.name(),
                "labels": {
                    "triggerName": trigger.name(),
                    "triggerNamespace": trigger.namespace(),
                    "functionName": self.function,
                },
                "annotations": annotations,
            },
            "spec": spec,
        }))
    }

    fn ingress_spec(&self) -> Value {
        let mut spec = json!({"rules": [{"http": {"paths": [{
            "path": self.path,
            "pathType": "ImplementationSpecific",
            "backend": {"service": {"name": "router", "port": {"number": 80}}},
        }]}}]});
        if let Some(host) = self.hosts.first() {
            spec["rules"][0]["host"] = json!(host);
        }
        if let Some((secret, host)) = &self.tls {
            spec["tls"] = json!([{"secretName": secret}]);
            // The API server refuses these two as a host, and takes none to mean any.
            if !matches!(&**host, "" | "*") {
                spec["tls"][0]["hosts"] = json!([host]);
            }
        }
        spec
    }

    fn http_route_spec(&self, default_parent: Option<&ParentRef>) -> Result<Value, String> {
        let parents = match (&self.parents[..], default_parent) {
            ([], Some(parent)) => std::slice::from_ref(parent),
            ([], None) => {
                let advice = "set routeConfig.gateway.parentRefs or GATEWAY_DEFAULT_PARENTREF";
                return Err(format!("the HTTPRoute has no Gateway: {advice}"));
            }
            (parents, _) => parents,
        };
        let mut spec = json!({
            "parentRefs": parents,
            "rules": [{
                "matches": [{"path": {"type": "PathPrefix", "value": self.path}}],
                "backendRefs": [{"name": "router", "port": 80}],
            }],
        });
        if !self.hosts.is_empty() {
            spec["hostnames"] = json!(self.hosts);
        }
        Ok(spec)
    }
}

/// `stored` with the router's own fields as in `wanted`, unless it has them already.
fn updated(door: Door, stored: &Value, wanted: &Value) -> Option<Value> {
    let parts = ["/spec", "/metadata/labels", "/metadata/annotations"];
    let fields = |object: &Value, part| {
        let fields = object.pointer(part).and_then(Value::as_object);
        fields.cloned().unwrap_or_default()
    };
    let has = |part| contains(&fields(stored, part).into(), &fields(wanted, part).into());
    if parts.into_iter().all(has) {
        return None;
    }
    let listed = stored["metadata"]["annotations"][OWN_ANNOTATIONS].as_str();
    let own_annotations: Vec<_> = listed.unwrap_or_default().split(',').collect();
    let merged = |part, own: &[&str]| {
        let mut merged = fields(stored, part);
        merged.retain(|name, _| !own.contains(&name.as_str()));
        merged.extend(fields(wanted, part));
        Value::from(merged)
    };
    let mut object = stored.clone();
    object["spec"] = merged(parts[0], door.own_fields());
    object["metadata"]["labels"] = merged(parts[1], &[]);
    object["metadata"]["annotations"] = merged(parts[2], &own_annotations);
    // The items of a list lack these.
    object["apiVersion"] = wanted["apiVersion"].clone();
    object["kind"] = wanted["kind"].clone();
    Some(object)
}

/// Whether `stored` is `wanted`, apart from added fields.
fn contains(stored: &Value, wanted: &Value) -> bool {
    match (stored, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, it)| contains(&stored[name], it)),
        (Value::Array(stored), Value::Array(wanted)) => {
            stored.len() == wanted.len() && stored.iter().zip(wanted).all(|(a, b)| contains(a, b))
        }
        _ => stored == wanted,
    }
}

#[cfg(test)]
mod tests;
