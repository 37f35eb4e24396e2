//! What every black-box test needs. A test imports `crate::support::*`.
//!
//! - [`Gateway`] runs the real binary, and when dropped checks that nothing has leaked.
//! - [`Wire`] is one raw HTTP connection, at the client's end or the function's.
//! - [`Upstream`] is a listener whose side of the talk the test writes, and [`Server`] one that
//!   answers by itself.
//! - [`Namespace`] is a part of a real cluster, and starts a Fission router for it.
//! - `$FUNCTION` in a config runs `function.py`, which [`Sandbox`] steers and observes.

mod browser;
mod certificates;
mod cluster;
#[cfg(feature = "etcd")]
pub mod etcd;
mod example;
mod executor;
mod gateway;
mod message;
mod payload;
mod process;
#[cfg(feature = "etcd")]
pub mod relay;
mod sandbox;
mod setup;
mod upstream;
mod wait;
mod wire;

pub use browser::*;
pub use cluster::*;
pub use example::*;
pub use executor::*;
pub use gateway::*;
pub use macro_rules_attribute::apply;
pub use message::*;
pub use payload::*;
pub use process::*;
pub use rustix::process::Signal;
pub use sandbox::*;
pub use setup::*;
pub use upstream::*;
pub use wait::*;
pub use wire::*;

/// The value of `--io`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Io(pub &'static str);

/// `#[apply(both_drivers)] fn promise(io: Io)` makes the tests `promise::uring` and
/// `promise::epoll`.
macro_rules! both_drivers {
    ($(#[$attribute:meta])* fn $name:ident $parameters:tt $body:block) => {
        $(#[$attribute])*
        fn $name $parameters $body

        mod $name {
            #[test]
            fn uring() {
                super::$name($crate::support::Io("uring"));
            }

            #[test]
            fn epoll() {
                super::$name($crate::support::Io("epoll"));
            }
        }
    };
}
pub(crate) use both_drivers;
