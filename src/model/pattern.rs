//! Which requests a route takes. Both dialects are lowered to this by `routing`'s parsers.

use std::fmt;
use std::ops::{BitOr, Deref};
use std::sync::Arc;

use regex::bytes::Regex;

/// A [`Shape`] that control and every worker's table share, so a clone is cheap.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern(Arc<Shape>);

#[derive(Debug, PartialEq)]
pub struct Shape {
    pub methods: Methods,
    /// In lower case, with no port and no final dot. Empty takes any host.
    pub host: Box<[u8]>,
    /// The path's literal text, with the holes left out.
    pub text: Box<[u8]>,
    /// In order. A segment has at most one, and at most one spans segments.
    pub holes: Box<[Hole]>,
    pub tail: Tail,
    /// Of the patterns that take a request, the lowest rank wins. One with a host is always lower
    /// than one without.
    pub rank: Box<[u8]>,
}

/// What may follow a pattern's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tail {
    Nothing,
    /// Nothing, or a slash and anything.
    Subtree,
    /// A slash and anything.
    Below,
}

/// A stretch of a path that varies.
#[derive(Debug, PartialEq)]
pub struct Hole {
    /// Its offset in [`Shape::text`].
    pub at: usize,
    pub reach: Reach,
    /// Without one, the hole takes any text that is not empty.
    pub test: Option<Arc<Expression>>,
    pub parameters: Box<[Parameter]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Within one segment.
    Segment,
    /// As many segments as the rest of the pattern leaves over.
    Span,
    /// All the rest of the path. The test then stands for the tail too.
    Rest,
}

/// A value that the function is told by name.
#[derive(Debug, PartialEq)]
pub struct Parameter {
    pub name: Box<str>,
    pub extent: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// The hole, and this many literal bytes on each side.
    Around { before: usize, after: usize },
    /// A group of the hole's test.
    Group(usize),
}

/// A compiled, anchored regular expression. Two are equal if their text is.
#[derive(Debug)]
pub struct Expression(pub Regex);

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Pattern {
    /// How many segments precede the final `/*`, if there is one.
    pub fn subtree_depth(&self) -> Option<usize> {
        (self.tail != Tail::Nothing).then(|| memchr::memchr_iter(b'/', &self.text).count())
    }

    pub fn has_parameters(&self) -> bool {
        self.holes.iter().any(|hole| !hole.parameters.is_empty())
    }
}

impl From<Shape> for Pattern {
    fn from(shape: Shape) -> Self {
        Self(Arc::new(shape))
    }
}

impl Deref for Pattern {
    type Target = Shape;

    fn deref(&self) -> &Shape {
        &self.0
    }
}

/// A set of request methods. It is displayed as an `Allow` header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Methods(u32);

impl Methods {
    /// The methods that a route can name, commonest first. A route that names none takes all.
    #[rustfmt::skip]
    pub const NAMES: [&str; 24] = [
        "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "CONNECT", "TRACE",
        "PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH",
        "MKCALENDAR", "ACL", "LINK", "UNLINK", "PURGE",
    ];
    pub const NONE: Self = Self(0);
    pub const ANY: Self = Self(u32::MAX);
    pub const GET: Self = Self(1);
    pub const HEAD: Self = Self(1 << 1);
    /// HEAD where only GET was written, which does not clash with a route that names HEAD.
    pub const IMPLIED_HEAD: Self = Self(1 << 30);
    const UNNAMED: Self = Self(1 << 31);

    /// Ignores case.
    pub fn named(name: &str) -> Option<Self> {
        let mut names = Self::NAMES.iter();
        let index = names.position(|known| known.eq_ignore_ascii_case(name))?;
        Some(Self(1 << index))
    }

    /// A route takes a request with this method if its own set overlaps the result.
    #[inline]
    pub fn requested(method: &str) -> Self {
        match Self::named(method) {
            Some(Self::HEAD) => Self::HEAD | Self::IMPLIED_HEAD,
            named => named.unwrap_or(Self::UNNAMED),
        }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Methods {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Methods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for name in Self::NAMES {
            if self.overlaps(Self::requested(name)) {
                write!(f, "{separator}{name}")?;
                separator = ", ";
            }
        }
        Ok(())
    }
}
