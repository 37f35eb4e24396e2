//! Ingress and HTTPRoute objects.

use super::*;

fn ingress_fields(labels: Value) -> Value {
    let backend = json!({"service": {"name": "other", "port": {"number": 80}}});
    json!({"metadata": {"labels": labels}, "spec": {"defaultBackend": backend}})
}

#[track_caller]
fn wait_for_field(scene: &Scene, kind: &str, name: &str, pointer: &str, wanted: Value) {
    wait_for_value(pointer, wanted, || {
        scene.get(kind, name).pointer(pointer).cloned().unwrap_or_default()
    });
}

#[test]
fn an_ingress_follows_its_trigger_and_keeps_what_others_added() {
    let scene = Scene::new();
    let _router = scene.router(ANY_DRIVER).start();
    let config =
        json!({"host": "*.a.test", "path": "/edge", "tls": "cert", "annotations": {"old": "1"}});
    scene.trigger("t", "f", json!({"createingress": true, "ingressconfig": config}));
    wait_for_field(&scene, "Ingress", "t", "/spec/rules/0/host", json!("*.a.test"));
    wait_for_reason(&scene, "t", "RouteAdmitted");

    let theirs =
        json!({"metadata": {"annotations": {"theirs": "1"}}, "spec": {"ingressClassName": "edge"}});
    scene.patch("Ingress", "t", theirs);
    let config = json!({"tls": null, "annotations": {"old": null, "new": "2"}});
    scene.patch("HTTPTrigger", "t", json!({"spec": {"ingressconfig": config}}));
    wait_for_field(&scene, "Ingress", "t", "/metadata/annotations/new", json!("2"));
    let ingress = scene.get("Ingress", "t");
    let (annotations, spec) = (&ingress["metadata"]["annotations"], &ingress["spec"]);
    assert_eq!(json!([annotations["old"], annotations["theirs"]]), json!([null, "1"]));
    assert_eq!(json!([spec["tls"], spec["ingressClassName"]]), json!([null, "edge"]));

    scene.delete("HTTPTrigger", "t");
    wait_for_field(&scene, "Ingress", "t", "", Value::Null);
}

#[test]
fn the_sweep_deletes_orphans_and_a_foreign_ingress_is_reported_not_touched() {
    let scene = Scene::new();
    let labels = |name, namespace| json!({"triggerName": name, "triggerNamespace": namespace});
    scene.create("Ingress", "orphan", ingress_fields(labels("orphan", &*scene.name)));
    scene.create("Ingress", "far", ingress_fields(labels("far", "unwatched")));
    let foreign = scene.create("Ingress", "taken", ingress_fields(json!({})));
    scene.trigger("taken", "f", json!({"createingress": true}));
    let _router = scene.router(ANY_DRIVER).start();

    wait_for_field(&scene, "Ingress", "orphan", "", Value::Null);
    wait_until("the clash reported", || {
        condition(&scene, "taken", "RouteExposed")["status"] == "False"
    });
    wait_for_reason(&scene, "taken", "RouteAdmitted");
    scene.patch("HTTPTrigger", "taken", json!({"spec": {"createingress": false}}));
    wait_for_reason(&scene, "taken", "RouteAdmitted");
    wait_until("the report gone", || condition(&scene, "taken", "RouteExposed").is_null());
    assert_eq!(scene.get("Ingress", "taken"), foreign);
    assert!(scene.get("Ingress", "far").is_object());
}

#[test]
fn a_trigger_moves_from_an_ingress_to_an_http_route() {
    let scene = Scene::new();
    scene.trigger("t", "f", json!({"routeConfig": {"provider": "ingress"}}));
    let setup = scene.router(ANY_DRIVER).env("GATEWAY_API_ENABLED", true);
    let _router = setup.env("GATEWAY_DEFAULT_PARENTREF", "edge/main").start();
    wait_for_field(&scene, "Ingress", "t", "/spec/rules/0/http/paths/0/path", json!("/t"));

    let config = json!({"provider": "gateway", "hostnames": ["*", "a.test"]});
    scene.patch("HTTPTrigger", "t", json!({"spec": {"routeConfig": config}}));
    wait_for_field(&scene, "HTTPRoute", "t", "/spec/hostnames", json!(["a.test"]));
    wait_for_field(&scene, "Ingress", "t", "", Value::Null);
    let parents = json!([{"namespace": "edge", "name": "main"}]);
    assert_eq!(scene.get("HTTPRoute", "t")["spec"]["parentRefs"], parents);
}

#[test]
fn an_ingress_that_the_api_server_refuses_shows_in_a_condition() {
    let scene = Scene::new();
    let config = json!({"provider": "ingress", "hostnames": ["Not A Host"]});
    scene.trigger("t", "f", json!({"routeConfig": config}));
    let _router = scene.router(ANY_DRIVER).start();
    wait_until("the refusal reported", || {
        let message = &condition(&scene, "t", "RouteExposed")["message"];
        message.as_str().is_some_and(|it| it.contains("Not A Host"))
    });
}
