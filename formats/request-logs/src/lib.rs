//! Requests from router logs, scheduler dumps and captures, written as tables and as a trace.
//!
//! [`Analysis`] joins the files that [`Found`] lists with a capture's requests, and writes the tables. All times are
//! whole nanoseconds. `docs/reference/requests.md` has the rules.

#![forbid(unsafe_code)]

mod analysis;
mod groups;
mod join;
mod merge;
mod read;
mod summary;
mod table;
mod texts;
mod write;

pub use analysis::{Analysis, Lookup, LookupError, Step};
pub use read::{FileReport, FindError, Found, Kind};
pub use summary::*;
pub use write::{WriteError, Written};
