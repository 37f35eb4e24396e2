//! Fission's dialect: its objects lowered to the model, and its router's headers and errors.

pub mod objects;
pub mod path;
pub mod settings;
pub mod signature;
