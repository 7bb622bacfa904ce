//! Kernels by share.

use analyze::report::{Kernel, Report, StallFamily, Totals, WarpStates, line_label};

use super::figures::*;
use super::sheet::Column::{Figure, Text};
use super::sheet::Sheet;
use super::{NO_KERNELS, Page, budget, findings, limits, steps, timeline};
use crate::output::quoted;

impl Page {
    pub fn overview(&self, report: &Report) -> String {
        let mut sheet = self.begin(report);
        super::hangs::leading(&mut sheet, report);
        let Some(hottest) = report.kernels.first() else {
            match report.totals.whole_graphs {
                Some(_) => whole_graphs(&mut sheet, report),
                None => sheet.paragraph("", NO_KERNELS),
            }
            timeline::headline(&mut sheet, report);
            steps::headline(&mut sheet, report);
            leading_findings(&mut sheet, report);
            transfers(&mut sheet, report);
            return self.end(sheet, report, &[]);
        };
        let has_budget = budget::leading(&mut sheet, report, self.is_top_chosen.then_some(self.top));
        if has_budget {
            leading_findings(&mut sheet, report);
            sheet.blank();
        }
        let totals = &report.totals;
        let mut sums = vec![format!(
            "{} of {}",
            counted(totals.launches, "launch", "launches"),
            counted(totals.kernels as u64, "kernel", "kernels")
        )];
        sums.extend(kernel_time(totals));
        sums.extend(totals.samples.map(|samples| format!("{} PC samples", count(Some(samples)))));
        sheet.paragraph("", &sums.join(", "));
        if totals.kernels_start_early() {
            let all = duration(totals.time_ns);
            sheet.paragraph("", &format!("Kernels start early and wait for the previous kernel (programmatic dependent launch). This report shows exclusive times, without that wait. The full durations add up to {all}."));
        }
        whole_graphs(&mut sheet, report);
        timeline::headline(&mut sheet, report);
        warp_states(&mut sheet, totals.warp_states, &totals.stall_families, totals.samples, totals.issue_slot_use);
        report.devices.iter().for_each(|device| findings::device_line(&mut sheet, device));
        steps::headline(&mut sheet, report);
        if !has_budget {
            leading_findings(&mut sheet, report);
        }

        sheet.blank();

        let columns = [
            Figure(share_title(totals)),
            Figure("time"),
            Figure("launches"),
            Text("kernel"),
            Text("stall reason"),
            Text("bound by"),
            Text("hottest line"),
            Text("call site"),
            Figure(if totals.kernels_start_early() { "mean" } else { "median" }),
            Text("class"),
        ];
        sheet.table(columns, report.kernels.iter().take(self.top).map(|kernel| row(kernel, totals)).collect());
        sheet.more(report.kernels.len(), self.top);
        estimated_times(&mut sheet, report);
        transfers(&mut sheet, report);

        let next = [format!("--kernel {}", quoted(&hottest.label))].into_iter().chain(other_views(report));
        self.end(sheet, report, &next.collect::<Vec<_>>())
    }
}

/// The flags of the views that have something to show.
pub(super) fn other_views(report: &Report) -> Vec<String> {
    let has_sites = report.kernels.iter().any(|kernel| !kernel.call_sites.is_empty());
    let mut sites = report.kernels.iter().flat_map(|kernel| &kernel.call_sites);
    let has_modules = sites.any(|site| site.owner.module_class.is_some());
    let has_graphs = report.positions.iter().any(|group| group.position.is_some());
    let mut parts = report.steps.iter().flat_map(|steps| &steps.phases).flat_map(|group| &group.budget);
    let has_operators = parts.any(|part| part.kind == analyze::report::BudgetKind::Compute && part.detail.is_some());
    let views = (has_modules.then(|| "--by module".into()).into_iter())
        .chain(has_operators.then(|| "--by operator".into()))
        .chain(has_graphs.then(|| "--by position".into()))
        .chain(has_sites.then(|| "--by call-site".into()))
        .chain(report.steps.as_ref().map(|_| "--steps".into()))
        .chain(report.timeline.as_ref().map(|_| "--timeline".into()));
    views.collect()
}

fn leading_findings(sheet: &mut Sheet, report: &Report) {
    // Hangs have their own place, above.
    let others = report.findings.iter().filter(|finding| finding.id != analyze::hangs::STUCK_STEP);
    findings::list(sheet, report, &others.collect::<Vec<_>>(), findings::LEADING);
    findings::explained(sheet, report);
}

pub(super) fn estimated_times(sheet: &mut Sheet, report: &Report) {
    if report.totals.estimated_time_ns > 0 {
        sheet.paragraph("~ ", "An estimated time: the kernel ran in CUDA graphs that were timed as a whole.");
    }
}

pub(super) fn whole_graphs(sheet: &mut Sheet, report: &Report) {
    if let Some(work) = report.totals.whole_graphs {
        let (replays, time) = (count(Some(work.launches)), duration(work.time_ns));
        sheet.paragraph(
            "",
            &format!("{replays} graph replays ({time}) were timed as a whole, so their kernels are not listed."),
        );
    }
}

pub(super) fn kernel_time(totals: &Totals) -> Option<String> {
    totals.own_time_ns.map(|time| format!("{} of kernel time", duration(Some(time))))
}

fn row(kernel: &Kernel, totals: &Totals) -> [String; 10] {
    let from = kernel.main_call_site.as_ref().map(|main| {
        // The column has no room for both, and the module says more than the line.
        let place = main.module.as_ref().unwrap_or(&main.label);
        if main.others == 0 { place.clone() } else { format!("{place} +{} more", main.others) }
    });
    // Only durations have quantiles.
    let typical =
        if totals.kernels_start_early() { kernel.mean_own_time_ns() } else { kernel.time_ns.map(|times| times.p50) };
    [
        marked(percent(kernel.share), kernel.time_estimated),
        marked(duration(kernel.own_time_ns), kernel.time_estimated),
        count(Some(kernel.launches)),
        kernel.label.clone(),
        waits_on(kernel.stalls.as_ref()),
        limits::bound(kernel.roofline.as_ref()).into(),
        kernel.lines.first().map_or("-".into(), |line| line_label(&line.file, line.line)),
        from.unwrap_or_default(),
        marked(duration(typical), kernel.time_estimated),
        kernel.class.clone(),
    ]
}

pub(super) fn warp_states(
    sheet: &mut Sheet,
    states: Option<WarpStates>,
    families: &[StallFamily],
    samples: Option<u64>,
    issue_slot_use: Option<f64>,
) {
    let Some(states) = states else { return };
    let named =
        families.iter().take(3).map(|family| format!("{} {}", family.family, percent(share(family.samples, samples))));
    let because =
        if families.is_empty() { String::new() } else { format!(" ({})", named.collect::<Vec<_>>().join(", ")) };
    let slots = issue_slot_use.map_or(String::new(), |used| format!("; {} of issue slots used", percent(Some(used))));
    let [issued, ready, stalled] = [states.issued, states.ready, states.stalled].map(|share| percent(Some(share)));
    sheet.paragraph("Warp samples: ", &format!("issued {issued}, ready {ready}, stalled {stalled}{because}{slots}"));
}

fn transfers(sheet: &mut Sheet, report: &Report) {
    let kinds = report.transfers.iter().map(|row| {
        format!("{} {} ({} in {})", count(Some(row.count)), row.kind, bytes(row.bytes), duration(row.time_ns))
    });
    if !report.transfers.is_empty() {
        sheet.blank();
        sheet.paragraph("Copies: ", &kinds.collect::<Vec<_>>().join("; "));
    }
}
