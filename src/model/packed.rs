//! Keeps small what a router holds once for each of many thousand functions.

use std::fmt;
use std::sync::Arc;

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use serde_json::value::RawValue;

/// What most Functions have in common, in the API server's order. It affects only the size.
const DICTIONARY: &str = concat!(
    r#""annotations":{"fission-name":"","fission-uid":"","#,
    r#""kubectl.kubernetes.io/last-applied-configuration":""},"labels":{"#,
    r#""ExecutorType":"newdeploy","MaxScale":1,"MinScale":1,"configmaps":null,"secrets":null,"#,
    r#""resources":{"limits":{"cpu":"","memory":"Mi"},"requests":{"cpu":"","memory":"Mi"}},"#,
    r#"{"apiVersion":"fission.io/v1","kind":"Function","metadata":{"creationTimestamp":"202","#,
    r#""generation":1,"name":"","namespace":"default","resourceVersion":"","uid":""},"#,
    r#""spec":{"InvokeStrategy":{"ExecutionStrategy":{"ExecutorType":"poolmgr","MaxScale":0,"#,
    r#""MinScale":0,"SpecializationTimeout":120,"TargetCPUPercent":0},"#,
    r#""StrategyType":"execution"},"concurrency":500,"environment":{"name":"python","#,
    r#""namespace":"default"},"functionTimeout":60,"idletimeout":120,"#,
    r#""package":{"functionName":"main","packageref":{"name":"","namespace":"default","#,
    r#""resourceversion":""}},"requestsPerPod":1,"resources":{}}}"#,
);

/// The JSON of a Function object, compressed. Two are equal if their texts are.
#[derive(Clone, PartialEq, Eq)]
pub struct PackedObject(Arc<[u8]>);

impl PackedObject {
    pub fn new(json: &RawValue) -> Self {
        Self(compress_prepend_size_with_dict(json.get().as_bytes(), DICTIONARY.as_bytes()).into())
    }

    pub fn json(&self) -> String {
        let bytes = decompress_size_prepended_with_dict(&self.0, DICTIONARY.as_bytes());
        String::from_utf8(bytes.expect("`new` compressed it")).expect("`new` took text")
    }
}

impl fmt::Debug for PackedObject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.json())
    }
}

/// Insertions leave the nodes of a B-tree half empty. Collecting fills them.
pub fn refill<T: Default + IntoIterator + FromIterator<T::Item>>(tree: &mut T) {
    *tree = std::mem::take(tree).into_iter().collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usual_function_shrinks_to_a_third_and_comes_back_whole() {
        let json = r#"{"apiVersion":"fission.io/v1","kind":"Function","metadata":{
            "creationTimestamp":"2026-11-02T10:25:29Z","generation":1,"name":"f-10432",
            "namespace":"team-7","resourceVersion":"183920",
            "uid":"6f1c0b7e-52d3-4a89-9e41-c07d3b5a28f6"},"spec":{"InvokeStrategy":{
            "ExecutionStrategy":{"ExecutorType":"poolmgr","MaxScale":0,"MinScale":0,
            "SpecializationTimeout":120,"TargetCPUPercent":0},"StrategyType":"execution"},
            "concurrency":500,"environment":{"name":"python","namespace":"team-7"},
            "functionTimeout":60,"idletimeout":120,"package":{"functionName":"main",
            "packageref":{"name":"f-10432-pkg","namespace":"team-7","resourceversion":"1"}},
            "requestsPerPod":10000,"resources":{}}}"#;
        let json: String = json.split_whitespace().collect();
        let packed = PackedObject::new(&RawValue::from_string(json.clone()).unwrap());
        assert_eq!(packed.json(), json);
        assert!(packed.0.len() * 3 < json.len(), "{}", packed.0.len());
    }
}
