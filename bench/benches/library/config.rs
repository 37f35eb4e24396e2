//! Loading `fngate.yaml`, whose cost must grow no faster than the file.

use std::fs;

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use fngate::config;

use crate::routing::sample;

const ROUTES_PER_FUNCTION: usize = 10;

fn text(routes: usize) -> String {
    let mut text = "functions:\n".to_owned();
    for n in 0..routes / ROUTES_PER_FUNCTION {
        text += &format!("  f{n}:\n    run: python3 f{n}.py\n    idle: 30s\n");
    }
    text += "routes:\n";
    for n in 0..routes {
        text += &format!("  \"{}\": f{}\n", sample(n).0, n / ROUTES_PER_FUNCTION);
    }
    text
}

pub fn load(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("config load");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    let folder = tempfile::tempdir().unwrap();
    for routes in [10, 1_000, 100_000] {
        fs::write(folder.path().join(config::FILE_NAME), text(routes)).unwrap();
        group.throughput(Throughput::Elements(routes as u64));
        group.bench_function(BenchmarkId::new("routes", routes), |bencher| {
            bencher.iter(|| assert_eq!(config::load(folder.path()).unwrap().routes.len(), routes));
        });
    }
}
