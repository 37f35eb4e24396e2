//! An endless stream of known bytes, in which a lost, repeated or moved byte shows.

use std::sync::LazyLock;

/// A prime, so that no buffer's size is a multiple of it.
const PERIOD: usize = 1_000_003;

static TWO_PERIODS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut period = vec![0; PERIOD];
    fastrand::Rng::with_seed(1).fill(&mut period);
    period.repeat(2)
});

/// A position in the stream. The sender has one and the receiver another.
#[derive(Default)]
pub struct Payload {
    pub position: usize,
}

impl Payload {
    /// The next bytes, a million at most.
    pub fn take(&mut self, length: usize) -> &'static [u8] {
        let start = self.position % PERIOD;
        self.position += length;
        &TWO_PERIODS[start..start + length]
    }

    #[track_caller]
    pub fn verify(&mut self, received: &[u8]) {
        for piece in received.chunks(PERIOD) {
            let position = self.position;
            assert!(piece == self.take(piece.len()), "wrong bytes after {position}");
        }
    }
}
