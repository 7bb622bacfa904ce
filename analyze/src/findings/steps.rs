//! Findings about the engine's steps.

use sorting::SortRows;

use super::idle::{PYTHON_TRACING, SMALLEST_PART};
use super::program::Engine;
use super::{Program, Thresholds};
use crate::report::{CauseKind, Finding, PhaseIdle, Report, StepGroup, Steps};
use crate::units::{duration, percent, whole_percent};

/// A step has a pause if it idles this many times as long as the median step does,
const PAUSE_FACTOR: u64 = 10;
/// and at most one step in this many does so.
const STEPS_PER_PAUSE: usize = 5;

pub fn find(report: &Report, program: &Program, thresholds: &Thresholds) -> Vec<Finding> {
    let Some(steps) = &report.steps else { return Vec::new() };
    let host_bound = steps.phases.iter().filter_map(|group| host_bound(report, program, group, thresholds));
    host_bound.chain(small_batches(report, steps, thresholds)).collect()
}

/// More tokens make no step shorter, so no time is at stake: the gain is in tokens per second.
fn small_batches(report: &Report, steps: &Steps, thresholds: &Thresholds) -> Option<Finding> {
    let threshold = |name| thresholds.get("small_batches", name);
    let decode =
        steps.phases.iter().find(|group| group.phase == "decode" && group.count as f64 >= threshold("min_steps"))?;
    let tokens = decode.decode_tokens? as f64 / decode.count as f64;
    let ridge = steps.model.as_ref().and_then(|model| model.ridge_tokens);
    let analytic = steps.model.iter().flat_map(|model| &model.phases).find(|phase| phase.phase == "decode");
    // Each request reads its own cache, and more tokens reach more experts. Those reads grow with the batch.
    let growth = match (analytic, steps.model.as_ref().is_some_and(|model| model.includes_attention)) {
        (Some(phase), true) => phase.growth_at_twice_the_batch,
        (Some(phase), false) => phase.growth_at_twice_the_batch + share_of_decode(report, &["attention"]),
        (None, _) => share_of_decode(report, &["attention", "moe"]),
    };
    let most_tokens = ridge.map_or(threshold("max_tokens"), |ridge| ridge as f64 * threshold("max_ridge_share"));
    if tokens > most_tokens || growth > threshold("max_growth_share") {
        return None;
    }
    let mfu = analytic.and_then(|phase| phase.mfu);
    let mfu = mfu.map_or(String::new(), |mfu| {
        format!(", which gives an estimated model FLOPs utilization (MFU) of {}", percent(mfu))
    });
    let cost = analytic.map_or(String::new(), |_| {
        format!(" Including reads of the KV cache and of any experts, a step with twice the requests would take about {} longer.", whole_percent(growth))
    });
    let speculates = decode.requests.is_some_and(|requests| tokens > 1.1 * requests);
    let speculation = if speculates { "" } else { " If traffic is always this light, try speculative decoding." };
    Some(Finding {
        id: "small_batches",
        fact: format!("{} decode steps have {tokens:.1} tokens on average{mfu}.", decode.count),
        inference: format!(
            "A step reads most of the weights even when it has few tokens, so more tokens per step would add little time.{cost}"
        ),
        advice: format!(
            "Send more concurrent requests to this replica, or raise the engine's limit on sequences if requests are waiting in the queue.{speculation}"
        ),
        phase: Some(decode.phase),
        ..Finding::default()
    })
}

/// Of decode's kernel time, or of its samples where nothing was timed.
fn share_of_decode(report: &Report, classes: &[&str]) -> f64 {
    let (mut part, mut all) = (0.0, 0.0);
    for kernel in &report.kernels {
        let decode = kernel.phases.iter().find(|own| own.phase == "decode");
        let weight =
            decode.and_then(|own| if report.totals.shares_are_of_samples { own.samples } else { own.own_time_ns });
        let weight = weight.unwrap_or(0) as f64;
        all += weight;
        part += if classes.contains(&kernel.class.as_str()) { weight } else { 0.0 };
    }
    part / f64::max(all, 1.0)
}

