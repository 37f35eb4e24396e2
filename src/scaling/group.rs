//! Groups, whose members run one at a time and take turns in the order in which they asked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::pool::Pool;
use crate::model::FunctionName;

/// What its group allows a function to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It may start instances. Always so outside a group.
    Open,
    /// It runs and another member waits: serve those who wait now, then stop.
    Ending,
    Closed,
}

#[derive(Debug, Default)]
struct Group {
    members: BTreeSet<FunctionName>,
    /// Those with processes. More than one only among what a crash left behind.
    running: BTreeSet<FunctionName>,
    /// Those of `running` that are on their way to serving.
    starting: BTreeSet<FunctionName>,
    line: Vec<FunctionName>,
}

#[derive(Debug, Default)]
pub struct Groups {
    groups: BTreeMap<Arc<str>, Group>,
    /// The groups that each function has a part in: two while it moves from one to another.
    parts: BTreeMap<FunctionName, BTreeSet<Arc<str>>>,
    affected: BTreeSet<FunctionName>,
}

impl Groups {
    pub fn turn(&self, function: &FunctionName, pool: &Pool) -> Turn {
        let Some(group) = pool.group().and_then(|name| self.groups.get(name)) else {
            return Turn::Open;
        };
        let other = |member| member != function;
        let shared = group.running.iter().any(other);
        if group.running.contains(function) {
            if shared || group.line.iter().any(other) {
                return Turn::Ending;
            }
        } else if shared || group.line.first().is_some_and(other) {
            return Turn::Closed;
        }
        Turn::Open
    }

    /// Whether another member of its group is starting.
    pub fn is_behind_a_start(&self, function: &FunctionName, pool: &Pool) -> bool {
        let group = pool.group().and_then(|name| self.groups.get(name));
        group.is_some_and(|group| group.starting.iter().any(|member| member != function))
    }

    /// Brings the groups in line with what `pool` runs and wants.
    pub fn seat(&mut self, function: &FunctionName, pool: &Pool) {
        let occupied = || pool.instances().filter_map(|it| it.group.as_ref());
        let parts: BTreeSet<_> = occupied().chain(pool.group()).cloned().collect();
        let former = self.parts.remove(function).unwrap_or_default();
        for name in parts.union(&former) {
            let group = self.groups.entry(name.clone()).or_default();
            set_membership(&mut group.members, function, parts.contains(name));
            let runs = occupied().any(|it| it == name);
            let waits = pool.group() == Some(name) && pool.wants_turn();
            if set_membership(&mut group.running, function, runs)
                | set_membership(&mut group.starting, function, runs && pool.is_waking())
                | group.queue(function, waits)
            {
                self.affected.extend(group.members.iter().cloned());
            }
            if group.members.is_empty() {
                self.groups.remove(name);
            }
        }
        if !parts.is_empty() {
            self.parts.insert(function.clone(), parts);
        }
    }

    /// The functions whose turn may have changed since the last call.
    pub fn take_affected(&mut self) -> BTreeSet<FunctionName> {
        std::mem::take(&mut self.affected)
    }
}

impl Group {
    /// Returns whether the line changed.
    fn queue(&mut self, function: &FunctionName, waits: bool) -> bool {
        match self.line.iter().position(|member| member == function) {
            None if waits => self.line.push(function.clone()),
            Some(place) if !waits => _ = self.line.remove(place),
            _ => return false,
        }
        true
    }
}

/// Returns whether the set changed.
fn set_membership(set: &mut BTreeSet<FunctionName>, function: &FunctionName, member: bool) -> bool {
    if member { set.insert(function.clone()) } else { set.remove(function) }
}
