//! Fission's objects, as far as a router reads them. Unknown fields are ignored.

use serde::{Deserialize, Serialize};

/// The Gateway that an HTTPRoute attaches to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ParentRef {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub section_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<i32>,
}
