use serde_json::{Value, json};

use super::*;

fn read(labels: Value, ports: Value, endpoints: Value) -> Option<Slice> {
    let metadata = json!({"namespace": "pods", "name": "s", "labels": labels});
    let object = json!({"metadata": metadata, "ports": ports, "endpoints": endpoints});
    let (name, slice) = Slice::read(&object.to_string()).unwrap();
    assert_eq!(&*name, "pods/s");
    slice
}

fn labels(name: &str) -> Value {
    json!({"functionNamespace": "ns", "functionName": name})
}

#[test]
fn an_endpoint_is_its_first_address_with_the_first_port() {
    let pod = json!({"kind": "Pod", "uid": "u"});
    let endpoints = json!([
        {"addresses": ["fd00::1", "fd00::2"], "targetRef": pod},
        {"addresses": ["10.0.0.2"], "targetRef": pod, "conditions": {"ready": false}},
        {"addresses": ["10.0.0.3"], "targetRef": {"kind": "Node", "uid": "u"}},
        {"addresses": []},
    ]);
    let ports = json!([{}, {"port": 8888}, {"port": 8000}]);
    let found: Vec<_> = read(labels("f"), ports, endpoints)
        .unwrap()
        .endpoints
        .into_iter()
        .map(|it| (it.pod.map(|(_, address)| address.to_string()), it.is_ready))
        .collect();
    let at = |address: &str| Some(address.to_owned());
    let expected = [(at("[fd00::1]:8888"), true), (at("10.0.0.2:8888"), false), (None, true)];
    assert_eq!(found, expected);
}

#[test]
fn labels_name_the_function_and_its_version() {
    let function = |labels| read(labels, Value::Null, Value::Null).map(|it| it.function);
    let mut versioned = labels("f");
    versioned["fission.io/function-version"] = "f-v2".into();
    assert_eq!(function(labels("f")), Some("ns/f".into()));
    assert_eq!(function(versioned), Some("ns/f:f-v2".into()));
    assert_eq!(function(labels("")), None);
}

#[test]
fn slices_are_merged_by_function_and_may_change_sides() {
    let slice = |name| read(labels(name), json!([{"port": 1}]), json!([{"addresses": ["::1"]}]));
    let mut index = Index::default();
    index.set("a".into(), slice("f"));
    index.set("b".into(), slice("f"));
    assert_eq!(index.set("b".into(), slice("f")), ["ns/f".into()]);
    assert_eq!((index.ready_count("ns/f"), index.function_count()), (2, 1));
    let concerned = index.set("a".into(), slice("g"));
    assert_eq!(concerned, ["ns/f".into(), "ns/g".into()]);
    index.set("b".into(), None);
    assert_eq!((index.ready_count("ns/f"), index.function_count()), (0, 1));
}
