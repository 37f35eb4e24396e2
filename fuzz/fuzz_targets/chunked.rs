//! Chunked framing reads the same however it is split, and rewriting it keeps the content.

#![no_main]

use fngate::http1::{BadBody, Body, Framing};
use fngate_fuzz::feed;

/// The output, how much input it took, and whether the body has ended.
fn relay(input: &[u8], to: Framing, piece: usize) -> Result<(Vec<u8>, usize, bool), BadBody> {
    let (mut body, mut out) = (Body::new(Framing::Chunked, to), Vec::new());
    let taken = feed(input, piece, |input| body.relay(input, &mut out))?;
    Ok((out, taken, body.is_done()))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&piece, input)) = input.split_first() else {
        return;
    };
    let rewritten = relay(input, Framing::Chunked, usize::MAX);
    assert_eq!(relay(input, Framing::Chunked, usize::from(piece) + 1), rewritten);
    if let Ok((rewritten, _, is_done)) = rewritten {
        let (content, ..) = relay(input, Framing::UntilClose, usize::MAX).unwrap();
        assert_eq!(
            relay(&rewritten, Framing::UntilClose, usize::MAX),
            Ok((content, rewritten.len(), is_done))
        );
    }
});
