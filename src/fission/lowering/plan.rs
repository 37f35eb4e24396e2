//! What one trigger says by itself, before its functions are looked up.

use std::sync::Arc;

use super::checks;
use crate::fission::conditions::{Reason, Verdict};
use crate::fission::objects::{Flaw, FunctionReference, Key, Metadata, TriggerSpec};
use crate::model::{Cors, Listener, Pattern, Rewrite, Route, RouteKey, Target, Trigger};
use crate::model::{Sticky, Tail};
use crate::routing::{self, Anchoring};

pub struct Plan {
    pub paths: Box<[Path]>,
    pub reference: Reference,
    label: Arc<str>,
    rewrite: Rewrite,
    cors: Option<Arc<Cors>>,
    is_async: bool,
}

/// One of the one or two paths that a trigger registers.
pub struct Path {
    pub route: RouteKey,
    pub pattern: Pattern,
    /// Its kind, host and text. Paths of one shape conflict where their methods overlap.
    pub shape: Arc<str>,
}

pub enum Reference {
    Function(Key, Pin),
    Weights(Box<[(Key, u32)]>),
}

pub enum Pin {
    Live,
    Version(Key),
    Alias(Key),
}

/// Where a route leads.
pub struct Split {
    pub targets: Vec<Target>,
    pub split_by: Option<Sticky>,
}

impl Plan {
    /// The checks come in upstream's order, which decides the reason.
    pub fn new(key: &Key, metadata: &Metadata, spec: &TriggerSpec) -> Result<Self, Verdict> {
        let refuse = |reason| move |flaw| Verdict::Refused(reason, Arc::new(flaw));
        let mut methods = spec.all_methods();
        let cors = spec.cors_config.as_ref().map(|config| checks::cors(config, &methods));
        let cors = cors.transpose().map_err(refuse(Reason::InvalidCorsConfig))?;
        checks::ingress(&spec.ingressconfig).map_err(refuse(Reason::InvalidIngressConfig))?;
        methods.extend(cors.as_ref().map(|_| "OPTIONS"));
        let paths = paths(key, metadata, spec, &methods);
        let paths = paths.map_err(refuse(Reason::InvalidRouteTemplate))?;
        let reference = Reference::new(key, &spec.functionref);
        let rewrite = match &spec.prefix {
            prefix if prefix.is_empty() => Rewrite::Root,
            // No path begins with the text of a template, so upstream cuts nothing.
            prefix if spec.keep_prefix || prefix.contains('{') => Rewrite::Keep,
            prefix => Rewrite::Cut(prefix.len()),
        };
        Ok(Self {
            paths,
            reference: reference.map_err(refuse(Reason::FunctionNotFound))?,
            label: spec.path().into(),
            rewrite,
            cors: cors.map(Arc::new),
            is_async: spec.invocation_mode.eq_ignore_ascii_case("async"),
        })
    }

    pub fn routes(&self, split: Split) -> impl Iterator<Item = Route> {
        self.paths.iter().map(move |path| Route {
            key: path.route.clone(),
            pattern: path.pattern.clone(),
            targets: split.targets.clone(),
            strip: 0,
            probe: false,
            auth: None,
            cors: self.cors.clone(),
            record: Default::default(),
            trigger: Some(Arc::new(Trigger {
                listener: Listener::Public,
                label: self.label.clone(),
                rewrite: self.rewrite,
                is_async: self.is_async,
                split_by: split.split_by.clone(),
            })),
        })
    }
}

fn paths(
    key: &Key,
    metadata: &Metadata,
    spec: &TriggerSpec,
    methods: &[&str],
) -> Result<Box<[Path]>, Flaw> {
    let template = spec.path();
    let (field, anchorings): (_, &[_]) = match &spec.prefix {
        prefix if prefix.is_empty() => ("spec.relativeurl", &[Anchoring::Exact]),
        prefix if prefix.ends_with('/') => ("spec.prefix", &[Anchoring::Prefix]),
        _ => ("spec.prefix", &[Anchoring::Exact, Anchoring::Prefix]),
    };
    let path = |&anchoring| {
        let pattern = routing::parse_fission(&routing::Trigger {
            host: &spec.host,
            methods: Some(methods),
            template,
            anchoring,
            created: metadata.created(),
            namespace: key.namespace(),
            name: key.name(),
        });
        let pattern = pattern.map_err(|error| Flaw::new(field, error.to_string()))?;
        let (text, mark) = match pattern.tail {
            Tail::Nothing => (template, ""),
            _ => (template.strip_suffix('/').unwrap_or(template), "/*"),
        };
        let host = String::from_utf8_lossy(&pattern.host);
        Ok(Path {
            route: format!("trigger:{key}{mark}").into(),
            shape: format!("{mark} {host} {text}").into(),
            pattern,
        })
    };
    anchorings.iter().map(path).collect()
}

impl Reference {
    fn new(trigger: &Key, written: &FunctionReference) -> Result<Self, Flaw> {
        let flaw = |problem: String| Err(Flaw::new("spec.functionref", problem));
        match written.r#type.as_str() {
            "name" | "" => {
                let pin = match (&*written.version, &*written.alias) {
                    ("", "") => Pin::Live,
                    ("", alias) => Pin::Alias(trigger.sibling(alias)),
                    (version, _) => Pin::Version(trigger.sibling(version)),
                };
                Ok(Self::Function(trigger.sibling(&written.name), pin))
            }
            "function-weights" => {
                let clamp = |weight: i64| weight.clamp(0, u32::MAX.into()) as u32;
                let mut weights: Box<[_]> = written
                    .functionweights
                    .iter()
                    .map(|(name, &weight)| (trigger.sibling(name), clamp(weight)))
                    .collect();
                if weights.iter().all(|&(_, weight)| weight == 0) {
                    let Some(first) = weights.first_mut() else {
                        return flaw("functionweights names no function".into());
                    };
                    first.1 = 1;
                }
                Ok(Self::Weights(weights))
            }
            other => {
                flaw(format!("the type is {other:?}, but must be `name` or `function-weights`"))
            }
        }
    }

    pub fn functions(&self) -> Vec<Key> {
        match self {
            Self::Function(function, _) => vec![function.clone()],
            Self::Weights(weights) => weights.iter().map(|(key, _)| key.clone()).collect(),
        }
    }
}
