//! Function, FunctionVersion and FunctionAlias.

use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionSpec {
    #[serde(rename = "InvokeStrategy")]
    pub invoke_strategy: InvokeStrategy,
    /// In seconds, like the times of [`Streaming`].
    pub function_timeout: i64,
    pub requests_per_pod: i64,
    pub once_only: bool,
    pub streaming: Option<Streaming>,
    pub state: State,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct InvokeStrategy {
    pub execution_strategy: ExecutionStrategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ExecutionStrategy {
    pub executor_type: String,
    pub specialization_timeout: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Streaming {
    pub idle_timeout_seconds: i64,
    pub max_duration_seconds: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct State {
    pub sticky: StickyKey,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StickyKey {
    pub source: String,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VersionSpec {
    pub function_name: String,
    #[serde(rename = "functionUID")]
    pub function_uid: String,
    pub function_generation: i64,
    /// A whole [`FunctionSpec`].
    pub snapshot: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AliasSpec {
    pub function_name: String,
    pub version: String,
    pub weight: Option<i64>,
    pub secondary_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AliasStatus {
    pub resolved_version: String,
}
