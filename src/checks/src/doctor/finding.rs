//! The result of one check.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// Profiling works, with less in the report; or the check could not be made.
    Degraded,
    /// Nothing can be profiled.
    Failed,
}

const OFFLINE: &str = "`pping demo`, `--simulate`, and reports of existing captures";

/// A check's result, before it has its id.
pub struct Finding {
    pub status: Status,
    pub found: String,
    pub fix: Option<String>,
    /// What works until the fix is made. It is empty where another check says so.
    pub still_works: &'static str,
}

pub fn ok(found: impl Into<String>) -> Finding {
    Finding { status: Status::Ok, found: found.into(), fix: None, still_works: "" }
}

pub fn degraded(found: impl Into<String>, fix: impl Into<String>, still_works: &'static str) -> Finding {
    Finding { status: Status::Degraded, found: found.into(), fix: Some(fix.into()), still_works }
}

pub fn failed(found: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { status: Status::Failed, ..degraded(found, fix, OFFLINE) }
}

/// For a check that depends on the one called `id`.
pub fn not_tried(id: &str) -> Finding {
    degraded("not tested", format!("see `{id}`"), "")
}
