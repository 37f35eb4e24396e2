use std::time::Duration;

use super::*;
use crate::model::{Provider, TimeLimit};

fn lower_text(text: &str) -> Lowered {
    let local = Function {
        record: None,
        name: "f".into(),
        provider: Provider::Fixed(Vec::new()),
        concurrency: None,
        queue: 0,
        timeout: Duration::from_secs(9),
        upstream_idle: Duration::ZERO,
    };
    lower(&[text.to_owned()], &[local])
}

#[test]
fn manifests_are_read_as_loosely_as_go_reads_them() {
    let lowered = lower_text(
        "--- # first\ninclude: [a.py]\nkind: ArchiveUploadSpec\n---\n\n---\n\
         kind: List\nitems:\n\
         - Kind: httptrigger\n  metadata: {name: 404, namespace: shop}\n  spec:\n    \
           relativeURL: /a\n    method: get\n    functionRef: {name: f, alias: prod}\n\
         - kind: HTTPTrigger\n  metadata: {name: b, namespace: null}\n  spec:\n    \
           relativeurl: /b\n    functionref: {name: f, functionweights: null}\n\
         - kind: Function\n  metadata: {name: f}\n  spec: {functiontimeout: 3}\n",
    );
    assert_eq!((lowered.errors, lowered.warnings), (vec![], vec![]));
    let limit = |key: &str| {
        let target = &lowered.routes.iter().find(|it| *it.key == *key).unwrap().targets[0];
        assert_eq!(&*target.function, "f");
        target.callee.as_ref().unwrap().time_limit
    };
    assert_eq!(limit("trigger:shop/404"), TimeLimit::Whole(Duration::from_secs(9)));
    assert_eq!(limit("trigger:default/b"), TimeLimit::Whole(Duration::from_secs(3)));
}

#[test]
fn each_mistake_is_placed_on_its_line() {
    let lowered = lower_text(
        "kind: CanaryConfig\n---\n\
         kind: HTTPTrigger\nmetadata:\n  name: t\nspec:\n  corsConfig:\n    maxAge: 600\n---\n\
         kind: Function\nmetadata: [f]\n---\n\
         kind: Function\nspec: a: b\n---\n- just a list\n",
    );
    let lines = |remarks: &[Remark]| Vec::from_iter(remarks.iter().map(|it| it.line));
    assert_eq!(lines(&lowered.errors), [11, 14, 8], "{:?}", lowered.errors);
    assert_eq!(lines(&lowered.warnings), [1, 16]);
}

#[test]
fn a_flaw_in_a_function_is_not_blamed_on_its_trigger_too() {
    let lowered = lower_text(
        "kind: Function\nmetadata: {name: f}\nspec: {functionTimeout: soon}\n---\n\
         kind: HTTPTrigger\nmetadata: {name: t}\nspec: {relativeurl: /t, functionref: {name: f}}\n",
    );
    assert_eq!(Vec::from_iter(lowered.errors.iter().map(|it| it.line)), [3]);
}
