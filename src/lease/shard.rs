//! The leases of one shard. Only its owner touches them, so a renewal and the deadline never race.
//!
//! A lease is created, lives, is ending, has ended, and is forgotten. The caller stores each create
//! and each end, and says when that is durable. Each living lease has one wheel entry, filed at or
//! before its deadline.

use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use slab::Slab;

use super::wheel::Wheel;
use crate::model::Tick;

/// Why a call changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Its end is durable, or there never was such a lease.
    Ended,
    /// Its create or its end is not durable yet. Ask again when the store has answered.
    Unsettled,
    /// The shard's authority has lapsed. See [`Shard::authorize`].
    Paused,
    /// Of a create: the key is in use until it is forgotten, so two generations never overlap.
    Taken,
}

/// One piece of the timer's work.
#[derive(Debug, PartialEq, Eq)]
pub enum Due<K> {
    /// The lease is ending now. Store that.
    Expired(K),
    /// It had been renewed.
    Refiled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Creating,
    Live,
    Ending,
    Ended,
}

#[derive(Debug)]
pub struct Lease<K, V> {
    pub key: K,
    pub value: V,
    ttl_millis: u64,
    deadline: Tick,
    /// It cannot expire while anyone holds it.
    holds: u32,
    stage: Stage,
}

impl<K, V> Lease<K, V> {
    pub fn ttl(&self) -> Duration {
        Duration::from_millis(self.ttl_millis)
    }

    pub fn is_held(&self) -> bool {
        self.holds > 0
    }
}

#[derive(Debug)]
pub struct Shard<K, V> {
    // Apart from the leases, so that the table's spare room and its rehashing stay small.
    places: HashMap<K, u32>,
    leases: Slab<Lease<K, V>>,
    wheel: Wheel,
    authorized_until: Tick,
    /// Every lease has a full TTL from this moment.
    reprieved_at: Option<Tick>,
}

impl<K, V> Default for Shard<K, V> {
    fn default() -> Self {
        Self {
            places: HashMap::default(),
            leases: Slab::new(),
            wheel: Wheel::default(),
            authorized_until: Tick::NEVER,
            reprieved_at: None,
        }
    }
}

impl<K: Clone + Eq + Hash, V> Shard<K, V> {
    pub fn reserve(&mut self, more: usize) {
        self.places.reserve(more);
        self.leases.reserve(more);
    }

    /// The lease at any stage, until it is forgotten.
    #[inline]
    pub fn get(&self, key: &K) -> Option<&Lease<K, V>> {
        Some(&self.leases[*self.places.get(key)? as usize])
    }

