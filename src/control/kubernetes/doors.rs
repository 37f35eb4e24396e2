//! Keeps the Ingress and HTTPRoute objects as their triggers want them.
//!
//! They are not watched. A sweep finds those that have drifted, and those whose triggers were
//! deleted while no router ran.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::core::Request;
use serde_json::Value;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tracing::{debug, info, warn};

use super::api::{self, ApiError, Resource};
use super::watch::{Seen, Watch};
use super::{Cluster, RESYNC};
use crate::fission::exposure::{Action, Door, Exposure, Step};
use crate::fission::objects::Key;

const MADE_FOR_A_TRIGGER: &str = "triggerName,triggerNamespace";

pub fn start(cluster: &Rc<Cluster>) {
    let (worker, sweeper) = (cluster.clone(), cluster.clone());
    spawn_local(async move {
        let job = async |(door, name): &(Door, Box<str>)| settle(&worker, *door, name).await;
        worker.doors.work("an Ingress or HTTPRoute", job).await
    });
    spawn_local(async move {
        let doors = sweeper.wishes.borrow().doors();
        loop {
            for &door in doors {
                sweep(&sweeper, door).await;
            }
            sleep(RESYNC).await;
        }
    });
}

pub fn wish(cluster: &Cluster, trigger: &Key, exposure: Option<Arc<Exposure>>) {
    let wanted = exposure.as_ref().map(|it| it.door());
    let concerned = cluster.wishes.borrow_mut().set(trigger, exposure);
    for door in concerned {
        note_failure(cluster, trigger, None);
        if cluster.wishes.borrow().doors().contains(&door) {
            cluster.doors.push((door, trigger.name().into()));
        } else if wanted == Some(door) {
            warn!(%trigger, "it asks for an {door}, but GATEWAY_API_ENABLED is not true");
        }
    }
}

fn requests(cluster: &Cluster, door: Door) -> Request {
    let resource = Resource {
        api_version: door.api_version(),
        plural: match door {
            Door::Ingress => "ingresses",
            Door::HttpRoute => "httproutes",
        },
    };
    resource.within(Some(&cluster.settings.own_namespace))
}

async fn sweep(cluster: &Cluster, door: Door) {
    let requests = requests(cluster, door);
    let mut list = Watch::new(cluster.reader.clone(), requests, Some(MADE_FOR_A_TRIGGER));
    let mut due: BTreeSet<Box<str>> = cluster.wishes.borrow().names(door).map(Box::from).collect();
    loop {
        let page = match list.next().await {
            Seen::Listing => continue,
            Seen::Page(page) => page,
            Seen::Failed(error) => break debug!("cannot list each {door}: {error}"),
            _ => break,
        };
        for stored in page {
            let stored: Value = serde_json::from_str(stored.get()).unwrap_or_default();
            let name = stored["metadata"]["name"].as_str().unwrap_or_default();
            let step = cluster.wishes.borrow().decide(door, name, Some(&stored));
            if step.action.is_some() {
                due.insert(name.into());
            } else {
                due.remove(name);
                note_outcome(cluster, &step, None);
            }
        }
    }
    due.into_iter().for_each(|name| cluster.doors.push_to_backlog((door, name)));
}

async fn settle(cluster: &Cluster, door: Door, name: &str) -> Result<(), ApiError> {
    cluster.pace.turn().await;
    let requests = requests(cluster, door);
    let stored = api::get(&cluster.writer, &requests, name).await;
    let known = stored.as_ref().ok().and_then(Option::as_ref);
    let step = cluster.wishes.borrow().decide(door, name, known);
    let outcome = match (stored, &step.action) {
        (Ok(stored), Some(action)) => act(cluster, &requests, name, stored, action).await,
        (stored, _) => stored.map(drop),
    };
    match &outcome {
        Ok(()) if step.action == Some(Action::Delete) => {
            info!(name, "deleted the {door} that no trigger wants");
            if cluster.wishes.borrow().is_wanted(door, name) {
                cluster.doors.push((door, name.into()));
            }
        }
        Err(error) if error.is_passing() || error.status() == Some(409) => {}
        Err(error) => note_outcome(cluster, &step, Some(format!("the {door}: {error}"))),
        Ok(()) => note_outcome(cluster, &step, None),
    }
    outcome
}

async fn act(
    cluster: &Cluster,
    requests: &Request,
    name: &str,
    stored: Option<Value>,
    action: &Action,
) -> Result<(), ApiError> {
    let options = PostParams::default();
    let request = match action {
        Action::Create(object) => requests.create(&options, serde_json::to_vec(object)?)?,
        Action::Replace(object) => requests.replace(name, &options, serde_json::to_vec(object)?)?,
        Action::Delete => {
            let metadata = &stored.unwrap_or_default()["metadata"];
            // So that it is still the object whose labels were read.
            let unchanged = Preconditions {
                uid: metadata["uid"].as_str().map(str::to_owned),
                resource_version: metadata["resourceVersion"].as_str().map(str::to_owned),
            };
            requests.delete(name, &DeleteParams::default().preconditions(unchanged))?
        }
    };
    let answer = api::call(&cluster.writer, request).await;
    match action {
        Action::Delete => api::unless_gone(answer).map(drop),
        Action::Create(_) | Action::Replace(_) => answer.map(drop),
    }
}

fn note_outcome(cluster: &Cluster, step: &Step, failure: Option<String>) {
    if let Some(owner) = &step.owner {
        note_failure(cluster, owner, failure);
    }
    for (trigger, problem) in &step.refused {
        note_failure(cluster, trigger, Some(problem.clone()));
    }
}

fn note_failure(cluster: &Cluster, trigger: &Key, failure: Option<String>) {
    let mut failures = cluster.exposure_failures.borrow_mut();
    if failures.get(trigger) == failure.as_ref() {
        return;
    }
    match failure {
        Some(cause) => {
            warn!(%trigger, cause, "trigger not exposed");
            failures.insert(trigger.clone(), cause)
        }
        None => failures.remove(trigger),
    };
    cluster.statuses.push(trigger.clone());
}
