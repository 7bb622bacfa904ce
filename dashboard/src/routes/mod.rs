//! One file for each route, with its parameters and its answer.

pub mod diff;
pub mod gap;
pub mod inputs;
pub mod kernel;
pub mod model;
pub mod overview;
pub mod report;
pub mod requests;
pub mod series;
pub mod tree;

use std::collections::BTreeMap;

use analyze::report::Stalls;

fn stall_words(stalls: Option<&Stalls>) -> BTreeMap<&str, &str> {
    stalls.into_iter().flatten().map(|(reason, _)| (reason.as_str(), analyze::plain_words(reason))).collect()
}
