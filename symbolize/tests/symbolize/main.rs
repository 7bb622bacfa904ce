//! The crate's answers against those of nvdisasm and binutils.

mod bad_cubins;
mod demangling;
mod host;
mod lines;
mod oracle;
mod resources;
mod sass;
mod symbols;
mod tools;
