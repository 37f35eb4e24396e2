//! The seats of leases at `scope: lease` functions.
//!
//! A seat waits for room below its function's `max`, then for the store to note that the lease has
//! an instance there, and then runs that one instance. A lease whose record names a function at
//! which it has no seat has therefore lost an instance, in this run of the gateway or an earlier one.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::around::Around;
use super::store::LeaseJournal;
use crate::control::local::{Fate, Leftover, Local};
use crate::control::view::{InstanceView, ProcessCounts};
use crate::lease::ownership::Partitions;
use crate::lease::{Record, Write};
use crate::link::Change;
use crate::model::{
    Failure, Function, FunctionName, LeaseId, Params, Process, Provider, Scope, Seat,
    param_variable,
};
use crate::scaling::Spec;

#[derive(Debug)]
enum Stage {
    Waiting,
    /// It has room, and starts like this once the lease's record is stored.
    Storing(Box<Spec>),
    Started,
    Adopted,
}

/// A lease that has had a seat, until it has been cleaned up.
#[derive(Debug, Default)]
struct Tenant {
    /// `None` from the moment that the lease is ending.
    record: Option<Record>,
    /// Writes of `record` that are not durable yet.
    unstored: u32,
    seats: HashMap<FunctionName, Stage>,
    /// The seats that take up room, which a closed one does until its processes have gone.
    occupied: BTreeSet<FunctionName>,
    on_vacant: Option<oneshot::Sender<()>>,
    /// Whether the workers' tables list any.
    has_losses: bool,
}

impl Tenant {
    fn is_seated_at(&self, function: &str) -> bool {
        self.seats.keys().any(|seat| Seat::function_of(seat) == function)
    }
}

/// The seats at one function.
#[derive(Debug, Default)]
struct Room {
    occupied: BTreeSet<FunctionName>,
    waiting: VecDeque<(FunctionName, Box<Spec>)>,
    counts: ProcessCounts,
}

#[derive(Debug, Default)]
pub struct Seats {
    tenants: HashMap<LeaseId, Tenant>,
    rooms: HashMap<FunctionName, Room>,
    /// Leases whose record has changed since the last [`act`](Self::act).
    changed: Vec<LeaseId>,
}

impl Seats {
    /// Returns the leases that have left something behind and do not live.
    pub(super) fn restore(
        &mut self,
        records: &[(LeaseId, Record)],
        scratch_folders: HashSet<LeaseId>,
        leftovers: &[Leftover],
        around: &mut Around,
    ) -> HashSet<LeaseId> {
        let left =
            || leftovers.iter().filter_map(|it| Some((Seat::parse(&it.record.function)?, it)));
        for id in left().map(|(seat, _)| seat.lease).chain(scratch_folders) {
            self.tenants.entry(id).or_default();
        }
        for (id, record) in records.iter().filter(|(_, it)| it.ended.is_none()) {
            if !record.started.is_empty() || self.tenants.contains_key(id) {
                self.tenants.entry(*id).or_default().record = Some(record.clone());
            }
        }
        for (seat, leftover) in left() {
            let name = &leftover.record.function;
            self.occupy(seat, name);
            let tenant = self.tenants.entry(seat.lease).or_default();
            if let Some(function) = around.catalog.function(seat.function)
                && let Provider::Process(process) = &function.provider
                && tenant.record.is_some()
                && !leftover.retired
            {
                let spec = leftover.record.as_started(&private_spec(function, process));
                open(name, function, &spec, around);
                around.local.define(name, spec);
                tenant.seats.insert(name.clone(), Stage::Adopted);
            }
        }
        records.iter().for_each(|(id, _)| self.announce_losses(*id, around));
        let strays = self.tenants.iter().filter(|(_, it)| it.record.is_none());
        strays.map(|(id, _)| *id).collect()
    }

    /// Makes sure that the lease has a seat at `function`, or tells it once that it lost one.
    pub(super) fn sit(
        &mut self,
        id: LeaseId,
        record: Record,
        function: &FunctionName,
        after_loss: bool,
        around: &mut Around,
    ) -> Result<(), Failure> {
        let tenant = self.tenants.entry(id).or_default();
        let is_seated = tenant.is_seated_at(function);
        let record = tenant.record.get_or_insert(record);
        if !is_seated && record.started.contains(function) {
            record.started.retain(|it| it != function);
            self.changed.push(id);
            self.announce_losses(id, around);
            return Err(Failure::InstanceLost);
        }
        if after_loss || is_seated {
            return if after_loss { Err(Failure::InstanceLost) } else { Ok(()) };
        }
        let definition = around.catalog.function(function).filter(|it| it.has_seats());
        let Some(definition @ Function { provider: Provider::Process(process), .. }) =
            definition.map(|it| &**it)
        else {
            return Err(Failure::FunctionRemoved);
        };
        let room = self.rooms.entry(function.clone()).or_default();
        if room.occupied.len() + room.waiting.len() >= (process.max + definition.queue) as usize {
            return Err(Failure::QueueFull);
        }
        let mut spec = private_spec(definition, process);
        let scratch = around.local.state().map(|state| state.scratch_of(id));
        spec.process.launch.env.extend(variables(id, record.terms.params.as_deref()));
        spec.process
            .launch
            .env
            .extend(scratch.map(|it| ("FNGATE_SCRATCH".into(), it.display().to_string())));
        let name = Seat { function, lease: id, nonce: fastrand::u32(..) }.name();
        open(&name, definition, &spec, around);
        tenant.seats.insert(name.clone(), Stage::Waiting);
        room.waiting.push_back((name, spec.into()));
        Ok(())
    }

