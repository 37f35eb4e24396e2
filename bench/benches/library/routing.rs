//! Route lookups and changes, whose cost must not follow the table's size.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use fngate::routing::{Lookup, RouteTable, parse_native};

const SIZES: [usize; 5] = [10, 100, 1_000, 10_000, 100_000];
const REQUESTS: usize = 4096;

/// Route `n` as `fngate.yaml` has it, and a host and path that only it takes.
pub fn sample(n: usize) -> (String, String, String) {
    let any = || "api.example.com".to_owned();
    match n % 5 {
        0 => (format!("GET /v1/service{n}/status"), any(), format!("/v1/service{n}/status")),
        1 => {
            (format!("GET /v1/service{n}/users/{{id}}"), any(), format!("/v1/service{n}/users/ada"))
        }
        2 => (format!("/v1/service{n}/{{id:[0-9]+}}"), any(), format!("/v1/service{n}/90210")),
        3 => (format!("/files{n}/*"), any(), format!("/files{n}/img/logo.png")),
        _ => (format!("shop{n}.example.com/*"), format!("shop{n}.example.com"), "/cart".to_owned()),
    }
}

fn table(size: usize) -> RouteTable<usize> {
    let mut table = RouteTable::default();
    for n in 0..size {
        let (route, ..) = sample(n);
        table.insert(route.as_str().into(), &parse_native(&route).unwrap(), n);
    }
    table
}

pub fn lookup(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("route lookup");
    for size in SIZES {
        let table = table(size);
        // Ten busy routes show the work of a lookup; traffic to all of them adds the cache misses.
        for (name, busy) in [("ten busy", 10), ("spread", size)] {
            let mut random = fastrand::Rng::with_seed(1);
            let mut requests = Vec::new();
            for _ in 0..REQUESTS {
                let n = random.usize(..busy);
                let (_, host, path) = sample(n);
                assert_eq!(table.lookup("GET", &host, path.as_bytes()), Lookup::Found(&n));
                requests.push((host, path));
            }
            let mut requests = requests.iter().cycle();
            group.bench_function(BenchmarkId::new(name, size), |bencher| {
                bencher.iter(|| {
                    let (host, path) = requests.next().unwrap();
                    table.lookup(black_box("GET"), host, path.as_bytes())
                });
            });
        }
        let miss =
            || table.lookup("GET", black_box("api.example.com"), black_box(b"/v1/service1/none"));
        assert_eq!(miss(), Lookup::NotFound);
        group.bench_function(BenchmarkId::new("miss", size), |bencher| bencher.iter(miss));
    }
}

pub fn change(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("route change");
    for size in SIZES {
        let mut table = table(size);
        let (route, ..) = sample(size + 1);
        let pattern = parse_native(&route).unwrap();
        group.bench_function(BenchmarkId::new("add and remove", size), |bencher| {
            bencher.iter(|| {
                table.insert(route.as_str().into(), &pattern, size);
                table.remove(&route).unwrap()
            });
        });
    }
}
