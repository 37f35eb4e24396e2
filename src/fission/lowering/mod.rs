//! Lowers Fission's objects to the model, as they come and go.
//!
//! An edit only marks what depends on the object, and [`Lowering::flush`] lowers what is marked. So
//! a change costs in proportion to its reach, and the order in which objects arrive does not matter.

mod checks;
mod functions;
mod plan;
mod recordings;
mod triggers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::value::RawValue;

use super::conditions::Standing;
use super::exposure::Exposure;
use super::objects::{Flaw, Key, Kind, Object, RecorderSpec};
use super::settings::CallSettings;
use crate::model::{
    Function, FunctionName, Listener, Rewrite, Route, RouteKey, RouteRecording, Trigger, refill,
};
use crate::routing;
use functions::{Alias, Functions, Live, Version, function_name};
use plan::{Pin, Reference, Split};
use recordings::{Recordings, Subject};
use triggers::Triggers;

pub struct Lowering {
    calls: CallSettings,
    /// The namespaces that are served. Objects in others are kept for when theirs joins.
    members: BTreeSet<String>,
    functions: Functions,
    triggers: Triggers,
    recordings: Recordings,
    /// For each function's name, the versions, aliases and triggers that mention it.
    dependents: BTreeSet<(Key, Kind, Key)>,
    stale_triggers: BTreeSet<Key>,
    stale_addresses: BTreeSet<Address>,
    served_addresses: BTreeSet<Address>,
    /// For internal routes without a sticky split to share, by the length of their base.
    internal_triggers: BTreeMap<usize, Arc<Trigger>>,
    pub applies: Applies,
}

/// What the internal listener can call: a function, or one of its versions or aliases.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Address {
    function: Key,
    suffix: Option<Key>,
}

/// To be applied in the order of the fields. A put may repeat what already runs.
#[derive(Debug, Default)]
pub struct Changes {
    pub functions: Vec<Function>,
    pub removed_routes: Vec<RouteKey>,
    pub routes: Vec<Route>,
    pub removed_functions: Vec<FunctionName>,
    /// Triggers whose verdict or generation is new.
    pub judged: Vec<Key>,
    /// What triggers now want outside the router, where that may have changed.
    pub exposures: Vec<(Key, Option<Arc<Exposure>>)>,
}

/// What came of each object that was lowered, in the terms of Fission's metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Applies {
    pub no_change: u64,
    pub handler_swapped: u64,
    pub shape_changed: u64,
    pub rejected: u64,
    /// Flushes that changed the shape of each listener's routes.
    pub public_rebuilds: u64,
    pub internal_rebuilds: u64,
}

impl Lowering {
    pub fn new(calls: CallSettings, members: BTreeSet<String>) -> Self {
        Self {
            calls,
            members,
            functions: Functions::default(),
            triggers: Triggers::default(),
            recordings: Recordings::default(),
            dependents: BTreeSet::new(),
            stale_triggers: BTreeSet::new(),
            stale_addresses: BTreeSet::new(),
            served_addresses: BTreeSet::new(),
            internal_triggers: BTreeMap::new(),
            applies: Applies::default(),
        }
    }

    /// `object` was read from `json`. One with a flaw counts as absent, except that a trigger stays
    /// and gets a verdict.
    pub fn put(&mut self, kind: Kind, object: &Object, json: &RawValue) -> Result<(), Flaw> {
        let key = object.key();
        self.annotate((kind, key.clone()), Some(object));
        let outcome = match kind {
            Kind::Function => Live::read(object, json, self.calls).map(|live| {
                if self.functions.live.get(&key).is_some_and(|known| known.is_same(&live)) {
                    return self.applies.no_change += 1;
                }
                self.functions.put(key.clone(), live);
                self.mark_function(&key);
            }),
            Kind::Version => Version::read(object, self.calls).map(|version| {
                self.remove(kind, &key);
                self.link(&version.function, kind, &key);
                self.functions.versions.insert(key.clone(), version);
            }),
            Kind::Alias => Alias::read(object).map(|alias| {
                self.remove(kind, &key);
                self.link(&alias.function, kind, &key);
                self.functions.aliases.insert(key.clone(), alias);
            }),
            Kind::Recorder => object.spec().map(|spec| self.set_recorder(&key, Some(spec))),
            Kind::Trigger => {
                self.put_trigger(&key, object);
                Ok(())
            }
        };
        outcome.inspect_err(|_| self.remove(kind, &key))
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) {
        self.annotate((kind, key.clone()), None);
        let functions = match kind {
            Kind::Recorder => return self.set_recorder(key, None),
            Kind::Function => {
                self.functions.live.remove(key);
                return self.mark_function(key);
            }
            Kind::Version => {
                Vec::from_iter(self.functions.versions.remove(key).map(|v| v.function))
            }
            Kind::Alias => Vec::from_iter(self.functions.aliases.remove(key).map(|a| a.function)),
            Kind::Trigger => {
                self.stale_triggers.insert(key.clone());
                self.triggers.remove(key)
            }
        };
        functions.iter().for_each(|f| self.unlink(f, kind, key));
    }

