//! Functions with their versions and aliases, and what a reference to one resolves to.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::plan::{Pin, Reference, Split};
use crate::fission::objects::{self, Flaw, FunctionSpec, Key, Kind, Object};
use crate::fission::objects::{AliasSpec, AliasStatus, VersionSpec};
use crate::fission::settings::CallSettings;
use crate::model::{Callee, Executed, ExecutorKind, Function, FunctionName, Provider};
use crate::model::{PackedObject, Sticky, Target, TimeLimit};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const VERSION_LABEL: &str = "fission.io/function-version";

#[derive(Default)]
pub struct Functions {
    pub live: BTreeMap<Key, Live>,
    pub versions: BTreeMap<Key, Version>,
    pub aliases: BTreeMap<Key, Alias>,
}

pub struct Live {
    callee: Arc<Callee>,
    /// Shared with the model's function, so each object is held once.
    object: PackedObject,
    is_strict: bool,
    pods: Pods,
}

pub struct Version {
    pub function: Key,
    function_uid: Box<str>,
    generation: i64,
    snapshot: Box<RawValue>,
    policy: Policy,
}

pub struct Alias {
    pub function: Key,
    /// Empty while unresolved.
    version: Box<str>,
    /// The share of `version` in percent, and the version that gets the rest.
    split: Option<(u32, Box<str>)>,
}

/// What a function's spec says about calling it.
struct Policy {
    time_limit: TimeLimit,
    sticky: Option<Sticky>,
    pods: Pods,
}

#[derive(Clone, Copy)]
struct Pods {
    kind: ExecutorKind,
    requests_each: NonZeroU32,
}

impl Policy {
    fn new(spec: FunctionSpec, calls: CallSettings) -> Self {
        let seconds = |count: i64| (count > 0).then(|| Duration::from_secs(count as u64));
        let time_limit = match spec.streaming {
            Some(stream) => TimeLimit::Stream {
                idle: seconds(stream.idle_timeout_seconds).unwrap_or(calls.stream_idle),
                max: seconds(stream.max_duration_seconds),
            },
            None => TimeLimit::Whole(seconds(spec.function_timeout).unwrap_or(DEFAULT_TIMEOUT)),
        };
        let key = spec.state.sticky;
        let sticky = match key.source.as_str() {
            _ if key.name.is_empty() => None,
            "header" => Some(Sticky::Header(key.name.into())),
            "queryparam" => Some(Sticky::QueryParameter(key.name.into())),
            _ => None,
        };
        let kind = match &*spec.invoke_strategy.execution_strategy.executor_type {
            "poolmgr" if spec.once_only => ExecutorKind::StrictPool,
            "poolmgr" => ExecutorKind::Pool,
            _ => ExecutorKind::Deployment,
        };
        let requests = spec.requests_per_pod.clamp(0, u32::MAX.into()) as u32;
        Self {
            time_limit,
            sticky,
            pods: Pods {
                kind,
                requests_each: NonZeroU32::new(requests).unwrap_or(NonZeroU32::MIN),
            },
        }
    }
}

impl Live {
    pub fn read(object: &Object, json: &RawValue, calls: CallSettings) -> Result<Self, Flaw> {
        let policy = Policy::new(object.spec()?, calls);
        let metadata = &object.metadata;
        let compact = without_managed_fields(json).map_err(|e| Flaw::new("", e.to_string()))?;
        Ok(Self {
            callee: Arc::new(Callee {
                namespace: metadata.namespace.as_str().into(),
                name: metadata.name.as_str().into(),
                version: "".into(),
                uid: metadata.uid.as_str().into(),
                resource_version: metadata.resource_version.as_str().into(),
                time_limit: policy.time_limit,
                sticky: policy.sticky,
            }),
            object: PackedObject::new(&compact),
            is_strict: metadata.annotations.concurrency_enforcement == "strict",
            pods: policy.pods,
        })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.object == other.object
    }

    /// The object that the executor gets for a version: this one, with the version's spec.
    fn object_at(&self, name: &str, version: &Version) -> serde_json::Result<PackedObject> {
        let mut object: Value = serde_json::from_str(&self.object.json())?;
        let mut labels = object["metadata"]["labels"].as_object().cloned();
        labels.get_or_insert_default().insert(VERSION_LABEL.into(), name.into());
        object["metadata"]["labels"] = json!(labels);
        object["metadata"]["generation"] = version.generation.into();
        object["spec"] = serde_json::from_str(version.snapshot.get())?;
        Ok(PackedObject::new(&to_raw_value(&object)?))
    }
}

/// That field is often half of the object, and only the API server reads it.
fn without_managed_fields(json: &RawValue) -> serde_json::Result<Box<RawValue>> {
    type Fields<'a> = BTreeMap<String, &'a RawValue>;
    let mut object: Fields = serde_json::from_str(json.get())?;
    let mut metadata: Fields =
        serde_json::from_str(object.get("metadata").map_or("", |m| m.get()))?;
    metadata.remove("managedFields");
    let metadata = to_raw_value(&metadata)?;
    object.insert("metadata".into(), &metadata);
    to_raw_value(&object)
}

impl Version {
    pub fn read(object: &Object, calls: CallSettings) -> Result<Self, Flaw> {
        let spec: VersionSpec = object.spec()?;
        let snapshot = spec.snapshot.ok_or_else(|| Flaw::new("spec.snapshot", "it is missing"))?;
        Ok(Self {
            function: object.key().sibling(&spec.function_name),
            function_uid: spec.function_uid.into(),
            generation: spec.function_generation,
            policy: Policy::new(objects::read("spec.snapshot", Some(&snapshot))?, calls),
            snapshot,
        })
    }
}

