//! What a worker counts. It counts in plain memory of its own, and control adds up copies.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{Failure, FunctionName, Tick};

/// How one worker has used one instance. Probes do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub in_flight: u32,
    /// When the last exchange ended, or [`Tick::ZERO`].
    pub last_used: Tick,
}

#[derive(Clone, Debug, Default)]
pub struct WorkerStats {
    pub connections: u64,
    pub connections_accepted: u64,
    /// Requests that failed before a function was chosen.
    pub refusals: Tally<Failure>,
    /// Only the functions that this worker has called or holds a queue for.
    pub functions: Vec<(FunctionName, FunctionStats)>,
    pub router: RouterStats,
    pub lease_renewals: u64,
    /// Requests passed to another replica.
    pub forwarded: u64,
}

/// What Fission's metrics need beyond [`FunctionStats`].
#[derive(Clone, Debug, Default)]
pub struct RouterStats {
    pub series: Vec<(SeriesKey, Series)>,
    /// Proxy errors by Fission's component and reason.
    pub failures: Tally<(&'static str, &'static str)>,
    /// Requests admitted to a pool's pod from the slice index.
    pub index_hits: u64,
    /// Requests sent to a Deployment's lent instance without asking control.
    pub deployment_picks: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SeriesKey {
    /// `fission_function_*`, timed to the reply's head.
    Calls { namespace: Arc<str>, name: Arc<str>, version: Box<str>, path: Arc<str> },
    /// `http_requests_*`, timed to the reply's end.
    Http { path: Arc<str> },
}

#[derive(Clone, Debug, Default)]
pub struct Series {
    /// By method and status. Unknown methods are folded into one.
    pub latency: Vec<((&'static str, u16), Histogram)>,
    /// By method. Only for [`SeriesKey::Http`].
    pub in_flight: Tally<&'static str>,
}

impl Series {
    #[inline]
    pub fn latency_of(&mut self, method: &'static str, status: u16) -> &mut Histogram {
        let known = self.latency.iter().position(|(key, _)| *key == (method, status));
        let row = known.unwrap_or_else(|| {
            self.latency.reserve_exact(1);
            self.latency.push(((method, status), Histogram::default()));
            self.latency.len() - 1
        });
        &mut self.latency[row].1
    }

    pub fn merge(&mut self, other: &Self) {
        for ((method, status), latency) in &other.latency {
            self.latency_of(method, *status).merge(latency);
        }
        self.in_flight.merge(&other.in_flight);
    }
}

#[derive(Clone, Debug, Default)]
pub struct FunctionStats {
    /// Ended requests by the status that the client got, or 499 if it left first.
    pub statuses: Tally<u16>,
    pub failures: Tally<Failure>,
    /// From the request's head to the reply's head.
    pub latency: Histogram,
    /// Requests begun and not ended, those that wait included.
    pub in_flight: u64,
    pub queued: u64,
}

/// Counts by key, for the few keys that one function sees.
#[derive(Clone, Debug)]
pub struct Tally<K>(Vec<(K, u64)>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Copy + PartialEq> Tally<K> {
    pub fn add(&mut self, key: K, amount: u64) {
        match self.0.iter_mut().find(|(known, _)| *known == key) {
            Some((_, count)) => *count += amount,
            None => self.0.push((key, amount)),
        }
    }

    pub fn subtract_one(&mut self, key: K) {
        self.0.iter_mut().filter(|(known, _)| *known == key).for_each(|(_, count)| *count -= 1);
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(key, count)| self.add(key, count));
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, u64)> {
        self.0.iter().copied()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// One count per bound, not cumulative, then one for all that took longer.
    pub counts: [u64; Self::BOUNDS_MICROS.len() + 1],
    pub sum_micros: u64,
}

impl Histogram {
    pub const BOUNDS_MICROS: [u64; 18] = [
        100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
    ];

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Estimated as Prometheus does: evenly spread within a bucket, and never past the last bound.
    pub fn quantile_micros(&self, share: f64) -> Option<u64> {
        let (mut rank, mut low) = (share * self.count() as f64, 0);
        for (bucket, count) in self.counts.into_iter().enumerate() {
            let high = Self::BOUNDS_MICROS.get(bucket).copied().unwrap_or(low);
            if count > 0 && rank <= count as f64 {
                return Some(low + ((high - low) as f64 * rank / count as f64) as u64);
            }
            (rank, low) = (rank - count as f64, high);
        }
        None
    }

    pub fn observe(&mut self, span: Duration) {
        let micros = span.as_micros() as u64;
        let bucket = Self::BOUNDS_MICROS.iter().take_while(|&&bound| bound < micros).count();
        self.counts[bucket] += 1;
        self.sum_micros += micros;
    }

    pub fn merge(&mut self, other: &Self) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
        self.sum_micros += other.sum_micros;
    }
}

impl FunctionStats {
    pub fn merge(&mut self, other: &Self) {
        self.statuses.merge(&other.statuses);
        self.failures.merge(&other.failures);
        self.latency.merge(&other.latency);
        self.in_flight += other.in_flight;
        self.queued += other.queued;
    }
}
