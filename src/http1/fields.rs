//! Header fields: which ones belong to this hop, and what they say about it.

use std::mem::MaybeUninit;

pub use httparse::Header as Field;

/// Heads with more fields than this are parsed into the heap.
const INLINE_FIELDS: usize = 96;
/// Each name in `Connection` costs a pass over the fields, so their number is bounded.
const MAX_CONNECTION_OPTIONS: usize = 32;

type Slot<'a> = MaybeUninit<Field<'a>>;

/// Room for the fields of one head.
pub struct FieldSpace<'a> {
    inline: [Slot<'a>; INLINE_FIELDS],
    spill: Vec<Slot<'a>>,
}

impl Default for FieldSpace<'_> {
    #[inline]
    fn default() -> Self {
        Self { inline: [const { MaybeUninit::uninit() }; INLINE_FIELDS], spill: Vec::new() }
    }
}

impl<'a> FieldSpace<'a> {
    /// Runs `parse` with as much room as the head in `input` needs.
    #[inline]
    pub(super) fn parse<'s, T>(
        &'s mut self,
        input: &[u8],
        mut parse: impl FnMut(&'s mut [Slot<'a>]) -> httparse::Result<T>,
    ) -> httparse::Result<T> {
        match parse(&mut self.inline) {
            Err(httparse::Error::TooManyHeaders) => {
                let lines = memchr::memchr_iter(b'\n', input).count();
                self.spill.resize(lines, MaybeUninit::uninit());
                parse(&mut self.spill)
            }
            parsed => parsed,
        }
    }
}

/// The end-to-end fields of a head, in their order.
#[derive(Clone, Copy, Debug)]
pub struct Fields<'a>(pub(super) &'a [Field<'a>]);

impl<'a> Fields<'a> {
    pub fn iter(self) -> impl Iterator<Item = &'a Field<'a>> {
        self.0.iter()
    }

    pub fn all(self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.iter().filter(move |field| field.name.eq_ignore_ascii_case(name)).map(|f| f.value)
    }

    pub fn first(self, name: &str) -> Option<&'a [u8]> {
        self.all(name).next()
    }
}

#[inline]
pub fn put_field(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

/// The items of a comma-separated value.
pub fn list(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// The fields that the proxy reads and does not simply pass on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HopField {
    Host,
    ContentLength,
    TransferEncoding,
    Connection,
    Upgrade,
    Te,
    Expect,
    ProxyAuthorization,
    Ignored,
}

impl HopField {
    #[inline]
    pub(super) fn named(name: &str) -> Option<Self> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        Some(match name.len() {
            2 if is("te") => Self::Te,
            4 if is("host") => Self::Host,
            6 if is("expect") => Self::Expect,
            7 if is("upgrade") => Self::Upgrade,
            10 if is("connection") => Self::Connection,
            10 if is("keep-alive") => Self::Ignored,
            14 if is("content-length") => Self::ContentLength,
            16 if is("proxy-connection") => Self::Ignored,
            17 if is("transfer-encoding") => Self::TransferEncoding,
            18 if is("proxy-authenticate") => Self::Ignored,
            19 if is("proxy-authorization") => Self::ProxyAuthorization,
            _ => return None,
        })
    }
}

/// What the `Transfer-Encoding` fields add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Coding {
    #[default]
    Absent,
    Chunked,
    /// Codings that we do not know, so far without `chunked`.
    Other,
    OtherThenChunked,
    /// Empty, or something follows `chunked`.
    Invalid,
}

/// What a head says about this hop.
#[derive(Debug, Default)]
pub(super) struct Hop<'a> {
    pub host: Option<&'a [u8]>,
    pub several_hosts: bool,
    pub length: Option<u64>,
    /// A `Content-Length` is not a number, or two differ.
    pub bad_length: bool,
    pub coding: Coding,
    pub close: bool,
    pub keep_alive: bool,
    /// Set only if `Connection` names it.
    pub upgrade: Option<&'a [u8]>,
    pub accepts_trailers: bool,
    pub expect: Option<&'a [u8]>,
    pub proxy_authorization: Option<&'a [u8]>,
}

impl<'a> Hop<'a> {
    /// Takes this hop's fields out of `fields`. `None` if `Connection` names too many.
    #[inline]
    pub fn split<'s>(fields: &'s mut [Field<'a>]) -> Option<(Self, Fields<'s>)> {
        let mut hop = Self::default();
        let mut named: Vec<&[u8]> = Vec::new();
        let mut upgrading = false;
        let mut kept = retain(fields, |&Field { name, value }| {
            let Some(kind) = HopField::named(name) else {
                return true;
            };
            match kind {
                HopField::Host => hop.several_hosts |= hop.host.replace(value).is_some(),
                HopField::ContentLength => hop.add_length(value),
                HopField::TransferEncoding => hop.add_codings(value),
                HopField::Connection => {
                    for option in list(value) {
                        if option.eq_ignore_ascii_case(b"keep-alive") {
                            hop.keep_alive = true;
                        } else if option.eq_ignore_ascii_case(b"close") {
                            hop.close = true;
                        } else if option.eq_ignore_ascii_case(b"upgrade") {
                            upgrading = true;
                        } else {
                            named.push(option);
                        }
                    }
                }
                HopField::Upgrade => hop.upgrade = hop.upgrade.or(Some(value)),
                HopField::Te => {
                    hop.accepts_trailers |=
                        list(value).any(|t| t.eq_ignore_ascii_case(b"trailers"));
                }
                HopField::Expect => hop.expect = Some(value),
                HopField::ProxyAuthorization => hop.proxy_authorization = Some(value),
                HopField::Ignored => {}
            }
            false
        });
        if named.len() > MAX_CONNECTION_OPTIONS {
            return None;
        }
        for name in named {
            kept = retain(kept, |field| !field.name.as_bytes().eq_ignore_ascii_case(name));
        }
        hop.upgrade = hop.upgrade.filter(|protocols| upgrading && !protocols.is_empty());
        Some((hop, Fields(kept)))
    }

    pub fn persists(&self, is_http11: bool) -> bool {
        !self.close && (is_http11 || self.keep_alive)
    }

    fn add_length(&mut self, value: &[u8]) {
        // Eighteen digits cannot overflow.
        let is_number = (1..=18).contains(&value.len()) && value.iter().all(u8::is_ascii_digit);
        if !is_number {
            self.bad_length = true;
            return;
        }
        let length = value.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
        self.bad_length |= self.length.replace(length).is_some_and(|earlier| earlier != length);
    }

    fn add_codings(&mut self, value: &[u8]) {
        if list(value).next().is_none() {
            self.coding = Coding::Invalid;
        }
        for coding in list(value) {
            self.coding = match (self.coding, coding.eq_ignore_ascii_case(b"chunked")) {
                (Coding::Absent, true) => Coding::Chunked,
                (Coding::Other, true) => Coding::OtherThenChunked,
                (Coding::Absent | Coding::Other, false) => Coding::Other,
                (Coding::Chunked | Coding::OtherThenChunked | Coding::Invalid, _) => {
                    Coding::Invalid
                }
            };
        }
    }
}

#[inline]
fn retain<T: Copy>(items: &mut [T], mut keep: impl FnMut(&T) -> bool) -> &mut [T] {
    let mut kept = 0;
    for index in 0..items.len() {
        if keep(&items[index]) {
            items[kept] = items[index];
            kept += 1;
        }
    }
    &mut items[..kept]
}
