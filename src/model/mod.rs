//! What every dialect is lowered to: functions, routes, instances and the ways a request fails.
//!
//! Plain data, shared by all threads and never changed in place.

mod auth;
mod etcd;
mod failure;
mod fission;
mod function;
mod instance;
mod lease;
mod packed;
mod pattern;
mod placement;
mod recording;
mod route;
mod secret;
mod settings;
mod time;
mod tls;

pub use auth::*;
pub use etcd::*;
pub use failure::*;
pub use fission::*;
pub use function::*;
pub use instance::*;
pub use lease::*;
pub use packed::*;
pub use pattern::*;
pub use placement::*;
pub use recording::*;
pub use route::*;
pub use secret::*;
pub use settings::*;
pub use time::*;
pub use tls::*;
