//! Objects that come, change and go, and the conditions that tell of it.

use super::*;

#[apply(both_drivers)]
fn a_route_follows_its_trigger_and_its_function(io: Io) {
    let scene = Scene::within(Namespace::of_fission_1_27());
    let router = scene.router(io).start();
    scene.trigger("t", "g", json!({}));
    wait_for_reason(&scene, "t", "FunctionNotFound");
    assert_eq!(scene.reached(&router, "/t"), "404");

    scene.function("g", json!({}));
    wait_for_reason(&scene, "t", "RouteAdmitted");
    assert_eq!(scene.reached(&router, "/t"), "g");

    scene.patch("HTTPTrigger", "t", json!({"spec": {"prefix": "/u"}}));
    wait_for_reason(&scene, "t", "RouteAdmitted");
    let reached = ["/t", "/u", "/u/x", "/ux"].map(|path| scene.reached(&router, path));
    assert_eq!(reached, ["404", "g", "g", "404"]);

    scene.delete("Function", "g");
    wait_for_reason(&scene, "t", "FunctionNotFound");
    assert_eq!(scene.reached(&router, "/u/x"), "404");
    assert_eq!(router.metric("fission_router_routes listener=internal"), 1);
}

#[test]
fn the_loser_of_a_conflict_serves_its_other_methods_and_takes_over() {
    let scene = Scene::new();
    scene.function("g", json!({}));
    scene.trigger("a", "f", json!({"relativeurl": "/x", "methods": ["GET"]}));
    scene.trigger("b", "g", json!({"relativeurl": "/x"}));
    let router = scene.router(ANY_DRIVER).start();
    wait_for_reason(&scene, "b", "RouteConflict");
    assert_eq!(scene.reached(&router, "/x"), "f");
    router.connect().send_post("/x", b"").reply().ok();

    scene.delete("HTTPTrigger", "a");
    wait_for_reason(&scene, "b", "RouteAdmitted");
    assert_eq!(scene.reached(&router, "/x"), "g");
}

/// Case C22.
#[test]
fn one_bad_object_is_named_and_harms_no_other() {
    let scene = Scene::new();
    for number in 0..99 {
        scene.trigger(&format!("t{number}"), "f", json!({"fromTheFuture": [1]}));
    }
    scene.trigger("listed", "f", json!({"relativeurl": 7}));
    scene.function("odd", json!({"functionTimeout": "soon"}));
    let router = scene.router(ANY_DRIVER).start();
    assert_eq!(router.metric("fission_router_routes listener=public"), 99);
    let key = |name| format!("{}/{name}", scene.name);
    router.wait_for_log(&[&key("listed"), "spec.relativeurl"]);
    router.wait_for_log(&[&key("odd"), "spec.functionTimeout"]);

    scene.trigger("watched", "f", json!({"methods": [7]}));
    scene.trigger("later", "f", json!({}));
    scene.wait_to_reach(&router, "/later", "f");
    router.wait_for_log(&[&key("watched"), "spec.methods[0]"]);
    wait_for_reason(&scene, "watched", "InvalidSpec");
    assert_eq!(scene.reached(&router, "/t98"), "f");
}

#[test]
fn an_alias_follows_its_status_and_a_version_reaches_its_triggers_at_once() {
    let scene = Scene::new();
    let uid = &scene.get("Function", "f")["metadata"]["uid"];
    let publish = |name, generation: u32| {
        let snapshot =
            json!({"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "poolmgr"}}});
        let spec = json!({"functionName": "f", "functionUID": uid, "functionGeneration": generation, "snapshot": snapshot});
        scene.create("FunctionVersion", name, json!({"spec": spec}));
    };
    let resolve = |version| {
        let status = json!({"status": {"resolvedVersion": version}});
        scene.patch("FunctionAlias", "prod/status", status);
    };
    scene.create("FunctionAlias", "prod", json!({"spec": {"functionName": "f"}}));
    let reference = json!({"type": "name", "name": "f", "alias": "prod"});
    scene.trigger("t", "f", json!({"functionref": reference}));
    let router = scene.router(ANY_DRIVER).start();
    wait_for_reason(&scene, "t", "FunctionNotFound");

    resolve("f-v1");
    publish("f-v1", 7);
    wait_for_reason(&scene, "t", "RouteAdmitted");
    router.get("/t").ok();
    let asked = &scene.executor.seen()[0].json()["metadata"];
    assert_eq!(asked["labels"]["fission.io/function-version"], "f-v1");
    assert_eq!((&asked["generation"], &asked["uid"]), (&json!(7), uid));

    publish("f-v2", 8);
    resolve("f-v2");
    wait_until("a call of the second version", || {
        router.get("/t");
        router.metric("fission_function_calls_total function_version=f-v2") > 0
    });
    scene.delete("FunctionVersion", "f-v2");
    wait_for_reason(&scene, "t", "FunctionNotFound");
}

#[test]
fn only_the_namespaces_of_tenants_are_served() {
    for mode in ["Dynamic", "cluster"] {
        let (scene, guest) = (Scene::new(), Namespace::without_rights());
        let kinds = "functions httptriggers fissiontenants httptriggers/status";
        scene.allow("ClusterRole", "fission.io", kinds, &["get", "list", "watch", "update"]);
        if mode == "cluster" {
            let read = ["get", "list", "watch"];
            scene.allow("ClusterRole", "discovery.k8s.io", "endpointslices", &read);
        }
        guest.function("g", json!({}));
        guest.trigger("guest", "g", json!({}));
        scene.trigger("own", "f", json!({}));
        let router = scene.router(ANY_DRIVER).env("FISSION_TENANCY_MODE", mode).start();
        assert_eq!(router.metric("fission_router_endpointcache_mode effective=on"), 1);
        assert_eq!(scene.reached(&router, "/own"), "f");
        assert_eq!(scene.reached(&router, "/guest"), "404");

        let tenant = json!({"spec": {"namespace": guest.name}});
        guest.create("FissionTenant", &guest.name, tenant);
        wait_for_reason(&guest, "guest", "RouteAdmitted");
        assert_eq!(scene.reached(&router, "/guest"), "g");

        // In `Dynamic`, the router may not read this tenant's slices.
        let later = scene.router(ANY_DRIVER).env("FISSION_TENANCY_MODE", mode).start();
        assert_eq!(later.metric("fission_router_endpointcache_mode effective=on"), 1);
        assert_eq!(scene.reached(&later, "/guest"), "g");

        guest.delete("FissionTenant", &guest.name);
        scene.wait_to_reach(&router, "/guest", "404");
        assert_eq!(router.metric("fission_router_routes listener=internal"), 1);
    }
}
