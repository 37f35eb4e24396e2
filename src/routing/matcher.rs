//! Tests one pattern against one path, and reads its parameters.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use regex::bytes::{CaptureLocations, Regex};

use super::path::segment_len;
use crate::model::{Expression, Extent, Hole, Pattern, Reach, Tail};

/// A table's own copy of an expression. A `Regex` locks only when threads share it.
struct Test {
    regex: Regex,
    groups: RefCell<CaptureLocations>,
}

/// The tests of one table, each held once however many patterns use it.
#[derive(Default)]
pub(super) struct Tests {
    by_source: HashMap<Box<str>, Rc<Test>>,
    /// Holds text while its bytes that are not UTF-8 are replaced.
    scratch: RefCell<Vec<u8>>,
}

pub(super) struct Matcher {
    pub pattern: Pattern,
    /// One for each hole that has a test.
    tests: Box<[Rc<Test>]>,
}

impl Tests {
    pub fn acquire(&mut self, pattern: &Pattern) -> Matcher {
        let expressions = pattern.holes.iter().filter_map(|hole| hole.test.as_deref());
        Matcher {
            pattern: pattern.clone(),
            tests: expressions.map(|each| self.share(each)).collect(),
        }
    }

    pub fn release(&mut self, matcher: Matcher) {
        for test in matcher.tests {
            // This one and the map's.
            if Rc::strong_count(&test) == 2 {
                self.by_source.remove(test.regex.as_str());
            }
        }
    }

    fn share(&mut self, Expression(regex): &Expression) -> Rc<Test> {
        let entry = self.by_source.entry(regex.as_str().into());
        Rc::clone(entry.or_insert_with(|| {
            Rc::new(Test { regex: regex.clone(), groups: RefCell::new(regex.capture_locations()) })
        }))
    }

    pub fn matches(&self, matcher: &Matcher, path: &[u8]) -> bool {
        matcher.walk(path, |_, test, range| match test {
            Some(test) => self.as_utf8(&path[range], |text| test.regex.is_match(text)),
            None => !range.is_empty(),
        })
    }

    /// `path` must match.
    pub fn parameters<'m, 'p>(
        &self,
        matcher: &'m Matcher,
        path: &'p [u8],
        mut found: impl FnMut(&'m str, &'p [u8]),
    ) {
        matcher.walk(path, |hole, test, range| {
            let text = &path[range.clone()];
            let mut extents = hole.parameters.iter().map(|parameter| parameter.extent);
            let grouped = test.filter(|_| extents.any(|e| matches!(e, Extent::Group(_))));
            if let Some(Test { regex, groups }) = grouped {
                self.as_utf8(text, |text| {
                    regex.captures_read(&mut groups.borrow_mut(), text).is_some()
                });
            }
            for parameter in &hole.parameters {
                let value = match parameter.extent {
                    Extent::Around { before, after } => {
                        &path[range.start - before..range.end + after]
                    }
                    Extent::Group(group) => {
                        let bounds = grouped.and_then(|test| test.groups.borrow().get(group));
                        bounds.map_or(&[][..], |(start, end)| &text[start..end])
                    }
                };
                found(&parameter.name, value);
            }
            true
        });
    }

    /// RE2 reads each byte that is not UTF-8 as one character, which `.` takes; `regex` would
    /// match nothing there. A control character of the same width stands in for it.
    fn as_utf8(&self, text: &[u8], test: impl FnOnce(&[u8]) -> bool) -> bool {
        const SUBSTITUTE: u8 = 0x1A;
        if text.is_ascii() {
            return test(text);
        }
        let mut valid = self.scratch.borrow_mut();
        valid.clear();
        for chunk in text.utf8_chunks() {
            valid.extend(chunk.valid().bytes());
            valid.extend(chunk.invalid().iter().map(|_| SUBSTITUTE));
        }
        test(&valid)
    }
}

impl Matcher {
    /// Whether `path` has the pattern's literal text, and `accept` takes what fills each hole.
    #[inline]
    fn walk<'m>(
        &'m self,
        path: &[u8],
        mut accept: impl FnMut(&'m Hole, Option<&'m Test>, Range<usize>) -> bool,
    ) -> bool {
        let text = &self.pattern.text;
        let mut tests = self.tests.iter();
        let (mut in_text, mut in_path) = (0, 0);
        for hole in &self.pattern.holes {
            let Some(rest) = after(&text[in_text..hole.at], &path[in_path..]) else {
                return false;
            };
            let Some(len) = hole_len(hole.reach, rest, &text[hole.at..]) else {
                return false;
            };
            let start = path.len() - rest.len();
            let test = hole.test.as_ref().and_then(|_| tests.next());
            if !accept(hole, test.map(Rc::as_ref), start..start + len) {
                return false;
            }
            if hole.reach == Reach::Rest {
                return true;
            }
            (in_text, in_path) = (hole.at, start + len);
        }
        matches!(
            (after(&text[in_text..], &path[in_path..]), self.pattern.tail),
            (Some([]), Tail::Nothing | Tail::Subtree)
                | (Some([b'/', ..]), Tail::Subtree | Tail::Below)
        )
    }
}

/// What follows `text` in `path`. The text of `/*` is empty and points nowhere, which makes
/// `memcmp` slower than the whole lookup.
#[inline]
fn after<'p>(text: &[u8], path: &'p [u8]) -> Option<&'p [u8]> {
    if text.is_empty() { Some(path) } else { path.strip_prefix(text) }
}

/// How much of `path` a hole takes, so as to leave room for the `text` that follows it.
fn hole_len(reach: Reach, path: &[u8], text: &[u8]) -> Option<usize> {
    let segment_end = match reach {
        Reach::Segment => segment_len(path),
        Reach::Span => match memchr::memchr_iter(b'/', text).count().checked_sub(1) {
            Some(later_slashes) => memchr::memrchr_iter(b'/', path).nth(later_slashes)?,
            None => path.len(),
        },
        Reach::Rest => return Some(path.len()),
    };
    segment_end.checked_sub(segment_len(text))
}
