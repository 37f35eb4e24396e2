//! A lease's name and terms, and the settings that bound them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::FunctionName;

/// The unit in which leases are owned: by a replica, and within it by one worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u16")]
pub struct Partition(u16);

impl Partition {
    const BITS: u32 = 12;

    pub fn all() -> impl Iterator<Item = Self> {
        (0..1 << Self::BITS).map(Self)
    }

    pub fn number(self) -> u16 {
        self.0
    }

    /// The worker whose shard holds this partition's leases.
    #[inline]
    pub fn worker(self, workers: usize) -> usize {
        usize::from(self.0) % workers
    }
}

impl TryFrom<u16> for Partition {
    type Error = &'static str;

    fn try_from(number: u16) -> Result<Self, Self::Error> {
        let partition = (number < 1 << Self::BITS).then_some(Self(number));
        partition.ok_or("no partition has that number")
    }
}

/// As the last digits of its leases' ids.
impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:03x}", self.0)
    }
}

/// A lease's public name: a serial number, then its partition. Ids rise with time, so a store
/// appends new records to a few pages instead of rewriting one page for each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub u64);

impl LeaseId {
    pub const DIGITS: usize = 16;

    pub fn new(serial: u64, partition: Partition) -> Self {
        Self(serial << Partition::BITS | u64::from(partition.0))
    }

    pub fn serial(self) -> u64 {
        self.0 >> Partition::BITS
    }

    #[inline]
    pub fn partition(self) -> Partition {
        Partition(self.0 as u16 & ((1 << Partition::BITS) - 1))
    }

    /// Takes only what `Display` writes.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        if text.len() != Self::DIGITS || !is_lower_hex(text) {
            return None;
        }
        let digit = |byte: &u8| u64::from((byte & 15) + 9 * (byte >> 6));
        Some(Self(text.iter().fold(0, |id, byte| id << 4 | digit(byte))))
    }
}

/// Free of branches, which random digits would mispredict.
#[inline]
pub fn is_lower_hex(text: &[u8]) -> bool {
    let is_digit = |byte: &u8| (byte.wrapping_sub(b'0') < 10) | (byte.wrapping_sub(b'a') < 6);
    text.iter().fold(true, |all, byte| all & is_digit(byte))
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The hash of a secret, which is all that is kept of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub [u8; 16]);

/// What keeps a lease alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Renewal {
    /// Only `PUT`.
    #[default]
    Explicit,
    /// Each request and each open stream too.
    Use,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EndReason {
    Expired,
    Deleted,
}

/// What a client asked its instances to be told.
pub type Params = BTreeMap<String, String>;

/// The variable in which a leased instance finds a param.
pub fn param_variable(name: &str) -> String {
    let name = name.to_ascii_uppercase().replace('-', "_");
    format!("FNGATE_PARAM_{name}")
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeaseSettings {
    pub ttl: Duration,
    pub max_ttl: Duration,
    /// How many leases may live at once.
    pub max: usize,
    pub renew: Renewal,
    /// Whether a token may stand in the path.
    pub in_url: bool,
    /// The names that a client may set.
    pub params: Vec<String>,
    /// If there are any, a create must show one.
    pub keys: super::Keys,
    /// Anyone who can reach the listener may create leases.
    pub open: bool,
    pub origins: Vec<String>,
    pub on_end: Option<http::Uri>,
}

impl LeaseSettings {
    pub const MIN_TTL: Duration = Duration::from_millis(100);
    pub const HOW_TO_EXPOSE: &str = "set `leases.keys`, or `leases.open: true` to allow that";

    /// A lease can run code, so strangers may take one only if the config says so.
    pub fn is_only_for_loopback(&self) -> bool {
        self.keys.is_empty() && !self.open
    }
}

impl Default for LeaseSettings {
    fn default() -> Self {
        Self {
            ttl: Duration::from_secs(5 * 60),
            max_ttl: Duration::from_secs(24 * 3600),
            max: 1_000_000,
            renew: Renewal::Explicit,
            in_url: false,
            params: Vec::new(),
            keys: super::Keys::default(),
            open: false,
            origins: Vec::new(),
            on_end: None,
        }
    }
}

/// One lease's place at a `scope: lease` function.
///
/// A seat runs as a function of its own, with one instance at most, under the name that `Display`
/// writes. A lost instance takes its seat along, so no waiting request can reach its successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat<'a> {
    pub function: &'a str,
    pub lease: LeaseId,
    /// Tells it from the lease's earlier seats at this function.
    pub nonce: u32,
}

impl<'a> Seat<'a> {
    /// `None` for the name of an ordinary function.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (function, rest) = name.rsplit_once('@')?;
        let (lease, nonce) = rest.split_once('#')?;
        Some(Self {
            function,
            lease: LeaseId::parse(lease.as_bytes())?,
            nonce: u32::from_str_radix(nonce, 16).ok()?,
        })
    }

    /// The function as the config names it, whether or not `name` is a seat's.
    pub fn function_of(name: &'a str) -> &'a str {
        Self::parse(name).map_or(name, |seat| seat.function)
    }

    pub fn name(self) -> FunctionName {
        self.to_string().into()
    }
}

impl fmt::Display for Seat<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}#{:x}", self.function, self.lease, self.nonce)
    }
}

/// Whose requests an instance takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Shared,
    /// Those of one lease, and it runs until that ends.
    Lease,
}
