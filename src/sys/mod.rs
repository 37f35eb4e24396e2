//! The operating system and the I/O runtime. The only unsafe code is here.

#![allow(unsafe_code)]

pub mod clock;
pub mod cpu;
mod huge_pages;
pub mod process;
pub mod procfs;
pub mod reactor;
pub mod readable;
