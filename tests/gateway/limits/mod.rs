//! What `docs/limits.md` promises, where no other topic holds it: each size at its edge, and a
//! machine that lets the gateway down.

mod clock;
mod hardship;
mod sizes;

use crate::support::Io;

const ANY_DRIVER: Io = Io("auto");
