//! The VPC manager: learns from etcd which pods are in use, marks the others idle, and deletes the
//! Pats that have none left.

use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{info, warn};

use super::pats::{Known, Pats, Slot};
use crate::control::etcd::{Change, KeyValue, Seen};
use crate::link::now;
use crate::yuanrong::pat::{Edit, INSTANCES, Name, Usage};

/// A sweep reads only memory, unless a Pat needs an edit.
const SWEEP_GAP: Duration = Duration::from_secs(1);
const EDITS_AT_ONCE: usize = 8;

pub fn start(pats: &Rc<Pats>, tasks: &mut JoinSet<()>) {
    tasks.spawn_local(follow_instances(pats.clone()));
    tasks.spawn_local(tend(pats.clone()));
}

async fn follow_instances(pats: Rc<Pats>) {
    let context = &pats.owner.context;
    let bare_key = |entry: &KeyValue| {
        let key = &entry.key()[context.settings.etcd.prefix.len()..];
        String::from_utf8_lossy(key).into_owned()
    };
    let put = |usage: &mut Usage, entry: &KeyValue| {
        if usage.put(&bare_key(entry), entry.value()).is_err() {
            (context.tallies.malformed).report(entry.key(), "skipping a malformed instance");
        }
    };
    let mut watch = context.etcd.follow(&context.etcd.key(INSTANCES));
    let mut listed = Usage::default();
    while let Some(seen) = watch.next().await {
        let mut usage = pats.usage.borrow_mut();
        match (seen, &mut *usage) {
            (Seen::Listing, usage) => (*usage, listed) = (None, Usage::default()),
            (Seen::Page(entries), _) => entries.iter().for_each(|it| put(&mut listed, it)),
            (Seen::Listed, usage) => *usage = Some(std::mem::take(&mut listed)),
            (Seen::Changes(changes), usage) => {
                let usage = usage.get_or_insert_default();
                for change in changes {
                    match change {
                        Change::Put(entry) => put(usage, &entry),
                        Change::Removed(entry) => usage.remove(&bare_key(&entry)),
                    }
                }
            }
        }
    }
}

async fn tend(pats: Rc<Pats>) {
    loop {
        sleep(SWEEP_GAP).await;
        let slots = {
            let mut slots = pats.slots.borrow_mut();
            let exists = |slot: &Slot| !matches!(*slot.pat.borrow(), Known::Absent);
            slots.retain(|_, slot| exists(slot) || Rc::strong_count(slot) > 1);
            slots.clone()
        };
        let tend_one = async |(name, slot): (Name, Rc<Slot>)| tend_one(&pats, &name, &slot).await;
        (stream::iter(slots).for_each_concurrent(EDITS_AT_ONCE, &tend_one)).await;
    }
}

async fn tend_one(pats: &Pats, name: &Name, slot: &Slot) {
    // A request that is busy with it, or waits for its pods, comes first.
    let (Ok(_turn), 0) = (slot.turn.try_lock(), slot.pat.receiver_count()) else {
        return;
    };
    let edit = match (&*slot.pat.borrow(), &*pats.usage.borrow()) {
        (Known::Present(pat), Some(usage)) if pats.is_authorized() => {
            (slot.upkeep.borrow()).step(pat, usage, pats.settings, now())
        }
        _ => None,
    };
    let Some(edit) = edit else {
        return;
    };
    let what = match edit {
        Edit::Delete(_) => "deleting an empty Pat",
        _ => "marking a Pat's idle pods",
    };
    let (namespace, pat) = (&name.namespace, &name.name);
    info!(namespace, pat, "{what}");
    if let Err(error) = pats.apply(name, slot, edit).await {
        warn!(namespace, pat, "{what} failed; trying again later: {error}");
        slot.upkeep.borrow_mut().failed(now());
    }
}
