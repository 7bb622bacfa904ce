//! The report on a terminal: the answer first, then the evidence, then what is unknown and the next command.

pub mod brief;
mod budget;
mod detail;
pub mod diff;
pub mod doctor;
mod energy;
mod figures;
mod findings;
mod groups;
mod hangs;
mod host;
mod limits;
mod operators;
mod overview;
mod positions;
pub mod query;
mod ranges;
pub mod requests;
mod sheet;
pub mod stats;
mod steps;
mod timeline;
pub mod top;

use std::os::fd::AsFd;

use analyze::query::local_time;
use analyze::report::{Report, SourceKind};

use self::figures::{counted, duration, small_percent};
pub use self::host::NO_HOST_SAMPLES;
use self::sheet::Sheet;
use crate::output::quoted;

pub const SIMULATED: &str = "SIMULATED: these figures come from the stand-in driver, not from a GPU";
const NO_KERNELS: &str = "No kernel was launched in this selection.";

pub struct Page {
    /// As typed.
    pub inputs: Vec<String>,
    /// The most rows in a list.
    pub top: usize,
    /// Otherwise the first screen keeps its own lists shorter.
    pub is_top_chosen: bool,
    pub width: usize,
}

/// The columns that a page on `stream` may use.
pub fn width(stream: impl AsFd) -> usize {
    let of_terminal =
        rustix::termios::tcgetwinsize(stream).ok().map(|size| size.ws_col.into()).filter(|&columns| columns > 0);
    std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok()).or(of_terminal).unwrap_or(200).clamp(60, 400)
}

impl Page {
    /// What was profiled, and when.
    fn begin(&self, report: &Report) -> Sheet {
        let mut sheet = Sheet::new(self.width);
        if report.source.kind == SourceKind::Simulated {
            sheet.warning(&format!("{SIMULATED}."));
        }
        report.source.about_runs().into_iter().for_each(|text| sheet.warning(&format!("Warning: {text}.")));
        let modes = match report.source.modes[..] {
            [] => "neither sampled nor traced",
            ["sample"] => "sampled",
            ["trace"] => "traced",
            _ => "sampled and traced",
        };
        let processes = match &report.processes[..] {
            [only] if only.name.is_empty() => format!("pid {}", only.pid),
            [only] => format!("{} (pid {})", only.name, only.pid),
            all => format!("{} processes", all.len()),
        };
        let parts: Vec<_> =
            [self.inputs.join(", ")].into_iter().chain(report.gpu_models()).chain([processes, modes.into()]).collect();
        sheet.heading(&parts.join("   "));
        if let Some(events) = report.window.events {
            // Events count when they are launched, and the last may run on long after.
            let end = report.timeline.as_ref().map_or(0, |timeline| timeline.span.to_ns).max(events.to_ns);
            let start = report.timeline.as_ref().map_or(u64::MAX, |timeline| timeline.span.from_ns).min(events.from_ns);
            let live = if report.source.live { ", still recording" } else { "" };
            let when = match capture::is_dated(events.from_ns) {
                true => format!(" from {}", local_time(events.from_ns)),
                false => "; the file has no date".into(),
            };
            sheet.paragraph("", &format!("Time window: {}{when}{live}", duration(Some(end - start))));
        }
        sheet
    }

    /// What is missing, and what to type next.
    fn end(&self, mut sheet: Sheet, report: &Report, next: &[String]) -> String {
        let loss = &report.loss;
        let lost = [
            ("", loss.records, "record", "records"),
            ("the GPU times of ", loss.launches, "launch", "launches"),
            ("", report.steps.as_ref().map_or(0, |steps| steps.lost), "step", "steps"),
            ("", loss.samples, "sample", "samples"),
            ("", loss.stacks, "stack", "stacks"),
            ("", loss.cubins, "cubin", "cubins"),
        ];
        let lost: Vec<_> = (lost.iter().filter(|(_, number, ..)| *number > 0))
            .map(|&(lead, number, one, many)| format!("{lead}{}", counted(number, one, many)))
            .collect();
        sheet.blank();
        sheet.legend();
        match (lost.is_empty(), loss.is_lower_bound) {
            (true, false) => sheet.paragraph("", "No records were dropped."),
            (true, true) => sheet.paragraph("Lost: ", "an unknown amount of data; see the notes."),
            (false, false) => sheet.paragraph("Lost: ", &lost.join(", ")),
            (false, true) => sheet.paragraph("Lost: ", &format!("at least {}; see the notes.", lost.join(", "))),
        }
        if let Some(share) = report.overhead.share {
            sheet.paragraph(
                "Overhead: ",
                &format!("the profiler blocked the engine's threads for up to {} of wall time.", small_percent(share)),
            );
        }
        if let (Some(all), raw) = (report.window.retained_summaries, report.window.retained_events)
            && raw.is_none_or(|raw| raw.from_ns > all.from_ns)
        {
            let events = raw.map_or("no individual events".into(), |raw| {
                format!("individual events since {}", local_time(raw.from_ns))
            });
            sheet.paragraph("Stored: ", &format!("summaries since {}, {events}.", local_time(all.from_ns)));
        }
        let notes = report.source.notes.iter().skip(report.source.about_runs().iter().len());
        notes.for_each(|note| sheet.paragraph("Note: ", &format!("{note}.")));
        let inputs: Vec<_> = self.inputs.iter().map(|input| quoted(input)).collect();
        for (index, flags) in next.iter().enumerate() {
            sheet.line(&format!(
                "{} pping report {} {flags}",
                if index == 0 { "Next:" } else { "     " },
                inputs.join(" ")
            ));
        }
        sheet.into_text()
    }
}
