//! Findings about a whole device, or about the recording.

use super::{Thresholds, about_no_kernel};
use crate::report::{Device, Finding, Report};
use crate::units::whole_percent;

const THROTTLES: [(&str, &str, &str); 6] = [
    ("throttled_by_heat", "heat", "Check the GPU's cooling and airflow."),
    ("throttled_by_hardware", "a hardware slowdown", "Check the GPU's power supply and cooling."),
    (
        "throttled_by_power_cap",
        "the power cap",
        "Raise the limit with nvidia-smi --power-limit, if the GPU and its power supply allow it.",
    ),
    (
        "throttled_by_setting",
        "a clock setting",
        "Reset the clocks with nvidia-smi --reset-applications-clocks and --reset-gpu-clocks.",
    ),
    (
        "throttled_by_board_limit",
        "the board's operating limit",
        "Compare with other GPUs of this model, and check this GPU's power supply.",
    ),
    (
        "throttled_by_reliability",
        "the reliability limit",
        "The GPU limits its own voltage. Better cooling may allow a higher clock.",
    ),
];

pub fn find(report: &Report, thresholds: &Thresholds) -> Vec<Finding> {
    let throttled = report.devices.iter().filter_map(|device| clock_throttling(report, device, thresholds));
    throttled.chain(lost_samples(report, thresholds)).collect()
}

fn clock_throttling(report: &Report, device: &Device, thresholds: &Thresholds) -> Option<Finding> {
    let causes = THROTTLES
        .iter()
        .rev()
        .filter_map(|&(metric, cause, advice)| Some((device.metric(metric)?.mean, cause, advice)));
    let (readings, cause, advice) = causes.max_by(|a, b| a.0.total_cmp(&b.0))?;
    if readings == 0.0 || readings < thresholds.get("clock_throttling", "min_reading_share") {
        return None;
    }
    let clocks = device
        .metric("busy_sm_clock_hz")
        .map(|clock| clock.mean)
        .zip(device.attributes.get("sm_clock_hz").map(|&rated| rated as f64));
    let at = clocks.map_or(String::new(), |(mean, rated)| {
        format!("; it ran at {:.0} MHz instead of its rated {:.0} MHz", mean / 1e6, rated / 1e6)
    });
    // Each device is taken to have an equal part of the kernel time.
    let share = clocks
        .map(|(mean, rated)| (1.0 - mean / rated).clamp(0.0, 1.0) / report.devices.len() as f64)
        .filter(|share| share.is_finite());
    let fact = format!(
        "GPU {}'s clock was throttled by {cause} in {} of the readings taken while the GPU was busy{at}.",
        device.index,
        whole_percent(readings)
    );
    Some(Finding {
        at_stake_ns: report.totals.own_time_ns.zip(share).map(|(total, share)| (total as f64 * share) as u64),
        at_stake_share: share,
        ..about_no_kernel(
            "clock_throttling",
            fact,
            "Throttling slows every kernel that is not bound by DRAM bandwidth, in proportion to the lower clock.",
            advice,
        )
    })
}

fn lost_samples(report: &Report, thresholds: &Thresholds) -> Option<Finding> {
    let lost = report.loss.samples as f64;
    let share = lost / (lost + report.totals.samples? as f64);
    (lost > 0.0 && share >= thresholds.get("lost_samples", "min_share")).then(|| {
        about_no_kernel(
            "lost_samples",
            format!("{} samples were lost, which is {} of all samples.", report.loss.samples, whole_percent(share)),
            "Sample counts are too low, possibly more so for some kernels. Estimates that are based on them are also too low.",
            "Raise --period, and keep a collector running.",
        )
    })
}
