//! Times the gateway's pure parts through the library's own interface.

mod config;
mod http1;
mod routing;

use criterion::{criterion_group, criterion_main};

/// The gateway's allocator, so that changes and loads cost what they do there.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion_group!(
    benches,
    routing::lookup,
    routing::change,
    config::load,
    http1::heads,
    http1::chunked
);
criterion_main!(benches);
