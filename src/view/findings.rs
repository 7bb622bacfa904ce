//! The findings, and the figures of the whole device.

use std::collections::BTreeSet;

use analyze::report::{Device, Finding, GapCause, Report};

use super::figures::*;
use super::sheet::Sheet;

/// The overview leads with this many.
pub const LEADING: usize = 3;

/// A template's command can fill half of a screen. `--kernel` shows it whatever its length.
const MAX_COMMAND_BYTES: usize = 320;

pub fn list(sheet: &mut Sheet, report: &Report, findings: &[&Finding], most: usize) {
    let mut shown = BTreeSet::new();
    let command = |finding: &Finding| {
        finding
            .ncu_command
            .clone()
            .filter(|command| command.len() <= MAX_COMMAND_BYTES && shown.insert(command.clone()))
    };
    numbered(sheet, report, findings, most, command);
}

/// The fact, the inference and the advice each have a line of their own, and so has what `command` gives.
pub fn numbered(
    sheet: &mut Sheet,
    report: &Report,
    findings: &[&Finding],
    most: usize,
    mut command: impl FnMut(&Finding) -> Option<String>,
) {
    for (number, finding) in (1..).zip(findings).take(most) {
        let kernel = finding.kernel.as_ref().and_then(|name| report.kernel(name));
        let subject = kernel.map_or(String::new(), |kernel| format!(": {}", kernel.label));
        sheet.blank();
        sheet.heading(&format!("{number}. {}{subject}", finding.title));
        if let Some(cost) = cost(finding, report) {
            sheet.paragraph("   cost       ", &cost);
        }
        sheet.paragraph("   fact       ", &finding.fact);
        sheet.paragraph("   inference  ", &finding.inference);
        sheet.paragraph("   advice     ", &finding.advice);
        if let Some(command) = command(finding) {
            sheet.command("   profile    ", &command);
        }
    }
    if findings.len() > most {
        sheet.paragraph("", &format!("{} more: see --kernel or --json.", findings.len() - most));
    }
}

/// Such as `Up to 1.20 ms per decode step, 8.0% of wall time (estimated).`.
pub(super) fn cost(finding: &Finding, report: &Report) -> Option<String> {
    let (share, base) = finding.at_stake_share.zip(finding.at_stake_of)?;
    let gpus = report.timeline.as_ref().map_or(1, |timeline| timeline.devices.len().max(1) as u64);
    // A mean over steps of different phases would be no step's time.
    let time = match (finding.at_stake_per_step_ns.zip(finding.phase), finding.at_stake_ns) {
        (Some((time, "other")), _) if report.steps.iter().all(|steps| steps.phases.len() == 1) => {
            format!("{} per step, ", precise(Some(time)))
        }
        (Some((time, phase)), _) => {
            let own = report.steps.iter().flat_map(|steps| &steps.phases).find(|group| group.phase == phase);
            let of_step = own
                .map(|group| time as f64 / group.wall_ns.mean as f64)
                .filter(|own| *own > 1.2 * share && *own <= 1.0);
            let of_step = of_step.map_or(String::new(), |own| format!(" ({} of the step)", percent(Some(own))));
            format!("{} per {phase} step{of_step}, ", precise(Some(time)))
        }
        (None, Some(time)) if gpus > 1 => format!("{} per GPU, ", duration(Some(time / gpus))),
        (None, Some(time)) => format!("{}, ", duration(Some(time))),
        (None, None) => String::new(),
    };
    Some(format!("Up to {time}{} of {} (estimated).", percent(Some(share)), base.words()))
}

/// How much of the time all the findings account for.
pub fn explained(sheet: &mut Sheet, report: &Report) {
    if let Some(explained) = report.findings_explain {
        let (share, base) = (percent(Some(explained.share)), explained.of.words());
        sheet.blank();
        let names_idle_time = report.findings.iter().any(|finding| finding.id == "gpu_idle");
        let mut causes = report.timeline.iter().flat_map(|timeline| &timeline.idle.causes);
        let leaves_out = names_idle_time && causes.any(|row| row.cause == GapCause::Unexplained && row.time_ns > 0);
        let left_out = if leaves_out { " That leaves out the unexplained idle time." } else { "" };
        sheet.paragraph("", &format!("The findings explain up to {share} of {base} (estimated).{left_out}"));
    }
}

/// Means of NVML's readings.
pub fn device_line(sheet: &mut Sheet, device: &Device) {
    let mean = |name: &str| device.metric(name).map(|level| level.mean);
    let share = |name: &str, words: &str| mean(name).map(|share| format!("{words} {}", whole_percent(share)));
    let parts = [
        share("busy", "busy"),
        share("sm_active", "SMs active"),
        share("tensor_active", "tensor cores active"),
        share("dram_bandwidth", "DRAM bandwidth"),
        mean("busy_sm_clock_hz").map(|hertz| format!("{:.0} MHz", hertz / 1e6)),
        mean("power_watts").map(|watts| format!("{watts:.0} W")),
        mean("temperature_celsius").map(|degrees| format!("{degrees:.0} C")),
        device.metric("memory_used_bytes").map(|used| format!("up to {} of memory used", bytes(used.max as u64))),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if !parts.is_empty() {
        sheet.paragraph(&format!("GPU {}: ", device.index), &parts.join(", "));
    }
}