    #[inline]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut Lease<K, V>> {
        Some(&mut self.leases[*self.places.get(key)? as usize])
    }

    /// Of the leases at any stage.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.places.keys()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.leases.iter_mut().map(|(_, lease)| &mut lease.value)
    }

    /// The leases that are durable and not ending, each with its deadline.
    pub fn living(&self, now: Tick) -> impl Iterator<Item = (&Lease<K, V>, Tick)> {
        let leases = self.leases.iter().map(|(_, lease)| lease);
        let living = leases.filter(|lease| lease.stage == Stage::Live);
        living.map(move |lease| (lease, self.deadline(lease, now)))
    }

    /// Begins a lease. Store it, then call [`committed`](Self::committed), or
    /// [`forget`](Self::forget) if that failed.
    pub fn create(&mut self, key: K, ttl: Duration, value: V, now: Tick) -> Result<(), Refusal> {
        self.check_authority(now)?;
        self.insert(key, ttl, value).map(drop).ok_or(Refusal::Taken)
    }

    /// Takes in a living lease from a store. A lease that is here already stays as it is.
    pub fn restore(&mut self, key: K, ttl: Duration, value: V, deadline: Tick) {
        if let Some(place) = self.insert(key, ttl, value) {
            self.enliven(place, deadline);
        }
    }

    /// The lease's create or end is durable. After a create, returns its first deadline.
    pub fn committed(&mut self, key: &K, now: Tick) -> Option<Tick> {
        let place = *self.places.get(key)?;
        let lease = &mut self.leases[place as usize];
        match lease.stage {
            Stage::Creating => {
                let deadline = now + lease.ttl();
                self.enliven(place, deadline);
                return Some(deadline);
            }
            Stage::Ending => lease.stage = Stage::Ended,
            Stage::Live | Stage::Ended => {}
        }
        None
    }

    /// Frees the key. Where keys are reused, call it only once the lease has been cleaned up.
    pub fn forget(&mut self, key: &K) {
        if let Some(place) = self.places.remove(key)
            && self.leases.remove(place as usize).stage == Stage::Live
        {
            self.wheel.remove(place);
        }
    }

    /// Gives the lease a full TTL, and returns its deadline.
    #[inline]
    pub fn renew(&mut self, key: &K, now: Tick) -> Result<Tick, Refusal> {
        self.check_authority(now)?;
        let place = self.find_living(key, now)?;
        let lease = &mut self.leases[place as usize];
        lease.deadline = lease.deadline.max(now + lease.ttl());
        Ok(lease.deadline)
    }

    /// Moves a deadline that was decided elsewhere here. An earlier one changes nothing.
    pub fn extend(&mut self, key: &K, deadline: Tick) {
        if let Some(lease) = self.get_mut(key) {
            lease.deadline = lease.deadline.max(deadline);
        }
    }

    /// Until when the lease may be used without asking again. This works during a pause, when the
    /// answer may lie in the past.
    pub fn check(&self, key: &K, now: Tick) -> Result<Tick, Refusal> {
        let place = self.find_living(key, now)?;
        Ok(self.deadline(&self.leases[place as usize], now))
    }

    /// Keeps the lease from expiring until the matching [`release`](Self::release).
    pub fn hold(&mut self, key: &K, now: Tick) -> Result<(), Refusal> {
        let place = self.find_living(key, now)?;
        self.leases[place as usize].holds += 1;
        Ok(())
    }

    /// Ends a hold. The lease has a full TTL from its last use.
    pub fn release(&mut self, key: &K, last_used: Tick) {
        let Some(&place) = self.places.get(key) else {
            return;
        };
        let lease = &mut self.leases[place as usize];
        lease.holds = lease.holds.saturating_sub(1);
        lease.deadline = lease.deadline.max(last_used + lease.ttl());
        if lease.stage == Stage::Live {
            self.wheel.remove(place);
            self.wheel.file(place, lease.deadline);
        }
    }

    /// Begins the lease's end. Store that, then call [`committed`](Self::committed). There is no
    /// way back, because a write that seems to fail may still have reached the store.
    pub fn end(&mut self, key: &K, now: Tick) -> Result<(), Refusal> {
        self.check_authority(now)?;
        let place = self.find_living(key, now)?;
        self.leases[place as usize].stage = Stage::Ending;
        self.wheel.remove(place);
        Ok(())
    }

    /// When [`poll_due`](Self::poll_due) has work next, unless the shard is paused by then.
    pub fn next_due(&self) -> Option<Tick> {
        self.wheel.next_due().filter(|due| *due < self.authorized_until)
    }

    /// Looks at one lease per call, so the caller sets the batch size.
    pub fn poll_due(&mut self, now: Tick) -> Option<Due<K>> {
        if self.is_paused(now) {
            // What fell due before the pause is due no longer.
            self.authorized_until = Tick::ZERO;
            return None;
        }
        let place = self.wheel.pop_due(now)?;
        let deadline = self.deadline(&self.leases[place as usize], now);
        if now < deadline {
            self.wheel.file(place, deadline);
            return Some(Due::Refiled);
        }
        let lease = &mut self.leases[place as usize];
        lease.stage = Stage::Ending;
        Some(Due::Expired(lease.key.clone()))
    }

    /// Lets the shard create, renew and end leases until `until`; at first that is for ever. From
    /// then on it is paused and nothing expires. Coming out of a pause is a reprieve.
    pub fn authorize(&mut self, until: Tick, now: Tick) {
        if self.is_paused(now) && now < until {
            self.reprieve(now);
        }
        self.authorized_until = until;
    }

    /// Gives every living lease a full TTL, as after an outage.
    pub fn reprieve(&mut self, now: Tick) {
        self.reprieved_at = Some(now);
    }

    #[inline]
    pub fn is_paused(&self, now: Tick) -> bool {
        now >= self.authorized_until
    }

    #[inline]
    fn check_authority(&self, now: Tick) -> Result<(), Refusal> {
        if self.is_paused(now) {
            return Err(Refusal::Paused);
        }
        Ok(())
    }

    #[inline]
    fn find_living(&self, key: &K, now: Tick) -> Result<u32, Refusal> {
        let place = *self.places.get(key).ok_or(Refusal::Ended)?;
        let lease = &self.leases[place as usize];
        match lease.stage {
            Stage::Live if now < self.deadline(lease, now) || self.is_paused(now) => Ok(place),
            Stage::Ended => Err(Refusal::Ended),
            // One that is live and overdue is about to come up in the wheel.
            Stage::Creating | Stage::Live | Stage::Ending => Err(Refusal::Unsettled),
        }
    }

    #[inline]
    fn deadline(&self, lease: &Lease<K, V>, now: Tick) -> Tick {
        let renewed_at = lease.is_held().then_some(now).or(self.reprieved_at);
        renewed_at.map_or(lease.deadline, |at| lease.deadline.max(at + lease.ttl()))
    }

    fn insert(&mut self, key: K, ttl: Duration, value: V) -> Option<u32> {
        let std::collections::hash_map::Entry::Vacant(vacancy) = self.places.entry(key) else {
            return None;
        };
        let place = self.leases.insert(Lease {
            key: vacancy.key().clone(),
            value,
            ttl_millis: u64::try_from(ttl.as_millis()).unwrap_or(u64::MAX).max(1),
            deadline: Tick::ZERO,
            holds: 0,
            stage: Stage::Creating,
        });
        Some(*vacancy.insert(place as u32))
    }

    fn enliven(&mut self, place: u32, deadline: Tick) {
        let lease = &mut self.leases[place as usize];
        (lease.stage, lease.deadline) = (Stage::Live, deadline);
        self.wheel.file(place, deadline);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: Duration = Duration::from_secs(300);

    fn at(seconds: u64) -> Tick {
        Tick::from_micros(seconds * 1_000_000)
    }

    fn shard_with_a() -> Shard<&'static str, ()> {
        let mut shard = Shard::default();
        shard.create("a", TTL, (), at(0)).unwrap();
        assert_eq!(shard.committed(&"a", at(0)), Some(at(300)));
        shard
    }

    fn expired(shard: &mut Shard<&'static str, ()>, now: Tick) -> bool {
        std::iter::from_fn(|| shard.poll_due(now)).any(|due| due == Due::Expired("a"))
    }

    #[test]
    fn a_renewal_wins_before_the_deadline_and_loses_from_it() {
        let mut shard = shard_with_a();
        assert_eq!(shard.renew(&"a", at(299)), Ok(at(599)));
        assert!(!expired(&mut shard, at(598)));
        assert_eq!(shard.renew(&"a", at(599)), Err(Refusal::Unsettled));
        assert!(expired(&mut shard, at(599)));
        assert_eq!(shard.renew(&"a", at(599)), Err(Refusal::Unsettled));
        shard.committed(&"a", at(600));
        assert_eq!(shard.renew(&"a", at(600)), Err(Refusal::Ended));
    }

    #[test]
    fn a_key_is_free_only_once_it_is_forgotten() {
        let mut shard = shard_with_a();
        shard.end(&"a", at(1)).unwrap();
        shard.committed(&"a", at(1));
        assert_eq!(shard.create("a", TTL, (), at(2)), Err(Refusal::Taken));
        shard.forget(&"a");
        shard.create("a", TTL, (), at(200)).unwrap();
        shard.committed(&"a", at(200));
        assert!(!expired(&mut shard, at(499)), "the first generation's deadline");
    }

    #[test]
    fn a_held_lease_expires_one_ttl_after_its_last_use() {
        let mut shard = shard_with_a();
        shard.hold(&"a", at(1)).unwrap();
        assert!(!expired(&mut shard, at(1000)));
        shard.release(&"a", at(900));
        assert!(!expired(&mut shard, at(1199)));
        assert!(expired(&mut shard, at(1200)));
    }

    #[test]
    fn a_pause_stops_expiry_but_not_use_and_ends_with_a_full_ttl() {
        let mut shard = shard_with_a();
        shard.authorize(at(10), at(0));
        assert_eq!(shard.renew(&"a", at(10)), Err(Refusal::Paused));
        assert_eq!(shard.next_due(), None);
        assert!(!expired(&mut shard, at(1000)));
        assert!(shard.check(&"a", at(1000)).is_ok());
        shard.authorize(Tick::NEVER, at(1000));
        assert!(!expired(&mut shard, at(1299)));
        assert!(expired(&mut shard, at(1300)));
    }
}
