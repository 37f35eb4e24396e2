//! Where the gateway is in its life.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Loading,
    Serving,
    /// For a handover: finishing what has been begun, and beginning nothing new.
    Settling,
    /// The store is closed, and no instance is started or stopped.
    Frozen,
    /// The same for good, because a successor has taken over.
    Left,
    Draining,
}
