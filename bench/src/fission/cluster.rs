//! A real API server, started once for all rows, and the objects in it.
//!
//! It runs only when a CPU has nothing else to do, so that it takes no time from a contender.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::OnceLock,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::{
    process::Pid,
    thread::{CpuSet, sched_setaffinity},
};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    crypto::ring,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{net, sys::process::give_way};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cluster.py");
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const TRIGGER_DEFINITION: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/httptriggers.fission.io";

/// The namespace that holds [`CROWD`] functions, each with a trigger for `POST /crowd/NUMBER`.
pub const CROWDED: &str = "crowded";
pub const CROWD: usize = 12_000;
const WRITERS: usize = 8;

pub struct Cluster {
    /// It ends when the harness does, which closes its input.
    script: Child,
    access: Access,
    crowd: OnceLock<Result<()>>,
}

#[derive(Deserialize)]
struct Access {
    server: String,
    ca: PathBuf,
    token: String,
    kubeconfig: PathBuf,
}

/// One connection to the API server.
pub struct Api<'a> {
    stream: StreamOwned<ClientConnection, TcpStream>,
    token: &'a str,
}

impl Cluster {
    pub fn shared() -> Result<&'static Self> {
        static CLUSTER: OnceLock<Result<Cluster>> = OnceLock::new();
        let started = CLUSTER.get_or_init(|| in_background(1, |_| Self::start()).remove(0));
        started.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    fn start() -> Result<Self> {
        let mut script = Command::new("python3")
            .arg(SCRIPT)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(script.stdout.take().context("no output")?).read_line(&mut line)?;
        Ok(Self {
            script,
            access: serde_json::from_str(&line)
                .context("no cluster; are etcd and kube-apiserver on PATH?")?,
            crowd: OnceLock::new(),
        })
    }

    pub fn kubeconfig(&self) -> &PathBuf {
        &self.access.kubeconfig
    }

    pub fn connect(&self) -> Result<Api<'_>> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_file_iter(&self.access.ca)? {
            roots.add(certificate?)?;
        }
        #[expect(deprecated, reason = "ring lacks post-quantum algorithms, and this is loopback")]
        let tls = ClientConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let address: SocketAddr = self.access.server.trim_start_matches("https://").parse()?;
        let session = ClientConnection::new(tls.with_no_client_auth().into(), address.ip().into())?;
        let socket = TcpStream::connect(address)?;
        socket.set_read_timeout(Some(CALL_TIMEOUT))?;
        socket.set_nodelay(true)?;
        Ok(Api { stream: StreamOwned::new(session, socket), token: &self.access.token })
    }

    /// Lets etcd and the API server run on these CPUs only.
    pub fn move_to(&self, cpus: &[usize]) -> Result<()> {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|&cpu| set.set(cpu));
        let script = self.script.id();
        let servers = fs::read_to_string(format!("/proc/{script}/task/{script}/children"))?;
        for server in servers.split_whitespace() {
            for thread in fs::read_dir(format!("/proc/{server}/task"))? {
                let id = thread?.file_name().to_string_lossy().parse()?;
                sched_setaffinity(Pid::from_raw(id), &set)?;
            }
        }
        Ok(())
    }

    /// Fills [`CROWDED`], unless that has been done.
    pub fn crowd(&self) -> Result<()> {
        let filled = self.crowd.get_or_init(|| self.fill());
        filled.as_ref().copied().map_err(|it| anyhow!("{it:#}"))
    }

    /// How long the API server takes to send [`CROWDED`] to a reader that does nothing with it.
    pub fn time_to_list(&self) -> Result<Duration> {
        let kinds = ["functions", "httptriggers"];
        let began = Instant::now();
        let readers = in_background(kinds.len(), |kind| {
            let list = collection(CROWDED, kinds[kind]) + "?resourceVersion=0";
            self.connect()?.call("GET", &list, &Value::Null)
        });
        readers.into_iter().collect::<Result<()>>().map(|()| began.elapsed())
    }

    /// The triggers are stored with their conditions, as a router finds them when it restarts.
    fn fill(&self) -> Result<()> {
        let mut api = self.connect()?;
        api.create_namespace(CROWDED)?;
        api.keep_status_apart(false)?;
        let writers = in_background(WRITERS, |writer| {
            let mut api = self.connect()?;
            (writer..CROWD).step_by(WRITERS).try_for_each(|number| {
                let name = format!("f{number}");
                api.create_function(CROWDED, &name)?;
                api.create_trigger(CROWDED, &name, "POST", &format!("/crowd/{number}"))
            })
        });
        writers.into_iter().collect::<Result<()>>()?;
        self.connect()?.keep_status_apart(true)
    }
}

