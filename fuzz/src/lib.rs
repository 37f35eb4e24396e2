//! What the fuzz targets share. Most of it drives `fngate::http1` as a worker does.

use fngate::http1::{
    Direction, Exchange, FieldSpace, Fields, MAX_HEAD_BYTES, RequestHead, put_field,
};

pub fn copy_fields(fields: Fields, out: &mut Vec<u8>) {
    fields.iter().for_each(|field| put_field(out, field.name, field.value));
}

/// Offers `input` in pieces, keeping what is not taken. Returns how much was taken in all.
pub fn feed<E>(
    input: &[u8],
    piece: usize,
    mut take: impl FnMut(&[u8]) -> Result<usize, E>,
) -> Result<usize, E> {
    let (mut taken, mut arrived) = (0, 0);
    for piece in input.chunks(piece) {
        arrived += piece.len();
        taken += take(&input[taken..arrived])?;
    }
    Ok(taken)
}

/// What a function would be sent, if `input` starts with a whole request that is accepted.
pub fn forward(input: &[u8]) -> Option<Vec<u8>> {
    let (mut space, mut out) = (FieldSpace::default(), Vec::new());
    let head = RequestHead::parse(input, MAX_HEAD_BYTES, &mut space).ok()??;
    head.write(head.path.as_bytes(), &mut out, |out| copy_fields(head.fields, out));
    let mut exchange = Exchange::new(&head);
    exchange.relay_request(&input[head.len..], &mut out).ok()?;
    exchange.is_done(Direction::Request).then_some(out)
}

pub fn contains(text: &[u8], part: &[u8]) -> bool {
    text.windows(part.len()).any(|window| window == part)
}
