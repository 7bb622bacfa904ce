//! The result file that the Kernel tab of pping-lang 0.1 shows. Percentages run from 0 to 100.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use analyze::report::{CallSite, Kernel, Report, SourceKind, Stalls, line_label};
use serde_json::{Value, json};
use sorting::SortRows;

const KERNELS: usize = 50;
const LINES: usize = 4;
const INSTRUCTIONS: usize = 3;
const REASONS: usize = 6;
const FRAMES: usize = 8;

const ISSUED: &str = "issued";
const SLACK: &str = "scheduler_slack";

/// Its classes of stalls, and CUPTI's reasons in each. The rest are `other`.
const STALL_CLASSES: [(&str, &[&str]); 11] = [
    (ISSUED, &["selected"]),
    (SLACK, &["not_selected"]),
    ("memory_dependency", &["long_scoreboard"]),
    ("shared_dependency", &["short_scoreboard"]),
    ("memory_throttle", &["mio_throttle", "lg_throttle", "tex_throttle", "imc_miss"]),
    ("math_pipe", &["math_pipe_throttle", "gmma", "warpgroup_arrive"]),
    ("sync", &["barrier", "membar"]),
    ("exec_dependency", &["wait"]),
    ("fetch_control", &["no_instruction", "no_instructions", "branch_resolving"]),
    ("dispatch", &["dispatch_stall"]),
    ("other", &[]),
];

/// A file that leaves the dashboard's panels empty.
pub fn unavailable(why: &str) -> Value {
    json!({
        "available": false,
        "error": why,
        "stall_shares": [],
        "kernel_class_shares": [],
        "reason_detail": {},
        "kernel_table": [],
        "pc_hotspots": [],
        "overhead": {"getdata_ms": null, "dropped": null, "hwfull": null},
        "producer": "pping-cupti",
    })
}

/// Without samples it lists the kernels' times but is not `available`: the page would draw every warp as stalled.
pub fn result(report: &Report) -> Value {
    let is_simulated = report.source.kind == SourceKind::Simulated;
    let stalls = report.totals.stalls.as_ref().filter(|stalls| !stalls.is_empty());
    let mut kernels: Vec<_> = report.kernels.iter().collect();
    kernels.sort_rows_by_key(|kernel| Reverse(kernel.samples));
    kernels.truncate(KERNELS);
    let hotspots = kernels.iter().filter(|kernel| kernel.samples > Some(0)).map(|kernel| hotspot(kernel, is_simulated));
    let classes = stalls.map(by_class);
    json!({
        "available": stalls.is_some(),
        "error": stalls.is_none().then(|| why_no_samples(report)),
        "window_s": report.window.events.map(|events| events.to_ns.saturating_sub(events.from_ns) as f64 / 1e9),
        "period_log2": report.environment.settings.get("period").filter(|_| report.totals.samples.is_some()),
        "sample_total": report.totals.samples,
        "issued_pct": report.totals.warp_states.map(|states| 100.0 * states.issued),
        "stall_shares": classes.as_ref().map(stall_shares).unwrap_or_default(),
        "kernel_class_shares": class_shares(&report.kernels),
        "reason_detail": stalls.map(reason_detail).unwrap_or_default(),
        "kernel_table": kernels.iter().map(|kernel| table_row(kernel)).collect::<Vec<_>>(),
        "pc_hotspots": hotspots.collect::<Vec<_>>(),
        "overhead": {"getdata_ms": null, "dropped": report.totals.samples.and(Some(report.loss.samples)), "hwfull": null},
        "producer": "pping-cupti",
        "simulated": is_simulated,
        "time_pct_is_sample_share": report.totals.shares_are_of_samples,
        "until_ns": report.window.events.map(|events| events.to_ns),
    })
}

fn why_no_samples(report: &Report) -> String {
    let cause = match &report.environment.imported_from {
        _ if report.kernels.is_empty() => return "no kernel was launched in this window".into(),
        _ if report.totals.samples.is_some() => "no sample falls in this time window".into(),
        Some(profiler) => format!("{profiler} records none"),
        None => "sampling was off".into(),
    };
    format!("there are no PC samples, because {cause}. `pping report` shows the kernels' times")
}

fn stall_class(reason: &str) -> &'static str {
    STALL_CLASSES.iter().find(|(_, reasons)| reasons.contains(&reason)).map_or("other", |(class, _)| class)
}

/// The nearest of the classes for which the dashboard has a colour and advice.
fn kernel_class(kernel: &Kernel) -> &str {
    match kernel.class.as_str() {
        same @ ("gemm" | "attention" | "norm" | "activation" | "sampling" | "elementwise") => same,
        "moe" => "gemm",
        "communication" => "comm",
        "rope" => "rotary",
        "embedding" | "kv_cache" => "index",
        "memory" | "quantize" => "elementwise",
        _ => "other",
    }
}

type Classes = BTreeMap<&'static str, u64>;

fn by_class(stalls: &Stalls) -> Classes {
    let mut classes = Classes::new();
    for (reason, &count) in stalls {
        let total = classes.entry(stall_class(reason)).or_default();
        *total = total.saturating_add(count);
    }
    classes
}

fn not_issued(classes: &Classes) -> u64 {
    classes.iter().filter(|(class, _)| **class != ISSUED).map(|(_, count)| *count).fold(0, u64::saturating_add)
}

