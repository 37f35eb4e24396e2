//! Starts either router with the same flags and variables.

use std::{
    io::Write,
    net::{SocketAddr, TcpListener},
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::cluster::{CROWD, CROWDED, Cluster};
use crate::{
    contender::{Contender, Running},
    load::traffic::PATH,
    net::{self, Address},
};

/// The name of the one function that has a pod, and of its trigger.
pub const WARM: &str = "thumbnail";
pub const INTERNAL_SECRET: &str = "benchmark";
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Upstream can report ready before all its routes are in, so this many are tried too.
const SAMPLED_ROUTES: usize = 20;

/// The chart's values, but for the first two: with 1024 connections on one CPU, the chart's would
/// make upstream reconnect all the time and give up on connections that are merely slow.
const VARIABLES: [(&str, &str); 11] = [
    ("ROUTER_ROUND_TRIP_MAX_IDLE_CONNS_PER_HOST", "2048"),
    ("ROUTER_ROUND_TRIP_TIMEOUT", "2s"),
    ("ROUTER_ROUNDTRIP_TIMEOUT_EXPONENT", "2"),
    ("ROUTER_ROUND_TRIP_MAX_RETRIES", "10"),
    ("ROUTER_ROUND_TRIP_KEEP_ALIVE_TIME", "30s"),
    ("ROUTER_ROUND_TRIP_DISABLE_KEEP_ALIVE", "false"),
    ("ROUTER_ENDPOINTSLICE_CACHE_MODE", "on"),
    ("FISSION_INTERNAL_AUTH_SECRET", INTERNAL_SECRET),
    ("OTEL_PROPAGATORS", "tracecontext,baggage"),
    ("USE_ENCODED_PATH", "false"),
    ("DEBUG_ENV", "false"),
];

pub struct Router {
    pub process: Running,
    pub internal: SocketAddr,
    /// Its own, which holds [`WARM`].
    pub namespace: String,
    /// The listener of that function's pod.
    pub pod: OwnedFd,
    /// From the start of the process until its routes served.
    pub start_time: Duration,
}

impl Router {
    /// With `is_crowded`, it serves [`CROWDED`] too.
    pub fn start(contender: &Contender, is_crowded: bool, cpu: usize) -> Result<Self> {
        let cluster = Cluster::shared()?;
        let namespace = format!("bench-{:x}", fastrand::u64(..));
        let mut watched = namespace.clone();
        if is_crowded {
            cluster.crowd()?;
            watched += &format!(",{CROWDED}");
        }
        let executor = start_executor()?;
        let [listen, internal, metrics, pod_address] = net::free_addresses()?;
        let pod = Address::Tcp(pod_address).listen()?;
        let mut api = cluster.connect()?;
        api.create_namespace(&namespace)?;
        api.create_function(&namespace, WARM)?;
        api.create_trigger(&namespace, WARM, "GET", PATH)?;
        api.create_pod(&namespace, WARM, pod_address)?;

        let mut command = Command::new(&contender.program);
        command
            .arg0("fission-bundle")
            .args(["--routerPort", &listen.port().to_string()])
            .args(["--routerInternalPort", &internal.port().to_string()])
            .args(["--executorUrl", &format!("http://{executor}")])
            .env_clear()
            .envs(VARIABLES)
            .envs([("FNGATE_IO", "uring"), ("FNGATE_WORKERS", "1")])
            .env("KUBECONFIG", cluster.kubeconfig())
            .env("METRICS_ADDR", metrics.to_string())
            .env("FISSION_DEFAULT_NAMESPACE", &namespace)
            .env("FISSION_RESOURCE_NAMESPACES", watched);
        let began = Instant::now();
        let mut process = contender.spawn(command, listen, tempfile::tempdir()?, cpu)?;
        let sample = (0..SAMPLED_ROUTES).map(|it| CROWD - 1 - it * (CROWD / SAMPLED_ROUTES));
        let sample = Vec::from_iter(sample.map(|number| format!("/crowd/{number}")));
        let ready = process.wait_until(START_TIMEOUT, || {
            status_of(listen, "/readyz") == Some(200)
                && (!is_crowded || sample.iter().all(|path| is_post_route(listen, path)))
        });
        process.blame(ready)?;
        Ok(Self { process, internal, namespace, pod, start_time: began.elapsed() })
    }
}

/// Asks with the wrong method, which shows the route and calls no function.
pub fn is_post_route(router: SocketAddr, path: &str) -> bool {
    status_of(router, path) == Some(405)
}

fn status_of(router: SocketAddr, path: &str) -> Option<u16> {
    net::get(router, path).ok()?.status
}

/// It takes taps. It names no address, so a call that is not served from the slice index fails.
fn start_executor() -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            if net::read_message(&mut stream).is_ok() {
                let reply = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
                let _ = stream.write_all(reply);
            }
        }
    });
    Ok(address)
}
