//! An EndpointSlice, as far as a router reads it.

use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;

use crate::model::FunctionName;

/// Selects the EndpointSlices of Fission's functions.
pub const SELECTOR: &str = "fission.io/managed-by=fission";

/// `namespace/name` of an EndpointSlice.
pub type SliceName = std::sync::Arc<str>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    pub function: FunctionName,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The pod's uid and address. An endpoint that lacks either is counted, but never called.
    pub pod: Option<(Box<str>, SocketAddr)>,
    pub is_ready: bool,
}

impl Slice {
    /// Reads the API server's JSON. The slice is `None` if its labels name no function.
    pub fn read(json: &str) -> serde_json::Result<(SliceName, Option<Self>)> {
        let object: Object = serde_json::from_str(json)?;
        let port = object.ports.into_iter().flatten().find_map(|it| it.port);
        let endpoints = object
            .endpoints
            .into_iter()
            .flatten()
            .filter_map(|listing| listing.into_endpoint(port.filter(|&port| port != 0)?));
        let slice = object
            .metadata
            .labels
            .function()
            .map(|function| Self { function, endpoints: endpoints.collect() });
        Ok((object.metadata.slice_name(), slice))
    }

    /// The name of a slice that cannot be read as a whole.
    pub fn name_in(json: &str) -> serde_json::Result<SliceName> {
        #[derive(Deserialize)]
        struct Named {
            metadata: Metadata,
        }
        serde_json::from_str(json).map(|Named { metadata }| metadata.slice_name())
    }
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    ports: Option<Vec<Port>>,
    endpoints: Option<Vec<Listing>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    name: String,
    labels: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Labels {
    function_namespace: String,
    function_name: String,
    #[serde(rename = "fission.io/function-version")]
    version: String,
}

#[derive(Deserialize)]
struct Port {
    port: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Listing {
    addresses: Vec<String>,
    conditions: Conditions,
    target_ref: Target,
}

#[derive(Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    kind: String,
    uid: Box<str>,
}

impl Metadata {
    fn slice_name(&self) -> SliceName {
        format!("{}/{}", self.namespace, self.name).into()
    }
}

impl Labels {
    fn function(&self) -> Option<FunctionName> {
        match (&*self.function_namespace, &*self.function_name, &*self.version) {
            ("", _, _) | (_, "", _) => None,
            (namespace, name, "") => Some(format!("{namespace}/{name}").into()),
            (namespace, name, version) => Some(format!("{namespace}/{name}:{version}").into()),
        }
    }
}

impl Listing {
    fn into_endpoint(self, port: u16) -> Option<Endpoint> {
        let ip = self.addresses.first()?.parse::<IpAddr>().ok();
        let Target { kind, uid } = self.target_ref;
        let uid = (kind == "Pod" && !uid.is_empty()).then_some(uid);
        Some(Endpoint {
            pod: uid.zip(ip.map(|ip| SocketAddr::new(ip, port))),
            is_ready: self.conditions.ready != Some(false),
        })
    }
}
