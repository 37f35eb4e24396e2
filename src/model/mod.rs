//! What every dialect is lowered to: functions, routes, instances and the ways a request fails.
//!
//! Plain data, shared by all threads and never changed in place.

mod failure;
mod function;
mod instance;
mod pattern;
mod route;
mod settings;
mod time;

pub use failure::*;
pub use function::*;
pub use instance::*;
pub use pattern::*;
pub use route::*;
pub use settings::*;
pub use time::*;
