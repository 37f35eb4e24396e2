//! The harness's unsafe code, behind safe interfaces.
#![expect(unsafe_code, reason = "io_uring and a few process calls have no safe binding")]

mod buffers;
pub mod process;
pub mod ring;
