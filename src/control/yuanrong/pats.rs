//! The cluster's Pats as the watch shows them, and the requests that wait on it.
//!
//! Whoever decides about a Pat holds its turn, and after an edit keeps it until the watch has
//! caught up. So concurrent requests make one edit between them, and no pod is handed out while
//! it is being marked idle.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::warn;

use super::owner::Owner;
use crate::control::kubernetes::api::{self, ApiError, MAX_SILENCE, Resource};
use crate::control::kubernetes::watch::{Seen, Watch};
use crate::link::now;
use crate::yuanrong::PatSettings;
use crate::yuanrong::pat::{self, Edit, Failure, Name, Pat, Request, Step, Upkeep, Usage};

const PATS: Resource = Resource { api_version: pat::API_VERSION, plural: pat::PLURAL };

pub struct Pats {
    pub owner: Rc<Owner>,
    pub settings: PatSettings,
    /// `None` while the instances are being listed.
    pub usage: RefCell<Option<Usage>>,
    /// Each Pat that exists, or that someone is busy with.
    pub slots: RefCell<HashMap<Name, Rc<Slot>>>,
    client: kube::Client,
    view: watch::Sender<View>,
}

#[derive(Default)]
struct View {
    is_listed: bool,
    /// Why the watch fails now.
    trouble: Option<String>,
}

#[derive(Default)]
pub struct Slot {
    pub turn: Mutex<()>,
    pub pat: watch::Sender<Known>,
    pub upkeep: RefCell<Upkeep>,
}

#[derive(Clone, Default)]
pub enum Known {
    #[default]
    Absent,
    Present(Rc<Pat>),
    Malformed(Rc<str>),
}

#[derive(Deserialize)]
struct Named {
    metadata: Name,
}

impl Pats {
    /// Starts the watch, or says why there are no Pats.
    pub fn start(owner: &Rc<Owner>, tasks: &mut JoinSet<()>) -> Result<Rc<Self>, String> {
        let (watcher, client) = owner.context.cluster.clone()?;
        let pats = Rc::new(Self {
            client,
            settings: owner.context.settings.pat.ok_or_else(String::new)?,
            owner: owner.clone(),
            usage: RefCell::default(),
            slots: RefCell::default(),
            view: watch::Sender::default(),
        });
        tasks.spawn_local(pats.clone().follow(watcher));
        Ok(pats)
    }

    pub async fn provide(&self, request: &Request, deadline: Instant) -> Result<String, Failure> {
        let name = request.name()?;
        let provided = timeout_at(deadline, self.await_pods(request, &name)).await;
        let trouble = || self.view.borrow().trouble.clone();
        provided.unwrap_or_else(|_| Err(trouble().map_or(Failure::Late, Failure::Unseen)))
    }

    async fn await_pods(&self, request: &Request, name: &Name) -> Result<String, Failure> {
        let mut view = self.view.subscribe();
        let known = view.wait_for(|it| it.is_listed || it.trouble.is_some());
        let trouble =
            (known.await.ok()).and_then(|it| it.trouble.clone().filter(|_| !it.is_listed));
        if let Some(trouble) = trouble {
            return Err(Failure::Unseen(trouble));
        }
        let slot = self.slot(name);
        loop {
            let turn = slot.turn.lock().await;
            // Another replica may be marking these pods idle.
            if !self.is_authorized() {
                return Err(Failure::Unseen("etcd is unavailable".into()));
            }
            slot.upkeep.borrow_mut().wanted(self.settings, now());
            let mut versions = slot.pat.subscribe();
            let step = match &*versions.borrow() {
                Known::Absent => request.step(name, None)?,
                Known::Present(pat) => request.step(name, Some(pat))?,
                Known::Malformed(flaw) => return Err(Failure::Unseen(flaw.to_string())),
            };
            match step {
                Step::Answer(pods) => return Ok(pods),
                Step::Edit(edit) => (self.apply(name, &slot, edit).await)
                    .map_err(|error| Failure::Refused(error.to_string()))?,
                Step::Wait => {
                    drop(turn);
                    let _ = versions.changed().await;
                }
            }
        }
    }

