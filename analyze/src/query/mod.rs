//! Asks captures and imported traces the same questions: the report of a window, or its single events.
//!
//! It also holds what the command line and the HTTP API both parse and print: selectors and times.
//!
//! Limits: a report reads the summaries of its whole window, but only an input's latest half a million single events.
//! Single events are otherwise read as a stream, in slices of time. An import is held in memory whole.

mod clock;
mod cuts;
mod effort;
mod reporter;
mod selectors;
mod source;
mod step_times;

pub use clock::{local_time, now, now_in, parse_duration, precise_local_time, precise_time_of_day};
pub use cuts::By;
pub use effort::Effort;
pub use reporter::{QueryError, Reporter};
pub use selectors::{Selectors, parse_counts};
pub use source::{EventPart, EventStream, Source};
