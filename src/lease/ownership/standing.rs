//! One replica's part in the table.
//!
//! A replica claims one vacant partition for each worker, its home, and creates leases only there.
//! So nearly all partitions stay vacant for replicas yet to come. One that is adopted takes no new
//! leases, and is given up once its last has gone.
//!
//! For each table that is read: give up what is [`lost`](Standing::lost), then store what
//! [`propose`](Standing::propose) returns. If that is nothing, [`accept`](Standing::accept) it.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use super::{Partitions, ReplicaId, Share, Table};
use crate::model::{Partition, Place, Placement, Secret, Tick};

#[derive(Debug)]
pub struct Standing {
    pub id: ReplicaId,
    pub run: u32,
    peer: SocketAddr,
    /// The partitions whose leases are in memory.
    held: Partitions,
    homes: Vec<Option<Partition>>,
    /// The last table that was accepted.
    known: Table,
    /// What was known before the store lost writes, and until when the others may need to say so.
    remembered: Option<(Table, Tick)>,
}

#[derive(Debug)]
pub struct Proposal {
    pub table: Table,
    /// The table may be stored only while all of these are absent.
    pub adopted: Vec<ReplicaId>,
}

impl Standing {
    pub fn new(id: ReplicaId, run: u32, peer: SocketAddr, workers: usize) -> Self {
        Self {
            id,
            run,
            peer,
            held: Partitions::new(),
            homes: vec![None; workers],
            known: Table::default(),
            remembered: None,
        }
    }

    pub fn held(&self) -> &Partitions {
        &self.held
    }

    /// Those that are held, and take no new leases.
    pub fn adopted(&self) -> impl Iterator<Item = Partition> {
        let is_home = |it: &Partition| self.homes[it.worker(self.homes.len())] == Some(*it);
        self.held.iter().copied().filter(move |it| !is_home(it))
    }

    /// Those that are ours and not in memory yet.
    pub fn due(&self) -> Partitions {
        let share = self.known.replicas.get(&self.id);
        share.map_or_else(Partitions::new, |it| &it.partitions - &self.held)
    }

    pub fn hold(&mut self, partitions: Partitions) {
        for partition in &partitions {
            let worker = partition.worker(self.homes.len());
            self.homes[worker].get_or_insert(*partition);
        }
        self.held.extend(partitions);
    }

    pub fn give_up(&mut self, partitions: &Partitions) {
        self.held.retain(|it| !partitions.contains(it));
        for home in &mut self.homes {
            home.take_if(|it| partitions.contains(it));
        }
    }

    /// Whether the store has been emptied, or restored from a backup, since the last table.
    pub fn is_forgetful(&self, table: &Table) -> bool {
        self.known.generation > 0
            && (table.epoch != self.known.epoch || table.generation < self.known.generation)
    }

    /// The held partitions that `table` takes from us. Its mere silence takes none if the store has
    /// lost writes: then only another's word since does.
    pub fn lost(&self, table: &Table) -> Partitions {
        if !self.is_forgetful(table) {
            let share = table.replicas.get(&self.id).filter(|it| it.run == self.run);
            return share.map_or_else(|| self.held.clone(), |it| &self.held - &it.partitions);
        }
        let is_news = |share: &&Share| {
            share.run != self.run && share.epoch == table.epoch && share.epoch != self.known.epoch
        };
        let others = table.replicas.values().filter(is_news);
        others.flat_map(|it| &it.partitions & &self.held).collect()
    }

