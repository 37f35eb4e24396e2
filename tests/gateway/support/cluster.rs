//! A real etcd and kube-apiserver, which all tests of one run share. Each takes a namespace.

use std::fmt::Display;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{Gateway, Io, PYTHON, Sandbox, Setup, wait_until};

const READ: [&str; 3] = ["get", "list", "watch"];
const WRITE: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];

pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::start);

pub struct Cluster {
    /// Its standard input closes when this process ends, and that stops the servers.
    _script: Child,
    access: Value,
    runtime: &'static Runtime,
    client: kube::Client,
}

impl Cluster {
    fn start() -> Self {
        let mut script = Command::new(&*PYTHON)
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster.py"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(script.stdout.take().unwrap()).lines().next();
        let line = line.expect("etcd and kube-apiserver on PATH, where tests/run puts them");
        let access: Value = serde_json::from_str(&line.unwrap()).unwrap();

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime: &Runtime = Box::leak(Box::new(runtime.unwrap()));
        std::thread::spawn(|| runtime.block_on(std::future::pending::<()>()));
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(access["kubeconfig"].as_str().unwrap()).unwrap();
            let options = KubeConfigOptions::default();
            let config = kube::Config::from_custom_kubeconfig(file, &options).await;
            kube::Client::try_from(config.unwrap()).unwrap()
        });
        Self { _script: script, access, runtime, client }
    }

    /// `host:port`
    pub fn address(&self) -> &str {
        &self.access["server"].as_str().unwrap()["https://".len()..]
    }

    /// As an administrator. The answer to a GET of nothing is `null`.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        let content_type = match method {
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header("content-type", content_type).body(body);
        match self.runtime.block_on(self.client.request(request.unwrap())) {
            Ok(answer) => answer,
            Err(kube::Error::Api(status)) if status.code == 404 && method == "GET" => Value::Null,
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }
}

/// A namespace, and an account with the rights that Fission's chart gives a router there.
pub struct Namespace {
    pub name: String,
}

impl Namespace {
    pub fn new() -> Self {
        let namespace = Self::of_fission_1_27();
        namespace.allow("Role", "fission.io", "functionaliases functionversions", &READ);
        namespace
    }

    /// With no rights to versions and aliases.
    pub fn of_fission_1_27() -> Self {
        let namespace = Self::without_rights();
        #[rustfmt::skip]
        let rules: [(_, _, &[_]); 5] = [
            ("fission.io", "functions httptriggers", &WRITE),
            ("fission.io", "httptriggers/status", &["get", "update", "patch"]),
            ("discovery.k8s.io", "endpointslices", &READ),
            ("networking.k8s.io", "ingresses", &WRITE),
            ("gateway.networking.k8s.io", "httproutes", &WRITE),
        ];
        for (group, plurals, verbs) in rules {
            namespace.allow("Role", group, plurals, verbs);
        }
        namespace
    }