/// Never null, which its server answers with HTTP 500.
fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// Largest first: its server takes the head for the bottleneck.
fn stall_shares(classes: &Classes) -> Vec<Value> {
    let stalls = STALL_CLASSES.iter().filter(|(class, _)| *class != ISSUED);
    let mut shares: Vec<_> = stalls.map(|(class, _)| (class, classes.get(class).copied().unwrap_or(0))).collect();
    shares.sort_rows_by_key(|&(_, count)| Reverse(count));
    shares.into_iter().map(|(class, count)| json!({"cls": class, "pct": percent(count, not_issued(classes))})).collect()
}

fn class_shares(kernels: &[Kernel]) -> Vec<Value> {
    let mut shares = BTreeMap::<&str, f64>::new();
    for (class, share) in kernels.iter().filter_map(|kernel| Some((kernel_class(kernel), kernel.share?))) {
        *shares.entry(class).or_default() += share;
    }
    let mut shares: Vec<_> = shares.into_iter().collect();
    shares.sort_rows_by(|a, b| b.1.total_cmp(&a.1));
    shares.into_iter().map(|(class, share)| json!({"cls": class, "time_pct": 100.0 * share})).collect()
}

fn reason_detail(stalls: &Stalls) -> BTreeMap<&'static str, Vec<Value>> {
    let mut reasons: Vec<_> = stalls.iter().filter(|(reason, _)| stall_class(reason) != ISSUED).collect();
    reasons.sort_rows_by_key(|&(_, count)| Reverse(count));
    let mut detail = BTreeMap::<_, Vec<_>>::new();
    for (reason, samples) in reasons {
        let row = json!({"reason": format!("smsp__pcsamp_warps_issue_stalled_{reason}"), "samples": samples});
        detail.entry(stall_class(reason)).or_default().push(row);
    }
    detail.values_mut().for_each(|rows| rows.truncate(REASONS));
    detail
}

fn table_row(kernel: &Kernel) -> Value {
    let classes = kernel.stalls.as_ref().map(by_class).unwrap_or_default();
    let dominant = classes.iter().filter(|(class, _)| ![ISSUED, SLACK].contains(class)).max_by_key(|(_, count)| *count);
    json!({
        "kernel": kernel.name,
        "cls": kernel_class(kernel),
        "samples": kernel.samples,
        "samples_estimated": kernel.samples_estimated,
        "stall_samples": kernel.samples.and(Some(not_issued(&classes))),
        "time_pct": kernel.share.map(|share| 100.0 * share),
        "dominant_stall": dominant.map(|(class, _)| class),
        "dominant_pct": percent(dominant.map_or(0, |(_, count)| *count), not_issued(&classes)),
        "breakdown": classes,
        "launches": kernel.launches,
        "time_ns": kernel.time_ns.map(|times| times.total),
        "own_time_ns": kernel.own_time_ns,
        "time_estimated": kernel.time_estimated,
    })
}

fn hotspot(kernel: &Kernel, is_simulated: bool) -> Value {
    let samples = kernel.samples.unwrap_or(0);
    let mut lines = Vec::<Value>::new();
    for line in kernel.lines.iter().filter(|line| line.samples > 0).take(LINES) {
        // The page needs each `loc` to be unique.
        let short = line_label(&line.file, line.line);
        let is_taken = lines.iter().any(|earlier| earlier["loc"] == short);
        lines.push(json!({
            "loc": if is_taken { format!("{}:{}", line.file, line.line) } else { short },
            "path": line.file,
            "line": line.line,
            "pct": percent(line.samples, samples),
            "code": line.text.as_deref().map(str::trim),
        }));
    }
    let mut sass = Vec::<Value>::new();
    for instruction in kernel.instructions.iter().filter(|instruction| instruction.samples > 0).take(INSTRUCTIONS) {
        let opcode = instruction.opcode();
        let mut offset = format!("{:#x}{}", instruction.pc, opcode.map_or(String::new(), |word| format!(" {word}")));
        if sass.iter().any(|earlier| earlier["offset"] == offset) {
            offset += &format!(" (cubin {:.6})", instruction.module.as_deref().unwrap_or("?"));
        }
        sass.push(json!({"offset": offset, "pct": percent(instruction.samples, samples)}));
    }
    let simulated = if is_simulated { "SIMULATED: " } else { "" };
    let estimated = if kernel.samples_estimated { "; its share of the samples is an estimate" } else { "" };
    let mut hotspot = json!({
        "kernel": kernel.name,
        "samples": samples,
        "minor": false,
        "decode": format!("{simulated}{}, {}{estimated}", kernel.label, kernel.class),
        "mappable": !lines.is_empty(),
        "lines": lines,
        "sass": sass,
    });
    let main = kernel.main_call_site.as_ref().filter(|main| main.headline.is_some());
    if let Some((main, site)) = main.zip(kernel.call_sites.first()) {
        hotspot["launch"] = json!({"stack": launch_stack(site), "launches": main.launches});
    }
    hotspot
}

/// From the headline outwards. The page cuts a frame at its first bracket, so those of `<module>` are dropped.
fn launch_stack(site: &CallSite) -> String {
    let frames = site.shown_frames();
    let headline = frames.iter().position(|frame| Some(frame) == site.headline.as_ref()).unwrap_or(0);
    let frames = frames[headline..].iter().take(FRAMES).map(|frame| frame.label().replace(['<', '>', ','], ""));
    frames.collect::<Vec<_>>().join(" <- ")
}
