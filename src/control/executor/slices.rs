//! Keeps the slice index current: one watch for each namespace that holds pods of functions.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use kube::api::PostParams;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::{Event, Executor};
use crate::control::kubernetes::Scopes;
use crate::control::kubernetes::api::{self, Resource};
use crate::control::kubernetes::watch::{Seen, Watch};
use crate::fission::endpoints::{SELECTOR, Slice, SliceName};

const SLICES: Resource = Resource { api_version: "discovery.k8s.io/v1", plural: "endpointslices" };
const REVIEWS: Resource =
    Resource { api_version: "authorization.k8s.io/v1", plural: "selfsubjectaccessreviews" };
const REVIEW_TRIES: u32 = 3;
const REVIEW_PAUSE: Duration = Duration::from_secs(2);

impl Executor {
    /// Turns the slice index on, if the cluster lets us read the slices of `required`. Returns once
    /// those are loaded, or once it is clear that the index stays off. The rest of `scopes` are
    /// tenants', and one of them without rights must not hold up the others.
    pub async fn follow_slices(
        &self,
        client: kube::Client,
        required: Scopes,
        mut scopes: watch::Receiver<Scopes>,
    ) {
        let reviews = required
            .iter()
            .flat_map(|scope| ["list", "watch"].map(|verb| review(&client, scope, verb)));
        if let Err(reason) = try_join_all(reviews).await {
            return tracing::warn!(
                "the slice index is off, so the executor is asked instead: {reason}"
            );
        }
        self.send(Event::StartIndexing);
        let mut followers = Followers { executor: self.clone(), client, running: BTreeMap::new() };
        let first_lists = followers.adjust(&required).await;
        scopes.mark_changed();
        tokio::spawn(async move {
            while scopes.changed().await.is_ok() {
                let wanted = scopes.borrow_and_update().clone();
                followers.adjust(&wanted).await;
            }
            // The scopes are final, and their watches go on.
            followers.running.values_mut().for_each(JoinSet::detach_all);
        });
        join_all(first_lists).await;
        self.ask(Event::Confirm).await;
    }
}

async fn review(client: &kube::Client, scope: &Option<String>, verb: &str) -> Result<(), String> {
    let question = json!({"spec": {"resourceAttributes": {
        "group": "discovery.k8s.io", "resource": SLICES.plural, "namespace": scope, "verb": verb,
    }}});
    let ask = async || {
        let reviews = REVIEWS.within(None);
        api::call(client, reviews.create(&PostParams::default(), question.to_string().into())?)
            .await
    };
    let (right, mut tries) = (format!("{verb} endpointslices in {}", describe(scope)), 1);
    loop {
        match ask().await {
            Ok(answer) if answer["status"]["allowed"] == true => return Ok(()),
            Ok(_) => return Err(format!("this account may not {right}")),
            Err(error) if tries == REVIEW_TRIES => {
                return Err(format!("cannot check the right to {right}: {error}"));
            }
            Err(error) => tokio::time::sleep(error.pause(REVIEW_PAUSE)).await,
        }
        tries += 1;
    }
}

fn describe(scope: &Option<String>) -> String {
    scope.as_ref().map_or("all namespaces".into(), |name| format!("namespace {name}"))
}

struct Followers {
    executor: Executor,
    client: kube::Client,
    running: BTreeMap<Option<String>, JoinSet<()>>,
}

impl Followers {
    /// Returns, for each new scope, what ends when it has been listed.
    async fn adjust(&mut self, wanted: &Scopes) -> Vec<oneshot::Receiver<()>> {
        let unwanted = self.running.extract_if(.., |scope, _| !wanted.contains(scope));
        for (_, mut task) in Vec::from_iter(unwanted) {
            // Its slices must have left the index before another watch can bring them back.
            task.shutdown().await;
        }
        let mut first_lists = Vec::new();
        for scope in wanted {
            self.running.entry(scope.clone()).or_insert_with(|| {
                let (listed, first_list) = oneshot::channel();
                first_lists.push(first_list);
                let requests = SLICES.within(scope.as_deref());
                let watch = Watch::new(self.client.clone(), requests, Some(SELECTOR));
                let follower = Follower { executor: self.executor.clone(), known: HashSet::new() };
                JoinSet::from_iter([follower.run(watch, describe(scope), listed)])
            });
        }
        first_lists
    }
}

/// Takes its slices out of the index when it is dropped.
struct Follower {
    executor: Executor,
    known: HashSet<SliceName>,
}

impl Follower {
    async fn run(mut self, mut watch: Watch, scope: String, listed: oneshot::Sender<()>) {
        let (mut listed, mut is_failing) = (Some(listed), false);
        // During a list, the known slices that it has not shown yet.
        let mut unseen = HashSet::new();
        loop {
            match watch.next().await {
                Seen::Listing => unseen = self.known.clone(),
                Seen::Page(objects) => {
                    for (name, slice) in objects.iter().filter_map(|object| read(object)) {
                        unseen.remove(&name);
                        self.set(name, slice);
                    }
                }
                Seen::Listed => {
                    std::mem::take(&mut unseen).into_iter().for_each(|name| self.set(name, None));
                    drop(listed.take());
                }
                Seen::Put(object) => _ = read(&object).map(|(name, slice)| self.set(name, slice)),
                Seen::Removed(object) => _ = read(&object).map(|(name, _)| self.set(name, None)),
                Seen::Alive => is_failing = false,
                Seen::Failed(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!("cannot watch endpointslices in {scope}: {error}");
                    }
                }
            }
        }
    }

    fn set(&mut self, name: SliceName, slice: Option<Slice>) {
        match slice {
            Some(_) => self.known.replace(name.clone()),
            None => self.known.take(&name),
        };
        self.executor.send(Event::Slice(name, slice));
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        for name in self.known.drain() {
            self.executor.send(Event::Slice(name, None));
        }
    }
}

/// A slice that cannot be read counts as one that names no function.
fn read(object: &RawValue) -> Option<(SliceName, Option<Slice>)> {
    Slice::read(object.get())
        .or_else(|error| {
            let name = Slice::name_in(object.get())?;
            tracing::warn!("ignoring EndpointSlice {name:?}: {error}");
            serde_json::Result::Ok((name, None))
        })
        .ok()
}