/// Names only what the program does not do yet, and an engine's flags only to that engine.
fn host_bound_advice(program: &Program, phase: &str, detail: Option<&PhaseIdle>, always_synchronizes: bool) -> String {
    let is_engines = program.serves && phase != "other" || program.engine.is_some();
    let is_launch_bound = detail.is_none_or(|own| own.idle.launch_gaps_ns >= own.idle.waiting_for_host_ns() / 4);
    let graphs = (is_launch_bound && !program.replays_graphs(Some(phase))).then(|| program.graph_advice(Some(phase)));
    let overlap = match (program.engine, program.overlaps_steps) {
        (_, Some(true)) => None,
        (Some(Engine::Sglang), _) => {
            Some("Remove --disable-overlap-schedule, so that the host prepares a step while the previous one runs.")
        }
        (Some(Engine::Vllm), known) if known.is_some() || always_synchronizes => Some(
            "Turn on async scheduling (--async-scheduling), so that the host prepares a step while the previous one runs.",
        ),
        (Some(Engine::Vllm), _) => Some("If async scheduling is off, turn it on (--async-scheduling)."),
        (None, _) if is_engines => Some("Let the host prepare a step while the previous one runs."),
        (None, _) => Some(
            "Let the host work ahead of the GPU: load the next batch in the background, and read results a step later.",
        ),
    };
    let rest = "Speed up the host code that --timeline lists, and give the process dedicated CPU cores.";
    Vec::from_iter(graphs.into_iter().chain(overlap).chain([rest])).join(" ")
}

fn host_bound(report: &Report, program: &Program, group: &StepGroup, thresholds: &Thresholds) -> Option<Finding> {
    let threshold = |name| thresholds.get("host_bound_steps", name);
    let (times, idle_ns) = (group.per_step?, group.idle_ns?);
    let idle_share = times.idle_ns as f64 / times.wall_ns().max(1) as f64;
    let detail =
        report.timeline.as_ref().and_then(|timeline| timeline.phase(group.phase)).filter(|detail| detail.steps > 0);
    // Where single events tell, only the idle time that is the host's doing counts.
    let hosts_part = detail.map_or(1.0, |detail| {
        let all: f64 = detail.idle.causes.iter().map(|cause| cause.time_ns as f64).sum();
        detail.idle.waiting_for_host_ns() as f64 / all.max(1.0)
    });
    if (group.count as f64) < threshold("min_steps") || idle_share < threshold("min_idle_share") || hosts_part < 0.5 {
        return None;
    }
    let at_stake = (idle_ns as f64 * hosts_part) as u64;
    if let Some(finding) = pauses(report, group) {
        return Some(Finding { at_stake_ns: Some(at_stake), ..finding });
    }
    let sync = detail.and_then(|detail| {
        let waited = detail.idle.waiting_for_host_ns() as f64;
        detail
            .idle
            .synchronizations
            .first()
            .filter(|sync| sync.idle_ns as f64 >= waited / 4.0)
            .map(|sync| (sync, detail.steps))
    });
    let is_each_step = sync.is_some_and(|(sync, steps)| sync.count.saturating_mul(10) >= steps.saturating_mul(9));
    let synchronizes = sync.map_or(String::new(), |(sync, _)| {
        let who = if is_each_step { "Each step synchronizes" } else { "Steps synchronize" };
        format!(" {who} in {}.", sync.label())
    });
    let is_inflated = report.timeline.as_ref().is_some_and(|timeline| timeline.python_tracing);
    let inflated = if is_inflated { PYTHON_TRACING } else { "" };
    let at_stake_per_step = at_stake / group.timed_steps.max(1);
    let site = sync.and_then(|(sync, _)| sync.site.as_ref());
    Some(Finding {
        id: "host_bound_steps",
        fact: format!(
            "The GPU is idle for {} of the time in {} steps, {} per step{}.{synchronizes}",
            whole_percent(idle_share),
            if group.phase == "other" { "the" } else { group.phase },
            milliseconds(times.idle_ns as f64),
            detail.map_or(String::new(), |detail| host_code(detail, times.idle_ns, at_stake_per_step)),
        ),
        inference: format!("The host does not launch the next GPU work in time.{inflated}"),
        advice: host_bound_advice(program, group.phase, detail, is_each_step),
        phase: Some(group.phase),
        at_stake_ns: Some(at_stake),
        at_stake_per_step_ns: Some(at_stake_per_step),
        file: site.and_then(|site| site.file.clone()),
        line: site.and_then(|site| site.line),
        ..Finding::default()
    })
}

