//! hyper reads whatever request is forwarded as that one request, or refuses it and stops.

#![no_main]

use std::cell::RefCell;

use fngate::http1::{Body, FieldSpace, Framing, RequestHead};
use fngate_fuzz::forward;
use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

/// The method, the target and the content.
type Reading = (String, String, Vec<u8>);

const NEXT: &[u8] = b"GET /next HTTP/1.1\r\nHost: a\r\n\r\n";

fn our_reading(request: &[u8]) -> Reading {
    let (mut space, mut content) = (FieldSpace::default(), Vec::new());
    let head = RequestHead::parse(request, usize::MAX, &mut space).unwrap().unwrap();
    Body::new(head.framing, Framing::UntilClose).relay(&request[head.len..], &mut content).unwrap();
    (head.method.to_owned(), head.target.to_owned(), content)
}

fn hypers_readings(stream: &[u8]) -> Vec<Reading> {
    let readings = RefCell::new(Vec::new());
    let service = service_fn(async |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let content = body.collect().await?.to_bytes().to_vec();
        readings.borrow_mut().push((head.method.to_string(), head.uri.to_string(), content));
        Ok::<_, hyper::Error>(Response::new(Empty::<Bytes>::new()))
    });
    let socket = TokioIo::new(tokio::io::join(stream, tokio::io::sink()));
    let served = http1::Builder::new().half_close(true).serve_connection(socket, service);
    let _ = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(served);
    readings.into_inner()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(forwarded) = forward(input) {
        let readings = hypers_readings(&[&forwarded[..], NEXT].concat());
        // hyper is stricter about some bytes of a target, and about the number of fields.
        if !readings.is_empty() {
            assert_eq!(readings, [our_reading(&forwarded), our_reading(NEXT)]);
        }
    }
});
