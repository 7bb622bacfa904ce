//! The model's stalls, FLOPs and bytes, from our samples, against the counters that Nsight Compute reads.
//!
//! ncu replays each launch many times, so both tools get a model with one layer. ncu empties the caches before each
//! launch, so short kernels wait longer for memory there. On Nsight Compute's six sample reports, the stall mixes of
//! its own sampler and its own counters differ by 1% to 9%. Those reports have no counters of requested bytes or of the
//! tensor cores, so these two have never been read from a real report.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use serde_json::{Map, Value, json};

use super::model::Model;
use super::ncu::{self, Counted};
use crate::lab::{Answer, Conclusion, Lab, judged};
use crate::observed::{Lenient, median};

/// The facts have all kernels.
const PRINTED_KERNELS: usize = 8;
/// ncu's FLOPs are rates times durations, which miss an exact count by about a ten-thousandth.
const SLACK: f64 = 0.001;
/// Names in the facts, and for people.
const FIGURES: [(&str, &str); 3] = [("warp_instructions", "instructions"), ("flops", "FLOPs"), ("bytes", "bytes")];

/// The share of the samples that would have to change their warp state for the two mixes to be equal.
fn distance(ours: &BTreeMap<String, f64>, theirs: &BTreeMap<String, f64>) -> Option<f64> {
    let gap = |reason| (ours.get(reason).unwrap_or(&0.0) - theirs.get(reason).unwrap_or(&0.0)).abs();
    let gaps: f64 = BTreeSet::from_iter(ours.keys().chain(theirs.keys())).into_iter().map(gap).sum();
    (!ours.is_empty() && !theirs.is_empty()).then_some(gaps / 2.0)
}

fn compare_figure(estimate: &Value, range: &Value, counted: Option<f64>) -> Value {
    let counted = counted.map(f64::round);
    let error = estimate.as_f64().zip(counted.filter(|&it| it > 0.0)).map(|(ours, theirs)| ours / theirs - 1.0);
    let ends = range[0].as_f64().zip(range[1].as_f64());
    let in_range =
        ends.zip(counted).map(|((low, high), counted)| (low * (1.0 - SLACK)..=high * (1.0 + SLACK)).contains(&counted));
    json!({"estimate": estimate, "range": range, "counted": counted, "error": error, "in_range": in_range})
}

fn compare(kernel: &Value, counted: &Counted) -> Value {
    let samples = kernel["stalls"].as_object().into_iter().flatten();
    let stalls = ncu::shares(samples.map(|(reason, count)| (reason.as_str(), count.count() as f64)));
    let (roofline, instructions) = (&kernel["roofline"], &kernel["roofline"]["warp_instructions"]);
    json!({
        "label": kernel["label"], "samples": kernel["samples"], "mean_ns": kernel["time_ns"]["mean"],
        "stall_distance": distance(&stalls, &counted.stalls), "stalls": stalls,
        "warp_instructions": compare_figure(&instructions["value"], &instructions["range"], counted.warp_instructions),
        "flops": compare_figure(&roofline["flops"], &roofline["flops_range"], counted.flops),
        "bytes": compare_figure(&roofline["bytes"], &roofline["bytes_range"], counted.bytes),
        "roofline_missing": kernel["roofline_missing"], "ncu": counted,
    })
}

fn percent(share: Option<f64>) -> String {
    share.map_or("unknown".into(), |share| format!("{:.0}%", 100.0 * share))
}

fn describe(kernel: &Value) -> String {
    let figures = FIGURES.map(|(key, name)| match (kernel[key]["error"].as_f64(), kernel[key]["in_range"].as_bool()) {
        (Some(error), Some(false)) => format!("{name} {:+.1}% (outside pping's range)", 100.0 * error),
        (Some(error), _) => format!("{name} {:+.1}%", 100.0 * error),
        _ if kernel[key]["estimate"].is_null() => format!("{name} not estimated"),
        _ if kernel[key]["counted"].is_null() => format!("{name} not counted"),
        _ => format!("{name} {} where ncu counts 0", kernel[key]["estimate"]),
    });
    let distance = percent(kernel["stall_distance"].as_f64());
    format!("{}: stall mix differs by {distance}, {}", kernel["label"].text(), figures.join(", "))
}

fn summarize(kernels: &[&Value]) -> Vec<String> {
    let distances = kernels.iter().filter_map(|kernel| kernel["stall_distance"].as_f64()).collect();
    let mut lines =
        vec![format!("The stall mix differs by a median of {} of the samples.", percent(median(distances)))];
    for (key, name) in FIGURES {
        let compared: Vec<_> = kernels.iter().map(|kernel| &kernel[key]).filter(|it| it["error"].is_f64()).collect();
        let errors = compared.iter().filter_map(|it| it["error"].as_f64().map(f64::abs)).collect();
        let (count, held) = (compared.len(), compared.iter().filter(|it| it["in_range"] == true).count());
        lines.extend(median(errors).map(|error| {
            format!(
                "pping's {name} differ by a median of {:.1}%, and {held} of {count} ranges contain ncu's value.",
                100.0 * error
            )
        }));
    }
    lines
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    lab.allow_time(1);
    if ncu::find(lab).is_none() {
        return Ok(Answer::NotApplicable("Nsight Compute's ncu is not on the PATH".into()));
    }
    Model::experiment(lab, |lab, model| {
        // ncu replays each launch many times, so both tools get one layer. That also gives both the same mix of shapes.
        let line = [&model.line[..], &["--layers", "1"].map(OsString::from)].concat();
        let (version, saved) = (ncu::find(lab).unwrap_or_default(), lab.scratch().join("model-layer.ncu-rep"));
        lab.allow_time(2);
        let profiled = lab.profile_with_samples("model-layer", &line);
        let (counted, problem) = ncu::count(lab, &[&line[..], &["--ncu".into()]].concat(), &saved);
        lab.keep(&saved);

        let mut facts = json!({"ncu_version": version, "ncu_problem": problem});
        let problem = problem.map(|problem| format!("ncu {version} failed: {problem}"));
        let report = match profiled {
            Ok(report) if !counted.is_empty() => report,
            other => {
                let problems: Vec<_> = problem.into_iter().chain(other.err()).collect();
                return Ok(Answer::Wrong(problems.join("\n"), facts));
            }
        };
        let pair = |kernel: &Value| {
            let name = kernel["name"].text();
            Some((name.to_owned(), compare(kernel, counted.get(name)?)))
        };
        let hottest_first: Vec<_> = report.kernels().iter().filter_map(pair).collect();
        let kernels: Vec<_> = hottest_first.iter().map(|(_, kernel)| kernel).collect();
        let (both, ours, theirs) = (kernels.len(), report.kernels().len(), counted.len());
        let mut lines = vec![format!(
            "Kernels: {ours} in pping's report, {theirs} in the report of ncu {version}, {both} in both."
        )];
        let has_samples = kernels.iter().any(|kernel| kernel["samples"].count() > 0);
        if has_samples {
            lines.extend(summarize(&kernels));
            lines.extend(kernels.into_iter().take(PRINTED_KERNELS).map(describe));
        } else {
            lines.push(format!("None of the kernels in both reports has samples{}", report.notes()));
        }
        lines.extend(problem);
        facts["kernels"] = Map::from_iter(hottest_first).into();
        judged(has_samples, lines.join("\n"), facts)
    })
}
