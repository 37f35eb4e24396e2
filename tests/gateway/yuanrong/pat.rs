//! PAT and the VPC manager on a real API server, with the shipped definition and rights. The tests
//! play the controller that starts the pods.

use std::sync::{LazyLock, MutexGuard, PoisonError};

use super::*;

const IDLE: &str = "patservice.cap.io/idle-pods";
/// Of the subnet `net` with the groups `sg-a` and `sg-b`.
const NAME: &str = "pat-net-7aac48c1";
const ACCOUNT: &str = "system:serviceaccount:default:fngate-yuanrong";

/// A manager tends the Pats of every namespace, so these tests take turns.
static INSTALLED: LazyLock<Mutex<()>> = LazyLock::new(|| {
    let crd = include_str!("../../../deploy/yuanrong/pat-crd.yaml");
    let rbac = include_str!("../../../deploy/yuanrong/rbac.yaml");
    let paths = [
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        "/api/v1/namespaces/default/serviceaccounts",
        "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
    ];
    let get = |path| CLUSTER.call("GET", path, &Value::Null);
    wait_until("a namespace", || get("/api/v1/namespaces/default").is_object());
    for (path, text) in std::iter::zip(paths, [crd].into_iter().chain(rbac.split("\n---\n"))) {
        CLUSTER.call("POST", path, &serde_saphyr::from_str(text).unwrap());
    }
    let pats = "/apis/patservice.cap.io/v1/pats?resourceVersion=0";
    wait_until("the kind served", || get(pats).is_object());
    Mutex::new(())
});

struct Vpc {
    manager: Manager,
    platform: Platform,
    namespace: String,
    _turn: MutexGuard<'static, ()>,
}

impl Vpc {
    fn start(account: &str, mut keys: Value) -> Self {
        let turn = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        let (platform, namespace) = (Platform::new(), Namespace::without_rights());
        keys["enableVPCManage"] = true.into();
        let setup = Setup::new(IO, &platform.config(keys));
        let routers = namespace.router(IO, "unused").sandbox;
        let kubeconfig = std::fs::read_to_string(routers.path("kubeconfig")).unwrap();
        let mut kubeconfig: Value = serde_json::from_str(&kubeconfig).unwrap();
        kubeconfig["users"][0]["user"]["as"] = account.into();
        setup.sandbox.write("kubeconfig", kubeconfig.to_string());
        let kubeconfig = setup.sandbox.path("kubeconfig");
        Self {
            manager: Manager::start(setup.env("KUBECONFIG", kubeconfig.display())),
            platform,
            namespace: namespace.name,
            _turn: turn,
        }
    }

    /// `changes` replace fields of a request for [`NAME`].
    fn ask(&self, headers: &str, changes: Value) -> Wire {
        let mut request = json!({
            "namespace": self.namespace, "subnetID": "net", "securityGroups": ["sg-b", "sg-a"],
        });
        (request.as_object_mut().unwrap()).extend(changes.as_object().unwrap().clone());
        (self.manager).begin_operation(headers, "CreatePATService", &request.to_string())
    }

    #[track_caller]
    fn refusal(&self, headers: &str, changes: Value) -> String {
        let reply = self.ask(headers, changes).reply().ok().json();
        assert_eq!(reply["code"], 6040, "{reply}");
        reply["message"].as_str().unwrap().to_owned()
    }

    fn call(&self, method: &str, part: &str, body: Value) -> Value {
        let namespace = &self.namespace;
        let path = format!("/apis/patservice.cap.io/v1/namespaces/{namespace}/pats/{NAME}{part}");
        CLUSTER.call(method, &path, &body)
    }

    fn pat(&self) -> Value {
        self.call("GET", "", Value::Null)
    }

    fn run_pods(&self, names: &[&str]) {
        let pods = (names.iter()).map(|name| json!({"pat_pod_name": name, "status": "Active"}));
        self.report(pods.collect());
    }

    fn report(&self, pods: Value) {
        wait_until("the Pat", || self.pat().is_object());
        self.call("PATCH", "/status", json!({"status": {"pat_pods": pods}}));
    }

    #[track_caller]
    fn wait_for_size(&self, require_count: u32, idle: &str) {
        wait_for_value("the size", json!([require_count, idle]), || {
            let pat = self.pat();
            let idle = &pat["metadata"]["annotations"][IDLE];
            json!([pat["spec"]["require_count"], idle])
        });
    }

    fn put_instance(&self, function: &str, pod: &str, code: i32) {
        let network = json!({"patInstances": [{"namespace": self.namespace, "name": pod}]});
        let instance = json!({
            "instanceStatus": {"code": code},
            "createOptions": {"DELEGATE_NETWORK_CONFIG": network.to_string()},
        });
        (self.platform.store).put(&instance_key(function), instance.to_string());
    }
}

fn instance_key(function: &str) -> String {
    format!("/sn/instance/business/yrk/tenant/t/function/{function}/version/1/defaultaz/r/i")
}