/// If most of a phase's idle time is in a few steps, its mean describes no step, and tuning every step would not help.
fn pauses(report: &Report, group: &StepGroup) -> Option<Finding> {
    let own = report.steps.as_ref()?.each.iter().filter(|step| step.phase == group.phase);
    let mut steps: Vec<_> = own.filter_map(|step| Some((step.gpu?.idle_ns, step))).collect();
    steps.sort_rows_by_key(|(idle, _)| *idle);
    let (&(usual, _), &(longest, worst)) = steps.get(steps.len() / 2).zip(steps.last())?;
    let least = usual.saturating_mul(PAUSE_FACTOR).max(group.wall_ns.p50);
    let paused = &steps[steps.partition_point(|(idle, _)| *idle <= least)..];
    let sum = |steps: &[(u64, _)]| steps.iter().map(|(idle, _)| *idle as f64).sum::<f64>();
    let share = sum(paused) / group.idle_ns? as f64;
    let listed = report
        .steps
        .as_ref()?
        .slow
        .iter()
        .find(|step| (step.pid, step.host.from_ns) == (worst.pid, worst.host.from_ns));
    let cause = listed.and_then(|step| step.causes.as_ref()?.iter().find(|cause| cause.kind.is_on_host()));
    (share > 0.5 && paused.len() * STEPS_PER_PAUSE <= steps.len()).then(|| Finding {
        id: "host_bound_steps",
        fact: format!(
            "{} of the GPU's idle time in {} steps is in {} of {} steps. The GPU was idle for {} in step {}, and for {} in the median step.{}",
            whole_percent(share),
            if group.phase == "other" { "the" } else { group.phase },
            paused.len(),
            group.timed_steps,
            duration(longest),
            worst.number,
            duration(usual),
            cause.map_or(String::new(), |cause| format!(" That pause included {}.", cause.words()))
        ),
        inference: "The host pauses occasionally, for example to compile a kernel, collect garbage or wait for a file.".into(),
        advice: format!(
            "See what the host ran in the longest pause with --timeline --from {} --to {}. {}",
            worst.from_ns.min(worst.host.from_ns),
            worst.from_ns.saturating_add(worst.wall_ns),
            pause_advice(cause.map(|cause| cause.kind))
        ),
        phase: Some(group.phase),
        file: cause.and_then(|cause| cause.file.clone()),
        line: cause.and_then(|cause| cause.line),
        ..Finding::default()
    })
}

fn pause_advice(kind: Option<CauseKind>) -> &'static str {
    match kind {
        Some(CauseKind::Compilation | CauseKind::ModuleLoading | CauseKind::GraphCapture) => {
            "Warm up with these input shapes before serving."
        }
        Some(CauseKind::GarbageCollection) => {
            "Call gc.freeze() after start-up, or raise the thresholds of gc.set_threshold()."
        }
        Some(CauseKind::CpuThrottling) => "Raise or remove the container's CPU limit.",
        Some(CauseKind::WaitingForCore) => "Give the process dedicated CPU cores.",
        Some(CauseKind::Gil) => "Move the work of the thread that held the GIL into another process.",
        Some(CauseKind::DeviceAllocation) => {
            "Warm up with the largest batch, so that the allocator has its memory before serving."
        }
        Some(_) => "--steps lists the causes of the other slow steps.",
        None => "If the pause was a compilation, warm up with these input shapes first.",
    }
}

/// Such as `, waiting for the host: cudaGraphLaunch 0.31 ms, scheduler 0.17 ms`.
fn host_code(detail: &PhaseIdle, idle_ns: u64, waiting_ns: u64) -> String {
    let least = SMALLEST_PART * detail.idle.waiting_for_host_ns() as f64;
    let named = detail.idle.host_code.iter().filter(|code| code.time_ns as f64 >= least).take(3);
    let named: Vec<_> =
        named.map(|code| code.with_time(&milliseconds(code.time_ns as f64 / detail.steps as f64))).collect();
    let waits = match [idle_ns, waiting_ns].map(|time| milliseconds(time as f64)) {
        [idle, waiting] if idle == waiting => ", waiting for the host".into(),
        [_, waiting] => format!(". For {waiting} of that, it waits for the host"),
    };
    format!("{waits}{}{}", if named.is_empty() { "" } else { ": " }, named.join(", "))
}

fn milliseconds(nanoseconds: f64) -> String {
    format!("{:.2} ms", nanoseconds / 1e6)
}
