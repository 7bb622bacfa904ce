//! Formats that other tools read. `docs/reference/export.md` describes each.

pub mod chrome;
mod draft;
pub(crate) mod events;
pub mod parquet;
pub mod pping_lang;
pub mod sqlite;
pub mod stacks;
pub(crate) mod tables;

use std::io::{self, Write};

pub use draft::Draft;
pub use events::{Events, Survey};

/// Compresses what `content` writes.
pub fn gzipped(out: impl Write, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::new(3));
    content(&mut encoder)?;
    encoder.finish()?.flush()
}
