//! A kernel's hottest source lines and instructions, and what they wait for.

use std::collections::{BTreeMap, HashMap};

use analyze::report::{Access, Kernel, Line, line_label};
use sorting::SortRows;

use super::{cubin, weightiest};
use crate::view::Page;
use crate::view::figures::*;
use crate::view::sheet::Column::{Figure, Text};
use crate::view::sheet::Sheet;

const MAX_WAITS: usize = 3;

impl Page {
    /// The hottest lines, each file's in order.
    pub(super) fn source(&self, sheet: &mut Sheet, kernel: &Kernel) {
        let hottest = weightiest(&kernel.lines, self.top, |line| line.samples.max(line.blamed.unwrap_or(0)));
        let culprit = hottest.iter().rev().max_by_key(|line| line.blamed.unwrap_or(line.samples));
        let mut lines = hottest.clone();
        lines.sort_rows_by_key(|line| (hottest.iter().position(|other| other.file == line.file), line.line));
        for file in lines.chunk_by(|a, b| a.file == b.file) {
            let indent = file
                .iter()
                .filter_map(|line| line.text.as_ref())
                .map(|text| text.len() - text.trim_ascii_start().len())
                .min()
                .unwrap_or(0);
            let row = |line: &&Line| {
                let marker = if culprit.is_some_and(|culprit| std::ptr::eq(*line, *culprit)) { "> " } else { "" };
                let text = line
                    .text
                    .as_ref()
                    .map_or("(the file could not be read when the kernel was loaded)", |text| &text[indent..]);
                let caller = line.inlined_at.first().map(|caller| line_label(&caller.file, caller.line));
                [
                    format!("{marker}{}", line.line),
                    percent(share(line.samples, kernel.samples)),
                    percent(line.blamed.and_then(|blamed| share(blamed, kernel.samples))),
                    waits_on(Some(&line.stalls)),
                    text.into(),
                    caller.unwrap_or_default(),
                ]
            };
            sheet.blank();
            sheet.table(
                [
                    Figure("line"),
                    Figure("sampled here"),
                    Figure("caused stalls"),
                    Text("stall reason"),
                    Text(&file[0].file),
                    Text("inlined at"),
                ],
                file.iter().map(row).collect(),
            );
        }
        sheet.more(kernel.lines.len(), self.top);
        if let Some(culprit) = culprit {
            let most = if culprit.blamed.is_some() { "caused the most stalls" } else { "has the most samples" };
            sheet.paragraph("> ", &format!("This line {most}."));
        }
        if let Some(reason) = &kernel.lines_missing {
            sheet.blank();
            sheet.paragraph(
                if kernel.lines.is_empty() { "No source lines: " } else { "Some lines are missing: " },
                &format!("{reason}."),
            );
        }
    }

    pub(super) fn instructions(&self, sheet: &mut Sheet, kernel: &Kernel) {
        let Some(first) = kernel.instructions.first() else { return };
        let has_several_cubins = kernel.instructions.iter().any(|other| other.module != first.module);
        let rows = weightiest(&kernel.instructions, self.top, |row| row.samples.max(row.blamed.unwrap_or(0)))
            .into_iter()
            .map(|instruction| {
                [
                    cubin(instruction.module.as_deref().filter(|_| has_several_cubins)),
                    format!("{:#06x}", instruction.pc),
                    percent(share(instruction.samples, kernel.samples)),
                    percent(instruction.blamed.and_then(|blamed| share(blamed, kernel.samples))),
                    waits_on(Some(&instruction.stalls)),
                    instruction.sass.clone().unwrap_or_default(),
                    instruction
                        .file
                        .as_ref()
                        .zip(instruction.line)
                        .map_or(String::new(), |(file, line)| line_label(file, line)),
                ]
            });
        sheet.blank();
        sheet.table(
            [
                Text("cubin"),
                Figure("PC"),
                Figure("sampled here"),
                Figure("caused stalls"),
                Text("stall reason"),
                Text("instruction"),
                Text("line"),
            ],
            rows.collect(),
        );
        sheet.more(kernel.instructions.len(), self.top);
        sheet.define("sampled here", "the share of the kernel's samples that were taken at this line or instruction.");
        sheet.define("caused stalls", "the share of the kernel's samples that were stalled waiting for it.");
        sheet.blank();
        waits(sheet, kernel);
    }
}

/// Such as `FFMA at k.cu:41 waits on the global load LDG.E at k.cu:37`, for the longest waits.
fn waits(sheet: &mut Sheet, kernel: &Kernel) {
    let by_place: HashMap<_, _> = kernel.instructions.iter().map(|row| ((&row.module, row.pc), row)).collect();
    let mut sentences = BTreeMap::<String, u64>::new();
    for (waiter, cause) in
        kernel.instructions.iter().flat_map(|waiter| waiter.waits_on.iter().map(move |cause| (waiter, cause)))
    {
        let Some(producer) = by_place.get(&(&waiter.module, cause.pc)) else { continue };
        let kind =
            |access: &Access| format!("the {} {} ", access.space, if access.is_store { "store" } else { "load" });
        let sentence = format!(
            "of samples: {} waits for {}{}",
            waiter.label(),
            producer.access.as_ref().map(kind).unwrap_or_default(),
            producer.label()
        );
        let samples = sentences.entry(sentence).or_default();
        *samples = samples.saturating_add(cause.samples);
    }
    for (sentence, samples) in
        weightiest(&sentences.into_iter().collect::<Vec<_>>(), MAX_WAITS, |(_, samples)| *samples)
    {
        sheet.paragraph(&format!("{:>6}  ", percent(share(*samples, kernel.samples))), sentence);
    }
    let untraced: u64 = kernel.instructions.iter().filter_map(|row| row.untraced).fold(0, u64::saturating_add);
    if untraced > 0 {
        sheet.paragraph(
            &format!("{:>6}  ", percent(share(untraced, kernel.samples))),
            "of samples: the instruction that caused the stall was not found, so the sampled instruction counts as the cause",
        );
    } else if kernel.instructions.iter().all(|row| row.blamed.is_none()) {
        sheet.paragraph(
            "",
            "A sample shows the stalled instruction. The SASS is needed to find the instruction that caused the stall.",
        );
    }
}
