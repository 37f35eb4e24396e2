//! Each trigger's routes and verdict, and the conflicts among them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use super::functions::Functions;
use super::plan::{Path, Plan};
use super::{Applies, Changes};
use crate::fission::conditions::{Reason, Reported, Standing, Verdict};
use crate::fission::exposure::Exposure;
use crate::fission::objects::{Flaw, Key, Object, TriggerSpec};
use crate::model::{Methods, RouteKey, refill};

#[derive(Default)]
pub struct Triggers {
    /// Boxed, because a tree's nodes are half empty.
    pub entries: BTreeMap<Key, Box<Entry>>,
    /// The shape of each path that serves, with its trigger.
    claims: BTreeSet<(Arc<str>, Key)>,
    /// Shapes that have gained or lost a claim.
    stale_shapes: BTreeSet<Arc<str>>,
    /// Triggers whose verdict may have changed.
    unjudged: BTreeSet<Key>,
    /// What edited and deleted triggers had, until they are lowered again.
    leftovers: BTreeMap<Key, Leftover>,
    hasher: foldhash::quality::RandomState,
}

pub struct Entry {
    uid: Box<str>,
    generation: i64,
    /// Of those two and the spec, so that an edit of the status is told from others.
    fingerprint: u64,
    plan: Result<Plan, Verdict>,
    exposure: Option<Arc<Exposure>>,
    state: State,
    /// For each path, the trigger that takes some of its requests first.
    shadowed_by: [Option<Key>; 2],
    verdict: Option<Verdict>,
    reported: Reported,
}

enum State {
    /// Not lowered yet, or not in a namespace that is served.
    Outside,
    Refused(Verdict),
    Serving,
}

#[derive(Default)]
struct Leftover {
    /// Each route's key, shape and methods.
    routes: Vec<(RouteKey, Arc<str>, Methods)>,
    was_exposed: bool,
}

impl Entry {
    pub fn standing(&self) -> Option<Standing<'_>> {
        Some(Standing {
            uid: &self.uid,
            generation: self.generation,
            verdict: self.verdict.as_ref()?,
            reported: self.reported,
        })
    }

    fn functions(&self) -> Vec<Key> {
        self.plan.as_ref().map_or(Vec::new(), |plan| plan.reference.functions())
    }

    fn serving_paths(&self) -> &[Path] {
        match (&self.plan, &self.state) {
            (Ok(plan), State::Serving) => &plan.paths,
            _ => &[],
        }
    }

    fn serving_routes(&self) -> Vec<(RouteKey, Arc<str>, Methods)> {
        let describe = |path: &Path| (path.route.clone(), path.shape.clone(), path.pattern.methods);
        self.serving_paths().iter().map(describe).collect()
    }
}

impl Triggers {
    /// The functions that the trigger named before and names now, unless only its status changed.
    pub fn put(&mut self, key: &Key, object: &Object) -> Option<(Vec<Key>, Vec<Key>)> {
        let metadata = &object.metadata;
        let identity = (&metadata.uid, metadata.generation, object.spec_text());
        let fingerprint = self.hasher.hash_one(identity);
        let reported = Reported::read(&object.status(), metadata.generation);
        let known = self.entries.get_mut(key);
        let last_exposure = known.as_ref().and_then(|known| known.exposure.clone());
        if let Some(known) = known.filter(|known| known.fingerprint == fingerprint) {
            known.reported = reported;
            return None;
        }
        let (plan, exposure) = match object.spec::<TriggerSpec>() {
            Ok(spec) => (Plan::new(key, metadata, &spec), Exposure::of(&spec).map(Arc::new)),
            // What it wants cannot be told, which is no reason to delete its Ingress.
            Err(flaw) => {
                (Err(Verdict::Refused(Reason::InvalidSpec, Arc::new(flaw))), last_exposure)
            }
        };
        let entry = Entry {
            uid: metadata.uid.as_str().into(),
            generation: metadata.generation,
            fingerprint,
            plan,
            exposure,
            state: State::Outside,
            shadowed_by: [None, None],
            verdict: None,
            reported,
        };
        let functions = (self.remove(key), entry.functions());
        self.entries.insert(key.clone(), Box::new(entry));
        Some(functions)
    }

    /// Returns the functions that it named.
    pub fn remove(&mut self, key: &Key) -> Vec<Key> {
        let Some(entry) = self.entries.remove(key) else {
            return Vec::new();
        };
        self.leftovers.entry(key.clone()).or_insert(Leftover {
            routes: entry.serving_routes(),
            was_exposed: entry.exposure.is_some(),
        });
        entry.functions()
    }

