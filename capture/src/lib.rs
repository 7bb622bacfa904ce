//! The event model, and the directory in which a capture keeps it.
//! `docs/internals/capture-format.md` describes the bytes.
//!
//! Events come in numbered [`Batch`]es. Each run of batches is also kept as a [`Summary`], which reports merge instead
//! of reading events, and which outlives them. [`Definitions`] give meaning to the ids in both.
//!
//! The format is a promise: a reader skips the chunk kinds, tables, columns and definitions that it does not know.

#![forbid(unsafe_code)]

mod model;
pub mod secrets;
mod store;

use model::batch::with_event_lists;
pub use model::batch::*;
pub use model::definitions::*;
pub use model::durations::{Durations, Extremes};
pub use model::events::*;
pub use model::grids::RoundedGrids;
pub use model::hang::*;
pub use model::host::*;
pub use model::host_samples::*;
pub use model::id_set::*;
pub use model::ids::*;
pub use model::metrics::*;
pub use model::nested::*;
pub use model::operator::*;
pub use model::scope::*;
pub use model::served_model::*;
pub use model::sites::*;
pub use model::steps::*;
pub use model::summary::*;
pub use model::title;
pub use model::whole_graphs::*;
pub use store::{
    Capture, CaptureError, Code, CodeStore, Damage, Listing, OpenMode, Order, Retention, Selected, Writer,
};
pub use store::{
    Disk, EventReader, FORMAT_VERSION, Feed, Notice, Piece, REPORT_FILE, StoredBatch, Sum, Totals, damaged,
    replace_file,
};
