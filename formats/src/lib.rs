//! Other tools' formats, in and out. Everything is read into, and written from, the one event model.
//!
//! Limits: an import is read into memory whole, and has no PC samples. `docs/reference/import.md` and
//! `docs/reference/export.md` say what each format lacks.

// Only SQLite's virtual tables, in `query`, need it.
#![deny(unsafe_code)]

pub mod csv_text;
pub mod export;
pub mod import;
pub mod missing;
pub mod nsys;
pub mod query;
mod transfer_kinds;
