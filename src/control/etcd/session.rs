//! An etcd lease that is kept alive, and the moment up to which it certainly exists.
//!
//! That moment is counted from when the last acknowledged keep-alive was sent. etcd counts from
//! when it arrived, so a replica always stops acting before its keys can vanish.

use std::time::Duration;

use etcd_client::{Client, Compare, CompareOp, Txn, TxnOp};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

use super::{Etcd, EtcdError};
use crate::link;
use crate::model::Tick;

/// It is never written.
const PROBE: &str = "/fngate/alive";
const KEEP_ALIVES_PER_TTL: u32 = 5;
/// A silent member is left after this share of the TTL, which leaves time to ask the others.
const ATTEMPTS_PER_TTL: u32 = 4;

/// Dropping it stops the keep-alives.
pub struct Session {
    etcd: Etcd,
    id: i64,
    valid_until: watch::Receiver<Tick>,
    keeper: JoinHandle<()>,
}

impl Session {
    /// etcd counts `ttl` in whole seconds.
    pub async fn open(etcd: &Etcd, ttl: Duration) -> Result<Self, EtcdError> {
        let read = TxnOp::get(etcd.key(PROBE), None);
        Self::open_with(etcd, ttl, Txn::new().and_then([read])).await
    }

    /// One that also lapses while etcd refuses writes, as it does when it is full.
    pub async fn open_while_writable(etcd: &Etcd, ttl: Duration) -> Result<Self, EtcdError> {
        let never = Compare::version(etcd.key(PROBE), CompareOp::Less, 0);
        let write = TxnOp::put(etcd.key(PROBE), "", None);
        Self::open_with(etcd, ttl, Txn::new().when([never]).and_then([write])).await
    }

    async fn open_with(etcd: &Etcd, ttl: Duration, probe: Txn) -> Result<Self, EtcdError> {
        let (sent, seconds) = (link::now(), ttl.as_secs());
        let grant = async |etcd: &mut Client| etcd.lease_grant(seconds as i64, None).await;
        let (id, ttl) = (etcd.call(grant).await?.id(), Duration::from_secs(seconds));
        let (extend, valid_until) = watch::channel(sent + ttl);
        Ok(Self {
            etcd: etcd.clone(),
            id,
            valid_until,
            keeper: spawn_local(keep_alive(etcd.clone(), id, ttl, probe, extend)),
        })
    }

    /// The etcd lease, to attach keys to.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// Until when the session is valid. That may pass and then move on again, as after an outage.
    /// The channel closes, holding [`Tick::ZERO`], once etcd says that the session has expired.
    pub fn validity(&self) -> watch::Receiver<Tick> {
        self.valid_until.clone()
    }

    /// Deletes the attached keys now, so that nobody has to wait for them to expire.
    pub async fn close(self) -> Result<(), EtcdError> {
        let revoke = async |etcd: &mut Client| etcd.lease_revoke(self.id).await;
        self.etcd.call(revoke).await.map(drop)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.keeper.abort();
    }
}

async fn keep_alive(etcd: Etcd, id: i64, ttl: Duration, probe: Txn, extend: watch::Sender<Tick>) {
    let renew = async |etcd: &mut Client| {
        // A leader that was deposed unawares still acknowledges keep-alives, but no transaction.
        etcd.txn(probe.clone()).await?;
        etcd.lease_keep_alive(id).await.map(drop)
    };
    let mut pause = ttl / KEEP_ALIVES_PER_TTL;
    loop {
        sleep(pause).await;
        let (sent, member, limit) = (link::now(), etcd.member(), ttl / ATTEMPTS_PER_TTL);
        pause = match etcd.call_member(&member, limit, &renew).await {
            Ok(()) => {
                extend.send_replace(sent + ttl);
                ttl / KEEP_ALIVES_PER_TTL
            }
            Err(EtcdError::Lost) => break,
            Err(error) => error.pause(),
        };
    }
    extend.send_replace(Tick::ZERO);
}
