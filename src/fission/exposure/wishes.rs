//! Which triggers want each name, and what to do about the object that has it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::{Door, Exposure, updated};
use crate::fission::objects::Key;
use crate::fission::settings::{ClusterSettings, Tenancy};

pub struct Wishes {
    settings: ClusterSettings,
    by_name: BTreeMap<Box<str>, BTreeMap<Key, Arc<Exposure>>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Step {
    pub action: Option<Action>,
    /// The trigger that has the object, or will have it after the action.
    pub owner: Option<Key>,
    /// The triggers that cannot have it, and why.
    pub refused: Vec<(Key, String)>,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Create(Value),
    Replace(Value),
    /// Then look again, since another trigger may want the name.
    Delete,
}

impl Wishes {
    pub fn new(settings: ClusterSettings) -> Self {
        Self { settings, by_name: BTreeMap::new() }
    }

    /// The kinds of object that the router may touch.
    pub fn doors(&self) -> &'static [Door] {
        match self.settings.gateway_api {
            true => &[Door::Ingress, Door::HttpRoute],
            false => &[Door::Ingress],
        }
    }

    /// Returns the kinds whose object of the trigger's name needs a look.
    pub fn set(&mut self, trigger: &Key, exposure: Option<Arc<Exposure>>) -> Vec<Door> {
        let rivals = self.by_name.entry(trigger.name().into()).or_default();
        let before = match exposure.clone() {
            Some(exposure) => rivals.insert(trigger.clone(), exposure),
            None => rivals.remove(trigger),
        };
        if rivals.is_empty() {
            self.by_name.remove(trigger.name());
        }
        if before == exposure {
            return Vec::new();
        }
        before.iter().chain(&exposure).map(|it| it.door()).collect()
    }

    /// The names that some trigger wants for an object of this kind.
    pub fn names(&self, door: Door) -> impl Iterator<Item = &str> {
        let names = self.by_name.keys().map(|name| &**name);
        names.filter(move |name| self.is_wanted(door, name))
    }

    pub fn is_wanted(&self, door: Door, name: &str) -> bool {
        self.rivals(door, name).next().is_some()
    }

    pub fn decide(&self, door: Door, name: &str, stored: Option<&Value>) -> Step {
        let holder = stored.and_then(|stored| {
            let labels = &stored["metadata"]["labels"];
            let namespace = labels["triggerNamespace"].as_str()?;
            (labels["triggerName"] == name).then(|| Key::new(namespace, name))
        });
        let mut step = Step::default();
        let mut is_wanted = false;
        for (trigger, exposure) in self.rivals(door, name) {
            let taken_by = holder.as_ref().or(step.owner.as_ref());
            let wanted = match taken_by {
                Some(other) if other != trigger => Err(format!("belongs to the trigger {other}")),
                None if stored.is_some() => Err("was not made for a trigger".into()),
                _ => Ok(exposure.object(trigger, self.settings.default_parent.as_ref())),
            };
            is_wanted |= wanted.is_ok();
            let own_namespace = &self.settings.own_namespace;
            let clash = |why| Err(format!("the {door} {own_namespace}/{name} {why}"));
            match wanted.unwrap_or_else(clash) {
                Ok(wanted) => {
                    step.owner = Some(trigger.clone());
                    step.action = match stored {
                        Some(stored) => updated(door, stored, &wanted).map(Action::Replace),
                        None => Some(Action::Create(wanted)),
                    };
                }
                Err(problem) => step.refused.push((trigger.clone(), problem)),
            }
        }
        let is_orphan = !is_wanted && holder.is_some_and(|it| self.is_watched(it.namespace()));
        // One that waits for a finalizer has been deleted already.
        if is_orphan && stored.is_some_and(|it| it["metadata"]["deletionTimestamp"].is_null()) {
            return Step { action: Some(Action::Delete), ..Step::default() };
        }
        step
    }

    fn rivals(&self, door: Door, name: &str) -> impl Iterator<Item = (&Key, &Arc<Exposure>)> {
        let rivals = self.by_name.get(name).into_iter().flatten();
        rivals.filter(move |(_, exposure)| exposure.door() == door)
    }

    /// Elsewhere, a trigger that this router does not know may well exist.
    fn is_watched(&self, namespace: &str) -> bool {
        self.settings.tenancy != Tenancy::Static || self.settings.namespaces.contains(namespace)
    }
}
