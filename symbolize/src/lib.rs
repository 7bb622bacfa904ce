//! From bytes to meaning: the functions and source lines of a cubin, its SASS text, and the names of host frames.
//!
//! ```no_run
//! let cubin = symbolize::Cubin::parse(&std::fs::read("kernel.cubin")?)?;
//! if let Some((function, pc)) = cubin.resolve("saxpy", 0, 0x90) {
//!     println!("{} {:?}", symbolize::demangle(&function.name), cubin.locate(function, pc));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Cubin`] and [`demangle`] do no I/O and accept any bytes. [`Nvdisasm`] runs NVIDIA's disassembler, which takes
//! most of a second a call. [`HostSymbolizer`] maps the host's programs and libraries.
//!
//! Limits: 64-bit little-endian cubins, not fatbins or PTX; at most 256 levels of inlining are reported. Host
//! files are 64-bit little-endian ELF; split DWARF (`.dwo`) and MiniDebugInfo are not read.

#![deny(unsafe_code, missing_docs)]

mod cubin;
mod demangle;
mod host;
mod nvdisasm;

pub use cubin::{Cubin, CubinError, Function, Location, Resources, function_names};
pub use demangle::demangle;
pub use host::{HostFrame, HostImage, HostSymbolizer};
pub use nvdisasm::{Instruction, Listing, Nvdisasm, NvdisasmError};
