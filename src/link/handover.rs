//! What workers are told, and tell, while the gateway is handed to a new process.

use std::os::fd::OwnedFd;

use super::Peer;
use crate::model::{LeaseId, Tick};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Handover {
    #[default]
    None,
    /// A predecessor still serves, so nothing is accepted yet.
    Awaited,
    /// Warm requests and renewals go on. One that needs control, the store or a queue waits, as
    /// the bytes that it came in, to be served by whichever process goes on.
    Held,
    /// The successor serves. Each connection goes to it as soon as it is between two requests.
    Done,
}

/// A client's connection between two requests, on its way from one process to the next.
#[derive(Debug)]
pub struct Parcel {
    pub socket: OwnedFd,
    pub peer: Peer,
    /// What has been read from it and not served.
    pub received: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    pub id: LeaseId,
    pub at: Tick,
    /// A request or stream that renews it is open.
    pub is_held: bool,
}
