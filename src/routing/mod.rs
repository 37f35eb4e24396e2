//! The routing layer.