#[track_caller]
fn pods(mut call: Wire) -> Value {
    let reply = call.reply().ok().json();
    assert_eq!(reply["code"], 6030, "{reply}");
    serde_json::from_str::<Value>(reply["message"].as_str().unwrap()).unwrap()["patPods"].take()
}

#[track_caller]
fn pod_names(call: Wire) -> Vec<Value> {
    let pods = pods(call);
    let pods = pods.as_array().unwrap().iter();
    pods.map(|pod| pod["patPodName"].clone()).collect()
}

#[test]
fn requests_create_one_pat_and_share_the_wait_for_its_pods() {
    let vpc = Vpc::start(ACCOUNT, json!({}));
    let fields = json!({
        "DOMAINID": "d", "projectID": "p", "vpcID": "v", "tenantCidr": "t", "hostVMCidr": "h",
        "gateway": null, "xrole": "r", "unknown": 1,
    });
    let calls: Vec<_> = (0..20).map(|_| vpc.ask("", fields.clone())).collect();
    vpc.report(json!([{"pat_pod_name": "a", "status": "Pending"}]));
    let hasty = vpc.refusal("Fngate-Timeout: 200ms|", json!({}));
    assert_eq!(hasty, "query pat pod info failed");
    let spec = json!({
        "keep_alive_timeout": 60, "require_count": 2,
        "delegate_role": "r", "environment_id": vpc.namespace,
        "vpc": {
            "domain_id": "d", "project_id": "p", "vpc_id": "v", "subnet_id": "net",
            "tenant_cidr": "t", "host_vm_cidr": "h", "gateway": "",
            "security_groups": ["sg-a", "sg-b"], "ipv6_enable": false,
        },
    });
    assert_eq!(vpc.pat()["spec"], spec);

    vpc.report(json!([{"pat_pod_name": "a", "status": "Pending"}, {
        "pat_pod_name": "b", "status": "Active", "pat_container_ip": "1", "pat_vm_ip": "2",
        "pat_port_ip": "3", "pat_mac_addr": "4", "pat_gateway": "5", "tenant_cidr": "6",
    }]));
    let active = json!([{
        "namespace": vpc.namespace, "patPodName": "b", "patContainerIP": "1", "patVmIP": "2",
        "patPortIP": "3", "patMacAddr": "4", "patGateway": "5", "tenantCidr": "6",
        "subMetaDigest": "",
    }]);
    (calls.into_iter()).for_each(|call| assert_eq!(pods(call), active));

    for (changes, cause) in [
        (json!({"securityGroups": ["sg-asg-b"]}), "security_groups"),
        (json!({"vpcID": "other"}), "vpc_id"),
        (json!({"namespace": "missing"}), "\"missing\" not found"),
        (json!({"namespace": "a/../b"}), "Kubernetes name"),
    ] {
        let refusal = vpc.refusal("", changes);
        let is_told = refusal.starts_with("pat cr create failed: ") && refusal.contains(cause);
        assert!(is_told, "{refusal}");
    }
}

#[test]
fn idle_pods_are_marked_a_request_scales_up_and_an_empty_pat_goes() {
    let vpc = Vpc::start(ACCOUNT, json!({"patGrace": "1s", "patDeleteAfter": "1s"}));
    let (executor, server) = ("0-system-faasExecutorGo", "0-system-serveExecutor");
    vpc.put_instance(executor, "b", 3);
    vpc.put_instance(server, "b", 3);
    vpc.put_instance("another-function", "a", 3);
    vpc.platform.store.put(&instance_key(executor), "garbled");
    vpc.manager.wait_for_log(&["malformed instance"]);
    let call = vpc.ask("", json!({}));
    vpc.run_pods(&["c", "b", "a"]);
    assert_eq!(pod_names(call), ["c", "b", "a"]);
    vpc.call("PATCH", "", json!({"spec": {"theirs": "kept"}}));
    vpc.wait_for_size(1, "a,c");
    assert_eq!(pod_names(vpc.ask("", json!({}))), ["b"]);

    vpc.put_instance(executor, "b", 6);
    vpc.platform.store.delete_under(&instance_key(server));
    vpc.wait_for_size(0, "a,b,c");
    vpc.call("PATCH", "", json!({"spec": {"require_count": 1}}));
    vpc.run_pods(&[]);
    let call = vpc.ask("", json!({}));
    vpc.wait_for_size(2, "");
    vpc.run_pods(&["d", "e"]);
    assert_eq!(pod_names(call), ["d", "e"]);

    vpc.wait_for_size(0, "d,e");
    assert_eq!(vpc.pat()["spec"]["theirs"], "kept");
    vpc.run_pods(&[]);
    wait_for_value("the Pat", Value::Null, || vpc.pat());
}

#[test]
fn missing_rights_are_told_at_once_and_leases_go_on() {
    let vpc = Vpc::start("nobody", json!({}));
    let refusal = vpc.refusal("", json!({}));
    let is_told = refusal.starts_with("query pat pod info failed: ") && refusal.contains("403");
    assert!(is_told, "{refusal}");
    vpc.manager.create("a");
}