    /// What `table` should become, if anything else. `emptied` are to become vacant. With `present`,
    /// the partitions of all other replicas are dealt out among those.
    pub fn propose(
        &self,
        table: &Table,
        emptied: &Partitions,
        present: Option<&BTreeSet<ReplicaId>>,
        random: &mut fastrand::Rng,
    ) -> Option<Proposal> {
        let mut next = table.clone();
        let is_forgetful = self.is_forgetful(table);
        if table.generation == 0 || (is_forgetful && table.epoch == self.known.epoch) {
            next.epoch = random.u32(1..);
        }
        let stored = next.replicas.remove(&self.id);
        let is_backup = is_forgetful && stored.as_ref().is_some_and(|it| it.epoch != next.epoch);
        let mut partitions = &stored.map(|it| it.partitions).unwrap_or_default() - emptied;
        if is_backup {
            // The rest has gone to others since.
            let ours = self.known.replicas.get(&self.id);
            partitions.retain(|it| ours.is_some_and(|share| share.partitions.contains(it)));
        }
        if is_forgetful {
            partitions.extend(&self.held);
            for other in next.replicas.values_mut() {
                other.partitions.retain(|it| !self.held.contains(it));
            }
        }
        self.claim_homes(&mut partitions, &next, random);
        let share = Share { run: self.run, epoch: next.epoch, peer: self.peer, partitions };
        next.replicas.insert(self.id.clone(), share);
        let present = present.filter(|it| !is_forgetful && it.contains(&self.id));
        let adopted = present.map_or_else(Vec::new, |present| adopt(&mut next, present));
        (next != *table).then(|| {
            next.generation += 1;
            Proposal { table: next, adopted }
        })
    }

    /// If the store has lost writes, the others get `grace` to enter their shares again.
    pub fn accept(&mut self, table: Table, now: Tick, grace: Duration) {
        self.remembered.take_if(|(_, until)| now >= *until);
        let is_forgetful = self.is_forgetful(&table);
        let previous = std::mem::replace(&mut self.known, table);
        if is_forgetful {
            self.remembered = Some((previous, now + grace));
        }
    }

    pub fn placement(&self, present: &BTreeSet<ReplicaId>, secret: Secret) -> Placement {
        let remembered = self.remembered.as_ref().map(|(table, _)| table);
        let unlisted = remembered.map_or(Place::Vacant, |_| Place::Moving);
        let mut placement = Placement {
            places: Partition::all().map(|_| unlisted).collect(),
            peers: Vec::new(),
            homes: self.homes.clone(),
            overflow: Place::Moving,
            secret,
        };
        let tables = remembered.into_iter().chain([&self.known]);
        let mut most_partitions = 0;
        for (id, share) in tables.flat_map(|table| &table.replicas) {
            let mut place = Place::Moving;
            if *id != self.id && !share.partitions.is_empty() {
                place = Place::Peer(placement.peers.len() as u16);
                placement.peers.push(share.peer);
            }
            if *id != self.id && present.contains(id) && share.partitions.len() > most_partitions {
                (most_partitions, placement.overflow) = (share.partitions.len(), place);
            }
            for partition in &share.partitions {
                placement.places[usize::from(partition.number())] = place;
            }
        }
        for partition in &self.held {
            placement.places[usize::from(partition.number())] = Place::Here;
        }
        placement
    }

    /// At random, so that a newcomer to a store that has lost its table hardly takes one in use.
    fn claim_homes(&self, ours: &mut Partitions, others: &Table, random: &mut fastrand::Rng) {
        let workers = self.homes.len();
        let mut homeless: BTreeSet<_> = (0..workers).collect();
        for partition in ours.iter() {
            homeless.remove(&partition.worker(workers));
        }
        if homeless.is_empty() {
            return;
        }
        let taken: Partitions = others.taken().collect();
        let mut vacant: Vec<_> = Partition::all().filter(|it| !taken.contains(it)).collect();
        random.shuffle(&mut vacant);
        vacant.retain(|it| homeless.remove(&it.worker(workers)));
        ours.extend(vacant);
    }
}

/// Gives each partition of an absent replica to whoever has the fewest. Returns those replicas.
fn adopt(table: &mut Table, present: &BTreeSet<ReplicaId>) -> Vec<ReplicaId> {
    let absent = table.replicas.extract_if(.., |id, _| !present.contains(id));
    let (ids, shares): (Vec<_>, Vec<_>) = absent.unzip();
    for partition in shares.into_iter().flat_map(|share| share.partitions) {
        let heirs = table.replicas.values_mut();
        if let Some(heir) = heirs.min_by_key(|it| it.partitions.len()) {
            heir.partitions.insert(partition);
        }
    }
    ids
}
