use std::time::SystemTime;

use http::StatusCode;
use serde_json::Value;

use super::*;
use crate::fission::grants::fixtures::{Shape, function};
use crate::model::{Executed, ExecutorKind, PackedObject};

fn parsed(body: String) -> Value {
    serde_json::from_str(&body).unwrap()
}

#[test]
fn the_executor_gets_the_fields_that_we_do_not_model() {
    let function = function("f", Shape::of(ExecutorKind::Pool));
    let whole = parsed(Question::Slot.body(&function));
    assert_eq!(whole["spec"]["idletimeout"], 77);
    assert_eq!(
        parsed(Question::NewPod { ready: 2 }.body(&function)),
        json!({"function": whole, "observedReadyEndpoints": 2, "observedBusyEndpoints": 2})
    );
    assert_eq!(
        parsed(untap_body(&function, "10.0.0.1:8888")),
        json!({"FnMetadata": whole["metadata"], "FnExecutorType": "poolmgr", "ServiceURL": "10.0.0.1:8888"})
    );
}

#[test]
fn a_null_in_the_spec_does_not_cost_an_untap_its_metadata() {
    let object = json!({"metadata": {"uid": "u"}, "spec": {"InvokeStrategy": null}});
    let object = PackedObject::new(&serde_json::value::to_raw_value(&object).unwrap());
    let provider = Provider::Executor(Executed { kind: ExecutorKind::Pool, object });
    let function = Function { provider, ..(*function("f", Shape::of(ExecutorKind::Pool))).clone() };
    assert_eq!(parsed(untap_body(&function, "a"))["FnMetadata"]["uid"], "u");
}

#[test]
fn a_tap_names_a_url_and_the_function_s_own_executor_type() {
    let function = function("f", Shape::of(ExecutorKind::Deployment));
    let metadata = json!({"name": "f", "namespace": "ns", "uid": "uid-f", "resourceVersion": "1"});
    assert_eq!(
        parsed(tap_body([(&*function, "f.ns")])),
        json!([{"FnMetadata": metadata, "FnExecutorType": "container", "ServiceURL": "http://f.ns"}])
    );
}

#[test]
fn only_what_cannot_count_twice_is_sent_again() {
    let refused = |status, seconds: Option<u64>| CallError::Refused {
        status: StatusCode::from_u16(status).unwrap(),
        text: String::new(),
        retry_after: seconds.map(Duration::from_secs),
    };
    let pauses = |error: CallError, effect| -> Vec<u64> {
        let pause = |retries| Some(error.retry_pause(effect, retries)?.as_secs());
        (0..).map_while(pause).collect()
    };
    use Effect::*;
    assert_eq!(pauses(refused(500, Some(9)), TakesSlot), [1, 2, 4, 8]);
    assert_eq!(pauses(refused(429, Some(3)), TakesSlot), [3; 4]);
    assert_eq!(pauses(refused(503, Some(99)), FreesSlot), [30; 4]);
    assert_eq!(pauses(CallError::NotSent("".into()), FreesSlot).len(), 4);
    assert_eq!(pauses(CallError::NoAnswer("".into()), Repeatable).len(), 4);
    for (error, effect) in [
        (refused(404, None), Repeatable),
        (refused(501, None), Repeatable),
        (refused(504, None), FreesSlot),
        (CallError::NoAnswer("".into()), TakesSlot),
        (CallError::NoAnswer("".into()), FreesSlot),
    ] {
        assert_eq!(error.retry_pause(effect, 0), None, "{error}");
    }
}

#[test]
fn retry_after_is_seconds_or_a_date() {
    let read = |value| retry_after(value, SystemTime::UNIX_EPOCH).map(|it| it.as_secs());
    assert_eq!(read("7"), Some(7));
    assert_eq!(read("Thu, 01 Jan 1970 00:00:09 GMT"), Some(9));
    assert_eq!(["0", "-1", "soon"].map(read), [None; 3]);
}

#[test]
fn an_answer_is_an_address_or_a_name() {
    let address = |text: &str| Some(Location::Address(text.parse().unwrap()));
    let name = |host: &str, port| Some(Location::Name(host.into(), port));
    assert_eq!(Location::parse("10.0.0.1:8888"), address("10.0.0.1:8888"));
    assert_eq!(Location::parse("[fd00::1]"), address("[fd00::1]:80"));
    assert_eq!(Location::parse("f.ns"), name("f.ns", 80));
    assert_eq!(Location::parse("f.ns.svc.:8888"), name("f.ns.svc.", 8888));
    for text in ["a b", "a\r\nX: 1", "a:70000", ":80", "u@a", "a/b", "[a]"] {
        assert_eq!(Location::parse(text), None, "{text:?}");
    }
}
