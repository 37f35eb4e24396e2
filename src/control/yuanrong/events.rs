//! Follows the frontend's lease events. Those of one id are handled in order, and those of
//! different ids side by side. An event's key is deleted once its effect is durable.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use futures_util::StreamExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::owner::Owner;
use crate::control::etcd::{Change, KeyValue, Seen};
use crate::link;
use crate::yuanrong::event::{Event, PREFIX};
use crate::yuanrong::ledger::Outcome;
use crate::yuanrong::{Call, ClientId};

/// With this many ids waiting, further events wait in etcd.
const MAX_WAITING_IDS: usize = 100_000;
/// Past this, the oldest event that waits is dropped, as etcd has dropped it already.
const MAX_WAITING_PER_ID: usize = 16;
const ATTEMPT_LIMIT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

struct Pending {
    call: Call,
    key: Arc<[u8]>,
    revision: i64,
}

/// An id is here while its task runs.
type Queues = Rc<RefCell<HashMap<ClientId, VecDeque<Pending>>>>;

pub async fn follow(owner: Rc<Owner>) {
    let (queues, mut tasks) = (Queues::default(), JoinSet::new());
    let mut watch = owner.context.etcd.follow(PREFIX);
    let mut has_listed = false;
    while let Some(seen) = watch.next().await {
        let entries = match seen {
            // A watch that lists again has missed something, perhaps a restore from a backup.
            Seen::Listing if has_listed => {
                while let Err(error) = owner.audit().await {
                    sleep(error.pause()).await;
                }
                continue;
            }
            Seen::Listing | Seen::Listed => {
                has_listed = true;
                continue;
            }
            Seen::Page(entries) => entries,
            Seen::Changes(changes) => changes.into_iter().filter_map(written).collect(),
        };
        for pending in entries.iter().filter_map(|entry| read(&owner, entry)) {
            while tasks.try_join_next().is_some() {}
            if tasks.len() >= MAX_WAITING_IDS {
                tasks.join_next().await;
            }
            let (id, mut all) = (pending.call.id.clone(), queues.borrow_mut());
            let queue = all.entry(id.clone()).or_insert_with(|| {
                tasks.spawn_local(work_off(owner.clone(), queues.clone(), id));
                VecDeque::new()
            });
            if queue.len() == MAX_WAITING_PER_ID
                && let Some(oldest) = queue.pop_front()
            {
                owner.edit(|ledger| ledger.acknowledge(oldest.key, oldest.revision));
            }
            queue.push_back(pending);
        }
    }
}

fn written(change: Change) -> Option<KeyValue> {
    match change {
        Change::Put(entry) => Some(entry),
        Change::Removed(_) => None,
    }
}

fn read(owner: &Owner, entry: &KeyValue) -> Option<Pending> {
    let (key, revision) = (Arc::from(entry.key()), entry.mod_revision());
    match Event::read(entry.value()) {
        Ok(event) => {
            let unix_now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let ttl = owner.context.settings.ttl;
            let call = event.into_call(revision, ttl, link::now(), unix_now.as_secs());
            Some(Pending { call, key, revision })
        }
        Err(flaw) => {
            let what = format_args!("skipping a malformed event: {flaw}");
            owner.context.tallies.malformed.report(&key, what);
            owner.edit(|ledger| ledger.acknowledge(key, revision));
            None
        }
    }
}

async fn work_off(owner: Rc<Owner>, queues: Queues, id: ClientId) {
    let next = || queues.borrow_mut().get_mut(&id)?.pop_front();
    while let Some(event) = next() {
        while let Outcome::Full | Outcome::StoreDown | Outcome::KillPending =
            (owner.perform(&event.call, Instant::now() + ATTEMPT_LIMIT)).await
        {
            sleep(RETRY_PAUSE).await;
        }
        owner.edit(|ledger| ledger.acknowledge(event.key, event.revision));
    }
    queues.borrow_mut().remove(&id);
}