    /// The objects of a kind in one namespace, or in all.
    pub fn keys(&self, kind: Kind, namespace: Option<&str>) -> Vec<Key> {
        match kind {
            Kind::Function => keys_within(&self.functions.live, namespace),
            Kind::Version => keys_within(&self.functions.versions, namespace),
            Kind::Alias => keys_within(&self.functions.aliases, namespace),
            Kind::Trigger => keys_within(&self.triggers.entries, namespace),
            Kind::Recorder => keys_within(&self.recordings.recorders, namespace),
        }
    }

    pub fn members(&self) -> &BTreeSet<String> {
        &self.members
    }

    pub fn set_members(&mut self, members: BTreeSet<String>) {
        let before = std::mem::replace(&mut self.members, members);
        for namespace in &before ^ &self.members {
            for function in self.keys(Kind::Function, Some(&namespace)) {
                self.mark_function(&function);
            }
            self.stale_triggers.extend(self.keys(Kind::Trigger, Some(&namespace)));
        }
    }

    pub fn flush(&mut self) -> Changes {
        let mut changes = Changes::default();
        let at_first = self.applies.shape_changed;
        for address in std::mem::take(&mut self.stale_addresses) {
            self.lower_address(address, &mut changes);
        }
        let after_addresses = self.applies.shape_changed;
        for key in std::mem::take(&mut self.stale_triggers) {
            let functions = self.members.contains(key.namespace());
            let functions = functions.then_some(&self.functions);
            let first_route = changes.routes.len();
            self.triggers.lower(&key, functions, &mut changes, &mut self.applies);
            if let Some(wish) = self.recordings.wish(Kind::Trigger, &key) {
                for route in &mut changes.routes[first_route..] {
                    route.record = RouteRecording::stated(wish.clone());
                }
            }
        }
        self.triggers.judge(&mut changes);
        self.applies.internal_rebuilds += u64::from(after_addresses > at_first);
        self.applies.public_rebuilds += u64::from(self.applies.shape_changed > after_addresses);
        changes
    }

    /// Gives back the room that a large load has left unused.
    pub fn shrink(&mut self) {
        refill(&mut self.functions.live);
        refill(&mut self.dependents);
        refill(&mut self.served_addresses);
        self.triggers.shrink();
    }

