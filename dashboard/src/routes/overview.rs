//! The report with one light row for each kernel: a page's first view.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Arc;

use analyze::Grouping;
use analyze::report::{Group, Kernel, Report};
use serde_json::{Value, json};

use super::stall_words;
use crate::namesakes::distinctions;
use crate::parameters::Subject;
use crate::{Api, ApiError};

const LATEST_STEPS: usize = 200;
const KERNELS_OF_A_GROUP: usize = 5;

#[derive(clap::Args)]
pub struct Request {
    #[arg(long)]
    kernel: Option<String>,
    #[arg(long)]
    top: Option<NonZeroUsize>,
    #[command(flatten)]
    subject: Subject,
}

pub fn answer(api: &Api, request: Request) -> Result<Vec<u8>, ApiError> {
    let mut report = Arc::unwrap_or_clone(api.report(&request.subject, request.kernel)?);
    let classes = groups(&report, Grouping::Class);
    let phases = if report.steps.is_some() { groups(&report, Grouping::Phase) } else { Vec::new() };
    let kernels = std::mem::take(&mut report.kernels);
    if let Some(steps) = &mut report.steps {
        steps.each.drain(..steps.each.len().saturating_sub(LATEST_STEPS));
    }
    let mut document = serde_json::to_value(&report)?;
    let shown = kernels.iter().take(request.top.map_or(usize::MAX, NonZeroUsize::get));
    let distinctions = distinctions(&kernels);
    document["kernels"] = shown.map(|kernel| row(kernel, distinctions.get(&*kernel.name), &report)).collect();
    let sites = kernels.iter().flat_map(|kernel| &kernel.call_sites);
    document["modules"] = json!(BTreeSet::from_iter(sites.filter_map(|site| site.owner.folded_path())));
    document["hang_findings"] = json!(Vec::from_iter(report.hangs.iter().map(analyze::hangs::finding)));
    document["classes"] = json!(classes);
    document["phases"] = json!(phases);
    document["stall_words"] = json!(stall_words(report.totals.stalls.as_ref()));
    api.origin.answer(document)
}

fn groups(report: &Report, grouping: Grouping) -> Vec<Group> {
    let mut groups = analyze::group(report, grouping);
    groups.iter_mut().for_each(|group| group.kernels.truncate(KERNELS_OF_A_GROUP));
    groups
}

fn row(kernel: &Kernel, distinction: Option<&String>, report: &Report) -> Value {
    let dominant_stall = (kernel.stalls.as_ref().and_then(analyze::dominant_stall))
        .map(|(reason, share)| json!({"reason": reason, "words": analyze::plain_words(reason), "share": share}));
    let hot_line = kernel.lines.first().zip(kernel.samples).map(|(line, samples)| {
        json!({"file": line.file, "line": line.line, "text": line.text, "share": line.samples as f64 / samples as f64})
    });
    let call_site = kernel.main_call_site.as_ref().and_then(|main| {
        let frame = main.headline.as_ref()?;
        Some(json!({
            "label": main.label,
            "frame": frame.label(),
            "file": frame.file,
            "line": frame.line,
            "module": main.module,
            "via_graph": kernel.call_sites.first()?.via_graph,
            "sites": main.others + 1,
        }))
    });
    let roofline = kernel.roofline.as_ref().map(|own| {
        json!({
            "flops": own.flops,
            "flops_range": own.flops_range,
            "bytes": own.bytes,
            "bytes_range": own.bytes_range,
            "intensity": own.intensity,
            "bound": own.bound,
            "flops_by_precision": own.flops_by_precision,
            "achieved": own.achieved,
        })
    });
    json!({
        "name": kernel.name,
        "label": kernel.label,
        "distinction": distinction,
        "class": kernel.class,
        "library": kernel.library,
        "launches": kernel.launches,
        "share": kernel.share,
        "time_ns": kernel.time_ns,
        "own_time_ns": kernel.own_time_ns,
        "time_estimated": kernel.time_estimated,
        "samples": kernel.samples,
        "samples_estimated": kernel.samples_estimated,
        "stalls": kernel.stalls,
        "warp_states": kernel.warp_states,
        "dominant_stall": dominant_stall,
        "hot_line": hot_line,
        "call_site": call_site,
        "occupancy": kernel.occupancy.as_ref().map(|occupancy| occupancy.theoretical),
        "roofline": roofline,
        "roofline_missing": kernel.roofline_missing,
        "findings": report.findings_about(kernel).len(),
    })
}
