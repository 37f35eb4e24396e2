//! Fission's dialect: its objects lowered to the model, and its router's headers and errors.

pub mod conditions;
pub mod endpoints;
pub mod errors;
pub mod executor_api;
pub mod exposure;
pub mod forward;
pub mod grants;
pub mod login;
pub mod lowering;
pub mod objects;
pub mod own;
pub mod path;
pub mod reply;
pub mod settings;
pub mod signature;
mod sniff;
pub mod specs;
pub mod sticky;
