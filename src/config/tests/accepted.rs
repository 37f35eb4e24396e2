use std::time::Duration;

use super::*;
use crate::model::{Address, Launch, Process, Provider, Transport, Upstream};

fn process(function: &Function) -> &Process {
    match &function.provider {
        Provider::Process(process) => process,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_bare_function_gets_the_defaults_that_a_command_does() {
    let config = accepted("functions: {default: {run: [app, 1.10]}}\nroutes: {/*: default}");
    assert_eq!(config, Config::for_command(vec!["app".into(), "1.10".into()], "/".into()));
    let function = &config.functions[0];
    let Process { min, max, idle, start_timeout, stop_grace, launch, .. } = process(function);
    assert_eq!((*min, *max, function.queue, function.concurrency), (0, 1, 1000, None));
    let times = [*idle, *start_timeout, *stop_grace, function.timeout, function.upstream_idle];
    assert_eq!(times.map(|time| time.as_secs()), [300, 60, 5, 60, 4]);
    assert!(launch.inherit_env && launch.socket == Transport::FreePort);
}

#[test]
fn every_key_reaches_the_model() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path().canonicalize().unwrap();
    std::fs::create_dir(dir.join("app")).unwrap();
    std::fs::write(dir.join(".env"), "").unwrap();
    let text = "
functions:
  a:
    run: exec app
    stop: [docker, stop, a]
    port: 3000
    env: {PORT: 3000}
    envFile: ./.env
    dir: app/
    inheritEnv: false
    ready: /up?x=1
    group: gpu
    concurrency: 2
    queue: 0
    idle: 1h30m
    timeout: 1.5s
    startTimeout: 2 min
    stopGrace: 0s
    upstreamIdle: 250ms
  b: {run: b, port: 3000, group: gpu}
  c: {run: c, socket: unix, min: 2, max: 3, concurrency: 1}
  d:
    upstream: [127.0.0.1:1, '[::1]:2', 'http://App.example/', 'unix:d.sock']
routes:
  /api/{v}/*: {to: {a: 9, b: 0, d: 1}, strip: true, probe: true}
trustedProxies: [10.0.0.0/8, '::1']
clientIdle: 1m
headTimeout: 2s
";
    std::fs::write(dir.join(FILE_NAME), text).unwrap();
    let config = load(&dir).unwrap();
    assert_eq!(load(&dir.join("app/../fngate.yaml")).as_ref(), Ok(&config));
    assert_eq!(config.files, [dir.join(FILE_NAME)]);

    let words = |words: [&str; 3]| words.map(String::from).to_vec();
    let launch = Launch {
        command: words(["/bin/sh", "-c", "exec app"]),
        dir: dir.join("app"),
        env: [("PORT".into(), "3000".into())].into(),
        env_file: Some(dir.join(".env")),
        inherit_env: false,
        withheld: Default::default(),
        socket: Transport::FixedPort(3000),
        ready: Some("/up?x=1".into()),
        stop: Some(words(["docker", "stop", "a"])),
    };
    let expected = Function {
        record: None,
        name: "a".into(),
        provider: Provider::Process(Box::new(Process {
            launch,
            scope: Default::default(),
            min: 0,
            max: 1,
            idle: Duration::from_secs(5400),
            start_timeout: Duration::from_secs(120),
            stop_grace: Duration::ZERO,
            group: Some("gpu".into()),
        })),
        concurrency: 2.try_into().ok(),
        queue: 0,
        timeout: Duration::from_millis(1500),
        upstream_idle: Duration::from_millis(250),
    };
    assert_eq!(config.functions[0], expected);
    let c = process(&config.functions[2]);
    assert_eq!((c.min, c.max, c.launch.socket), (2, 3, Transport::Unix));
    let tcp = |text: &str| Upstream::Address(Address::Tcp(text.parse().unwrap()));
    let upstreams = vec![
        tcp("127.0.0.1:1"),
        tcp("[::1]:2"),
        Upstream::Name { host: "app.example".into(), port: 80 },
        Upstream::Address(Address::Unix(dir.join("d.sock"))),
    ];
    assert_eq!(config.functions[3].provider, Provider::Fixed(upstreams));

    let route = &config.routes[0];
    let targets = route.targets.iter().map(|t| (&*t.function, t.weight));
    assert!(targets.eq([("a", 9), ("b", 0), ("d", 1)]));
    assert_eq!((&*route.key, route.strip, route.probe), ("/api/{v}/*", 2, true));
    let settings = Settings {
        trusted_proxies: vec!["10.0.0.0/8".parse().unwrap(), "::1/128".parse().unwrap()],
        client_idle: Duration::from_secs(60),
        head_timeout: Duration::from_secs(2),
        leases: None,
        tls: None,
    };
    assert_eq!(config.settings, settings);
}

#[test]
fn env_values_are_kept_as_written() {
    let values = ["1.10", "007", "0x1F", "1e3", "no", "True", "null", "~", "2026-01-02", ""];
    for value in values {
        let config =
            accepted(&format!("functions:\n a:\n  run: a\n  env:\n   V: {value}\n   W: w"));
        assert_eq!(process(&config.functions[0]).launch.env["V"], value);
    }
}

#[test]
fn anchors_and_merges_stand_for_what_they_name() {
    let short = "
x-slow: &slow {idle: 1h, timeout: 5m}
x-wide: &wide {timeout: 1s, queue: 5}
functions:
  a: &a {run: a, idle: 2h, <<: [*slow, *wide]}
  b: *a";
    let long = "{run: a, idle: 2h, timeout: 5m, queue: 5}";
    assert_eq!(accepted(short), accepted(&format!("functions: {{a: {long}, b: {long}}}")));
}

#[test]
fn editors_and_systems_may_save_it_their_way() {
    let text = "functions:\n  a:\n    run: |\n      café\n      two\nroutes:\n  GET /é: a\n";
    let expected = Ok(accepted(text));
    let utf16 = format!("\u{FEFF}{text}");
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(from_bytes(&utf16), expected);
    for variant in [
        format!("\u{FEFF}{text}"),
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        format!("\n# note\n---\n{text}\n---\n"),
        r#"{"functions": {"a": {"run": "café\ntwo\n"}}, "routes": {"GET /é": "a"}}"#.into(),
    ] {
        assert_eq!(from_bytes(variant.as_bytes()), expected, "{variant:?}");
    }
}

#[test]
fn routes_that_differ_in_method_or_expression_do_not_clash() {
    let keys = [
        "/a", "GET /a", "HEAD /a", "PUT /a", "/a/*", "/{x}", "/{x:b+}", "/{x:c+}", "h/a", "[::1]/a",
    ];
    let routes = keys.map(|key| format!("  '{key}': a\n")).concat();
    let config = accepted(&format!("functions: {{a: {{run: a}}}}\nroutes:\n{routes}"));
    assert!(config.routes.iter().map(|route| &*route.key).eq(keys));
}

#[test]
fn a_hundred_thousand_routes_fit_the_limits() {
    let routes = (0..100_000).map(|n| format!("  /{n}: a\n"));
    let routes: String = routes.collect();
    let config = accepted(&format!("functions: {{a: {{run: a}}}}\nroutes:\n{routes}"));
    assert_eq!(config.routes.len(), 100_000);
}

#[test]
#[cfg(feature = "etcd")]
fn the_secrets_of_yuanrong_can_come_from_files() {
    use crate::model::Secret;

    let load = |keys: &str, password: &str| {
        let etcd = format!("{{servers: a:1, user: root, password: {password}}}");
        let text = format!("yuanrong: {{frontend: 'http://a', keys: {keys}, routerEtcd: {etcd}}}");
        let read = |_: &Path| Ok(b"filed\r\n".to_vec());
        let settings =
            parse(text.as_bytes(), Path::new(""), Path::new("/"), &read).ok()?.yuanrong?;
        Some((settings.keys, settings.etcd.login.map(|(_, password)| password)))
    };
    let [filed, a, dollar] = ["filed", "a", "$b"].map(Secret::new);
    assert_eq!(load("{file: k}", "{file: p}"), Some((vec![filed.clone()], Some(filed))));
    assert_eq!(load("a", "$b"), Some((vec![a.clone()], Some(dollar))));
    assert_eq!(load("a", "''"), Some((vec![a], None)));
    assert_eq!(load("$KEY", "b"), None);
}