    /// Nobody waits for this function any more. If it is a seat without room, it gives up its place.
    pub fn note_no_demand(&mut self, name: &FunctionName, around: &mut Around) {
        let tenant = Seat::parse(name).and_then(|seat| self.tenants.get(&seat.lease));
        if let Some(Stage::Waiting) = tenant.and_then(|it| it.seats.get(name)) {
            self.close(name, around);
        }
    }

    /// From now on its record must stay as its owner has written it.
    pub(super) fn note_ending(&mut self, id: LeaseId) {
        if let Some(tenant) = self.tenants.get_mut(&id) {
            tenant.record = None;
        }
    }

    pub(super) fn note_stored(&mut self, id: LeaseId, around: &mut Around) {
        let Some(tenant) = self.tenants.get_mut(&id) else {
            return;
        };
        tenant.unstored -= 1;
        if tenant.unstored > 0 || tenant.record.is_none() {
            return;
        }
        for (name, stage) in &mut tenant.seats {
            if let Stage::Storing(spec) = stage {
                around.local.define(name, Spec::clone(spec));
                *stage = Stage::Started;
                let room = self.rooms.get_mut(Seat::function_of(name));
                room.into_iter().for_each(|room| room.counts.starts += 1);
            }
        }
    }

    pub(super) fn note_store_failure(&mut self, around: &mut Around) {
        let seats = self.tenants.values().flat_map(|it| &it.seats);
        let storing = seats.filter(|(_, stage)| matches!(stage, Stage::Storing(_)));
        for name in storing.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.abandon(&name, Failure::StoreDown, around);
        }
    }

    /// Takes the lease's seats from the workers, and leaves its instances running. Returns whether
    /// it has ever had a seat.
    pub(super) fn close_all(&mut self, id: LeaseId, around: &mut Around) -> bool {
        let Some(tenant) = self.tenants.get(&id) else {
            return false;
        };
        for name in tenant.seats.keys().cloned().collect::<Vec<_>>() {
            self.close(&name, around);
        }
        self.announce_losses(id, around);
        true
    }

    /// Each with whether its lease lives.
    pub(super) fn tenants_in(
        &self,
        partitions: &Partitions,
    ) -> impl Iterator<Item = (LeaseId, bool)> {
        let tenants = self.tenants.iter().map(|(id, it)| (*id, it.record.is_some()));
        tenants.filter(|(id, _)| partitions.contains(&id.partition()))
    }

    pub(super) fn has_tenant(&self, id: LeaseId) -> bool {
        self.tenants.contains_key(&id)
    }

    /// Stops the instances of an ended lease. The channel closes when all have gone.
    pub(super) fn evict(&mut self, id: LeaseId, local: &mut Local) -> oneshot::Receiver<()> {
        let (on_vacant, vacant) = oneshot::channel();
        if let Some(tenant) = self.tenants.get_mut(&id).filter(|it| !it.occupied.is_empty()) {
            tenant.on_vacant = Some(on_vacant);
            tenant.occupied.iter().for_each(|name| local.end(name));
        }
        vacant
    }

    pub(super) fn forget(&mut self, id: LeaseId) {
        self.tenants.remove(&id);
    }

    pub(super) fn act(&mut self, journal: &mut LeaseJournal, around: &mut Around) {
        for (name, fate) in around.local.take_fates() {
            self.hear(&name, fate, around);
        }
        let mut admitted = Vec::new();
        for (function, room) in self.rooms.iter_mut().filter(|(_, it)| !it.waiting.is_empty()) {
            let max = around.catalog.function(function).map_or(0, |it| it.room_to_start(0));
            let free = max.saturating_sub(room.occupied.len());
            admitted.extend(room.waiting.drain(..free.min(room.waiting.len())));
        }
        admitted.into_iter().for_each(|(name, spec)| self.admit(&name, spec));
        for id in take(&mut self.changed) {
            if let Some(Tenant { record: Some(record), unstored, .. }) = self.tenants.get_mut(&id) {
                *unstored += 1;
                journal.push(Write::Update(id, record.clone()));
            }
        }
    }

    pub fn counts(&self, function: &str) -> ProcessCounts {
        self.rooms.get(function).map(|it| it.counts).unwrap_or_default()
    }

    pub fn instances_at(&self, function: &str, local: &Local) -> Vec<InstanceView> {
        let seats = self.rooms.get(function).into_iter().flat_map(|it| &it.occupied);
        seats.flat_map(|seat| local.instances(seat)).collect()
    }

    /// Each with its function.
    pub fn instances_of(&self, id: LeaseId, local: &Local) -> Vec<(String, InstanceView)> {
        let seats = self.tenants.get(&id).into_iter().flat_map(|it| &it.occupied);
        let instances = seats.flat_map(|seat| local.instances(seat).map(move |it| (seat, it)));
        instances.map(|(seat, it)| (Seat::function_of(seat).to_owned(), it)).collect()
    }

    fn hear(&mut self, name: &FunctionName, fate: Fate, around: &mut Around) {
        let Some(seat) = Seat::parse(name) else {
            return;
        };
        let counts = &mut self.rooms.entry(seat.function.into()).or_default().counts;
        let stage = self.tenants.get(&seat.lease).and_then(|it| it.seats.get(name));
        match (fate, stage) {
            (Fate::Gone, _) => return self.vacate(seat, name),
            (_, None) => return,
            (Fate::StartFailed(failure), Some(Stage::Started)) => {
                counts.start_failures += 1;
                self.abandon(name, failure, around);
            }
            (Fate::StartFailed(_) | Fate::Lost, Some(_)) => {
                counts.crashes += 1;
                self.close(name, around);
                self.announce_losses(seat.lease, around);
            }
        }
        around.local.remove(name);
    }

    /// At a function that has become a shared one, workers would not otherwise ask for a seat.
    fn announce_losses(&mut self, id: LeaseId, around: &mut Around) {
        let Some(tenant) = self.tenants.get_mut(&id) else {
            return;
        };
        let started = tenant.record.iter().flat_map(|it| &it.started);
        let lost: Vec<_> = started.filter(|it| !tenant.is_seated_at(it)).cloned().collect();
        if std::mem::replace(&mut tenant.has_losses, !lost.is_empty()) || !lost.is_empty() {
            around.outbox.push(Change::Losses(id, lost));
        }
    }

    fn admit(&mut self, name: &FunctionName, spec: Box<Spec>) {
        let Some(seat) = Seat::parse(name) else {
            return;
        };
        self.occupy(seat, name);
        let tenant = self.tenants.entry(seat.lease).or_default();
        tenant.seats.insert(name.clone(), Stage::Storing(spec));
        tenant.record.iter_mut().for_each(|it| it.started.push(seat.function.into()));
        self.changed.push(seat.lease);
    }

    /// Closes a seat that never served, so that the lease has lost nothing.
    fn abandon(&mut self, name: &FunctionName, failure: Failure, around: &mut Around) {
        around.outbox.push(Change::FailWaiters(name.clone(), failure));
        self.close(name, around);
        if let Some(seat) = Seat::parse(name)
            && let Some(record) =
                self.tenants.get_mut(&seat.lease).and_then(|it| it.record.as_mut())
        {
            record.started.retain(|it| &**it != seat.function);
            self.changed.push(seat.lease);
        }
    }

    /// Requests that wait for the seat ask for another.
    fn close(&mut self, name: &FunctionName, around: &mut Around) {
        let Some(seat) = Seat::parse(name) else {
            return;
        };
        around.outbox.push(Change::RemoveFunction(name.clone()));
        let stage = self.tenants.get_mut(&seat.lease).and_then(|it| it.seats.remove(name));
        match (stage, self.rooms.get_mut(seat.function)) {
            (Some(Stage::Waiting), Some(room)) => room.waiting.retain(|(it, _)| it != name),
            (Some(Stage::Storing(_)), _) => self.vacate(seat, name),
            _ => {}
        }
    }

    fn occupy(&mut self, seat: Seat, name: &FunctionName) {
        self.rooms.entry(seat.function.into()).or_default().occupied.insert(name.clone());
        self.tenants.entry(seat.lease).or_default().occupied.insert(name.clone());
    }

    fn vacate(&mut self, seat: Seat, name: &FunctionName) {
        if let Some(room) = self.rooms.get_mut(seat.function) {
            room.occupied.remove(name);
        }
        if let Some(tenant) = self.tenants.get_mut(&seat.lease) {
            tenant.occupied.remove(name);
            tenant.on_vacant.take_if(|_| tenant.occupied.is_empty());
        }
    }
}

/// Exactly one instance, from the moment that it is defined.
fn private_spec(function: &Function, process: &Process) -> Spec {
    let process =
        Process { min: 1, max: 1, idle: Duration::MAX, scope: Scope::Shared, ..process.clone() };
    Spec { process, concurrency: function.concurrency }
}

fn variables(id: LeaseId, params: Option<&Params>) -> impl Iterator<Item = (String, String)> {
    let params = params.into_iter().flatten();
    let params = params.map(|(name, value)| (param_variable(name), value.clone()));
    params.chain([("FNGATE_LEASE_ID".to_owned(), id.to_string())])
}

/// Puts the seat into the workers' tables.
fn open(name: &FunctionName, function: &Function, spec: &Spec, around: &mut Around) {
    around.outbox.push(Change::PutFunction(Arc::new(Function {
        name: name.clone(),
        provider: Provider::Process(spec.process.clone().into()),
        concurrency: spec.concurrency,
        ..function.clone()
    })));
}
