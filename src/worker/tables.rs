//! A worker's own copy of the routes and functions, and how control's changes edit it.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::Worker;
use super::function::LiveFunction;
use crate::link::{Change, FunctionStats};
use crate::model::{Failure, FunctionName, Route, Tick};
use crate::routing::RouteTable;

#[derive(Default)]
pub struct Tables {
    pub routes: RouteTable<Rc<LiveRoute>>,
    functions: HashMap<FunctionName, Rc<LiveFunction>>,
}

/// A route with its targets looked up. An exchange keeps the one that it matched.
pub struct LiveRoute {
    pub definition: Arc<Route>,
    /// One for each of the definition's targets.
    pub functions: Box<[Rc<LiveFunction>]>,
}

impl Tables {
    pub fn function(&self, name: &FunctionName) -> Option<&Rc<LiveFunction>> {
        self.functions.get(name)
    }

    pub fn stats(&self) -> Vec<(FunctionName, FunctionStats)> {
        let used = |(name, live): (&FunctionName, &Rc<LiveFunction>)| {
            live.stats_if_used().map(|stats| (name.clone(), stats))
        };
        self.functions.iter().filter_map(used).collect()
    }

    pub fn apply(&mut self, worker: &'static Worker, change: &Change) {
        match change {
            Change::Settings(settings) => {
                worker.settings.replace(settings.clone());
                worker.alarms.ring_all();
            }
            Change::Router(_) => {}
            Change::PutFunction(definition) => match self.functions.get(&definition.name) {
                Some(function) => function.redefine(definition.clone()),
                None => {
                    let function = Rc::new(LiveFunction::new(worker, definition.clone()));
                    self.functions.insert(definition.name.clone(), function);
                }
            },
            Change::RemoveFunction(name) => {
                if let Some(function) = self.functions.remove(name) {
                    function.is_removed.set(true);
                    function.fail_waiters(Failure::FunctionRemoved);
                    function.instances.take();
                }
            }
            Change::PutRoute(definition) => self.put_route(definition),
            Change::RemoveRoute(key) => _ = self.routes.remove(key),
            Change::AddInstance(loan) => {
                self.edit(&loan.function, |f| f.add_instance(loan.clone()))
            }
            Change::RemoveInstance(name, id) => self.edit(name, |f| f.remove_instance(*id)),
            Change::StartBegan(name) => self.edit(name, |f| f.started_at.set(Tick::NEVER)),
            Change::StartEnded(name) => self.edit(name, |f| f.started_at.set(worker.now())),
            Change::FailWaiters(name, failure) => self.edit(name, |f| f.fail_waiters(*failure)),
        }
    }

    fn edit(&self, name: &FunctionName, edit: impl FnOnce(&LiveFunction)) {
        if let Some(function) = self.functions.get(name) {
            edit(function);
        }
    }

    fn put_route(&mut self, definition: &Arc<Route>) {
        let targets = definition
            .targets
            .iter()
            .map(|target| self.function(&target.function).cloned());
        let Some(functions) = targets.collect() else {
            debug_assert!(false, "route {} came before its functions", definition.key);
            return;
        };
        let route = Rc::new(LiveRoute {
            definition: definition.clone(),
            functions,
        });
        self.routes
            .insert(definition.key.clone(), &definition.pattern, route);
    }
}
