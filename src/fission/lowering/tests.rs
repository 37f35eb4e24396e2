use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::*;
use crate::fission::conditions::{Reason, Verdict};
use crate::model::{ExecutorKind, Provider, Sticky};

/// A lowering, and what the workers would have after its flushes.
struct Served {
    lowering: Lowering,
    functions: BTreeMap<FunctionName, Function>,
    routes: BTreeMap<RouteKey, Route>,
}

fn key(text: &str) -> Key {
    Key(text.into())
}

fn object(name: &str, spec: Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap();
    json!({"metadata": {"namespace": namespace, "name": name, "uid": "u"}, "spec": spec})
}

fn trigger(name: &str, path: &str, methods: &[&str], reference: Value) -> Value {
    object(name, json!({"prefix": path, "methods": methods, "functionref": reference}))
}

impl Served {
    fn new() -> Self {
        let members = ["default", "team"].map(String::from).into();
        Self {
            lowering: Lowering::new(CallSettings::default(), members),
            functions: BTreeMap::new(),
            routes: BTreeMap::new(),
        }
    }

    fn put(&mut self, kind: Kind, value: &Value) -> &mut Self {
        let json = to_raw_value(value).unwrap();
        _ = self.lowering.put(kind, &Object::read(&json).unwrap(), &json);
        self
    }

    /// Returns how many routes were put.
    fn flush(&mut self) -> usize {
        let changes = self.lowering.flush();
        let count = changes.routes.len();
        self.functions.extend(changes.functions.into_iter().map(|it| (it.name.clone(), it)));
        changes.removed_routes.iter().for_each(|key| _ = self.routes.remove(key));
        self.routes.extend(changes.routes.into_iter().map(|it| (it.key.clone(), it)));
        changes.removed_functions.iter().for_each(|name| _ = self.functions.remove(name));
        for target in self.routes.values().flat_map(|route| &route.targets) {
            assert!(self.functions.contains_key(&target.function), "{target:?}");
        }
        count
    }

    fn verdicts(&self) -> Vec<Option<Verdict>> {
        let triggers = self.lowering.keys(Kind::Trigger, None);
        let verdict = |key| Some(self.lowering.standing(key)?.verdict.clone());
        triggers.iter().map(verdict).collect()
    }
}

#[test]
fn a_change_lowers_only_what_depends_on_it() {
    let mut served = Served::new();
    let own = |n| {
        trigger(
            &format!("team/t{n}"),
            &format!("/{n}/"),
            &["GET"],
            json!({"name": format!("f{n}")}),
        )
    };
    for n in 0..50 {
        served.put(Kind::Function, &object(&format!("team/f{n}"), json!({})));
        served.put(Kind::Trigger, &own(n));
    }
    assert_eq!(served.flush(), 100);
    let edited = object("team/f1", json!({"functionTimeout": 5}));
    assert_eq!(served.put(Kind::Function, &edited).flush(), 2);
    let mut with_status = own(2);
    with_status["status"] = json!({"conditions": []});
    assert_eq!(served.put(Kind::Trigger, &with_status).flush(), 0);
}

#[test]
fn the_executor_gets_the_whole_object_without_managed_fields() {
    let strategy = json!({"ExecutionStrategy": {"ExecutorType": "poolmgr"}});
    let spec =
        json!({"InvokeStrategy": strategy, "requestsPerPod": 3, "streaming": null, "new": 1});
    let mut whole = object("default/f", spec);
    whole["metadata"]["annotations"] = json!({"fission.io/concurrency-enforcement": "strict"});
    let mut stored = whole.clone();
    stored["metadata"]["managedFields"] = json!([{"manager": "kubectl"}]);
    let mut served = Served::new();
    served.put(Kind::Function, &stored).flush();

    let function = &served.functions["default/f"];
    let Provider::Executor(executed) = &function.provider else {
        panic!("{function:?}");
    };
    assert_eq!(serde_json::from_str::<Value>(&executed.object.json()).unwrap(), whole);
    assert_eq!(executed.kind, ExecutorKind::StrictPool);
    assert_eq!(function.concurrency.map(u32::from), Some(3));
}

#[test]
fn an_alias_splits_by_the_live_key_and_a_version_must_have_the_live_uid() {
    let state = |name| json!({"state": {"sticky": {"source": "header", "name": name}}});
    let version = |name, uid| {
        object(name, json!({"functionName": "f", "functionUID": uid, "snapshot": state("old")}))
    };
    let alias =
        json!({"functionName": "f", "version": "v1", "secondaryVersion": "v2", "weight": 30});
    let mut served = Served::new();
    served.put(Kind::Function, &object("default/f", state("live")));
    served.put(Kind::Alias, &object("default/a", alias));
    served.put(Kind::Version, &version("default/v1", "u"));
    served.put(Kind::Version, &version("default/v2", "other")).flush();
    let bases =
        ["default/f:v1", "f", "f:v1"].map(|it| internal_key(&format!("/fission-function/{it}")));
    assert!(served.routes.keys().eq(&bases));

    served.put(Kind::Version, &version("default/v2", "u")).flush();
    let header = |name: &str| Some(Sticky::Header(name.into()));
    let sticky = |route: &Route| route.targets[0].callee.as_ref().unwrap().sticky.clone();
    let split = &served.routes["internal:/fission-function/f:a"];
    let shares: Vec<_> = split.targets.iter().map(|it| (&*it.function, it.weight)).collect();
    assert_eq!(shares, [("default/f:v1", 30), ("default/f:v2", 70)]);
    assert_eq!(split.trigger.as_ref().unwrap().split_by, header("live"));
    assert_eq!(sticky(split), header("live"));
    assert_eq!(sticky(&served.routes[&bases[2]]), header("old"));
}