/// Runs `work` on `count` threads that give way to all others, and waits for them.
pub fn in_background<T: Send>(
    count: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    thread::scope(|scope| {
        let run = |number| give_way().map_err(Into::into).and_then(|()| work(number));
        let threads = Vec::from_iter((0..count).map(|number| scope.spawn(move || run(number))));
        let join = |it: thread::ScopedJoinHandle<_>| it.join().expect("no panic");
        threads.into_iter().map(join).collect()
    })
}

impl Api<'_> {
    pub fn create_namespace(&mut self, name: &str) -> Result<()> {
        let namespace = json!({"metadata": {"name": name}});
        self.call("POST", "/api/v1/namespaces", &namespace)
    }

    /// With the fields that the `fission` command fills in.
    pub fn create_function(&mut self, namespace: &str, name: &str) -> Result<()> {
        let strategy = json!({
            "ExecutorType": "poolmgr", "MinScale": 0, "MaxScale": 0,
            "SpecializationTimeout": 120, "TargetCPUPercent": 0,
        });
        let package =
            json!({"name": format!("{name}-pkg"), "namespace": namespace, "resourceversion": "1"});
        let spec = json!({
            "environment": {"name": "python", "namespace": namespace},
            "package": {"functionName": "main", "packageref": package},
            "InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": strategy},
            "concurrency": 500, "requestsPerPod": 10_000, "resources": {},
            "functionTimeout": 60, "idletimeout": 120,
        });
        let function = json!({
            "apiVersion": "fission.io/v1", "kind": "Function", "metadata": {"name": name}, "spec": spec,
        });
        self.call("POST", &collection(namespace, "functions"), &function)
    }

    /// For the function of the same name.
    pub fn create_trigger(
        &mut self,
        namespace: &str,
        name: &str,
        method: &str,
        path: &str,
    ) -> Result<()> {
        let conditions = ["RouteAdmitted", "Ready"].map(|kind| {
            json!({
                "type": kind, "status": "True", "reason": "RouteAdmitted", "message": "serving",
                "observedGeneration": 1, "lastTransitionTime": "2026-01-01T00:00:00Z",
            })
        });
        let trigger = json!({
            "apiVersion": "fission.io/v1", "kind": "HTTPTrigger", "metadata": {"name": name},
            "spec": {"relativeurl": path, "methods": [method], "functionref": {"type": "name", "name": name}},
            "status": {"conditions": conditions},
        });
        self.call("POST", &collection(namespace, "httptriggers"), &trigger)
    }

    pub fn edit_trigger(&mut self, namespace: &str, name: &str, spec: Value) -> Result<()> {
        let path = format!("{}/{name}", collection(namespace, "httptriggers"));
        self.call("PATCH", &path, &json!({"spec": spec}))
    }

    /// The API server refuses loopback addresses in a slice of type `IPv4`.
    pub fn create_pod(&mut self, namespace: &str, function: &str, at: SocketAddr) -> Result<()> {
        let labels = json!({
            "fission.io/managed-by": "fission", "functionNamespace": namespace, "functionName": function,
        });
        let slice = json!({
            "metadata": {"name": function, "labels": labels},
            "addressType": "FQDN",
            "ports": [{"port": at.port()}],
            "endpoints": [{"addresses": [at.ip()], "targetRef": {"kind": "Pod", "uid": function}}],
        });
        let path = format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices");
        self.call("POST", &path, &slice)
    }

    /// While `status` is no subresource, a trigger can be created with one.
    fn keep_status_apart(&mut self, is_apart: bool) -> Result<()> {
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let version = json!({
            "name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": anything},
            "subresources": if is_apart { json!({"status": {}}) } else { json!({}) },
        });
        let change = json!({"spec": {"versions": [version]}});
        self.call("PATCH", TRIGGER_DEFINITION, &change)?;
        // The API server then builds the kind's cache anew, and refuses watches meanwhile.
        sleep(Duration::from_secs(1));
        let probe = collection("none", "httptriggers") + "?watch=1&timeoutSeconds=1";
        let deadline = Instant::now() + CALL_TIMEOUT;
        while let Err(error) = self.call("GET", &probe, &Value::Null) {
            ensure!(Instant::now() < deadline, error);
            sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    fn call(&mut self, method: &str, path: &str, body: &Value) -> Result<()> {
        let kind = if method == "PATCH" { "merge-patch+" } else { "" };
        let (token, body) = (self.token, body.to_string());
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer {token}\r\n\
             Content-Type: application/{kind}json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        self.stream.write_all(request.as_bytes())?;
        let status = net::read_message(&mut self.stream)?.status;
        ensure!(matches!(status, Some(200 | 201)), "{method} {path}: {status:?}");
        Ok(())
    }
}

fn collection(namespace: &str, plural: &str) -> String {
    format!("/apis/fission.io/v1/namespaces/{namespace}/{plural}")
}
