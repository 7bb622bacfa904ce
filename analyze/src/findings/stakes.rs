//! Puts what the findings have at stake on one base, ranks them, and adds up what they explain.

use foldhash::HashMap;
use sorting::SortRows;

use crate::report::{Explained, Finding, GapCause, Report, ShareBase, SourceKind};

/// Gives each finding with a time its share, sorts them all, and says how much they explain together.
pub fn weigh(findings: &mut [Finding], report: &Report) -> Option<Explained> {
    let (of, whole_ns) = base(findings, report);
    for finding in &mut *findings {
        finding.at_stake_share = match (whole_ns, finding.at_stake_ns) {
            (Some(whole), Some(time)) => Some((time as f64 / whole as f64).min(1.0)),
            (Some(_), None) => None,
            // Samples are only taken in kernels, so time outside them is no share of samples.
            (None, _) => {
                finding.at_stake_share.filter(|_| finding.kernel.is_some() || finding.id == "clock_throttling")
            }
        };
        finding.at_stake_of = finding.at_stake_share.and(Some(of));
    }
    let rank = |finding: &Finding| (finding.at_stake_share.unwrap_or(-1.0), finding.at_stake_ns);
    findings.sort_rows_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
    findings.first()?.at_stake_share?;
    // `gpu_idle` also points out idle time whose cause is unknown, which explains nothing.
    let timeline = report.timeline.as_ref();
    let unexplained = timeline.map_or(0.0, |own| own.time.share(own.idle.time_of(GapCause::Unexplained)));
    let pointed_out = findings.iter().find(|finding| finding.id == "gpu_idle").and_then(|own| own.at_stake_share);
    let share = (explained(findings) - pointed_out.unwrap_or(0.0).min(unexplained)).max(0.0);
    Some(Explained { share, of, time_ns: whole_ns.map(|whole| (share * whole as f64).round() as u64) })
}

/// With its length, unless it is samples.
fn base(findings: &[Finding], report: &Report) -> (ShareBase, Option<u64>) {
    let of_steps = || {
        report.steps.iter().flat_map(|steps| &steps.phases).map(|group| group.wall_ns.total).reduce(u64::saturating_add)
    };
    let wall = report.timeline.as_ref().map(|timeline| timeline.scaled(timeline.time.wall_ns)).or_else(of_steps);
    // The stand-in's kernels hold no one up, so its wall time says nothing about them.
    let is_about_wall = |finding: &Finding| {
        finding.at_stake_ns.is_some() && finding.kernel.is_none() && finding.id != "clock_throttling"
    };
    let has_wall = report.source.kind != SourceKind::Simulated || findings.iter().any(is_about_wall);
    match (wall.filter(|&wall| wall > 0 && has_wall), report.totals.own_time_ns.filter(|&time| time > 0)) {
        _ if report.totals.shares_are_of_samples => (ShareBase::Samples, None),
        (Some(wall), _) => (ShareBase::WallTime, Some(wall)),
        (None, Some(time)) => (ShareBase::KernelTime, Some(time)),
        (None, None) => (ShareBase::Samples, None),
    }
}

/// Findings that may be about the same time count it once: those of one kernel, those about the host's delays, and
/// those about waiting for other ranks.
fn explained(findings: &[Finding]) -> f64 {
    let mut by_kernel = HashMap::<&str, f64>::default();
    let (mut in_steps, mut by_cause, mut rest) = (0.0, 0.0, 0.0);
    let (mut for_ranks, mut for_experts) = (0.0, 0.0);
    for finding in findings {
        let share = finding.at_stake_share.unwrap_or(0.0);
        match (finding.kernel.as_deref(), finding.id) {
            (Some(kernel), _) => {
                _ = by_kernel.entry(kernel).and_modify(|most| *most = most.max(share)).or_insert(share)
            }
            (None, "host_bound_steps") => in_steps += share,
            (None, "launch_bound" | "hidden_synchronization") => by_cause += share,
            (None, "late_ranks" | "straggler") => for_ranks += share,
            (None, "expert_imbalance") => for_experts += share,
            (None, _) => rest += share,
        }
    }
    for finding in findings.iter().filter(|finding| !finding.covers.is_empty()) {
        let covered: f64 = finding.covers.iter().filter_map(|kernel| by_kernel.remove(kernel.as_str())).sum();
        rest += (covered - finding.at_stake_share.unwrap_or(0.0)).max(0.0);
    }
    let mut kernels: Vec<_> = by_kernel.into_values().collect();
    // The same order gives the same last digits.
    kernels.sort_rows_by(f64::total_cmp);
    (kernels.iter().sum::<f64>() + f64::max(in_steps, by_cause) + f64::max(for_ranks, for_experts) + rest).min(1.0)
}
