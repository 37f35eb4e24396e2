//! Which requests a route takes.

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {}
