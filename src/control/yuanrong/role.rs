//! What the election has made of this replica.

use std::rc::Rc;

use super::owner::Owner;
use super::pats::Pats;

#[derive(Clone)]
pub enum Role {
    Unknown,
    /// With the Pats, or why there are none.
    Owner(Rc<Owner>, Result<Rc<Pats>, String>),
    /// With the owner's address.
    Standby(Rc<str>),
    Stopped,
}
