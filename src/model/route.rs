//! A route: which requests it takes, and where it sends them.

use std::sync::Arc;

use super::{FunctionName, Pattern};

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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub function: FunctionName,
    pub weight: u32,
}