    pub fn shrink(&mut self) {
        refill(&mut self.entries);
        refill(&mut self.claims);
    }

    pub fn served(&self) -> usize {
        let states = self.entries.values().map(|entry| &entry.state);
        states.filter(|it| matches!(it, State::Serving)).count()
    }

    /// `functions` is `None` if the trigger's namespace is not served.
    pub fn lower(
        &mut self,
        key: &Key,
        functions: Option<&Functions>,
        changes: &mut Changes,
        applies: &mut Applies,
    ) {
        let mut before = self.leftovers.remove(key).unwrap_or_default();
        let mut after = Vec::new();
        let mut exposure = None;
        if let Some(entry) = self.entries.get_mut(key) {
            before.routes.extend(entry.serving_routes());
            before.was_exposed |= entry.exposure.is_some();
            exposure = entry.exposure.clone().filter(|_| functions.is_some());
            entry.state = match (functions, &entry.plan) {
                (None, _) => State::Outside,
                (_, Err(verdict)) => State::Refused(verdict.clone()),
                (Some(functions), Ok(plan)) => match functions.resolve(&plan.reference) {
                    Ok(split) => {
                        changes.routes.extend(plan.routes(split));
                        State::Serving
                    }
                    Err(problem) => {
                        let flaw = Arc::new(Flaw::new("spec.functionref", problem));
                        State::Refused(Verdict::Refused(Reason::FunctionNotFound, flaw))
                    }
                },
            };
            after = entry.serving_routes();
            self.unjudged.insert(key.clone());
        }
        if before.was_exposed {
            changes.exposures.push((key.clone(), exposure));
        }
        match self.entries.get(key).map(|entry| &entry.state) {
            Some(State::Refused(_)) => applies.rejected += 1,
            _ if before.routes != after => applies.shape_changed += 1,
            _ if after.is_empty() => applies.no_change += 1,
            _ => applies.handler_swapped += 1,
        }

        for (route, shape, _) in before.routes {
            if after.iter().all(|kept| kept.0 != route) {
                changes.removed_routes.push(route);
            }
            self.claims.remove(&(shape.clone(), key.clone()));
            self.stale_shapes.insert(shape);
        }
        for (_, shape, _) in after {
            self.claims.insert((shape.clone(), key.clone()));
            self.stale_shapes.insert(shape);
        }
    }

    /// Comes after every stale trigger has been lowered.
    pub fn judge(&mut self, changes: &mut Changes) {
        for shape in std::mem::take(&mut self.stale_shapes) {
            self.find_conflicts(&shape);
        }
        for key in std::mem::take(&mut self.unjudged) {
            let Some(entry) = self.entries.get_mut(&key) else {
                continue;
            };
            let verdict = match &entry.state {
                State::Outside => None,
                State::Refused(verdict) => Some(verdict.clone()),
                State::Serving => Some(match entry.shadowed_by.iter().flatten().next() {
                    Some(winner) => Verdict::Shadowed(winner.clone()),
                    None => Verdict::Admitted,
                }),
            };
            if verdict.is_some() && entry.verdict != verdict {
                changes.judged.push(key);
            }
            entry.verdict = verdict;
        }
    }

    fn find_conflicts(&mut self, shape: &Arc<str>) {
        let later = self.claims.range((shape.clone(), Key::default())..);
        let claimants = later.take_while(|claim| claim.0 == *shape);
        let mut rivals: Vec<_> = claimants
            .filter_map(|(_, key)| {
                let paths = self.entries.get(key)?.serving_paths();
                let index = paths.iter().position(|path| path.shape == *shape)?;
                Some((paths[index].pattern.clone(), key.clone(), index))
            })
            .collect();
        rivals.sort_by(|a, b| a.0.rank.cmp(&b.0.rank));

        // Only those who are first with some method, so there are few.
        let mut winners: Vec<(Methods, Key)> = Vec::new();
        let mut taken = Methods::NONE;
        for (pattern, key, index) in rivals {
            let winner = winners.iter().find(|it| it.0.overlaps(pattern.methods));
            if let Some(entry) = self.entries.get_mut(&key) {
                entry.shadowed_by[index] = winner.map(|it| it.1.clone());
            }
            if taken | pattern.methods != taken {
                taken = taken | pattern.methods;
                winners.push((pattern.methods, key.clone()));
            }
            self.unjudged.insert(key);
        }
    }
}
