//! Recording that annotations and Recorders ask for.

use super::*;

fn records(router: &Gateway) -> Vec<Value> {
    router.admin("/api/records").ok().json()["records"].as_array().unwrap().clone()
}

fn annotate(scene: &Scene, kind: &str, name: &str, value: &str) {
    let annotations = json!({"fission.io/record": value, "fission.io/record-redact": "a, ssn"});
    scene.patch(kind, name, json!({"metadata": {"annotations": annotations}}));
}

#[track_caller]
fn wait_until_recorded(scene: &Scene, router: &Gateway, path: &str, wanted: bool) {
    wait_for_value(path, wanted, || {
        router.get(path).ok();
        scene.pod.last().header("x-fission-requid").is_some()
    });
}

#[test]
fn recorders_and_annotations_apply_live_and_calls_can_be_replayed() {
    let scene = Scene::new();
    scene.allow("Role", "fission.io", "recorders", &["get", "list", "watch"]);
    scene.function("g", json!({}));
    scene.trigger("one", "f", json!({}));
    scene.trigger("two", "f", json!({}));
    let router = scene.router(ANY_DRIVER).start();
    router
        .send("GET /one HTTP/1.1|Host: h|X-Fission-ReqUID: x|X-Fission-Replayed: true||")
        .reply()
        .ok();
    let forged = scene.pod.last();
    assert_eq!(["x-fission-requid", "x-fission-replayed"].map(|it| forged.header(it)), [None; 2]);
    assert!(records(&router).is_empty());

    scene.create("Recorder", "r", json!({"spec": {"triggers": ["one"], "enabled": true}}));
    wait_until_recorded(&scene, &router, "/one", true);
    wait_until_recorded(&scene, &router, "/two", false);
    scene.patch("Recorder", "r", json!({"spec": {"triggers": [], "function": "f"}}));
    wait_until_recorded(&scene, &router, "/two", true);
    annotate(&scene, "HTTPTrigger", "two", "false");
    wait_until_recorded(&scene, &router, "/two", false);
    scene.delete("Recorder", "r");
    wait_until_recorded(&scene, &router, "/one", false);
    annotate(&scene, "Function", "f", "true");
    wait_until_recorded(&scene, &router, "/one?ssn=1", true);

    let id = scene.pod.last().header("x-fission-requid").unwrap().to_owned();
    let newest = &records(&router)[0];
    assert_eq!(id, format!("REQ{}", newest["id"].as_str().unwrap()));
    assert_eq!(newest["target"], "/one?ssn=[redacted]");
    let admin = router.admin_address.to_string();
    let (status, printed) =
        router.sandbox.fngate(&["replay", &id, "--to", "g", "--set", "ssn=1", "--admin", &admin]);
    assert_eq!(status, Some(0), "{printed}");
    let replayed = scene.pod.last();
    assert_eq!(
        ["x-fission-function-name", "x-fission-replayed"].map(|it| replayed.header(it)),
        [Some("g"), Some("true")]
    );

    annotate(&scene, "Function", "f", "always");
    router.wait_for_log(&["not recorded", "fission.io/record"]);
    wait_until_recorded(&scene, &router, "/one", false);
}

#[test]
fn a_router_without_a_state_folder_says_that_it_cannot_record() {
    let scene = Scene::new();
    scene.trigger("one", "f", json!({}));
    annotate(&scene, "HTTPTrigger", "one", "true");
    let router = scene.router(ANY_DRIVER).without_flag("--state").start();
    router.get("/one").ok();
    router.wait_for_log(&["records are dropped", "FNGATE_STATE"]);
    assert_eq!(router.admin("/api/records").status(), 503);
}
