//! The provider of servers that someone else runs: one instance for each address.
//!
//! The workers choose among them and set dead ones aside. This only keeps the list current.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io;
use std::net::ToSocketAddrs;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::off_thread;
use super::outbox::Outbox;
use super::view::{InstanceState, InstanceView};
use crate::admission::Slots;
use crate::link::Change;
use crate::model::{Address, Failure, FunctionName, InstanceId, Upstream};

/// The system's resolver gives no lifetimes, so names are looked up again after this long.
const REFRESH: Duration = Duration::from_secs(30);
/// The least time between two look-ups of a name, however many requests fail.
const LOOKUP_SPACING: Duration = Duration::from_secs(1);
/// Look-ups at once. Those that hang must leave threads for commits and starts.
static LOOKUPS: Semaphore = Semaphore::const_new(64);

type Name = (String, u16);

/// The outcome of one look-up.
pub struct Answer(Name, io::Result<Vec<Address>>);

struct Members {
    upstreams: Vec<Upstream>,
    concurrency: Option<NonZeroU32>,
    lent: HashMap<Address, InstanceId>,
}

/// One name, looked up once for all the functions that use it.
struct Lookup {
    users: HashSet<FunctionName>,
    /// `None` until the first answer. A failure keeps the addresses found before it.
    addresses: Option<Vec<Address>>,
    failing: bool,
    hurry: Arc<Notify>,
    task: AbortHandle,
}

pub struct Fixed {
    functions: HashMap<FunctionName, Members>,
    lookups: HashMap<Name, Lookup>,
    answers: mpsc::UnboundedReceiver<Answer>,
    answer_sender: mpsc::UnboundedSender<Answer>,
}

impl Fixed {
    pub fn new() -> Self {
        let (answer_sender, answers) = mpsc::unbounded_channel();
        Self { functions: HashMap::new(), lookups: HashMap::new(), answers, answer_sender }
    }

    pub fn define(
        &mut self,
        function: &FunctionName,
        upstreams: &[Upstream],
        concurrency: Option<NonZeroU32>,
        outbox: &mut Outbox,
    ) {
        let mut members =
            Members { upstreams: upstreams.to_vec(), concurrency, lent: HashMap::new() };
        for name in members.names() {
            let lookup = self.lookups.entry(name);
            let lookup = lookup.or_insert_with_key(|name| Lookup::start(name, &self.answer_sender));
            lookup.users.insert(function.clone());
        }
        if let Some(mut former) = self.functions.remove(function) {
            // A limit is part of a loan, so another limit needs other loans.
            if former.concurrency == concurrency {
                members.lent = std::mem::take(&mut former.lent);
            }
            self.release(function, former, &members.names().collect(), outbox);
        }
        self.functions.insert(function.clone(), members);
        self.update_loans(function, outbox);
    }

    pub fn remove(&mut self, function: &FunctionName, outbox: &mut Outbox) {
        if let Some(former) = self.functions.remove(function) {
            self.release(function, former, &HashSet::new(), outbox);
        }
    }

    /// Requests wait, or an address has failed: the names may lead elsewhere by now.
    pub fn look_again(&self, function: &FunctionName, outbox: &mut Outbox) {
        if let Some(members) = self.functions.get(function) {
            self.lookups_of(members).for_each(|it| it.hurry.notify_one());
            self.fail_if_hopeless(function, members, outbox);
        }
    }

    pub async fn next_answer(&mut self) -> Option<Answer> {
        self.answers.recv().await
    }

    pub fn hear(&mut self, Answer(name, outcome): Answer, outbox: &mut Outbox) {
        let Some(lookup) = self.lookups.get_mut(&name) else {
            return;
        };
        let was_failing = std::mem::replace(&mut lookup.failing, outcome.is_err());
        match outcome {
            Ok(addresses) => lookup.addresses = Some(addresses),
            Err(error) => {
                lookup.addresses.get_or_insert_default();
                if !was_failing {
                    warn!(host = name.0, "cannot resolve an upstream: {error}");
                }
            }
        }
        for function in lookup.users.clone() {
            self.update_loans(&function, outbox);
        }
    }

