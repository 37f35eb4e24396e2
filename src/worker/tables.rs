//! A worker's own copy of the routes and functions, and how control's changes edit it.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::Worker;
use super::function::LiveFunction;
use super::router::{LiveRouter, Prepared};
use crate::auth::Guard;
use crate::link::{Change, FunctionStats};
use crate::model::{Failure, FunctionName, LeaseId, Listener, Route, Seat, Target, Tick};
use crate::routing::{RouteTable, pick_weighted};

pub type Routes = RouteTable<Rc<LiveRoute>>;

#[derive(Default)]
pub struct Tables {
    pub routes: Routes,
    /// Fission's routes are apart, because it reads paths differently.
    pub triggers: Routes,
    pub internal: Routes,
    /// Whether any route has had `auth`.
    pub has_had_guards: bool,
    pub router: Option<Rc<LiveRouter>>,
    functions: HashMap<FunctionName, Rc<LiveFunction>>,
    /// Those of `functions` that are seats.
    seats: HashMap<LeaseId, Vec<LiveSeat>>,
    /// See [`Change::Losses`].
    losses: HashMap<LeaseId, Vec<FunctionName>>,
}

/// With the name of the function that it is at.
type LiveSeat = (Box<str>, Rc<LiveFunction>);

/// A route with its targets looked up. An exchange keeps the one that it matched.
pub struct LiveRoute {
    pub definition: Arc<Route>,
    /// One for each of the definition's.
    pub targets: Box<[LiveTarget]>,
    /// Made at the first request, for a route that has `auth`.
    pub guard: OnceCell<Box<RefCell<Guard>>>,
}

pub struct LiveTarget {
    pub function: Rc<LiveFunction>,
    /// Made at the first call, because most of a large table is never called.
    pub prepared: OnceCell<Box<Prepared>>,
}

impl LiveRoute {
    #[inline]
    pub fn draw_target(&self, worker: &Worker) -> usize {
        match self.definition.targets.as_slice() {
            [_] => 0,
            targets => pick_weighted(targets.iter().map(|target| target.weight), worker.random()),
        }
    }
}

impl Tables {
    pub fn function(&self, name: &FunctionName) -> Option<&Rc<LiveFunction>> {
        self.functions.get(name)
    }

    #[inline]
    pub fn seat(&self, lease: LeaseId, function: &str) -> Option<&Rc<LiveFunction>> {
        let mut seats = self.seats.get(&lease)?.iter();
        seats.find(|(at, _)| &**at == function).map(|(_, seat)| seat)
    }

    #[inline]
    pub fn has_lost(&self, lease: LeaseId, function: &FunctionName) -> bool {
        self.losses.get(&lease).is_some_and(|lost| lost.contains(function))
    }

    pub fn fail_all_waiters(&self, failure: Failure) {
        self.functions.values().for_each(|it| it.fail_waiters(failure));
    }

    pub fn stats(&self) -> Vec<(FunctionName, FunctionStats)> {
        let used = |(name, live): (&FunctionName, &Rc<LiveFunction>)| {
            let stats = live.stats_if_used()?;
            Some((
                Seat::parse(name).map_or_else(|| name.clone(), |seat| seat.function.into()),
                stats,
            ))
        };
        self.functions.iter().filter_map(used).collect()
    }

    pub fn apply(&mut self, worker: &'static Worker, change: &Change) {
        match change {
            Change::Settings(settings) => {
                worker.settings.replace(settings.clone());
                worker.alarms.ring_all();
            }
            Change::Router(settings) => {
                self.router = settings.clone().map(|it| LiveRouter::new(it).into())
            }
            Change::PutFunction(definition) => match self.functions.get(&definition.name) {
                Some(function) => function.redefine(definition.clone()),
                None => {
                    let function = Rc::new(LiveFunction::new(worker, definition.clone()));
                    if let Some(seat) = Seat::parse(&definition.name) {
                        let seats = self.seats.entry(seat.lease).or_default();
                        seats.push((seat.function.into(), function.clone()));
                    }
                    self.functions.insert(definition.name.clone(), function);
                }
            },
            Change::RemoveFunction(name) => {
                if let Some(function) = self.functions.remove(name) {
                    function.is_removed.set(true);
                    function.fail_waiters(Failure::FunctionRemoved);
                    function.instances.take();
                    if let Some(seat) = Seat::parse(name)
                        && let Some(mut seats) = self.seats.remove(&seat.lease)
                    {
                        seats.retain(|(_, it)| !it.is_removed.get());
                        self.seats.extend((!seats.is_empty()).then_some((seat.lease, seats)));
                    }
                }
            }
            Change::PutRoute(definition) => self.put_route(definition),
            Change::RemoveRoute(key) => {
                for table in [&mut self.routes, &mut self.triggers, &mut self.internal] {
                    table.remove(key);
                }
            }
            Change::AddInstance(loan) => {
                self.edit(&loan.function, |f| f.add_instance(loan.clone()))
            }
            Change::RemoveInstance(name, id) => self.edit(name, |f| f.remove_instance(*id)),
            Change::StartBegan(name) => self.edit(name, |f| {
                f.started_at.set(Tick::NEVER);
                f.start_began.set(worker.now());
            }),
            Change::StartEnded(name) => self.edit(name, |f| f.started_at.set(worker.now())),
            Change::FailWaiters(name, failure) => self.edit(name, |f| f.fail_waiters(*failure)),
            Change::Losses(id, lost) if lost.is_empty() => _ = self.losses.remove(id),
            Change::Losses(id, lost) => _ = self.losses.insert(*id, lost.clone()),
            Change::EndLease(id) => worker.leases.revoke(*id),
        }
    }

    fn edit(&self, name: &FunctionName, edit: impl FnOnce(&LiveFunction)) {
        if let Some(function) = self.functions.get(name) {
            edit(function);
        }
    }

    /// `None` if one of them is missing.
    pub fn look_up_targets(&self, definition: &Arc<Route>) -> Option<Rc<LiveRoute>> {
        let look_up = |target: &Target| {
            let function = self.function(&target.function)?.clone();
            Some(LiveTarget { function, prepared: OnceCell::new() })
        };
        Some(Rc::new(LiveRoute {
            definition: definition.clone(),
            targets: definition.targets.iter().map(look_up).collect::<Option<_>>()?,
            guard: OnceCell::new(),
        }))
    }

    fn put_route(&mut self, definition: &Arc<Route>) {
        let Some(route) = self.look_up_targets(definition) else {
            debug_assert!(false, "route {} came before its functions", definition.key);
            return;
        };
        self.has_had_guards |= definition.auth.is_some();
        let table = match definition.trigger.as_ref().map(|trigger| trigger.listener) {
            None => &mut self.routes,
            Some(Listener::Public | Listener::Peer) => &mut self.triggers,
            Some(Listener::Internal) => &mut self.internal,
        };
        table.insert(definition.key.clone(), &definition.pattern, route);
    }
}
