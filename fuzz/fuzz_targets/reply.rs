//! A reply is judged the same however it is split, and what the client gets is a whole reply.

#![no_main]

use fngate::http1::{Direction, Exchange, FieldSpace, MAX_HEAD_BYTES, RequestHead};
use fngate_fuzz::{copy_fields, feed};

const REQUESTS: [&[u8]; 4] = [
    b"GET / HTTP/1.1\r\nHost: a\r\n\r\n",
    b"HEAD / HTTP/1.1\r\nHost: a\r\n\r\n",
    b"GET / HTTP/1.0\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
];

/// The status and the bytes that the client gets, if the function then closes and all is well.
fn relay(request: &[u8], reply: &[u8], piece: usize) -> Option<(Option<u16>, Vec<u8>)> {
    let (mut space, mut out) = (FieldSpace::default(), Vec::new());
    let mut exchange =
        Exchange::new(&RequestHead::parse(request, MAX_HEAD_BYTES, &mut space).unwrap().unwrap());
    feed(reply, piece, |input| {
        exchange.relay_reply(input, &mut out, |head, out| {
            assert!(head.opening().len() <= input.len());
            copy_fields(head.fields, out);
        })
    })
    .ok()?;
    exchange.close(Direction::Reply, &mut out).ok()?;
    Some((exchange.status(), out))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, reply)) = input.split_first() else {
        return;
    };
    let (request, piece) = (REQUESTS[usize::from(choice % 4)], usize::from(choice / 4) + 1);
    let whole = relay(request, reply, usize::MAX);
    assert_eq!(relay(request, reply, piece).map(|it| it.0), whole.as_ref().map(|it| it.0));
    if let Some((status, sent)) = whole {
        assert_eq!(relay(request, &sent, usize::MAX).map(|it| it.0), Some(status));
    }
});
