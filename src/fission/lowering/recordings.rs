//! Which functions and triggers are recorded. An object's own annotation overrules any Recorder.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::fission::objects::{Key, Kind, Object, RecorderSpec, Wish};

/// A function or a trigger.
pub type Subject = (Kind, Key);

#[derive(Default)]
pub struct Recordings {
    annotated: BTreeMap<Subject, Wish>,
    pub recorders: BTreeMap<Key, Vec<Subject>>,
    /// Each subject, with each Recorder that names it.
    named: BTreeSet<(Subject, Key)>,
}

impl Recordings {
    /// Returns whether that is news. `None` is a deleted object. A bad annotation records nothing.
    pub fn annotate(&mut self, subject: Subject, object: Option<&Object>) -> bool {
        let wish = object.and_then(|it| it.metadata.annotations.recording().unwrap_or(Some(None)));
        let former = match wish.clone() {
            Some(wish) => self.annotated.insert(subject, wish),
            None => self.annotated.remove(&subject),
        };
        former != wish
    }

    /// Returns what the Recorder named before, and names now. `None` is a deleted one.
    pub fn set_recorder(&mut self, key: &Key, spec: Option<RecorderSpec>) -> Vec<Subject> {
        let mut touched = self.recorders.remove(key).unwrap_or_default();
        for subject in &touched {
            self.named.remove(&(subject.clone(), key.clone()));
        }
        if let Some(spec) = spec.filter(|spec| spec.enabled) {
            let triggers = spec.triggers.iter().map(|name| (Kind::Trigger, name));
            let names = triggers
                .chain([(Kind::Function, &spec.function)])
                .filter(|(_, name)| !name.is_empty());
            let subjects: Vec<_> = names.map(|(kind, name)| (kind, key.sibling(name))).collect();
            self.named.extend(subjects.iter().map(|it| (it.clone(), key.clone())));
            touched.extend(subjects.iter().cloned());
            self.recorders.insert(key.clone(), subjects);
        }
        touched
    }

    /// `None` if nothing has a say.
    pub fn wish(&self, kind: Kind, key: &Key) -> Option<Wish> {
        let subject = (kind, key.clone());
        self.annotated.get(&subject).cloned().or_else(|| {
            let first = self.named.range((subject.clone(), Key::default())..).next();
            first.filter(|it| it.0 == subject).map(|_| Some(Arc::default()))
        })
    }
}
