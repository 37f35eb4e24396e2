//! Lowers the files of a `fission spec` folder, so that a Fission project runs without a cluster.
//!
//! A trigger reaches the local function of the name that it gives, in whatever namespace. There is
//! one version of that function, so a pinned version or an alias leads there too.

mod documents;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::to_raw_value;
use serde_json::{Value, json};

pub use documents::mentions_fission;

use super::conditions::{Reason, Verdict};
use super::lowering::Lowering;
use super::objects::{Flaw, Key, Kind, Object, TriggerSpec};
use super::settings::CallSettings;
use crate::model::{Function, Route, RouteRecording};
use documents::Document;

/// Kinds of a spec folder that a router has no use for.
const IDLE_KINDS: [&str; 9] = [
    "DeploymentConfig",
    "Environment",
    "Package",
    "ArchiveUploadSpec",
    "TimeTrigger",
    "MessageQueueTrigger",
    "KubernetesWatchTrigger",
    "Workflow",
    "FunctionAlias",
];

#[derive(Debug, Default)]
pub struct Lowered {
    /// The spec's functions that have no local one. Only an executor can run them.
    pub functions: Vec<Function>,
    pub routes: Vec<Route>,
    /// With one of these, the rest is not to be served.
    pub errors: Vec<Remark>,
    pub warnings: Vec<Remark>,
    /// Warnings that hold only if there is no executor.
    pub unrun: Vec<Remark>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Remark {
    /// Which of the texts, and which of its lines, counted from 1.
    pub file: usize,
    pub line: usize,
    pub message: String,
    pub help: Option<String>,
}

/// `texts` have `\n` as their line ends, and `local` are the functions of `fngate.yaml`.
pub fn lower(texts: &[String], local: &[Function]) -> Lowered {
    let mut lowered = Lowered::default();
    let objects = collect(texts, &mut lowered);
    let local: BTreeMap<&str, &Function> = local.iter().map(|it| (&*it.name, it)).collect();

    let namespaces = objects.keys().map(|(_, key)| key.namespace());
    let namespaces: BTreeSet<_> = namespaces.chain(["default"]).map(str::to_owned).collect();
    let mut lowering = Lowering::new(CallSettings::default(), namespaces);
    let mut wanted: BTreeSet<_> = local.keys().map(|name| Key::new("default", name)).collect();
    for ((kind, key), document) in &objects {
        match put(&mut lowering, *kind, &document.object) {
            Ok(named) => wanted.extend(named.iter().map(|name| key.sibling(name))),
            Err(flaw) => lowered.errors.push(complaint(*kind, key, document, &flaw)),
        }
    }
    // One with a flaw gets a stand-in too, so that its triggers are not blamed as well.
    let sound = BTreeSet::from_iter(lowering.keys(Kind::Function, None));
    for key in wanted.difference(&sound) {
        if let Some(function) = local.get(key.name()) {
            let stand_in = json!({
                "metadata": {"name": key.name(), "namespace": key.namespace()},
                "spec": {"functionTimeout": function.timeout.as_secs_f64().ceil() as i64},
            });
            put(&mut lowering, Kind::Function, &stand_in).expect("a sound Function");
        }
    }
    let changes = lowering.flush();

    for ((kind, key), document) in &objects {
        let verdict = lowering.standing(key).map(|it| it.verdict);
        match (kind, verdict) {
            (Kind::Function, _) if !local.contains_key(key.name()) => {
                let message = format!("Function {key} has nothing to run it, so its calls fail");
                let help = format!("add `{}` to `functions` in fngate.yaml", key.name());
                lowered.unrun.push(document.remark("metadata.name", message, Some(help)));
            }
            (Kind::Trigger, Some(verdict @ Verdict::Shadowed(_))) => {
                let message = format!("{kind} {key}: {}", verdict.message());
                lowered.warnings.push(document.remark("spec", message, None));
            }
            (Kind::Trigger, Some(Verdict::Refused(reason, flaw))) => {
                let mut remark = complaint(*kind, key, document, flaw);
                if *reason == Reason::FunctionNotFound {
                    let known: Vec<_> = local.keys().copied().take(20).collect();
                    let known = known.join(", ");
                    let help = format!("name one of fngate.yaml's functions [{known}], or add it");
                    remark.help = Some(help);
                }
                lowered.errors.push(remark);
            }
            _ => {}
        }
    }

    let local_one = |name: &str| local.get(name.split_once('/')?.1);
    lowered.routes = changes.routes;
    // A function of fngate.yaml takes the Function's place, so the routes carry its wish.
    let recorded = changes.functions.iter().filter_map(|it| Some((&it.name, it.record.as_ref()?)));
    let recorded: BTreeMap<_, _> = recorded.collect();
    for route in &mut lowered.routes {
        let wish = route.targets.iter().find_map(|it| recorded.get(&it.function));
        if let (RouteRecording::AsFunction, Some(&recording)) = (&route.record, wish) {
            route.record = RouteRecording::Always(recording.clone());
        }
    }
    for target in lowered.routes.iter_mut().flat_map(|it| &mut it.targets) {
        if let Some(function) = local_one(&target.function) {
            target.function = function.name.clone();
        }
    }
    lowered.functions = changes.functions;
    lowered.functions.retain(|function| local_one(&function.name).is_none());
    lowered
}

/// The triggers and functions in `texts`.
fn collect<'a>(texts: &'a [String], lowered: &mut Lowered) -> BTreeMap<(Kind, Key), Document<'a>> {
    let mut objects = BTreeMap::new();
    let files = texts.iter().enumerate();
    for document in files.flat_map(|(file, text)| documents::read(file, text)) {
        match document.and_then(|it| Ok((identify(&it, &mut lowered.warnings)?, it))) {
            Ok((None, _)) => {}
            Ok((Some((kind, key)), document)) => {
                let message = format!("{kind} {key} is defined twice");
                let help = Some("remove one, or list its file in .specignore".into());
                let repeated = document.remark("metadata.name", message, help);
                if objects.insert((kind, key), document).is_some() {
                    lowered.errors.push(repeated);
                }
            }
            Err(remark) => lowered.errors.push(remark),
        }
    }
    objects
}

