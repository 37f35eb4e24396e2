//! Finds the route that takes a request. Pure: each worker owns its tables.
//!
//! [`parse_native`] and [`parse_fission`] lower the two dialects to one `Pattern`. A
//! [`RouteTable`] narrows its patterns down to a few with an index, tests those against the path,
//! and picks the one of lowest rank.

mod expression;
mod fission;
mod host;
mod index;
mod matcher;
mod native;
mod path;
mod table;
mod template;
mod weights;

pub use fission::{Anchoring, Trigger, parse_fission, why_fission_outranks};
pub use native::{parse_native, why_native_outranks};
pub use path::{BadPath, lax_reading, normalize, strip_segments};
pub use table::{Candidate, Lookup, Outcome, RouteTable};
pub use template::PatternError;
pub use weights::pick_weighted;

#[cfg(test)]
mod tests;
