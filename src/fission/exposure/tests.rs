use std::sync::Arc;

use super::*;
use crate::fission::settings::Settings;

fn wishes() -> Wishes {
    let lookup = |name: &str| (name == "FISSION_RESOURCE_NAMESPACES").then(|| b"a,b".to_vec());
    Wishes::new(Settings::read(&lookup, None).unwrap().cluster)
}

fn wish(wishes: &mut Wishes, namespace: &str, spec: Value) {
    let exposure = Exposure::of(&serde_json::from_value(spec).unwrap());
    wishes.set(&Key::new(namespace, "t"), exposure.map(Arc::new));
}

fn written(step: Step) -> Value {
    match step.action {
        Some(Action::Create(object) | Action::Replace(object)) => object,
        other => panic!("{other:?}"),
    }
}

#[test]
fn later_settings_override_an_ingress_host_and_path() {
    let mut spec = json!({"createingress": true, "host": "own", "relativeurl": "/own"});
    for (field, value, expected) in [
        ("prefix", json!("/prefix"), json!(["own", "/prefix"])),
        ("ingressconfig", json!({"host": "alone"}), json!(["own", "/prefix"])),
        ("ingressconfig", json!({"host": "*", "path": "/both"}), json!([null, "/both"])),
        (
            "routeConfig",
            json!({"provider": "ingress", "hostnames": ["x", "y"]}),
            json!(["x", "/both"]),
        ),
    ] {
        spec[field] = value;
        let mut wishes = wishes();
        wish(&mut wishes, "a", spec.clone());
        let rule = &written(wishes.decide(Door::Ingress, "t", None))["spec"]["rules"][0];
        assert_eq!(json!([rule["host"], rule["http"]["paths"][0]["path"]]), expected);
    }
}

#[test]
fn a_name_stays_with_its_holder_and_then_passes_to_the_rival() {
    let (mut wishes, wanting) = (wishes(), json!({"createingress": true, "prefix": "/p"}));
    wish(&mut wishes, "b", wanting.clone());
    let stored = written(wishes.decide(Door::Ingress, "t", None));
    wish(&mut wishes, "a", wanting);
    let step = wishes.decide(Door::Ingress, "t", Some(&stored));
    let clash = "the Ingress fission/t belongs to the trigger b/t".to_owned();
    assert_eq!((step.action, step.refused), (None, vec![(Key::new("a", "t"), clash)]));

    wish(&mut wishes, "b", json!({}));
    assert_eq!(wishes.decide(Door::Ingress, "t", Some(&stored)).action, Some(Action::Delete));
    assert_eq!(wishes.decide(Door::Ingress, "t", None).owner, Some(Key::new("a", "t")));
}

#[test]
fn defaults_of_the_api_server_are_no_drift_but_a_dropped_field_is() {
    let route = |parent| json!({"routeConfig": {"provider": "gateway", "gateway": {"parentRefs": [parent]}}});
    let mut wishes = wishes();
    wish(&mut wishes, "a", route(json!({"name": "gw", "port": 443})));
    let mut stored = written(wishes.decide(Door::HttpRoute, "t", None));
    stored["spec"]["rules"][0]["backendRefs"][0]["weight"] = 1.into();
    assert_eq!(wishes.decide(Door::HttpRoute, "t", Some(&stored)).action, None);

    wish(&mut wishes, "a", route(json!({"name": "gw"})));
    let replaced = written(wishes.decide(Door::HttpRoute, "t", Some(&stored)));
    assert_eq!(replaced["spec"]["parentRefs"], json!([{"name": "gw"}]));
}
