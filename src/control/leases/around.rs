//! What the parts of `leases` borrow from the gateway for the length of one call.

use crate::control::catalog::Catalog;
use crate::control::local::Local;
use crate::control::outbox::Outbox;

/// The rest of control, as far as leases act on it.
pub struct Around<'a> {
    pub catalog: &'a Catalog,
    pub local: &'a mut Local,
    pub outbox: &'a mut Outbox,
}
