use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;

fn read(variables: &[(&str, &str)]) -> Result<Settings, SettingError> {
    let lookup = |name: &str| {
        let found = variables.iter().find(|(key, _)| *key == name);
        found.map(|(_, value)| value.as_bytes().to_vec())
    };
    Settings::read(&lookup, None)
}

fn flags(line: &str) -> Result<Flags, FlagError> {
    Flags::parse(line.split_whitespace().map(String::from))
}

#[test]
fn unset_and_empty_variables_have_the_charts_values() {
    let settings = read(&[("DEBUG_ENV", ""), ("POD_NAMESPACE", "ops")]).unwrap();
    assert_eq!(settings.router.ladder, Ladder::default());
    assert_eq!(settings.executor.url, "http://executor.ops");
    assert!(settings.executor.slices && settings.warnings.is_empty());
    assert_eq!(Vec::from_iter(settings.cluster.namespaces), ["default"]);
}

#[test]
fn the_newer_spelling_wins_over_the_older() {
    let older = ("ROUTER_ROUND_TRIP_SVC_ADDRESS_MAX_RETRIES", "7");
    let newer = ("ROUTER_SVC_ADDRESS_MAX_RETRIES", "2");
    let retries = |set: &[_]| read(set).unwrap().router.ladder.timeouts_per_address;
    assert_eq!((retries(&[older]), retries(&[older, newer])), (7, 2));
}

#[test]
fn a_bad_value_stops_the_start_or_is_warned_of() {
    for variable in [
        ("ROUTER_ROUND_TRIP_TIMEOUT", "50"),
        ("ROUTER_STREAM_IDLE_TIMEOUT", "-1s"),
        ("ROUTER_ENDPOINTSLICE_CACHE_MODE", "shadow"),
        ("USE_ENCODED_PATH", "yes"),
        ("FISSION_INTERNAL_AUTH_SECRET", " "),
        ("ASYNC_INVOCATION_ENABLED", "true"),
        ("FNGATE_TRUSTED_PROXIES", "10.0.0.0/8,lb"),
    ] {
        let error = read(&[variable]).unwrap_err().to_string();
        assert!(error.starts_with(variable.0), "{error}");
    }
    let settings = read(&[("GRACEFUL_SHUTDOWN_TIMEOUT", "soon")]).unwrap();
    assert_eq!((settings.drain.as_secs(), settings.warnings.len()), (30, 1));
}

#[test]
fn flags_take_one_dash_or_two_and_both_forms_of_value() {
    let parsed = flags("-routerPort=80 --routerInternalPort 81 -executorUrl http://e").unwrap();
    assert_eq!((parsed.public_port, parsed.internal_port), (80, 81));
    assert_eq!(parsed.executor_url.as_deref(), Some("http://e"));
    assert_eq!(flags("--routerPort 8889"), Err(FlagError::SamePorts(8889)));
    assert_eq!(flags(""), Err(FlagError::NoRole));
    let other_role = FlagError::Unknown("--executorPort".into());
    assert_eq!(flags("--executorPort 8888"), Err(other_role));
}

#[test]
fn the_feature_config_turns_login_on_only_with_a_key() {
    let file = |yaml: &str| (BASE64_STANDARD.encode(yaml) + "\r\n").into_bytes();
    let on = file("auth:\n  enabled: true\n  jwtExpiryTime: 120\ncanary:\n  enabled: false\n");
    let keyless = Credentials::default();
    assert_eq!(keyless.login(&on), Err(FeatureError::NoSigningKey));
    assert_eq!(keyless.login(b""), Ok(None));
    assert_eq!(keyless.login(&file("auth: {enabled: false}")), Ok(None));
    let plain = keyless.login(b"auth: {enabled: true}");
    assert!(matches!(plain, Err(FeatureError::NotBase64(_))));

    let credentials = read(&[("JWT_SIGNING_KEY", "k")]).unwrap().credentials;
    let login = credentials.login(&on).unwrap().unwrap();
    assert_eq!(login.path, "/auth/login");
    assert_eq!(login.token_lifetime.as_secs(), 120);
}
