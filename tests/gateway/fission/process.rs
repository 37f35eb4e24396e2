//! How the router starts and stops.

use super::*;

#[test]
fn a_wrong_setting_ends_the_start_with_its_name() {
    let taken = Upstream::tcp();
    let nowhere = || json!({"server": format!("http://{taken}")});
    for (name, value, words) in [
        ("ASYNC_INVOCATION_ENABLED", "true", "does not support async"),
        ("ROUTER_ROUND_TRIP_TIMEOUT", "50", "ROUTER_ROUND_TRIP_TIMEOUT"),
        ("METRICS_ADDR", &taken.to_string(), "METRICS_ADDR"),
        ("KUBECONFIG", "missing", "set KUBECONFIG"),
    ] {
        let setup = router_setup(ANY_DRIVER, &taken, nowhere(), json!({}));
        let mut launched = setup.env(name, value).env("KUBERNETES_SERVICE_HOST", "").spawn();
        assert_eq!(launched.wait_for_exit(), Some(1));
        assert!(launched.log().contains(words), "{}", launched.log());
    }
}

#[test]
fn a_router_that_may_not_list_gives_up_and_says_why() {
    let executor = Upstream::tcp();
    let mut launched = Namespace::without_rights().router(ANY_DRIVER, &executor).spawn();
    let_pass(std::time::Duration::from_secs(25));
    assert!(launched.process.is_running());
    assert_eq!(launched.wait_for_exit(), Some(1));
    launched.wait_for_log(&["error: cannot list functions", "403"]);
}

#[apply(both_drivers)]
fn the_bundle_writes_no_file_and_drains_on_sigterm(io: Io) {
    let (namespace, pod) = (Namespace::new(), Upstream::tcp());
    namespace.function("f", json!({}));
    namespace.trigger("t", "f", json!({}));
    let executor = executor_of(&pod);
    let setup = namespace.router(io, &executor).without_flag("--state");
    let mut router = setup.env("DISPLAY_ACCESS_LOG", true).start();
    let mut client = router.send("GET /t?secret HTTP/1.1|Host: a|X-Fission-Request-ID: mine||");
    let (mut function, _) = pod.receive();
    router.process.signal(Signal::TERM);
    router.wait_for_log(&["draining"]);
    function.send(OK);
    client.reply().ok();
    router.expect_clean_exit();

    assert_eq!(executor.last().target(), "/v2/unTapService");
    assert_eq!(std::fs::read_dir(router.sandbox.path("site")).unwrap().count(), 0);
    let line: Value = serde_json::from_str(&router.wait_for_log(&["function access"])).unwrap();
    let fields =
        ["fission.request.id", "fission.function.name", "http.path", "http.status_code", "backend"];
    let expected = json!(["mine", "f", "/t", 200, pod.to_string()]);
    assert_eq!(json!(fields.map(|name| &line[name])), expected);
}

#[test]
fn serve_takes_routes_from_a_cluster_beside_its_own() {
    let (scene, native) = (Scene::new(), Server::named("native"));
    scene.trigger("t", "f", json!({}));
    let with_kubeconfig = scene.router(ANY_DRIVER).sandbox;
    let config = format!("functions:\n  n: {{upstream: '{native}'}}\nroutes:\n  /n: n\n");
    let mut router = Setup::new(ANY_DRIVER, &config)
        .flag("--executor", format!("http://{}", scene.executor))
        .env("FNGATE_KUBERNETES", 1)
        .env("KUBECONFIG", with_kubeconfig.path("kubeconfig").display())
        .env("FISSION_DEFAULT_NAMESPACE", &scene.name)
        .start();
    assert_eq!(scene.reached(&router, "/t"), "f");
    assert_eq!(router.get("/n").text(), "native");
    router.process.signal(Signal::TERM);
    router.expect_clean_exit();
}
