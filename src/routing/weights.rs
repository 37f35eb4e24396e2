//! Weighted splits.

/// The position of the weight that `draw`, uniform over all of `u64`, falls on.
///
/// A weight of zero is never picked, unless all are: that gives 0.
pub fn pick_weighted<W>(weights: W, draw: u64) -> usize
where
    W: IntoIterator<Item = u32, IntoIter: Clone>,
{
    let mut weights = weights.into_iter().map(u128::from);
    let total: u128 = weights.clone().sum();
    let point = (u128::from(draw) * total) >> u64::BITS;
    let mut reached = 0;
    let picked = weights.position(|weight| {
        reached += weight;
        point < reached
    });
    picked.unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_draws_are_shared_out_by_weight() {
        let mut picks = [0; 5];
        for step in 0..1024 {
            picks[pick_weighted([0, 6, 0, 2, 0], step << 54)] += 1;
        }
        assert_eq!(picks, [0, 768, 0, 256, 0]);
    }

    #[test]
    fn the_largest_weights_and_draw_do_not_overflow() {
        assert_eq!(pick_weighted([u32::MAX, u32::MAX, 0], u64::MAX), 1);
    }
}
