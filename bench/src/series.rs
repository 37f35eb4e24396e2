//! One contender's figures in one row, and how two are compared.

use crate::contender::Contender;

#[derive(Clone)]
pub struct Series {
    pub contender: Contender,
    /// The row's main figure in each round. Lower is better.
    pub costs: Vec<f64>,
    /// Further columns of the table: heading and value.
    pub details: Vec<(&'static str, f64)>,
}

impl Series {
    pub fn cost(&self) -> f64 {
        median(self.costs.iter().copied())
    }

    /// How many times cheaper than `other` it is: the median of the per-round ratios. The host's
    /// speed drifts, but hardly within one round.
    pub fn lead_over(&self, other: &Self) -> f64 {
        median(other.costs.iter().zip(&self.costs).map(|(theirs, ours)| theirs / ours))
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(&mut values.into_iter().collect::<Vec<_>>(), 0.5)
}

/// Interpolates between the two nearest values. NaN if there are none.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    if values.is_empty() {
        return f64::NAN;
    }
    values.sort_unstable_by(f64::total_cmp);
    let rank = share * (values.len() - 1) as f64;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}
