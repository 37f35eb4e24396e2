//! Parsing and rewriting heads, and relaying chunked bodies.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use fngate::http1::{
    Body, Direction, Exchange, FieldSpace, Fields, Framing, MAX_HEAD_BYTES, RequestHead, put_field,
};
use fngate_bench::load::traffic::{PATH, Reply, request};

const CHUNKED_BYTES: usize = 64 << 10;

fn copy(fields: Fields, out: &mut Vec<u8>) {
    fields.iter().for_each(|field| put_field(out, field.name, field.value));
}

pub fn heads(criterion: &mut Criterion) {
    let cookie = format!("Cookie: {}", "session=0123456789abcdef0123456789abcdef; ".repeat(30));
    let browser = [
        &cookie,
        "Connection: keep-alive",
        "Referer: https://www.example.com/gallery/2026/summer?page=3",
        "Sec-Fetch-Dest: image",
        "Sec-Fetch-Mode: no-cors",
        "Sec-Fetch-Site: same-site",
        "If-None-Match: \"5d8c72a5edda8d6a\"",
        "Priority: u=5, i",
    ];
    let mut out = Vec::new();
    for (name, headers) in [("API client", &[][..]), ("browser", &browser)] {
        let input = request("GET", PATH, headers, &[]);
        criterion.bench_function(&format!("request head/{name}"), |bencher| {
            bencher.iter(|| {
                out.clear();
                let mut space = FieldSpace::default();
                let head = RequestHead::parse(black_box(&input), MAX_HEAD_BYTES, &mut space);
                let head = head.unwrap().unwrap();
                head.write(head.path.as_bytes(), black_box(&mut out), |out| copy(head.fields, out))
            });
        });
    }

    let input = request("GET", PATH, &[], &[]);
    let mut space = FieldSpace::default();
    let head = RequestHead::parse(&input, MAX_HEAD_BYTES, &mut space).unwrap().unwrap();
    let reply = Reply::sized(128).pieces.concat();
    criterion.bench_function("reply head/128-byte body", |bencher| {
        bencher.iter(|| {
            out.clear();
            let mut exchange = Exchange::new(&head);
            let relayed =
                exchange.relay_reply(black_box(&reply), black_box(&mut out), |head, out| {
                    copy(head.fields, out)
                });
            assert!(relayed.is_ok() && exchange.is_done(Direction::Reply));
        });
    });
}

pub fn chunked(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("chunked");
    group.throughput(Throughput::Bytes(CHUNKED_BYTES as u64));
    let mut out = Vec::new();
    for length in [16, 256, 16 << 10] {
        // The first piece is the head.
        let input = Reply::chunked(CHUNKED_BYTES / length, length).pieces[1..].concat();
        group.bench_function(BenchmarkId::new("bytes per chunk", length), |bencher| {
            bencher.iter(|| {
                out.clear();
                let mut body = Body::new(Framing::Chunked, Framing::Chunked);
                let relayed = body.relay(black_box(&input), black_box(&mut out));
                assert!(relayed.is_ok() && body.is_done());
            });
        });
    }
}
