//! A route: which requests it takes, and where it sends them.

use std::sync::Arc;

use super::{Auth, Callee, FunctionName, Pattern, RouteRecording, Trigger};

/// Identifies a route across all sources. For a route of `fngate.yaml` it is the text as written.
pub type RouteKey = Arc<str>;

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub key: RouteKey,
    pub pattern: Pattern,
    /// Never empty, and the weights are not all zero.
    pub targets: Vec<Target>,
    /// How many leading path segments the function does not see.
    pub strip: usize,
    /// Answered by the gateway while the function sleeps, and never counted as activity.
    pub probe: bool,
    pub auth: Option<Arc<Auth>>,
    pub cors: Option<Arc<Cors>>,
    pub record: RouteRecording,
    /// Only on a route of Fission's dialect.
    pub trigger: Option<Arc<Trigger>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub function: FunctionName,
    pub weight: u32,
    /// On every target of a route that has a [`Trigger`], and on no other.
    pub callee: Option<Arc<Callee>>,
}

/// Which other origins' pages may call a route. An empty list omits its header.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cors {
    /// Exact origins, or `*`. With none, preflights are refused and the function's own
    /// `Access-Control-*` fields are removed.
    pub origins: Vec<String>,
    /// These three are joined with `, `, and fit for a header.
    pub allow_methods: String,
    pub allow_headers: String,
    pub expose_headers: String,
    pub allow_credentials: bool,
    pub max_age_seconds: u64,
}
