//! A timer wheel that keeps only its occupied slots, so it has no horizon and costs nothing idle.
//!
//! Entries are small numbers. Those of one slot form a linked list, so any can leave at once.

use std::collections::BTreeMap;

use crate::model::Tick;

/// An entry comes up at most this long after its time, and never before.
const SLOT_MICROS: u64 = 4_000;
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Default)]
struct Link {
    slot: u64,
    previous: u32,
    next: u32,
}

#[derive(Debug, Default)]
pub struct Wheel {
    /// The first entry of each occupied slot.
    slots: BTreeMap<u64, u32>,
    links: Vec<Link>,
}

impl Wheel {
    /// `entry` must not be filed already.
    pub fn file(&mut self, entry: u32, due: Tick) {
        let slot = due.as_micros().div_ceil(SLOT_MICROS);
        let next = self.slots.insert(slot, entry).unwrap_or(NONE);
        if next != NONE {
            self.links[next as usize].previous = entry;
        }
        if self.links.len() <= entry as usize {
            self.links.resize(entry as usize + 1, Link::default());
        }
        self.links[entry as usize] = Link { slot, previous: NONE, next };
    }

    /// `entry` must be filed.
    pub fn remove(&mut self, entry: u32) {
        let Link { slot, previous, next } = self.links[entry as usize];
        match (previous, next) {
            (NONE, NONE) => _ = self.slots.remove(&slot),
            (NONE, _) => _ = self.slots.insert(slot, next),
            _ => self.links[previous as usize].next = next,
        }
        if next != NONE {
            self.links[next as usize].previous = previous;
        }
    }

    pub fn next_due(&self) -> Option<Tick> {
        let (slot, _) = self.slots.first_key_value()?;
        Some(Tick::from_micros(slot.saturating_mul(SLOT_MICROS)))
    }

    pub fn pop_due(&mut self, now: Tick) -> Option<u32> {
        self.next_due().filter(|due| *due <= now)?;
        let entry = *self.slots.first_key_value()?.1;
        self.remove(entry);
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_up_as_in_a_plain_list() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut wheel, mut filed, mut now) = (Wheel::default(), BTreeMap::new(), 0);
        for _ in 0..20_000 {
            let entry = random.u32(..200);
            if filed.remove(&entry).is_some() {
                wheel.remove(entry);
            } else {
                let due = now + random.u64(..10 * SLOT_MICROS);
                wheel.file(entry, Tick::from_micros(due));
                filed.insert(entry, due);
            }
            now += random.u64(..SLOT_MICROS / 10);
            while let Some(entry) = wheel.pop_due(Tick::from_micros(now)) {
                assert!(filed.remove(&entry).unwrap() <= now, "early");
            }
            assert!(filed.values().all(|due| due + SLOT_MICROS > now), "late");
        }
    }
}
