//! The routes of one dialect on one worker.

use foldhash::HashMap;
use slab::Slab;

use super::host::{self, MAX_HOST_BYTES};
use super::index::{Index, Slot};
use super::matcher::{Matcher, Tests};
use crate::model::{Methods, Pattern, RouteKey};

/// Maps requests to a `T` for each route.
///
/// A lookup's cost depends on the routes whose literal text fits the path, not on the table's
/// size. It takes no lock, and allocates only while an expression's cache is still warming.
pub struct RouteTable<T> {
    entries: Slab<Entry<T>>,
    slots: HashMap<RouteKey, Slot>,
    index: Index,
    tests: Tests,
    /// How many routes name a host. While none does, a lookup ignores the host.
    with_host: usize,
}

struct Entry<T> {
    key: RouteKey,
    matcher: Matcher,
    value: T,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Lookup<'a, T> {
    Found(&'a T),
    /// Some route takes the host and path, but none the method.
    WrongMethod,
    NotFound,
}

/// A route that takes a request's host and path.
#[derive(Debug, PartialEq, Eq)]
pub struct Candidate<'a, T> {
    pub key: &'a RouteKey,
    pub value: &'a T,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Wins,
    WrongMethod,
    /// It would take the request, but an earlier candidate does.
    Outranked,
}

impl<T> Entry<T> {
    /// The key settles ties, so that the order of insertion never matters.
    fn precedence(&self) -> (&[u8], &str) {
        (&self.matcher.pattern.rank, &self.key)
    }

    fn methods(&self) -> Methods {
        self.matcher.pattern.methods
    }
}

impl<T> Default for RouteTable<T> {
    fn default() -> Self {
        Self {
            entries: Slab::new(),
            slots: HashMap::default(),
            index: Index::default(),
            tests: Tests::default(),
            with_host: 0,
        }
    }
}

impl<T> RouteTable<T> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&T> {
        self.entry(key).map(|entry| &entry.value)
    }

    /// In no particular order.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, entry)| &entry.value)
    }

    /// Returns the value that `key` had before.
    pub fn insert(&mut self, key: RouteKey, pattern: &Pattern, value: T) -> Option<T> {
        // First, so that a replacement keeps the warm caches of its expressions.
        let matcher = self.tests.acquire(pattern);
        let replaced = self.remove(&key);
        let slot = Slot::try_from(self.entries.vacant_key()).expect("memory runs out first");
        self.slots.insert(key.clone(), slot);
        self.entries.insert(Entry { key, matcher, value });
        self.index.insert(pattern, slot);
        self.with_host += usize::from(!pattern.host.is_empty());
        replaced
    }

    pub fn remove(&mut self, key: &str) -> Option<T> {
        let slot = self.slots.remove(key)?;
        let Entry { matcher, value, .. } = self.entries.remove(slot as usize);
        self.index.remove(&matcher.pattern, slot);
        self.with_host -= usize::from(!matcher.pattern.host.is_empty());
        self.tests.release(matcher);
        Some(value)
    }

    /// `host` is the `Host` value as sent. `path` has no query, and is in its dialect's form.
    pub fn lookup(&self, method: &str, host: &str, path: &[u8]) -> Lookup<'_, T> {
        let method = Methods::requested(method);
        let mut best: Option<&Entry<T>> = None;
        let mut miss = Lookup::NotFound;
        self.for_each_host(host, |host| {
            if best.is_some() {
                return;
            }
            self.index.search(host, path, &mut |slot| {
                let entry = &self.entries[slot as usize];
                if entry.methods().overlaps(method) {
                    let outranks = best.is_none_or(|best| entry.precedence() < best.precedence());
                    if outranks && self.takes(entry, host, path) {
                        best = Some(entry);
                    }
                } else if best.is_none()
                    && matches!(miss, Lookup::NotFound)
                    && self.takes(entry, host, path)
                {
                    miss = Lookup::WrongMethod;
                }
            });
        });
        best.map_or(miss, |entry| Lookup::Found(&entry.value))
    }

    /// Calls `found` with the name and value of each parameter of the route `key`, which a lookup
    /// found for `path`. A named group that took no part in the match has an empty value.
    pub fn parameters<'t, 'p>(
        &'t self,
        key: &str,
        path: &'p [u8],
        found: impl FnMut(&'t str, &'p [u8]),
    ) {
        if let Some(entry) = self.entry(key) {
            self.tests.parameters(&entry.matcher, path, found);
        }
    }

    /// The `Allow` header for a [`Lookup::WrongMethod`].
    pub fn allowed_methods(&self, host: &str, path: &[u8]) -> String {
        let methods = self.matching(host, path).into_iter().map(Entry::methods);
        methods.fold(Methods::NONE, |a, b| a | b).to_string()
    }

    /// Every route that takes the host and path, in order of precedence.
    pub fn candidates(&self, method: &str, host: &str, path: &[u8]) -> Vec<Candidate<'_, T>> {
        let method = Methods::requested(method);
        let mut next_taker = Outcome::Wins;
        let entries = self.matching(host, path).into_iter();
        let candidates = entries.map(|entry| Candidate {
            key: &entry.key,
            value: &entry.value,
            outcome: if entry.methods().overlaps(method) {
                std::mem::replace(&mut next_taker, Outcome::Outranked)
            } else {
                Outcome::WrongMethod
            },
        });
        candidates.collect()
    }

    fn entry(&self, key: &str) -> Option<&Entry<T>> {
        self.entries.get(*self.slots.get(key)? as usize)
    }

    fn matching(&self, host: &str, path: &[u8]) -> Vec<&Entry<T>> {
        let mut matching = Vec::new();
        self.for_each_host(host, |host| {
            self.index.search(host, path, &mut |slot| {
                let entry = &self.entries[slot as usize];
                matching.extend(self.takes(entry, host, path).then_some(entry));
            });
        });
        matching.sort_by_key(|entry| entry.precedence());
        matching
    }

    /// Calls `search` with each host that a route could name to take `host`, the stronger first.
    #[inline]
    fn for_each_host(&self, host: &str, mut search: impl FnMut(&[u8])) {
        if self.with_host > 0
            && let Some(name @ [_, ..]) = host::canonical(host, &mut [0; MAX_HOST_BYTES])
        {
            search(name);
        }
        search(&[]);
    }

    #[inline]
    fn takes(&self, entry: &Entry<T>, host: &[u8], path: &[u8]) -> bool {
        let named = &*entry.matcher.pattern.host;
        (named.is_empty() || named == host) && self.tests.matches(&entry.matcher, path)
    }
}