#[test]
fn a_trigger_is_refused_for_the_first_of_its_flaws() {
    let mut spec = json!({
        "corsConfig": {"allowOrigins": ["*"], "allowCredentials": true},
        "ingressconfig": {"host": "Upper.test"},
        "relativeurl": "/{",
        "functionref": {"type": "function-weights"},
    });
    for (reason, field, mended) in [
        (Reason::InvalidCorsConfig, "corsConfig", json!({"maxAge": "0"})),
        (Reason::InvalidIngressConfig, "ingressconfig", json!({"host": "*.a.test"})),
        (Reason::InvalidRouteTemplate, "relativeurl", json!("/{id}")),
        (Reason::FunctionNotFound, "functionref", json!(7)),
        (Reason::InvalidSpec, "functionref", json!(null)),
    ] {
        let mut served = Served::new();
        served.put(Kind::Trigger, &object("team/t", spec.clone())).flush();
        let verdict = served.verdicts().remove(0).unwrap();
        assert_eq!(verdict.reason(), reason);
        assert!(verdict.message().starts_with(&format!("spec.{field}")));
        spec[field] = mended;
    }
}

#[test]
fn paths_conflict_by_kind_host_text_and_method() {
    let mut served = Served::new();
    served.put(Kind::Function, &object("team/f", json!({})));
    for (name, prefix, method) in
        [("a", "/x/", "GET"), ("b", "/x", "POST"), ("c", "/x", "get"), ("d", "/x/", "POST")]
    {
        let trigger = trigger(&format!("team/{name}"), prefix, &[method], json!({"name": "f"}));
        served.put(Kind::Trigger, &trigger);
    }
    served.flush();
    let shadowed = |winner| Verdict::Shadowed(key(winner));
    let expected = [Verdict::Admitted, Verdict::Admitted, shadowed("team/a"), shadowed("team/b")];
    assert_eq!(served.verdicts(), expected.map(Some));
}

/// One of few objects, so that they often refer to each other and collide.
fn any_object(kind: Kind, name: &str, choice: usize) -> Value {
    let pick = |options: &[&'static str], salt: usize| options[choice / salt % options.len()];
    let (function, other) = (pick(&["a", "b"], 1), pick(&["a", "b"], 2));
    match kind {
        Kind::Function if choice.is_multiple_of(7) => object(name, json!({"onceOnly": "broken"})),
        Kind::Function => object(name, json!({"functionTimeout": choice % 3})),
        Kind::Version => object(name, json!({"functionName": function, "snapshot": {}})),
        Kind::Alias => object(name, json!({"functionName": function, "version": other})),
        Kind::Recorder => object(
            name,
            json!({"function": function, "triggers": [other], "enabled": choice < 100}),
        ),
        Kind::Trigger => {
            let reference = match pick(&["name", "alias", "version", "weights"], 4) {
                "name" => json!({"name": function}),
                "weights" => {
                    json!({"type": "function-weights", "functionweights": {"a": 1, "b": 1}})
                }
                pin => json!({"name": function, pin: other}),
            };
            let path = pick(&["/x", "/x/", "/y", "/{"], 16);
            trigger(name, path, &[pick(&["GET", "PUT"], 64)], reference)
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::with_cases(200) })]

    #[test]
    fn any_history_ends_as_a_fresh_load_would(
        steps in prop::collection::vec((0..5_usize, 0..4_usize, 0..128_usize, 0..12), 1..80),
    ) {
        let (mut served, mut stored) = (Served::new(), BTreeMap::new());
        for (kind, name, choice, action) in steps {
            let kind = [Kind::Function, Kind::Version, Kind::Alias, Kind::Trigger, Kind::Recorder][kind];
            let name = ["default/a", "default/b", "team/a", "team/b"][name];
            match action {
                0 | 1 => {
                    stored.remove(&(kind, name));
                    served.lowering.remove(kind, &key(name));
                }
                2 => {
                    let members = ["default", "team"][..1 + choice % 2].iter();
                    served.lowering.set_members(members.map(|it| it.to_string()).collect());
                }
                3..=5 => _ = served.flush(),
                _ => {
                    stored.insert((kind, name), any_object(kind, name, choice));
                    served.put(kind, &stored[&(kind, name)]);
                }
            }
        }
        served.flush();
        let mut fresh = Served::new();
        fresh.lowering.set_members(served.lowering.members().clone());
        stored.iter().for_each(|((kind, _), value)| _ = fresh.put(*kind, value));
        fresh.flush();
        prop_assert_eq!(served.verdicts(), fresh.verdicts());
        prop_assert_eq!(served.lowering.served(), fresh.lowering.served());
        prop_assert_eq!(served.lowering.dependents, fresh.lowering.dependents);
        prop_assert_eq!(served.routes, fresh.routes);
        prop_assert_eq!(served.functions, fresh.functions);
    }
}
