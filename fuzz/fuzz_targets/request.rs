//! What is forwarded is one request, which a second gateway would forward unchanged.

#![no_main]

use fngate_fuzz::forward;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(forwarded) = forward(input) {
        let followed = [&forwarded[..], b"GET /next HTTP/1.1\r\nHost: a\r\n\r\n"].concat();
        assert_eq!(forward(&followed), Some(forwarded));
    }
});
