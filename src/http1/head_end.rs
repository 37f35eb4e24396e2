//! Keeps a head that arrives byte by byte from being parsed again after each byte.

/// Up to here an unfinished head is parsed whenever it grows, so that junk is refused at once.
const EAGER_BYTES: usize = 512;

/// How much of an unfinished head has been searched for its end.
#[derive(Debug, Default)]
pub struct HeadEnd {
    searched: usize,
}

impl HeadEnd {
    /// Whether `input`, which has only grown since the last call, is worth parsing now.
    #[inline]
    pub fn may_have_come(&mut self, input: &[u8]) -> bool {
        let searched = std::mem::replace(&mut self.searched, input.len());
        if searched < EAGER_BYTES {
            return input.len() > searched;
        }
        let fresh = &input[searched - 3..];
        memchr::memchr_iter(b'\n', fresh)
            .any(|at| matches!(fresh[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
    }
}
