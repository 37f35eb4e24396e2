//! SIGUSR2: the gateway starts the binary that is now on disk, and hands everything over to it.
//!
//! ```text
//! predecessor                                successor
//! Listener…, Begin (the state's lock)   →    reads its config, starts its workers
//!                                       ←    Validated
//! holds requests, commits, closes the store
//! Closed                                →    reads the store and the instances' records
//!                                       ←    Ready
//! stops accepting and deciding
//! Deadlines…, Go (the loans)            →    adopts, accepts
//! drains: Connection…, Loans…, exits    →    serves them, frees the slots
//! ```
//!
//! Before `Go` the successor changes nothing, so the predecessor can kill it and carry on.

mod channel;
mod inheritance;
mod predecessor;
mod successor;

pub use inheritance::{
    forget_listeners, inherit, inherited_listener, inherited_state, offer_listener,
};
pub use predecessor::{Bequest, Predecessor};
pub use successor::Successor;