    pub fn is_authorized(&self) -> bool {
        self.owner.ledger.borrow().is_authorized(now())
    }

    /// Returns once the watch shows a newer version, whoever wrote it. The caller holds the turn.
    pub async fn apply(&self, name: &Name, slot: &Slot, edit: Edit) -> Result<(), ApiError> {
        let (mut versions, pats) = (slot.pat.subscribe(), PATS.within(Some(&name.namespace)));
        let request = match &edit {
            Edit::Create(pat) => pats.create(&PostParams::default(), pat.to_string().into()),
            Edit::Patch(it) => pats.patch(&name.name, &PatchParams::default(), &Patch::Merge(it)),
            Edit::Delete(version) => {
                let unchanged =
                    Preconditions { resource_version: Some(version.clone()), uid: None };
                let parameters = DeleteParams::default().preconditions(unchanged);
                pats.delete(&name.name, &parameters)
            }
        };
        if let Err(error) = api::call(&self.client, request?).await {
            // Of a create, 404 means that the namespace or the CRD is missing.
            let is_gone = error.status() == Some(404) && !matches!(edit, Edit::Create(_));
            if error.status() != Some(409) && !is_gone {
                return Err(error);
            }
        }
        let _ = timeout(MAX_SILENCE, versions.changed()).await;
        Ok(())
    }

    fn slot(&self, name: &Name) -> Rc<Slot> {
        let mut slots = self.slots.borrow_mut();
        slots.entry(name.clone()).or_default().clone()
    }

    async fn follow(self: Rc<Self>, watcher: kube::Client) {
        let mut watch = Watch::new(watcher, PATS.within(None), None);
        let mut unlisted = HashSet::default();
        loop {
            match watch.next().await {
                Seen::Listing => {
                    unlisted = self.slots.borrow().keys().cloned().collect();
                    continue;
                }
                Seen::Page(objects) => {
                    for name in objects.iter().filter_map(|object| self.put(object)) {
                        unlisted.remove(&name);
                    }
                }
                Seen::Listed => {
                    unlisted.drain().for_each(|name| self.remove(&name));
                    self.view.send_modify(|view| view.is_listed = true);
                }
                Seen::Put(object) => _ = self.put(&object),
                Seen::Removed(object) => name_of(&object).iter().for_each(|it| self.remove(it)),
                Seen::Alive => {}
                Seen::Failed(error) => {
                    if self.view.borrow().trouble.is_none() {
                        warn!("cannot watch Pats; trying again: {error}");
                    }
                    (self.view).send_modify(|view| view.trouble = Some(error.to_string()));
                    continue;
                }
            }
            (self.view).send_if_modified(|view| view.trouble.take().is_some());
        }
    }

    fn put(&self, object: &RawValue) -> Option<Name> {
        let name = name_of(object)?;
        let (slot, pat) = (self.slot(&name), serde_json::from_str(object.get()));
        let mut upkeep = slot.upkeep.borrow_mut();
        upkeep.saw(pat.as_ref().ok(), now());
        if !self.view.borrow().is_listed {
            // The owner before us may just have handed it out.
            upkeep.wanted(self.settings, now());
        }
        slot.pat.send_replace(match pat {
            Ok(pat) => Known::Present(Rc::new(pat)),
            Err(error) => {
                let flaw = format!("the Pat is malformed: {error}");
                let subject = format!("{}/{}", name.namespace, name.name);
                (self.owner.context.tallies.malformed).report(subject.as_bytes(), &flaw);
                Known::Malformed(flaw.into())
            }
        });
        Some(name)
    }

    fn remove(&self, name: &Name) {
        let slot = self.slot(name);
        slot.upkeep.borrow_mut().saw(None, now());
        if let Known::Present(pat) = slot.pat.send_replace(Known::Absent)
            && (self.usage.borrow().as_ref()).is_some_and(|usage| usage.needs(&pat))
        {
            let Name { namespace, name } = name;
            warn!(namespace, name, "a Pat was deleted while its pods were in use");
        }
    }
}

fn name_of(object: &RawValue) -> Option<Name> {
    Some(serde_json::from_str::<Named>(object.get()).ok()?.metadata)
}
