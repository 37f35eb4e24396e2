//! What the router knows of the cluster, kept up to date from what its watches see.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use kube::core::Request;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::Instant;
use tracing::{info, warn};

use super::api::{ApiError, Resource};
use super::watch::Seen;
use crate::fission::lowering::{Applies, Lowering};
use crate::fission::objects::{Flaw, Key, Kind, Object};
use crate::fission::settings::{CallSettings, ClusterSettings, Tenancy};

pub const TRIGGERS: Resource = Subject::Objects(Kind::Trigger).resource();

/// The namespaces that hold pods of functions. `None` stands for all.
pub type Scopes = BTreeSet<Option<String>>;

pub struct Mirror {
    pub lowering: Lowering,
    settings: ClusterSettings,
    feeds: Vec<Feed>,
    /// Each FissionTenant's namespace.
    tenants: BTreeMap<Key, String>,
    counts: Counts,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Triggers that serve, and addresses on the internal listener.
    pub public: usize,
    pub internal: usize,
    pub applies: Applies,
    /// Deletions that only a new list has shown.
    pub drift: u64,
    pub watch_failures: u64,
    /// Since the watch that has been quiet for longest heard from the API server.
    pub silence: Duration,
}

/// One watch.
struct Feed {
    subject: Subject,
    namespace: Option<String>,
    is_listed: bool,
    /// A list has succeeded.
    has_worked: bool,
    /// While a list runs, the objects that it has had.
    on_list: HashSet<Key>,
    /// `None` while the cluster lacks the kind.
    heard: Option<Instant>,
    failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Objects(Kind),
    Tenants,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TenantSpec {
    namespace: String,
}

impl Subject {
    const fn resource(self) -> Resource {
        Resource {
            api_version: "fission.io/v1",
            plural: match self {
                Self::Objects(Kind::Trigger) => "httptriggers",
                Self::Objects(Kind::Function) => "functions",
                Self::Objects(Kind::Alias) => "functionaliases",
                Self::Objects(Kind::Version) => "functionversions",
                Self::Objects(Kind::Recorder) => "recorders",
                Self::Tenants => "fissiontenants",
            },
        }
    }
}

impl Feed {
    fn new(subject: Subject, namespace: Option<String>) -> Self {
        Self {
            subject,
            namespace,
            is_listed: false,
            has_worked: false,
            on_list: HashSet::new(),
            heard: Some(Instant::now()),
            failure: None,
        }
    }

    fn name(&self) -> String {
        let place = self.namespace.as_deref().unwrap_or("the cluster");
        format!("{} in {place}", self.subject.resource().plural)
    }
}

impl Mirror {
    pub fn new(settings: &ClusterSettings, calls: CallSettings) -> Self {
        let (places, mut feeds) = match settings.tenancy {
            Tenancy::Static => (settings.namespaces.iter().cloned().map(Some).collect(), vec![]),
            _ => (vec![None], vec![Feed::new(Subject::Tenants, None)]),
        };
        for place in places {
            let kinds = [Kind::Function, Kind::Trigger, Kind::Version, Kind::Alias, Kind::Recorder];
            feeds.extend(kinds.map(|kind| Feed::new(Subject::Objects(kind), place.clone())));
        }
        Self {
            lowering: Lowering::new(calls, settings.namespaces.clone()),
            settings: settings.clone(),
            feeds,
            tenants: BTreeMap::new(),
            counts: Counts::default(),
        }
    }

    /// What each feed is to watch, in the order of their numbers.
    pub fn requests(&self) -> impl Iterator<Item = Request> {
        let feeds = self.feeds.iter();
        feeds.map(|feed| feed.subject.resource().within(feed.namespace.as_deref()))
    }

    pub fn is_loaded(&self) -> bool {
        self.feeds.iter().all(|feed| feed.is_listed)
    }

    /// Why the first load has not ended, if a failure is the reason.
    pub fn obstacle(&self) -> Option<String> {
        let mut unlisted = self.feeds.iter().filter(|feed| !feed.is_listed);
        unlisted.find_map(|feed| {
            let failure = feed.failure.as_ref()?;
            Some(format!("cannot list {}: {failure}", feed.name()))
        })
    }

    /// A Fission 1.27 cluster has neither the kinds of versions and aliases nor rights to them.
    /// Few have Recorders. Rights that were there once are likely to come back soon.
    pub fn means_none(&self, feed: usize, error: &ApiError) -> bool {
        let feed = &self.feeds[feed];
        let status = error.status();
        matches!(feed.subject, Subject::Objects(Kind::Alias | Kind::Version | Kind::Recorder))
            && (status == Some(404) || (status == Some(403) && !feed.has_worked))
    }

