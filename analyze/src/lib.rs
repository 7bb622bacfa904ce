//! Pure functions from events to a report: no files, clocks or sockets.
//!
//! A figure is measured, estimated or null, and says which. Zero never stands for unknown.

#![forbid(unsafe_code)]

mod apportion;
mod build;
mod findings;
mod forks;
mod group;
pub mod report;
mod stalls;

pub use apportion::Apportioner;
pub use build::{Input, ModuleCode, Options, build_report};
pub use findings::{Thresholds, ThresholdsError};
pub use forks::Forks;
pub use group::{Grouping, call_tree, group};
pub use stalls::{dominant_stall, plain_words};