impl Alias {
    pub fn read(object: &Object) -> Result<Self, Flaw> {
        let spec: AliasSpec = object.spec()?;
        let version = match spec.version.is_empty() {
            true => object.status::<AliasStatus>().resolved_version,
            false => spec.version,
        };
        let secondary = spec.secondary_version.into();
        Ok(Self {
            function: object.key().sibling(&spec.function_name),
            version: version.into(),
            split: spec.weight.map(|weight| (weight.clamp(0, 100) as u32, secondary)),
        })
    }
}

/// The model's name for a function, or for one version of it.
pub fn function_name(function: &Key, version: Option<&Key>) -> FunctionName {
    match version {
        Some(version) => format!("{function}:{}", version.name()).into(),
        None => function.0.clone(),
    }
}

impl Functions {
    /// The functions of a namespace share one copy of its name.
    pub fn put(&mut self, key: Key, mut live: Live) {
        let first = self.live.range(Key::new(key.namespace(), "")..).next();
        let known = first.map(|(_, it)| &it.callee.namespace);
        if let Some(namespace) = known.filter(|it| **it == live.callee.namespace) {
            Arc::make_mut(&mut live.callee).namespace = namespace.clone();
        }
        self.live.insert(key, live);
    }

    /// The model's function for a live Function or a version, if that resolves.
    pub fn lower(&self, key: &Key, version: Option<&Key>, calls: CallSettings) -> Option<Function> {
        let (key, live) = self.live.get_key_value(key)?;
        let (object, time_limit, pods) = match version {
            None => (live.object.clone(), live.callee.time_limit, live.pods),
            Some(name) => {
                let version = self.version(key, live, name).ok()?;
                // Only JSON nested too deep for a `Value` fails, and that the executor refuses.
                let object = live.object_at(name.name(), version);
                let object = object.unwrap_or_else(|_| PackedObject::new(RawValue::NULL));
                (object, version.policy.time_limit, version.policy.pods)
            }
        };
        let kind = match pods.kind {
            ExecutorKind::Pool if live.is_strict => ExecutorKind::StrictPool,
            kind => kind,
        };
        let (TimeLimit::Whole(timeout) | TimeLimit::Stream { idle: timeout, .. }) = time_limit;
        Some(Function {
            name: function_name(key, version),
            provider: Provider::Executor(Executed { kind, object }),
            concurrency: (kind != ExecutorKind::Deployment).then_some(pods.requests_each),
            queue: 0,
            timeout,
            upstream_idle: calls.upstream_idle,
            record: None,
        })
    }

    /// The error says what is missing.
    pub fn resolve(&self, reference: &Reference) -> Result<Split, String> {
        let targets = match reference {
            Reference::Function(key, Pin::Alias(alias)) => return self.resolve_alias(key, alias),
            Reference::Function(key, Pin::Live) => vec![self.target(key, None, 1)?],
            Reference::Function(key, Pin::Version(name)) => {
                vec![self.target(key, Some(name), 1)?]
            }
            Reference::Weights(weights) => weights
                .iter()
                .map(|(key, weight)| self.target(key, None, *weight))
                .collect::<Result<_, _>>()?,
        };
        Ok(Split { targets, split_by: None })
    }

    fn resolve_alias(&self, key: &Key, name: &Key) -> Result<Split, String> {
        let alias = self.aliases.get(name).filter(|it| it.function == *key);
        let alias = alias.ok_or_else(|| lacks(key, Kind::Alias, name))?;
        let shares = match &alias.split {
            Some((weight, other)) => vec![(&alias.version, *weight), (other, 100 - weight)],
            None => vec![(&alias.version, 1)],
        };
        // Under an alias, the live Function says where the sticky key is.
        let sticky = &self.find(key)?.1.callee.sticky;
        let mut targets = Vec::new();
        for (version, weight) in shares {
            if version.is_empty() {
                return Err(format!("FunctionAlias {name} has not resolved to a version"));
            }
            let mut target = self.target(key, Some(&key.sibling(version)), weight)?;
            if let Some(callee) = &mut target.callee {
                Arc::make_mut(callee).sticky.clone_from(sticky);
            }
            targets.push(target);
        }
        Ok(Split { targets, split_by: sticky.clone().filter(|_| alias.split.is_some()) })
    }

    fn target(&self, key: &Key, version: Option<&Key>, weight: u32) -> Result<Target, String> {
        let (key, live) = self.find(key)?;
        let mut callee = live.callee.clone();
        if let Some(name) = version {
            let policy = &self.version(key, live, name)?.policy;
            let callee = Arc::make_mut(&mut callee);
            callee.version = name.name().into();
            callee.time_limit = policy.time_limit;
            callee.sticky.clone_from(&policy.sticky);
        }
        Ok(Target { function: function_name(key, version), weight, callee: Some(callee) })
    }

    fn find(&self, key: &Key) -> Result<(&Key, &Live), String> {
        self.live.get_key_value(key).ok_or_else(|| format!("Function {key} does not exist"))
    }

    fn version(&self, key: &Key, live: &Live, name: &Key) -> Result<&Version, String> {
        let version = self.versions.get(name).filter(|it| it.function == *key);
        let version = version.ok_or_else(|| lacks(key, Kind::Version, name))?;
        if !version.function_uid.is_empty() && version.function_uid != live.callee.uid {
            return Err(format!(
                "FunctionVersion {name} belongs to a deleted Function of the name {key}"
            ));
        }
        Ok(version)
    }
}

fn lacks(function: &Key, kind: Kind, name: &Key) -> String {
    format!("Function {function} has no {kind} {}", name.name())
}