    /// `None` for a trigger that is gone, not served here, or edited since the last flush.
    pub fn standing(&self, trigger: &Key) -> Option<Standing<'_>> {
        self.triggers.entries.get(trigger)?.standing()
    }

    /// How many triggers serve, and how many addresses the internal listener has.
    pub fn served(&self) -> (usize, usize) {
        (self.triggers.served(), self.served_addresses.len())
    }

    fn put_trigger(&mut self, key: &Key, object: &Object) {
        let Some((before, after)) = self.triggers.put(key, object) else {
            return self.applies.no_change += 1;
        };
        before.iter().for_each(|function| self.unlink(function, Kind::Trigger, key));
        after.iter().for_each(|function| self.link(function, Kind::Trigger, key));
        self.stale_triggers.insert(key.clone());
    }

    fn annotate(&mut self, subject: Subject, object: Option<&Object>) {
        if matches!(subject.0, Kind::Function | Kind::Trigger)
            && self.recordings.annotate(subject.clone(), object)
        {
            self.mark_subject(subject);
        }
    }

    fn set_recorder(&mut self, key: &Key, spec: Option<RecorderSpec>) {
        for subject in self.recordings.set_recorder(key, spec) {
            self.mark_subject(subject);
        }
    }

    fn mark_subject(&mut self, (kind, key): Subject) {
        match kind {
            Kind::Trigger => _ = self.stale_triggers.insert(key),
            _ => self.mark_function(&key),
        }
    }

    fn link(&mut self, function: &Key, kind: Kind, key: &Key) {
        self.dependents.insert((function.clone(), kind, key.clone()));
        self.mark_dependent(function, kind, key);
    }

    fn unlink(&mut self, function: &Key, kind: Kind, key: &Key) {
        self.dependents.remove(&(function.clone(), kind, key.clone()));
        self.mark_dependent(function, kind, key);
    }

    fn mark_function(&mut self, function: &Key) {
        self.mark(function, None);
        self.mark_from(function, Kind::Version);
    }

    fn mark_dependent(&mut self, function: &Key, kind: Kind, key: &Key) {
        let next = match kind {
            Kind::Version => Kind::Alias,
            Kind::Alias => Kind::Trigger,
            Kind::Function | Kind::Trigger | Kind::Recorder => return,
        };
        self.mark(function, Some(key.clone()));
        self.mark_from(function, next);
    }

    /// Marks the function's dependents of this kind and of the later kinds.
    fn mark_from(&mut self, function: &Key, first: Kind) {
        let later = self.dependents.range((function.clone(), first, Key::default())..);
        let own: Vec<_> = later.take_while(|it| it.0 == *function).cloned().collect();
        for (_, kind, key) in own {
            match kind {
                Kind::Trigger => _ = self.stale_triggers.insert(key),
                _ => self.mark(function, Some(key)),
            }
        }
    }

    fn mark(&mut self, function: &Key, suffix: Option<Key>) {
        let function = function.clone();
        self.stale_addresses.insert(Address { function, suffix });
    }

    fn lower_address(&mut self, address: Address, changes: &mut Changes) {
        let Address { function, suffix } = &address;
        let is_member = self.members.contains(function.namespace());
        let lowered = self.functions.lower(function, suffix.as_ref(), self.calls);
        match lowered.filter(|_| is_member) {
            Some(lowered) => changes.functions.push(Function {
                record: self.recordings.wish(Kind::Function, function).flatten(),
                ..lowered
            }),
            None => changes.removed_functions.push(function_name(function, suffix.as_ref())),
        }
        let resolve = |pin| self.functions.resolve(&Reference::Function(function.clone(), pin));
        let split = match suffix.clone() {
            Some(name) => {
                resolve(Pin::Alias(name.clone())).or_else(|_| resolve(Pin::Version(name)))
            }
            None => resolve(Pin::Live),
        };
        let Some(split) = split.ok().filter(|_| is_member) else {
            if self.served_addresses.remove(&address) {
                self.applies.shape_changed += 1;
                changes.removed_routes.extend(address.bases().map(|base| internal_key(&base)));
            }
            return;
        };
        let routes = address.bases().map(|base| self.internal_route(&base, &split));
        changes.routes.extend(routes.flatten());
        match self.served_addresses.insert(address) {
            true => self.applies.shape_changed += 1,
            false => self.applies.handler_swapped += 1,
        }
    }

    /// `None` only for a name that Kubernetes does not allow.
    fn internal_route(&mut self, base: &str, split: &Split) -> Option<Route> {
        let make = || {
            Arc::new(Trigger {
                listener: Listener::Internal,
                label: Arc::default(),
                rewrite: Rewrite::Cut(base.len()),
                is_async: false,
                split_by: split.split_by.clone(),
            })
        };
        let trigger = match split.split_by {
            Some(_) => make(),
            None => self.internal_triggers.entry(base.len()).or_insert_with(make).clone(),
        };
        Some(Route {
            key: internal_key(base),
            pattern: routing::parse_native(&format!("{base}/*")).ok()?,
            targets: split.targets.clone(),
            strip: 0,
            probe: false,
            auth: None,
            cors: None,
            record: Default::default(),
            trigger: Some(trigger),
        })
    }
}

impl Address {
    /// In `default`, a function has only the short path, and a version or an alias has both.
    fn bases(&self) -> impl Iterator<Item = String> + use<> {
        let long = function_name(&self.function, self.suffix.as_ref());
        let short = long.strip_prefix("default/");
        let long = (short.is_none() || self.suffix.is_some()).then_some(&*long);
        let bases = [short, long].map(|name| Some(format!("/fission-function/{}", name?)));
        bases.into_iter().flatten()
    }
}

fn internal_key(base: &str) -> RouteKey {
    format!("internal:{base}").into()
}

fn keys_within<T>(objects: &BTreeMap<Key, T>, namespace: Option<&str>) -> Vec<Key> {
    let first = namespace.map_or(Key::default(), |name| Key::new(name, ""));
    let keys = objects.range(&first..).map(|(key, _)| key);
    let within = keys.take_while(|key| key.0.starts_with(&*first.0));
    within.cloned().collect()
}

#[cfg(test)]
mod tests;
