//! Routes and functions from a Fission cluster, and what the router writes back to it.

pub mod watch;
