//! One function's pods: their counts of requests in flight, and which are in quarantine.
//!
//! A pod is known while a slice lists it or a loan names it. So its count survives slice updates,
//! and includes the grants made before any slice listed it.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::Endpoint;
use crate::admission::{Claimant, Slots};
use crate::model::{InstanceId, Tick};

/// How long a quarantine lasts, and how long connect timeouts add up towards one.
const QUARANTINE: Duration = Duration::from_secs(30);
const STRIKES_TO_QUARANTINE: u8 = 3;

#[derive(Debug)]
pub struct Pod {
    /// `None` until a slice has listed it.
    uid: Option<Box<str>>,
    pub address: SocketAddr,
    pub slots: Arc<Slots>,
    /// The loan that the workers admit requests with.
    pub lent: Option<InstanceId>,
    /// Loans that have not returned.
    pub loans: u32,
    is_listed: bool,
    is_ready: bool,
    quarantined_until: Tick,
    strikes: u8,
    strikes_lapse: Tick,
}

impl Pod {
    fn new(address: SocketAddr, limit: NonZeroU32) -> Self {
        Self {
            uid: None,
            address,
            slots: Arc::new(Slots::new(limit)),
            lent: None,
            loans: 0,
            is_listed: false,
            is_ready: false,
            quarantined_until: Tick::ZERO,
            strikes: 0,
            strikes_lapse: Tick::ZERO,
        }
    }

    pub fn is_quarantined(&self, now: Tick) -> bool {
        now < self.quarantined_until
    }

    pub fn is_admissible(&self, now: Tick) -> bool {
        self.is_ready && !self.is_quarantined(now)
    }

    /// Returns when the quarantine ends.
    pub fn quarantine(&mut self, now: Tick) -> Tick {
        self.strikes = 0;
        self.quarantined_until = now + QUARANTINE;
        self.quarantined_until
    }

    /// Counts a connect timeout. Returns whether the pod has had too many.
    pub fn strike(&mut self, now: Tick) -> bool {
        if self.strikes == 0 || now > self.strikes_lapse {
            (self.strikes, self.strikes_lapse) = (0, now + QUARANTINE);
        }
        self.strikes += 1;
        self.strikes >= STRIKES_TO_QUARANTINE
    }
}

#[derive(Debug, Default)]
pub struct Pods(Vec<Pod>);

impl Pods {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Pod> {
        self.0.iter_mut()
    }

    pub fn any_ready(&self) -> bool {
        self.0.iter().any(|pod| pod.is_ready)
    }

    pub fn any_admissible(&self, now: Tick) -> bool {
        self.0.iter().any(|pod| pod.is_admissible(now))
    }

    /// Takes over what the function's slices list now.
    pub fn relist<'a>(&mut self, endpoints: impl Iterator<Item = &'a Endpoint>, limit: NonZeroU32) {
        let (mut by_uid, mut unlisted) = (HashMap::default(), HashMap::default());
        for (place, pod) in self.0.iter_mut().enumerate() {
            (pod.is_listed, pod.is_ready) = (false, false);
            pod.slots.set_limit(limit);
            match &pod.uid {
                Some(uid) => by_uid.insert((uid.clone(), pod.address), place),
                None => unlisted.insert(pod.address, place),
            };
        }
        // A dual-stack pod is listed once for each family.
        let mut addresses = HashMap::default();
        for endpoint in endpoints {
            let Some((uid, address)) = &endpoint.pod else {
                continue;
            };
            let address = *addresses.entry(uid).or_insert(*address);
            let place = *by_uid.entry((uid.clone(), address)).or_insert_with(|| {
                unlisted.remove(&address).unwrap_or_else(|| {
                    self.0.push(Pod::new(address, limit));
                    self.0.len() - 1
                })
            });
            let pod = &mut self.0[place];
            pod.uid.get_or_insert_with(|| uid.clone());
            pod.is_listed = true;
            pod.is_ready |= endpoint.is_ready;
        }
        self.forget_unused();
        self.0.shrink_to_fit();
    }

    pub fn lift_quarantines(&mut self) {
        for pod in &mut self.0 {
            (pod.quarantined_until, pod.strikes) = (Tick::ZERO, 0);
        }
    }

    pub fn forget_unused(&mut self) {
        self.0.retain(|pod| pod.is_listed || pod.loans > 0);
    }

    pub fn with_slots(&mut self, slots: &Arc<Slots>) -> Option<&mut Pod> {
        self.0.iter_mut().find(|pod| Arc::ptr_eq(&pod.slots, slots))
    }

    /// The pod that the executor means by `address`, which becomes known if it was not.
    pub fn at(&mut self, address: SocketAddr, limit: NonZeroU32) -> &mut Pod {
        let known = self
            .0
            .iter()
            .enumerate()
            .filter(|(_, pod)| pod.address == address)
            .max_by_key(|(_, pod)| (pod.is_ready, pod.is_listed));
        let place = known.map_or(self.0.len(), |(place, _)| place);
        if place == self.0.len() {
            self.0.push(Pod::new(address, limit));
        }
        &mut self.0[place]
    }

    /// The admissible pod with the fewest requests in flight, with a slot claimed.
    pub fn claim(&mut self, now: Tick) -> Option<&mut Pod> {
        loop {
            let (_, place) = self
                .0
                .iter()
                .enumerate()
                .filter(|(_, pod)| pod.is_admissible(now))
                .filter_map(|(place, pod)| Some((pod.slots.load_if_open(Claimant::Waiter)?, place)))
                .min()?;
            // A worker may have taken the slot since we looked.
            if self.0[place].slots.claim(Claimant::Waiter) {
                return Some(&mut self.0[place]);
            }
        }
    }
}
