//! One kernel: its stalls, annotated source, hot instructions, variants and call sites.

mod code;
mod parts;

use analyze::report::{Kernel, Report};
use sorting::SortRows;

use super::figures::*;
use super::overview::warp_states;
use super::sheet::Column::{Figure, Text};
use super::sheet::Sheet;
use super::{Page, findings, limits};

/// A broad `--kernel` shows this many in full, and only names the rest.
const MAX_KERNELS: usize = 5;
const SMALLEST_REASON: f64 = 0.02;
const MAX_SIGNATURE_CHARACTERS: usize = 400;

impl Page {
    pub fn kernels_in_detail(&self, report: &Report) -> String {
        let mut sheet = self.begin(report);
        for kernel in report.kernels.iter().take(MAX_KERNELS) {
            summary(&mut sheet, kernel, report);
            let own = report.findings_about(kernel);
            findings::numbered(&mut sheet, report, &own, own.len(), |_| None);
            stall_reasons(&mut sheet, kernel);
            self.source(&mut sheet, kernel);
            limits::static_lines(&mut sheet, kernel, self.top);
            self.instructions(&mut sheet, kernel);
            self.variants(&mut sheet, kernel);
            self.call_sites(&mut sheet, kernel);
            let mut parts = kernel
                .variants
                .iter()
                .map(|variant| &variant.sampled)
                .chain(kernel.call_sites.iter().map(|site| &site.sampled));
            if kernel.time_estimated {
                let time = duration(Some(kernel.estimated_time_ns));
                sheet.paragraph(
                    "~ ",
                    &format!(
                        "{time} of this kernel's time is an estimate, from CUDA graphs that were timed as a whole."
                    ),
                );
            }
            if kernel.samples_estimated {
                sheet.paragraph("~ ", "Sample counts are estimates: the same sample buffers also cover launches outside the selection. The counts were scaled by time, and the stall reasons describe all of those launches.");
            }
            if parts.any(|part| part.samples_estimated) {
                sheet.paragraph("~ ", "Sample counts are estimates: one sample buffer covered several rows, so its samples were divided in proportion to time.");
            }
            if let Some(command) = &kernel.ncu_command {
                sheet.blank();
                sheet.paragraph(
                    "",
                    "To get this kernel's hardware counters, run the program under Nsight Compute, without pping:",
                );
                sheet.command("", command);
            }
        }
        if let Some(others @ [_, ..]) = report.kernels.get(MAX_KERNELS..) {
            sheet.blank();
            sheet.paragraph(
                "Also matching: ",
                &others.iter().map(|kernel| kernel.label.as_str()).collect::<Vec<_>>().join("; "),
            );
        }
        self.end(sheet, report, &[])
    }
}

fn summary(sheet: &mut Sheet, kernel: &Kernel, report: &Report) {
    let traits = [
        &kernel.library,
        &Some(kernel.class.clone()),
        &kernel.data_type,
        &kernel.tile,
        &kernel.layout,
        &kernel.architecture,
    ];
    let whole = if report.totals.shares_are_of_samples { "samples" } else { "kernel time" };
    let share_of_whole = kernel.share.map_or(String::new(), |share| {
        format!("   {} of {whole}", marked(percent(Some(share)), kernel.time_estimated))
    });
    sheet.blank();
    sheet.heading(&format!(
        "{}   {}{share_of_whole}",
        kernel.label,
        traits.into_iter().flatten().cloned().collect::<Vec<_>>().join(", ")
    ));
    if kernel.demangled != kernel.label {
        let ellipsis = kernel.demangled.chars().nth(MAX_SIGNATURE_CHARACTERS).map(|_| '…');
        sheet.paragraph(
            "",
            &kernel.demangled.chars().take(MAX_SIGNATURE_CHARACTERS).chain(ellipsis).collect::<String>(),
        );
    }
    let times = kernel.time_ns.map_or(String::new(), |times| {
        let [total, p50, p99, max] = [times.total, times.p50, times.p99, times.max]
            .map(|time| marked(duration(Some(time)), kernel.time_estimated));
        format!(", {total} in total; median {p50}, p99 {p99}, max {max}")
    });
    sheet.paragraph("", &format!("{} launches{times}", count(Some(kernel.launches))));
    if kernel.starts_early() {
        let [total, mean] = [kernel.own_time_ns, kernel.mean_own_time_ns()].map(duration);
        sheet.paragraph("Exclusive time: ", &format!("{total}, or {mean} per launch. For the rest of its duration, the kernel had started early and the previous kernel was still running. The share and the times below are exclusive times."));
    }
    if let Some(samples @ 1..) = kernel.dependency_wait_samples {
        sheet.paragraph(
            "Excluded: ",
            &format!("{} samples of warps that waited for the previous kernel.", count(Some(samples))),
        );
    }
    warp_states(sheet, kernel.warp_states, &kernel.stall_families, kernel.samples, kernel.issue_slot_use);
    limits::roofline(sheet, kernel);
}

fn stall_reasons(sheet: &mut Sheet, kernel: &Kernel) {
    let reasons = kernel.stall_families.iter().flat_map(|family| &family.reasons);
    let rows = reasons.filter(|row| share(row.samples, kernel.samples) >= Some(SMALLEST_REASON)).map(|row| {
        let words = analyze::plain_words(&row.reason).into();
        [percent(share(row.samples, kernel.samples)), words, row.meaning.unwrap_or("").into(), row.reason.clone()]
    });
    if let rows @ [_, ..] = &rows.collect::<Vec<_>>()[..] {
        sheet.blank();
        sheet.table([Figure("% of samples"), Text("stall reason"), Text("meaning"), Text("CUPTI name")], rows.to_vec());
    }
}

/// The `top` rows with the most weight.
fn weightiest<T>(rows: &[T], top: usize, weight: impl Fn(&T) -> u64) -> Vec<&T> {
    let mut rows: Vec<_> = rows.iter().collect();
    rows.sort_rows_by_key(|row| std::cmp::Reverse(weight(row)));
    rows.truncate(top);
    rows
}

fn cubin(hash: Option<&str>) -> String {
    format!("{:.6}", hash.unwrap_or("-"))
}
