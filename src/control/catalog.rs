//! The functions and routes that run, and the least change that leads to what a source wants.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::link::Change;
use crate::model::{Function, FunctionName, LeaseSettings, Route, RouteKey, Router, Settings};
use crate::model::{Readiness, refill};

/// What a source asks for. One that changes nothing is dropped.
#[derive(Debug)]
pub enum Edit {
    Settings(Settings),
    Router(Option<Arc<Router>>),
    PutFunction(Function),
    RemoveFunction(FunctionName),
    PutRoute(Route),
    RemoveRoute(RouteKey),
}

#[derive(Debug, Default)]
pub struct Catalog {
    settings: Option<Arc<Settings>>,
    router: Option<Arc<Router>>,
    functions: BTreeMap<FunctionName, Arc<Function>>,
    routes: BTreeMap<RouteKey, Arc<Route>>,
}

impl Catalog {
    pub fn apply(&mut self, edit: Edit) -> Option<Change> {
        match edit {
            Edit::Router(router) => {
                let former = std::mem::replace(&mut self.router, router.clone());
                let readiness = |it: &Option<Arc<Router>>| it.as_ref().map(|it| it.readiness);
                if readiness(&former) == Some(Readiness::LoadingRoutes)
                    && readiness(&router) != readiness(&former)
                {
                    refill(&mut self.functions);
                    refill(&mut self.routes);
                }
                (former != router).then_some(Change::Router(router))
            }
            Edit::Settings(settings) if self.settings.as_deref() == Some(&settings) => None,
            Edit::Settings(settings) => {
                Some(Change::Settings(self.settings.insert(Arc::new(settings)).clone()))
            }
            Edit::PutFunction(it) => {
                put(&mut self.functions, it.name.clone(), it).map(Change::PutFunction)
            }
            Edit::PutRoute(it) => put(&mut self.routes, it.key.clone(), it).map(Change::PutRoute),
            Edit::RemoveFunction(name) => {
                self.functions.remove(&name).map(|_| Change::RemoveFunction(name))
            }
            Edit::RemoveRoute(key) => self.routes.remove(&key).map(|_| Change::RemoveRoute(key)),
        }
    }

    pub fn has_router(&self) -> bool {
        self.router.is_some()
    }

    pub fn leases(&self) -> Option<&LeaseSettings> {
        self.settings.as_ref()?.leases.as_ref()
    }

    pub fn function(&self, name: &str) -> Option<&Arc<Function>> {
        self.functions.get(name)
    }

    pub fn functions(&self) -> impl Iterator<Item = &Arc<Function>> {
        self.functions.values()
    }

    pub fn routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.routes.values()
    }
}

fn put<T: PartialEq>(
    table: &mut BTreeMap<Arc<str>, Arc<T>>,
    key: Arc<str>,
    value: T,
) -> Option<Arc<T>> {
    if table.get(&key).is_some_and(|known| **known == value) {
        return None;
    }
    let value = Arc::new(value);
    table.insert(key, value.clone());
    Some(value)
}

/// What one source provided last, for a source that gives all it has each time.
#[derive(Debug, Default)]
pub struct Holdings {
    functions: HashSet<FunctionName>,
    routes: HashSet<RouteKey>,
}

impl Holdings {
    /// The edits are ordered so that no route ever names a missing function.
    pub fn replace(&mut self, functions: Vec<Function>, routes: Vec<Route>) -> Vec<Edit> {
        let fresh = Self {
            functions: functions.iter().map(|it| it.name.clone()).collect(),
            routes: routes.iter().map(|it| it.key.clone()).collect(),
        };
        let mut edits: Vec<_> = functions.into_iter().map(Edit::PutFunction).collect();
        // Removals first, since a new key may spell the same pattern as an old one.
        edits.extend(self.routes.difference(&fresh.routes).cloned().map(Edit::RemoveRoute));
        edits.extend(routes.into_iter().map(Edit::PutRoute));
        edits
            .extend(self.functions.difference(&fresh.functions).cloned().map(Edit::RemoveFunction));
        *self = fresh;
        edits
    }
}
