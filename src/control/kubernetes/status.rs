//! Writes each trigger's conditions.
//!
//! A status that someone else changes is put right only at the next resync. So replicas that
//! disagree, as in a side-by-side trial, take turns instead of fighting.

use std::rc::Rc;
use std::time::SystemTime;

use kube::api::PostParams;
use serde_json::Value;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::api::{self, ApiError};
use super::mirror::TRIGGERS;
use super::{Cluster, RESYNC};
use crate::fission::conditions::Verdict;
use crate::fission::objects::{Key, Kind};

const WRITES_AT_ONCE: usize = 16;

pub fn start(cluster: &Rc<Cluster>) {
    for cluster in vec![cluster.clone(); WRITES_AT_ONCE] {
        spawn_local(async move {
            let job = async |trigger: &Key| write(&cluster, trigger).await;
            cluster.statuses.work("a trigger's status", job).await
        });
    }
    let cluster = cluster.clone();
    spawn_local(async move {
        loop {
            let triggers = cluster.mirror.borrow().lowering.keys(Kind::Trigger, None);
            for trigger in triggers.into_iter().filter(|key| is_due(&cluster, key)) {
                // Bad news first: somebody is waiting to learn why a route is missing.
                let mirror = cluster.mirror.borrow();
                match mirror.lowering.standing(&trigger).map(|it| it.verdict) {
                    Some(Verdict::Admitted) => cluster.statuses.push_to_backlog(trigger),
                    _ => cluster.statuses.push(trigger),
                }
            }
            sleep(RESYNC).await;
        }
    });
}

fn is_due(cluster: &Cluster, trigger: &Key) -> bool {
    let has_failed = cluster.exposure_failures.borrow().contains_key(trigger);
    let mirror = cluster.mirror.borrow();
    let standing = mirror.lowering.standing(trigger);
    standing.is_some_and(|it| !it.is_reported() || it.reported.has_exposure_failure != has_failed)
}

/// The mirror can lag behind this task's own last write, so it always reads the trigger first.
async fn write(cluster: &Cluster, key: &Key) -> Result<(), ApiError> {
    cluster.pace.turn().await;
    let triggers = TRIGGERS.within(Some(key.namespace()));
    let Some(mut trigger) = api::get(&cluster.writer, &triggers, key.name()).await? else {
        return Ok(());
    };
    if revise(cluster, key, &mut trigger).await {
        let (options, body) = (PostParams::default(), serde_json::to_vec(&trigger)?);
        let request = triggers.replace_subresource("status", key.name(), &options, body)?;
        api::unless_gone(api::call(&cluster.writer, request).await)?;
    }
    Ok(())
}

async fn revise(cluster: &Cluster, key: &Key, trigger: &mut Value) -> bool {
    let _verdicts_serve = cluster.applying.lock().await;
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let (mirror, failures) = (cluster.mirror.borrow(), cluster.exposure_failures.borrow());
    let failure = failures.get(key).map(String::as_str);
    mirror.lowering.standing(key).is_some_and(|it| it.write(trigger, failure, &now))
}
