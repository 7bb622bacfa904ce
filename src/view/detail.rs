//! One kernel: its stalls, annotated source, hot instructions, variants and call sites.

use analyze::Forks;
use analyze::report::{CallSite, Kernel, Line, Report, file_name};

use super::Page;
use super::figures::*;
use super::overview::warp_states;
use super::sheet::Column::{Figure, Text};
use super::sheet::Sheet;

/// A broad `--kernel` shows this many in full, and only names the rest.
const MAX_KERNELS: usize = 5;
const MAX_REASONS: usize = 5;
const MAX_SIGNATURE_CHARACTERS: usize = 400;

impl Page {
    pub fn kernels_in_detail(&self, report: &Report) -> String {
        let mut sheet = self.begin(report);
        for kernel in report.kernels.iter().take(MAX_KERNELS) {
            summary(&mut sheet, kernel, report);
            self.source(&mut sheet, kernel);
            self.instructions(&mut sheet, kernel);
            self.variants(&mut sheet, kernel);
            self.call_sites(&mut sheet, kernel);
            let mut parts = kernel
                .variants
                .iter()
                .map(|variant| &variant.sampled)
                .chain(kernel.call_sites.iter().map(|site| &site.sampled));
            if parts.any(|part| part.samples_estimated) {
                sheet.paragraph("~ ", "An estimate: the kernel also ran elsewhere in the same drain, so its samples were shared out by time.");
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

    /// The hottest lines, each file's in order.
    fn source(&self, sheet: &mut Sheet, kernel: &Kernel) {
        let hottest = &kernel.lines[..kernel.lines.len().min(self.top)];
        let mut lines: Vec<_> = hottest.iter().collect();
        lines.sort_by_key(|line| (hottest.iter().position(|other| other.file == line.file), line.line));
        for file in lines.chunk_by(|a, b| a.file == b.file) {
            let indent = file
                .iter()
                .filter_map(|line| line.text.as_ref())
                .map(|text| text.len() - text.trim_ascii_start().len())
                .min()
                .unwrap_or(0);
            let row = |line: &&Line| {
                let marker = if std::ptr::eq(*line, &hottest[0]) { "> " } else { "" };
                let text = line
                    .text
                    .as_ref()
                    .map_or("(the file could not be read when the kernel was loaded)", |text| &text[indent..]);
                let caller =
                    line.inlined_at.first().map(|caller| format!("{}:{}", file_name(&caller.file), caller.line));
                [
                    format!("{marker}{}", line.line),
                    percent(share(line.samples, kernel.samples)),
                    waits_on(Some(&line.stalls)),
                    text.into(),
                    caller.unwrap_or_default(),
                ]
            };
            sheet.blank();
            sheet.table(
                [Figure("line"), Figure("samples"), Text("waits on"), Text(&file[0].file), Text("inlined at")],
                file.iter().map(row).collect(),
            );
        }
        sheet.more(kernel.lines.len(), self.top);
        if let Some(reason) = &kernel.lines_missing {
            sheet.blank();
            sheet.paragraph(
                if kernel.lines.is_empty() { "No source lines: " } else { "Some lines are missing: " },
                &format!("{reason}."),
            );
        }
    }

    fn instructions(&self, sheet: &mut Sheet, kernel: &Kernel) {
        let Some(first) = kernel.instructions.first() else { return };
        let has_several_cubins = kernel.instructions.iter().any(|other| other.module != first.module);
        let rows = kernel.instructions.iter().take(self.top).map(|instruction| {
            [
                cubin(instruction.module.as_deref().filter(|_| has_several_cubins)),
                format!("{:#06x}", instruction.pc),
                percent(share(instruction.samples, kernel.samples)),
                waits_on(Some(&instruction.stalls)),
                instruction.sass.clone().unwrap_or_default(),
                instruction
                    .file
                    .as_ref()
                    .zip(instruction.line)
                    .map_or(String::new(), |(file, line)| format!("{}:{line}", file_name(file))),
            ]
        });
        sheet.blank();
        sheet.table(
            [Text("cubin"), Figure("pc"), Figure("samples"), Text("waits on"), Text("instruction"), Text("line")],
            rows.collect(),
        );
        sheet.more(kernel.instructions.len(), self.top);
        sheet.paragraph("", "A sample names the instruction that waits. The cause is often an earlier one, such as the load whose result it needs.");
    }

    fn variants(&self, sheet: &mut Sheet, kernel: &Kernel) {
        let rows = kernel.variants.iter().take(self.top).map(|variant| {
            [
                cubin(variant.module.as_deref()),
                variant.shape_label(),
                count(Some(variant.launches)),
                duration(variant.time_ns.map(|times| times.total)),
                duration(variant.time_ns.map(|times| times.p50)),
                count(variant.registers_per_thread.map(u64::from)),
                marked(count(variant.sampled.samples), variant.sampled.samples_estimated),
                part_waits_on(variant.sampled.stalls.as_ref(), variant.sampled.samples),
            ]
        });
        sheet.blank();
        let columns = [
            Text("cubin"),
            Text("shape"),
            Figure("launches"),
            Figure("time"),
            Figure("p50"),
            Figure("regs"),
            Figure("samples"),
            Text("waits on"),
        ];
        sheet.table(columns, rows.collect());
        sheet.more(kernel.variants.len(), self.top);
    }

    fn call_sites(&self, sheet: &mut Sheet, kernel: &Kernel) {
        let forks = Forks::among(&kernel.call_sites);
        let row = |site: &CallSite| {
            [
                count(Some(site.launches)),
                duration(site.time_ns),
                marked(count(site.sampled.samples), site.sampled.samples_estimated),
                site.label(),
                forks.context(site).unwrap_or_default(),
                site.operators.join(", "),
                site.replayed_from
                    .first()
                    .and_then(|replay| replay.headline.as_ref())
                    .map(|frame| frame.label())
                    .unwrap_or_default(),
            ]
        };
        if !kernel.call_sites.is_empty() {
            sheet.blank();
            let columns = [
                Figure("launches"),
                Figure("time"),
                Figure("samples"),
                Text("from"),
                Text("within"),
                Text("operators"),
                Text("replayed from"),
            ];
            sheet.table(columns, kernel.call_sites.iter().take(self.top).map(row).collect());
            sheet.more(kernel.call_sites.len(), self.top);
        }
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
    let whole = if report.totals.time_ns.is_some() { "kernel time" } else { "samples" };
    let share_of_whole = kernel.share.map_or(String::new(), |share| format!("   {} of {whole}", percent(Some(share))));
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
        let [total, p50, p99, max] = [times.total, times.p50, times.p99, times.max].map(|time| duration(Some(time)));
        format!(", {total} in all; p50 {p50}, p99 {p99}, max {max}")
    });
    sheet.paragraph("", &format!("{} launches{times}", count(Some(kernel.launches))));
    warp_states(sheet, kernel.warp_states, kernel.stalls.as_ref());
    if let Some(reasons @ [_, ..]) = kernel.stalls.as_ref().map(analyze::stalled_reasons).as_deref() {
        let rows = reasons.iter().take(MAX_REASONS).map(|&(reason, samples)| {
            [
                percent(share(samples, kernel.samples)),
                analyze::plain_words(reason).into(),
                analyze::explain_stall(reason).unwrap_or("").into(),
                reason.into(),
            ]
        });
        sheet.blank();
        sheet.table([Figure("samples"), Text("waits on"), Text("meaning"), Text("CUPTI's name")], rows.collect());
    }
}

fn cubin(hash: Option<&str>) -> String {
    format!("{:.6}", hash.unwrap_or("-"))
}
