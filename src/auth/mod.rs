//! Checking who may call.

pub mod jwt;
