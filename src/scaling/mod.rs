//! The scaling layer.