    pub fn instances(&self, function: &str) -> Vec<InstanceView> {
        let lent = self.functions.get(function).into_iter().flat_map(|it| &it.lent);
        let mut views: Vec<_> = lent
            .map(|(address, &id)| InstanceView {
                lease: None,
                id,
                state: InstanceState::Ready,
                address: Some(address.to_string()),
                pid: None,
                log: None,
            })
            .collect();
        views.sort_by_key(|it| it.id);
        views
    }

    fn update_loans(&mut self, function: &FunctionName, outbox: &mut Outbox) {
        let Some(mut members) = self.functions.remove(function) else {
            return;
        };
        let literal = members.upstreams.iter().filter_map(|upstream| match upstream {
            Upstream::Address(address) => Some(address),
            Upstream::Name { .. } => None,
        });
        let resolved = self.lookups_of(&members).flat_map(|it| it.addresses.iter().flatten());
        let wanted: Vec<_> = literal.chain(resolved).cloned().collect();
        let kept: HashSet<_> = wanted.iter().collect();
        for (_, instance) in members.lent.extract_if(|address, _| !kept.contains(address)) {
            outbox.push(Change::RemoveInstance(function.clone(), instance));
        }
        for address in wanted {
            if let Entry::Vacant(place) = members.lent.entry(address.clone()) {
                let instance = *place.insert(outbox.ids.issue());
                let slots = members.concurrency.map(|limit| Arc::new(Slots::new(limit)));
                outbox.lend(function.clone(), instance, address, slots);
            }
        }
        self.fail_if_hopeless(function, &members, outbox);
        self.functions.insert(function.clone(), members);
    }

    fn fail_if_hopeless(&self, function: &FunctionName, members: &Members, outbox: &mut Outbox) {
        if members.lent.is_empty() && self.lookups_of(members).all(|it| it.addresses.is_some()) {
            outbox.push(Change::FailWaiters(function.clone(), Failure::Unreachable));
        }
    }

    /// Takes back the loans of `former`, and ends the look-ups that nobody needs any more.
    fn release(
        &mut self,
        function: &FunctionName,
        former: Members,
        kept: &HashSet<Name>,
        outbox: &mut Outbox,
    ) {
        for name in former.names().filter(|name| !kept.contains(name)) {
            if let Entry::Occupied(mut lookup) = self.lookups.entry(name) {
                lookup.get_mut().users.remove(function);
                if lookup.get().users.is_empty() {
                    lookup.remove().task.abort();
                }
            }
        }
        for instance in former.lent.into_values() {
            outbox.push(Change::RemoveInstance(function.clone(), instance));
        }
    }

    fn lookups_of(&self, members: &Members) -> impl Iterator<Item = &Lookup> {
        members.names().filter_map(|name| self.lookups.get(&name))
    }
}

impl Members {
    fn names(&self) -> impl Iterator<Item = Name> {
        self.upstreams.iter().filter_map(|upstream| match upstream {
            Upstream::Name { host, port } => Some((host.clone(), *port)),
            Upstream::Address(_) => None,
        })
    }
}

impl Lookup {
    fn start(name: &Name, answers: &mpsc::UnboundedSender<Answer>) -> Self {
        let hurry = Arc::new(Notify::new());
        let task = spawn_local(keep_resolving(name.clone(), hurry.clone(), answers.clone()));
        Self {
            users: HashSet::new(),
            addresses: None,
            failing: false,
            hurry,
            task: task.abort_handle(),
        }
    }
}

async fn keep_resolving(name: Name, hurry: Arc<Notify>, answers: mpsc::UnboundedSender<Answer>) {
    loop {
        let (place, wanted) = (LOOKUPS.acquire().await, name.clone());
        let found = off_thread(move || (wanted.to_socket_addrs(), drop(place)).0).await;
        let found = found.map(|addresses| addresses.map(Address::Tcp).collect());
        let pause = if found.is_ok() { REFRESH } else { LOOKUP_SPACING * 4 };
        if answers.send(Answer(name.clone(), found)).is_err() {
            return;
        }
        sleep(LOOKUP_SPACING).await;
        let _ = timeout(pause, hurry.notified()).await;
    }
}