fn identify(
    document: &Document,
    warnings: &mut Vec<Remark>,
) -> Result<Option<(Kind, Key)>, Remark> {
    let object = &document.object;
    let written = object["kind"].as_str().unwrap_or_default();
    let is = |name: &str| name.eq_ignore_ascii_case(written);
    let routed = [Kind::Trigger, Kind::Function, Kind::Recorder];
    let Some(kind) = routed.into_iter().find(|kind| is(&kind.to_string())) else {
        if !IDLE_KINDS.into_iter().any(is) {
            let message = format!("a document of the kind {written:?} is ignored");
            warnings.push(document.remark("kind", message, None));
        }
        return Ok(None);
    };
    let part = |field| match object["metadata"][field].as_str() {
        Some(text) if !text.is_empty() && !text.contains('/') => Ok(text),
        _ => {
            let message = format!("this {kind} needs a metadata.{field}, without `/`");
            Err(document.remark(&format!("metadata.{field}"), message, None))
        }
    };
    Ok(Some((kind, Key::new(part("namespace")?, part("name")?))))
}

/// Returns the names of the functions that a trigger gives.
fn put(lowering: &mut Lowering, kind: Kind, value: &Value) -> Result<Vec<String>, Flaw> {
    let json = to_raw_value(value).map_err(|error| Flaw::new("", error.to_string()))?;
    let object = Object::read(&json)?;
    lowering.put(kind, &object, &json)?;
    object.metadata.annotations.recording()?;
    let spec = object.spec::<TriggerSpec>().ok();
    let reference = spec.filter(|_| kind == Kind::Trigger).unwrap_or_default().functionref;
    let weighted = reference.functionweights.into_keys();
    Ok(weighted.chain([reference.name]).collect())
}

fn complaint(kind: Kind, key: &Key, document: &Document, flaw: &Flaw) -> Remark {
    document.remark(&flaw.field, format!("{kind} {key}: {flaw}"), None)
}

#[cfg(test)]
mod tests;