    pub fn hear(&mut self, number: usize, seen: Seen) {
        match seen {
            Seen::Listing => return self.feeds[number].on_list.clear(),
            Seen::Failed(error) => return self.fail(number, &error),
            Seen::Page(objects) => {
                let keys: Vec<_> =
                    objects.iter().filter_map(|json| self.put(number, json)).collect();
                self.feeds[number].on_list.extend(keys);
            }
            Seen::Listed => self.end_list(number),
            Seen::Put(json) => _ = self.put(number, &json),
            Seen::Removed(json) => self.remove(number, &key_in(&json)),
            Seen::Alive => {}
        }
        let feed = &mut self.feeds[number];
        feed.heard = Some(Instant::now());
        if feed.failure.take().is_some() {
            info!("watching {} again", feed.name());
        }
    }

    pub fn scopes(&self) -> Scopes {
        self.scopes_of(self.lowering.members())
    }

    pub fn scopes_of(&self, namespaces: &BTreeSet<String>) -> Scopes {
        let pods_of = |name: &String| Some(self.settings.pods_namespace(name).to_owned());
        match self.settings.tenancy {
            Tenancy::Cluster => Scopes::from([None]),
            _ => namespaces.iter().map(pods_of).collect(),
        }
    }

    pub fn counts(&self) -> Counts {
        let (public, internal) = self.lowering.served();
        let oldest = self.feeds.iter().filter_map(|feed| feed.heard).min();
        Counts {
            public,
            internal,
            applies: self.lowering.applies,
            silence: oldest.map(|heard| heard.elapsed()).unwrap_or_default(),
            ..self.counts
        }
    }

    fn fail(&mut self, number: usize, error: &ApiError) {
        if self.means_none(number, error) {
            let feed = &mut self.feeds[number];
            feed.is_listed = true;
            if feed.heard.take().is_some() {
                info!("no {} can be read, so there are none", feed.name());
            }
            return;
        }
        self.counts.watch_failures += 1;
        let feed = &mut self.feeds[number];
        if feed.failure.replace(error.to_string()).is_none() {
            warn!("cannot watch {}; trying again: {error}", feed.name());
        }
    }

    fn put(&mut self, number: usize, json: &RawValue) -> Option<Key> {
        let subject = self.feeds[number].subject;
        let kind = subject.resource().plural;
        let outcome = Object::read(json).and_then(|object| {
            match subject {
                Subject::Objects(kind) => self.lowering.put(kind, &object, json)?,
                Subject::Tenants => self.put_tenant(&object)?,
            }
            if let Err(flaw) = object.metadata.annotations.recording() {
                warn!(kind, name = %object.key(), cause = %flaw, "not recorded");
            }
            Ok(object.key())
        });
        outcome
            .inspect_err(|flaw| {
                let key = key_in(json);
                warn!(kind, name = %key, cause = %flaw, "object ignored");
                self.remove(number, &key);
            })
            .ok()
    }

    fn put_tenant(&mut self, tenant: &Object) -> Result<(), Flaw> {
        let TenantSpec { namespace } = tenant.spec()?;
        self.tenants.insert(tenant.key(), namespace);
        self.update_members();
        Ok(())
    }

    fn remove(&mut self, number: usize, key: &Key) {
        match self.feeds[number].subject {
            Subject::Objects(kind) => self.lowering.remove(kind, key),
            Subject::Tenants => {
                self.tenants.remove(key);
                self.update_members();
            }
        }
    }

    fn update_members(&mut self) {
        let of_tenants = self.tenants.values().filter(|name| !name.is_empty());
        let members: BTreeSet<_> = of_tenants.chain(&self.settings.namespaces).cloned().collect();
        self.lowering.set_members(members);
    }

    fn end_list(&mut self, number: usize) {
        let feed = &mut self.feeds[number];
        (feed.is_listed, feed.has_worked) = (true, true);
        let on_list = std::mem::take(&mut feed.on_list);
        let known = match feed.subject {
            Subject::Objects(kind) => self.lowering.keys(kind, feed.namespace.as_deref()),
            Subject::Tenants => self.tenants.keys().cloned().collect(),
        };
        for key in known.iter().filter(|key| !on_list.contains(key)) {
            self.counts.drift += 1;
            self.remove(number, key);
        }
    }
}

/// Works on an object whose other metadata makes no sense.
fn key_in(json: &RawValue) -> Key {
    let object: Value = serde_json::from_str(json.get()).unwrap_or_default();
    let field = |name| object["metadata"][name].as_str().unwrap_or_default();
    Key::new(field("namespace"), field("name"))
}
