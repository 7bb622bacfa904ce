//! All that a brief could say, mostly in the words of the terminal's report.

use std::cmp::Reverse;
use std::path::PathBuf;

use analyze::report::{self, BudgetPart, Report, SourceKind, StepGroup, line_label};
use sorting::SortRows;

use super::{Brief, Budget, Finding, Kernel, Part, next};
use crate::output::printable;
use crate::view::sheet::{PROSE_ONLY, Sheet};
use crate::view::{NO_KERNELS, Page, budget, findings, overview, steps, timeline};

/// Longer texts lose their middle, so that one huge name cannot take the place of everything else.
const NAME_BYTES: usize = 160;
const PROSE_BYTES: usize = 800;
const NAMED_INPUTS: usize = 2;

pub fn whole(report: &Report, inputs: &[PathBuf], arguments: &str) -> Brief {
    let mut names: Vec<_> = inputs.iter().take(NAMED_INPUTS).map(|path| name(&path.to_string_lossy())).collect();
    names.extend((inputs.len() > NAMED_INPUTS).then(|| format!("and {} more", inputs.len() - NAMED_INPUTS)));
    let page = Page { inputs: names, top: 0, is_top_chosen: false, width: PROSE_ONLY };
    let mut phases: Vec<_> = report.steps.iter().flat_map(|steps| &steps.phases).collect();
    // Each token waits for a decode step.
    phases.sort_rows_by_key(|group| Reverse((group.phase == "decode", group.wall_ns.total)));
    let distinctions = dashboard::distinctions(&report.kernels);
    let has_pipe = inputs.iter().any(|path| !path.is_file() && !path.is_dir());
    Brief {
        summary: summary(&page, report),
        budgets: phases.iter().map(|group| budget_of(group, report)).collect(),
        findings: report.findings.iter().map(|finding| finding_of(finding, report)).collect(),
        kernels: report.kernels.iter().map(|kernel| kernel_of(kernel, distinctions.get(&*kernel.name))).collect(),
        unknown: unknown(&page, report, &phases),
        next: if has_pipe { next::after_a_pipe() } else { next::commands(report, arguments) },
        ..Brief::empty(report.source.kind)
    }
}

fn summary(page: &Page, report: &Report) -> Vec<String> {
    let mut sheet = page.begin(report);
    if report.kernels.is_empty() && report.totals.whole_graphs.is_none() {
        sheet.paragraph("", NO_KERNELS);
    }
    timeline::headline(&mut sheet, report);
    steps::headline(&mut sheet, report);
    findings::explained(&mut sheet, report);
    paragraphs(&sheet.into_text().replace("   ", "; "))
}

fn unknown(page: &Page, report: &Report, phases: &[&StepGroup]) -> Vec<String> {
    let mut sheet = Sheet::new(PROSE_ONLY);
    if report.source.kind == SourceKind::Simulated {
        sheet.line("The GPU's times and samples are simulated. Do not base a change on them.");
    }
    if report.steps.is_none() && !report.kernels.is_empty() {
        sheet.line("No steps were marked, so there is no step budget. pping-vllm and pping_cupti.step mark them.");
    }
    if phases.iter().any(|group| group.inferred) {
        sheet.line("The phases are inferred from request counts, because the steps have no token counts.");
    }
    if report.totals.shares_are_of_samples {
        sheet.line("Most kernels were not timed, so the kernels' shares are shares of PC samples.");
    }
    overview::whole_graphs(&mut sheet, report);
    let mut text = page.end(sheet, report, &[]);
    let mut sheet = Sheet::new(PROSE_ONLY);
    let has_floor = phases.iter().flat_map(|group| &group.budget).any(|part| part.floor_ns.is_some());
    budget::legend(&mut sheet, report, phases, has_floor);
    text += &sheet.into_text();
    paragraphs(&text)
}

fn budget_of(group: &StepGroup, report: &Report) -> Budget {
    let mut sheet = Sheet::new(PROSE_ONLY);
    budget::table(&mut sheet, report, group, group.budget.len());
    let part = |part: &BudgetPart| Part {
        name: name(&part.name),
        kind: part.kind,
        time_ns: part.time_ns,
        estimated: part.estimated,
        floor_ns: part.floor_ns,
        work_estimated: part.work_estimated,
        work: Some(clipped(&budget::work(part), 2 * NAME_BYTES)).filter(|work| !work.is_empty()),
    };
    Budget {
        phase: group.phase,
        steps: group.count,
        mean_ns: group.wall_ns.mean,
        median_ns: group.wall_ns.p50,
        summary: paragraphs(&sheet.into_text()).join(" "),
        parts: group.budget.iter().map(part).collect(),
        other_parts: 0,
        other_time_ns: 0,
    }
}

fn finding_of(finding: &report::Finding, report: &Report) -> Finding {
    Finding {
        id: finding.id,
        title: finding.title,
        kernel: finding.kernel.as_ref().and_then(|own| report.kernel(own)).map(|kernel| name(&kernel.label)),
        at_stake_share: finding.at_stake_share.map(rounded),
        at_stake_of: finding.at_stake_of,
        at_stake_per_step_ns: finding.at_stake_per_step_ns,
        phase: finding.phase,
        cost: findings::cost(finding, report),
        fact: clipped(&finding.fact, PROSE_BYTES),
        inference: clipped(&finding.inference, PROSE_BYTES),
        advice: clipped(&finding.advice, PROSE_BYTES),
        place: finding.file.as_ref().zip(finding.line).map(|(file, line)| name(&line_label(file, line))),
    }
}

/// `distinction` tells it from other kernels with its label.
fn kernel_of(kernel: &report::Kernel, distinction: Option<&String>) -> Kernel {
    Kernel {
        label: name(&distinction.map_or_else(|| kernel.label.clone(), |words| format!("{} ‹{words}›", kernel.label))),
        share: kernel.share.map(rounded),
        own_time_ns: kernel.own_time_ns,
        time_estimated: kernel.time_estimated,
        launches: kernel.launches,
        call_site: kernel.main_call_site.as_ref().map(|site| name(&site.label)),
    }
}

/// Further digits would only take room.
fn rounded(share: f64) -> f64 {
    (share * 1e6).round() / 1e6
}

fn paragraphs(text: &str) -> Vec<String> {
    text.lines().filter(|line| !line.is_empty()).map(|line| clipped(line.trim(), PROSE_BYTES)).collect()
}

fn name(text: &str) -> String {
    clipped(text, NAME_BYTES)
}

fn clipped(text: &str, most_bytes: usize) -> String {
    let text = printable(text);
    if text.len() <= most_bytes {
        return text;
    }
    let (head, tail) = (text.floor_char_boundary(most_bytes / 2), text.ceil_char_boundary(text.len() - most_bytes / 2));
    format!("{}…{}", &text[..head], &text[tail..])
}
