//! What the `fission_router_endpointcache_*` and tap metrics are made from.

/// Why a request was not served from the slice index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    Strict,
    NoEndpoints,
    CapacityUnsupported,
    AllBusy,
    AllQuarantined,
    NoCountedReady,
}

/// In the order of [`Fallback`].
const REASONS: [&str; 6] = [
    "strict",
    "no_endpoints",
    "capacity_unsupported",
    "all_busy",
    "all_quarantined",
    "no_counted_ready",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub is_indexing: bool,
    pub indexed_functions: usize,
    /// Beside those that the workers count.
    pub hits: u64,
    pub misses: u64,
    pub quarantines: u64,
    pub strikes: u64,
    pub tap_errors: u64,
    pub taps_not_found: u64,
    pub(super) fallbacks: [u64; REASONS.len()],
}

impl Counters {
    pub fn fallbacks(&self) -> impl Iterator<Item = (&'static str, u64)> {
        REASONS.into_iter().zip(self.fallbacks)
    }

    pub(super) fn fall_back(&mut self, reason: Fallback) {
        self.fallbacks[reason as usize] += 1;
    }
}
