//! What happens in an ordinary container, whose processes may not read the GPU's performance counters.

use serde_json::json;

use super::capabilities::without_privileges;
use super::coexistence::yield_of;
use super::known_kernels;
use crate::lab::{Conclusion, Keep, Lab, found};
use crate::observed::{Lenient, Severity};
use crate::task::{Feature, Task};

pub fn check(lab: &mut Lab) -> Conclusion {
    let line = lab.task_line(&known_kernels::task(lab));
    let (stated, report) = lab.profile_with("known-unprivileged", "auto", &line, Keep::Capture, without_privileges)?;
    let notes = report.notes();
    known_kernels::require_times(&stated, &report).map_err(|problem| problem + &notes)?;
    let samples = report["totals"]["samples"].count();
    let sampling = match samples {
        1.. => "This machine lets every user sample, so no refusal was tested".into(),
        0 if notes.is_empty() => return Err("there are no samples, and no note explains why".into()),
        0 => format!("There are no samples{notes}"),
    };
    found(
        format!("Every launch is counted and timed. {}.", sampling.trim_end_matches('.')),
        json!({"sampled": samples > 0, "tried_sampling": report.has_run("sample")}),
    )
}

pub fn how_it_is_refused(lab: &mut Lab) -> Conclusion {
    let both = Task::Enable(vec![Feature::Sampling, Feature::Tracing]);
    let run = lab.run_with("refusal-unprivileged", &both, without_privileges);
    let (observed, traced) = (&run.observed, yield_of(&run, Feature::Tracing));
    let Err(symptom) = yield_of(&run, Feature::Sampling) else {
        let text = "This machine lets every user sample, so there is no refusal to see.";
        return found(text, json!({"refusal": "none", "fatal": false, "tracing_survives": traced.is_ok()}));
    };
    if observed["sampling_enabled"].is_null() {
        return Err(run.completed().err().unwrap_or(symptom));
    }
    let reports = run.cupti_reports();
    let fatal = reports.iter().find(|report| report.severity == Severity::Fatal);
    let report = fatal.or(reports.iter().find(|report| report.severity == Severity::Error));
    let (refusal, how) = match report {
        _ if observed["sampling_enabled"] == false => ("early", format!("The setup is refused: {symptom}")),
        Some(report) => {
            let (severity, code) = (if fatal.is_some() { "fatal" } else { "error" }, report.code);
            ("late", format!("The setup succeeds, and CUPTI reports error {code} later, in its `{severity}` callback"))
        }
        None => ("silent", format!("The setup succeeds, and CUPTI reports nothing: {symptom}")),
    };
    let tracing = traced
        .as_ref()
        .map_or_else(|problem| format!("Tracing is LOST too: {problem}"), |_| "Tracing continues".into());
    found(
        format!("{how}. {tracing}."),
        json!({"refusal": refusal, "fatal": fatal.is_some(), "tracing_survives": traced.is_ok()}),
    )
}