    pub fn without_rights() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let object = json!({"metadata": {"name": name}});
        CLUSTER.call("POST", "/api/v1/namespaces", &object);
        Self { name }
    }

    /// Adds a `Role` or a `ClusterRole` to the account, and waits until it is in force.
    pub fn allow(&self, role: &str, group: &str, plurals: &str, verbs: &[&str]) {
        let plurals: Vec<_> = plurals.split(' ').collect();
        let name = format!("{}-{}", self.name, plurals[0].replace('/', "-"));
        let rules = json!([{"apiGroups": [group], "resources": plurals, "verbs": verbs}]);
        self.create(role, &name, json!({"rules": rules}));
        let subjects = json!([{"kind": "User", "name": self.name}]);
        let binding = json!({"roleRef": {"kind": role, "name": name}, "subjects": subjects});
        self.create(&format!("{role}Binding"), &name, binding);

        let namespace = if role == "Role" { &self.name } else { "" };
        let attributes =
            json!({"namespace": namespace, "group": group, "resource": plurals[0], "verb": "get"});
        let review = json!({"spec": {"user": self.name, "resourceAttributes": attributes}});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        wait_until("the role in force", || {
            CLUSTER.call("POST", path, &review)["status"]["allowed"] == true
        });
    }

    /// The API version of a kind, and the path of its objects.
    fn locate(&self, kind: &str) -> (String, String) {
        let group = match kind {
            "Ingress" => "networking.k8s.io",
            "HTTPRoute" => "gateway.networking.k8s.io",
            "EndpointSlice" => "discovery.k8s.io",
            _ if kind.contains("Role") => "rbac.authorization.k8s.io",
            _ => "fission.io",
        };
        let scope = match kind.starts_with("Cluster") || kind == "FissionTenant" {
            true => String::new(),
            false => format!("namespaces/{}/", self.name),
        };
        let plural = kind.to_lowercase() + if kind.ends_with('s') { "es" } else { "s" };
        let api_version = format!("{group}/v1");
        let path = format!("/apis/{api_version}/{scope}{plural}");
        (api_version, path)
    }

    /// `fields` is the object without its kind and name. Returns it as stored.
    #[track_caller]
    pub fn create(&self, kind: &str, name: &str, mut fields: Value) -> Value {
        let (api_version, path) = self.locate(kind);
        fields["apiVersion"] = api_version.into();
        fields["kind"] = kind.into();
        fields["metadata"]["name"] = name.into();
        CLUSTER.call("POST", &path, &fields)
    }

    #[track_caller]
    fn call(&self, method: &str, kind: &str, name: &str, body: Value) -> Value {
        CLUSTER.call(method, &format!("{}/{name}", self.locate(kind).1), &body)
    }

    /// `null` if there is none.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.call("GET", kind, name, Value::Null)
    }

    /// A merge patch. `name` may end in `/status`.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.call("PATCH", kind, name, patch)
    }

    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.call("DELETE", kind, name, Value::Null);
    }

    /// A poolmgr function, unless `spec` has an `InvokeStrategy` of its own.
    #[track_caller]
    pub fn function(&self, name: &str, mut spec: Value) -> Value {
        if spec["InvokeStrategy"].is_null() {
            spec["InvokeStrategy"] = json!({"ExecutionStrategy": {"ExecutorType": "poolmgr"}});
        }
        self.create("Function", name, json!({"spec": spec}))
    }

    /// GET and POST of `/name` reach `function`, unless `spec` says otherwise.
    #[track_caller]
    pub fn trigger(&self, name: &str, function: &str, spec: Value) -> Value {
        let mut whole = json!({
            "relativeurl": format!("/{name}"),
            "methods": ["GET", "POST"],
            "functionref": {"type": "name", "name": function},
        });
        (whole.as_object_mut().unwrap()).extend(spec.as_object().unwrap().clone());
        self.create("HTTPTrigger", name, json!({"spec": whole}))
    }

    /// `fission-bundle` for this namespace. Its feature config is `features` in its sandbox.
    pub fn router(&self, io: Io, executor: impl Display) -> Setup {
        self.router_through(io, executor, CLUSTER.address())
    }

    /// The same, calling the API server at `address`.
    pub fn router_through(&self, io: Io, executor: impl Display, address: impl Display) -> Setup {
        let (ca, token) = (&CLUSTER.access["ca"], &CLUSTER.access["token"]);
        let cluster = json!({"server": format!("https://{address}"), "certificate-authority": ca});
        router_setup(io, executor, cluster, json!({"token": token, "as": self.name}))
            .env("POD_NAMESPACE", &self.name)
            .env("FISSION_DEFAULT_NAMESPACE", &self.name)
    }
}

/// `fission-bundle` on free ports. `executor` is an address or a URL, and `cluster` and `user` are
/// the entries of its kubeconfig.
pub fn router_setup(io: Io, executor: impl Display, cluster: Value, user: Value) -> Setup {
    let kubeconfig = json!({
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    let sandbox = Sandbox::new();
    sandbox.write("kubeconfig", kubeconfig.to_string());
    let url = format!("http://{}", executor.to_string().trim_start_matches("http://"));
    Setup::within(io, sandbox.clone())
        .bundle(&["--routerPort", "8888", "--executorUrl", &url])
        .flag("--internal", "127.0.0.1:0")
        .flag("--feature-config", sandbox.path("features").display())
        .env("METRICS_ADDR", "127.0.0.1:0")
        .env("KUBECONFIG", sandbox.path("kubeconfig").display())
}

impl Gateway {
    /// Where a Fission router's `internal` or `metrics` listener is.
    #[track_caller]
    pub fn router_address(&self, listener: &str) -> std::net::SocketAddr {
        let line = self.wait_for_log(&["serving as a Fission router"]);
        let fields: Value = serde_json::from_str(&line).unwrap();
        fields[listener].as_str().unwrap().parse().unwrap()
    }
}
