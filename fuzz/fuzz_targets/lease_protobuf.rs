//! An id that openYuanrong's lease routes accept is in the body, and a later field replaces it.

#![no_main]

use fngate::yuanrong::protobuf::read_request;
use fngate_fuzz::contains;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(id) = read_request(input) {
        assert!(contains(input, id.as_bytes()));
        let overridden = read_request(&[input, b"\x0a\x03job"].concat());
        assert_eq!(overridden.as_deref(), Some("job"));
    }
});
