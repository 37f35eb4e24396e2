//! Narrows a table down to the few patterns that may match a path.
//!
//! A trie over the host and then the segments, whose nodes store no text: a node is known by the
//! hash of the steps that lead to it. The index may offer a pattern that does not match, so a
//! collision costs only time, but it never misses one that does. A search enters each node at most
//! once, and never goes deeper than [`MAX_SEGMENTS`] allows.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;

use super::path::segment_len;
use crate::model::{Pattern, Reach, Tail};

/// Segments past this many, from either end, are not indexed.
const MAX_SEGMENTS: usize = 32;
/// Of the literal text on either side of a hole, this much is indexed.
const MAX_AFFIX_BYTES: usize = u32::BITS as usize - 1;

/// Where the table keeps a pattern.
pub(super) type Slot = u32;
const NO_SLOT: Slot = Slot::MAX;

type NodeId = u64;

#[derive(Clone, Copy)]
enum Step<'a> {
    Host(&'a [u8]),
    /// Passes a segment that is this text.
    Literal(&'a [u8]),
    /// Passes a segment that starts with this text.
    Prefix(&'a [u8]),
    /// Stays at a segment that ends with this text.
    Suffix(&'a [u8]),
    /// Goes on from the path's end, backward: how far a spanning hole reaches is not known.
    Turn,
}

/// When a node offers a pattern.
#[derive(Clone, Copy)]
enum List {
    AtPathEnd,
    Always,
}

/// The hints say which steps are worth a try. They are only ever set, which is harmless.
struct Node {
    /// Patterns filed here or below. At zero the node goes.
    patterns: u32,
    /// The first slot of each [`List`].
    first: [Slot; 2],
    /// Bit `n` hints at a step with `n` bytes of text.
    prefix_lens: u32,
    suffix_lens: u32,
    has_literals: bool,
    turns: bool,
}

#[derive(Clone, Copy)]
struct Link {
    previous: Slot,
    next: Slot,
}

#[derive(Default)]
pub(super) struct Index {
    nodes: HashMap<NodeId, Node, RandomState>,
    /// By slot: its neighbours in its node's list.
    links: Vec<Link>,
}

impl Index {
    pub fn insert(&mut self, pattern: &Pattern, slot: Slot) {
        let (steps, list) = plan(pattern);
        let mut id = 0;
        let mut next = NO_SLOT;
        for (depth, &step) in steps.iter().enumerate() {
            id = self.child(id, step);
            let node = self.nodes.entry(id).or_insert(Node::EMPTY);
            node.patterns += 1;
            match steps.get(depth + 1) {
                Some(&onward) => node.hint(onward),
                None => next = std::mem::replace(&mut node.first[list as usize], slot),
            }
        }
        let link = Link { previous: NO_SLOT, next };
        if self.links.len() <= slot as usize {
            self.links.resize(slot as usize + 1, link);
        }
        self.links[slot as usize] = link;
        if let Some(follower) = self.links.get_mut(next as usize) {
            follower.previous = slot;
        }
    }

    /// `pattern` must be the one that `slot` was inserted with.
    pub fn remove(&mut self, pattern: &Pattern, slot: Slot) {
        let Link { previous, next } = self.links[slot as usize];
        if let Some(leader) = self.links.get_mut(previous as usize) {
            leader.next = next;
        }
        if let Some(follower) = self.links.get_mut(next as usize) {
            follower.previous = previous;
        }
        let (steps, list) = plan(pattern);
        let mut id = 0;
        for step in steps {
            id = self.child(id, step);
            if let Entry::Occupied(mut entry) = self.nodes.entry(id) {
                let node = entry.get_mut();
                node.patterns -= 1;
                if node.patterns == 0 {
                    entry.remove();
                } else if node.first[list as usize] == slot {
                    node.first[list as usize] = next;
                }
            }
        }
    }

    /// Offers each pattern of exactly this host that may match `path`.
    #[inline]
    pub fn search(&self, host: &[u8], path: &[u8], offer: &mut impl FnMut(Slot)) {
        if let Some(segments) = path.strip_prefix(b"/") {
            let mut search = Search { index: self, segments, offer };
            search.enter(0, Step::Host(host), Cursor::Forward(segments));
        }
    }

    #[inline]
    fn child(&self, parent: NodeId, step: Step) -> NodeId {
        let (kind, text) = match step {
            Step::Host(text) => (0, text),
            Step::Literal(text) => (1, text),
            Step::Prefix(text) => (2, text),
            Step::Suffix(text) => (3, text),
            Step::Turn => (4, &[][..]),
        };
        let mut hasher = self.nodes.hasher().build_hasher();
        hasher.write(text);
        hasher.write_u64(parent);
        hasher.write_usize(text.len() << 3 | kind);
        hasher.finish()
    }
}

impl Node {
    const EMPTY: Self = Self {
        patterns: 0,
        first: [NO_SLOT; 2],
        prefix_lens: 0,
        suffix_lens: 0,
        has_literals: false,
        turns: false,
    };

    fn hint(&mut self, step: Step) {
        match step {
            Step::Host(_) => {}
            Step::Literal(_) => self.has_literals = true,
            Step::Prefix(text) => self.prefix_lens |= 1 << text.len(),
            Step::Suffix(text) => self.suffix_lens |= 1 << text.len(),
            Step::Turn => self.turns = true,
        }
    }
}

/// The steps to the node that holds `pattern`, and its list there.
fn plan(pattern: &Pattern) -> (Vec<Step<'_>>, List) {
    let mut holes = pattern.holes.iter().peekable();
    let mut end = 0;
    let mut steps = vec![Step::Host(&pattern.host)];
    // What follows a spanning hole, in the order of the path.
    let mut after_span: Option<Vec<[Option<Step>; 2]>> = None;
    let mut list = match pattern.tail {
        Tail::Nothing => List::AtPathEnd,
        Tail::Subtree | Tail::Below => List::Always,
    };
    for (depth, text) in pattern.text.split(|&b| b == b'/').skip(1).enumerate() {
        if depth == MAX_SEGMENTS && after_span.is_none() {
            return (steps, List::Always);
        }
        end += 1 + text.len();
        let segment = match holes.next_if(|hole| hole.at <= end) {
            None => [None, Some(Step::Literal(text))],
            Some(hole) => {
                let (before, after) = text.split_at(text.len() - (end - hole.at));
                let prefix = Step::Prefix(&before[..before.len().min(MAX_AFFIX_BYTES)]);
                let after = &after[after.len().saturating_sub(MAX_AFFIX_BYTES)..];
                let suffix = (!after.is_empty()).then_some(Step::Suffix(after));
                if hole.reach == Reach::Segment {
                    [suffix, Some(prefix)]
                } else {
                    steps.push(prefix);
                    after_span = Some(Vec::new());
                    [suffix, None]
                }
            }
        };
        match &mut after_span {
            Some(later) => later.push(segment),
            None => steps.extend(segment.into_iter().flatten()),
        }
    }
    if let Some(later) = after_span {
        let backward = later.into_iter().rev().take(MAX_SEGMENTS);
        steps.push(Step::Turn);
        steps.extend(backward.flatten().flatten());
        list = List::Always;
    }
    (steps, list)
}

/// The segments that a search has yet to pass, joined by slashes.
#[derive(Clone, Copy)]
enum Cursor<'p> {
    Forward(&'p [u8]),
    Backward(&'p [u8]),
    End,
}

impl<'p> Cursor<'p> {
    #[inline]
    fn advance(self) -> Option<(&'p [u8], Self)> {
        match self {
            Self::Forward(text) => {
                let (segment, rest) = text.split_at(segment_len(text));
                Some((segment, rest.get(1..).map_or(Self::End, Self::Forward)))
            }
            Self::Backward(text) => Some(match memchr::memrchr(b'/', text) {
                Some(slash) => (&text[slash + 1..], Self::Backward(&text[..slash])),
                None => (text, Self::End),
            }),
            Self::End => None,
        }
    }
}

struct Search<'a, F> {
    index: &'a Index,
    segments: &'a [u8],
    offer: &'a mut F,
}

impl<F: FnMut(Slot)> Search<'_, F> {
    #[inline(always)]
    fn enter(&mut self, parent: NodeId, step: Step, cursor: Cursor) {
        let id = self.index.child(parent, step);
        if let Some(node) = self.index.nodes.get(&id) {
            self.visit(id, node, cursor);
        }
    }

    fn visit(&mut self, id: NodeId, node: &Node, cursor: Cursor) {
        if matches!(cursor, Cursor::End) {
            self.offer_list(node, List::AtPathEnd);
        }
        let leads_on = node.has_literals || node.prefix_lens | node.suffix_lens != 0;
        if leads_on && let Some((segment, onward)) = cursor.advance() {
            if node.has_literals {
                self.enter(id, Step::Literal(segment), onward);
            }
            for len in lens_within(node.prefix_lens, segment) {
                self.enter(id, Step::Prefix(&segment[..len]), onward);
            }
            for len in lens_within(node.suffix_lens, segment) {
                self.enter(id, Step::Suffix(&segment[segment.len() - len..]), cursor);
            }
        }
        if node.turns {
            self.enter(id, Step::Turn, Cursor::Backward(self.segments));
        }
        // Last, because deeper patterns tend to win and so spare these their tests.
        self.offer_list(node, List::Always);
    }

    #[inline]
    fn offer_list(&mut self, node: &Node, list: List) {
        let mut slot = node.first[list as usize];
        while let Some(link) = self.index.links.get(slot as usize) {
            (self.offer)(slot);
            slot = link.next;
        }
    }
}

/// The positions of the set bits that `segment` is long enough for.
#[inline]
fn lens_within(mut bits: u32, segment: &[u8]) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let len = bits.trailing_zeros() as usize;
        bits &= bits.checked_sub(1)?;
        (len <= segment.len()).then_some(len)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routing::{Anchoring, Trigger, parse_fission};

    #[test]
    fn a_search_offers_one_of_many_routes_wherever_their_text_differs() {
        for (template, path) in [
            ("/#/x", "/#/x"),
            ("/{a:[0-9]+}/#", "/1/#"),
            ("/#-{a}", "/#-x"),
            ("/x{a}.#", "/xy.#"),
            ("/{a:#-[0-9]+}", "/#-1"),
            ("/x/{a:.*}/#/y", "/x/a/b/#/y"),
            ("/x/{a:.*}.#", "/x/a/b.#"),
        ] {
            let numbered = |text: &str, slot: Slot| text.replace('#', &format!("n{slot}"));
            let pattern = |slot| {
                let trigger = Trigger {
                    host: "",
                    methods: None,
                    template: &numbered(template, slot),
                    anchoring: Anchoring::Exact,
                    created: 0,
                    namespace: "",
                    name: "",
                };
                parse_fission(&trigger).unwrap()
            };
            let mut index = Index::default();
            (0..300).for_each(|slot| index.insert(&pattern(slot), slot));
            let mut offered = Vec::new();
            index.search(b"", numbered(path, 123).as_bytes(), &mut |slot| offered.push(slot));
            assert_eq!(offered, [123], "{template}");

            (0..300).for_each(|slot| index.remove(&pattern(slot), slot));
            assert!(index.nodes.is_empty(), "{template}");
        }
    }
}
