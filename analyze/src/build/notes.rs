//! What the reader must know before trusting the figures.

use std::collections::BTreeSet;

use capture::{Counter, GraphId, Key, ModuleId, Session, Span};

use super::Input;
use crate::facts::Facts;
use crate::occupied::clock_lead;
use crate::report::{Kernel, Report};
use crate::units::{duration, whole_percent};

pub fn collect(inputs: &[Input], modes: &[&str], kernels: &[Kernel]) -> Vec<String> {
    let mut notes = Vec::new();
    for input in inputs {
        notes.extend(input.definitions.notes.iter().map(|note| note.text.clone()));
        notes.extend(about_capture(input));
    }
    notes.extend(about_silence(inputs, modes, kernels));
    let hides_waits =
        |kernel: &Kernel| kernel.starts_early() && kernel.samples > Some(0) && kernel.dependency_wait_samples.is_none();
    if let unknown @ 1.. = kernels.iter().filter(|kernel| hides_waits(kernel)).count() {
        notes.push(format!("for {unknown} of the kernels that use programmatic dependent launch, the stalls include the wait for the previous kernel. Separating that wait needs their SASS, which `pping disassemble` adds (it needs nvdisasm)"));
    }
    let mut seen = foldhash::HashSet::default();
    notes.retain(|note| seen.insert(note.clone()));
    notes
}

pub fn about_whole_graphs(report: &Report, evenly_divided_ns: u64) -> Vec<String> {
    let (estimated, all) = (report.totals.estimated_time_ns, report.totals.own_time_ns.unwrap_or(0));
    let mut notes = Vec::new();
    if estimated > 0 {
        notes.push(format!(
            "{} of the kernel time is from CUDA graphs that were timed as a whole. Launch counts and the time of \
             each replay are measured, but kernel times and communication time inside a replay are estimates. \
             Gaps and copies inside such a graph count as compute time, and waits for late ranks are not \
             visible. Use --graphs nodes to time every kernel",
            whole_percent(estimated as f64 / all.max(1) as f64)
        ));
    }
    if estimated > 0 && evenly_divided_ns > all / 100 {
        notes.push(format!(
            "{} of graph time was divided evenly among kernels that were never timed or sampled, so these times \
             do not show which kernel is slow. With --graphs auto, each kernel is timed at the start",
            duration(evenly_divided_ns)
        ));
    }
    notes
}

pub fn about_start_wait(report: &Report) -> Option<String> {
    let wait = Some(report.timeline.as_ref()?.collective_time?.start_wait_ns).filter(|&wait| wait > 0)?;
    Some(format!(
        "one wait of {} at the start is excluded: the first collective waited far longer than any other, which \
         happens when ranks start profiling at different times. The timeline, the steps and the findings exclude \
         this wait, but kernel times and shares include it",
        duration(wait)
    ))
}

/// Whether events are missing that nobody could count.
pub fn has_gaps(input: &Input) -> bool {
    cut_sessions(input).next().is_some()
        || !input.skipped.is_empty()
        || uncounted_replays(input) > 0
        || is_partly_sampled(input)
}

/// Kernels of one name share a row, whose samples would then be those of only some of its launches.
fn is_partly_sampled(input: &Input) -> bool {
    let summary = &input.selected.summary;
    let busy = || summary.kernels.keys().map(|key| key.process).chain(summary.replays.keys().map(|key| key.process));
    let sampled = || busy().filter_map(|process| Some(input.definitions.processes.get(&process)?.sampled));
    sampled().any(|is| is) && sampled().any(|is| !is)
}

/// A GPU on which kernels ran, and of which the driver said nothing.
fn undescribed_device(input: &Input) -> Option<u32> {
    let is_unknown = |key: &Key| {
        input.definitions.processes.get(&key.process).is_some_and(|process| !process.devices.contains_key(&key.device))
    };
    let is_complete = !input.is_live && input.definitions.imported_from().is_none();
    input.selected.summary.kernels.keys().filter(is_unknown).map(|key| key.device).min().filter(|_| is_complete)
}

fn count(input: &Input, counter: Counter) -> u64 {
    let counts = input.selected.summary.counts.iter().filter(|(key, _)| key.counter == counter);
    counts.map(|(_, amount)| *amount).fold(0, u64::saturating_add)
}

/// In words. Only a library that samples and times its drains states it.
pub fn drain_interval<'a>(input: &Input<'a>) -> Option<&'a str> {
    input.definitions.processes.values().find_map(|process| Facts::of(process).drain_interval)
}

/// A short window of a longer capture, whose samples may be mostly from outside it.
fn has_few_drains(input: &Input) -> bool {
    const FEW: u64 = 4;
    let Some((window, all)) = input.selected.summary.span.zip(input.span) else { return false };
    let samplers = input.definitions.processes.values().filter(|process| process.sampled).count() as u64;
    let is_part = window.from > all.from.saturating_add(capture::LOSS_DELAY_NS);
    is_part && !input.is_live && (1..=FEW * samplers).contains(&count(input, Counter::DRAINS))
}

fn uncounted_replays(input: &Input) -> u64 {
    let is_traced = |process| input.definitions.processes.get(process).is_some_and(|process| process.traced);
    let unknown =
        input.selected.summary.replays.iter().filter(|(key, _)| key.graph == GraphId::NONE && !is_traced(&key.process));
    unknown.map(|(_, count)| *count).fold(0, u64::saturating_add)
}

/// Those whose collector did not complete the capture.
fn cut_sessions<'a>(input: &'a Input) -> impl Iterator<Item = &'a Session> {
    input.definitions.sessions.values().rev().skip(input.is_live.into()).filter(|session| session.ended.is_none())
}

/// Kernels that were sampled or launched in a cubin which the capture lacks, or which cannot be told.
fn about_missing_cubins(input: &Input) -> Option<String> {
    let summary = &input.selected.summary;
    // A running collector may not have stored a cubin yet.
    let is_missing = |module| match module {
        ModuleId::NONE | ModuleId::MISSING => true,
        _ => !input.is_live && !input.code.contains_key(&module),
    };
    let sampled = summary.samples.groups().filter(|(key, _)| is_missing(key.module)).map(|(key, _)| key.name);
    let launched = summary.kernels.keys().filter(|key| key.module == ModuleId::MISSING).map(|key| key.name);
    let names: BTreeSet<_> = sampled.chain(launched).filter_map(|name| input.definitions.text(name)).collect();
    let (first, others) = (names.first()?, names.len() - 1);
    let others = if others > 0 { format!(" and {others} more kernels") } else { String::new() };
    Some(format!(
        "a cubin is missing for {first:.80}{others}: it was not recorded, or CUPTI did not identify it. Its \
         samples have a function name and an offset, but no SASS or source lines"
    ))
}

fn about_capture(input: &Input) -> Vec<String> {
    let mut notes: Vec<_> =
        input.skipped.iter().map(|part| format!("a damaged part of the capture was skipped: {part}")).collect();
    notes.extend(cut_sessions(input).map(|session| match &session.failure {
        Some(cause) => format!(
            "a collector could not complete this capture: {cause}. The data that it had not yet written is missing"
        ),
        None => {
            "a collector was killed before it completed this capture, so up to the last two seconds are missing".into()
        }
    }));
    if input.definitions.sessions.values().any(|session| session.has_unlisted_sass) {
        notes.push("the collector stopped before nvdisasm had disassembled all cubins, so some kernels have no SASS text, stall causes or roofline. `pping disassemble CAPTURE` adds the missing SASS".into());
    }
    notes.extend(about_missing_cubins(input));
    if let unreturned @ 1.. = count(input, Counter::UNRETURNED_LAUNCHES) {
        notes.push(format!("the return of {unreturned} launch calls was not recorded, so they are counted as lost records and not as launches. With tracing they would be counted as launches"));
    }
    if input.definitions.processes.is_empty() && !input.is_live {
        notes.push("no process initialized CUDA with the profiler's library loaded. Check that the program uses a GPU and keeps CUDA_INJECTION64_PATH in its environment; `pping doctor` checks the rest of the setup".into());
    }
    if count(input, Counter::LOST_RECORDS) > 0 {
        notes.push("records were dropped, so launch counts and times may be too low, and call sites, ranges or calls may be missing. Keep a collector running, and leave a CPU core free for it".into());
    }
    if input.definitions.processes.values().any(|process| process.stepped && process.devices.len() > 1) {
        notes.push("one process runs steps on several GPUs. Its step figures cover all of these GPUs, even with --device, and it counts as idle only when all of them are idle".into());
    }
    if let forgotten @ 1.. = count(input, Counter::FORGOTTEN_LAUNCHES) {
        notes.push(format!("{forgotten} pending launches were discarded to limit memory use, because some of their records did not arrive or their graphs are unknown. Records that arrived later have no call site"));
    }
    if let overlong @ 1.. = count(input, Counter::OVERLONG_KERNELS) {
        notes.push(format!("an impossible duration was recorded for {overlong} of the kernels: the kernel ends long after later kernels of the same stream. Each such kernel is assumed to end when the next one starts"));
    }
    let leads = input.events.kernels.iter().map(|kernel| clock_lead(kernel.time, kernel.start));
    if let Some(lead @ 1..) = leads.max() {
        notes.push(format!("the GPU's clock is behind the host's clock: kernels appear to start up to {} before their launch. Durations are correct, but launch delays and the causes of short gaps are unknown", crate::units::duration(lead)));
    }
    if is_partly_sampled(input) {
        notes.push("not every process is sampled, so kernels may have too few samples".into());
    }
    if let Some(ordinal) = undescribed_device(input) {
        notes.push(format!("the driver did not describe GPU {ordinal}, so it has no peak rates, occupancy or NVML readings. `pping doctor` checks the driver"));
    }
    let ranges = || input.definitions.capture_ranges.values();
    if ranges()
        .zip(ranges().skip(1))
        .any(|(a, b)| a.opened_by.get(..3) != b.opened_by.get(..3) && a.to.is_none_or(|to| b.from < to))
    {
        notes.push("capture ranges overlap, and each launch counts in only one range: the range from `pping ctl` if there is one, otherwise the range from --steps. Repeat --range to see the ranges together".into());
    }
    if let Some(interval) = drain_interval(input).filter(|_| has_few_drains(input)) {
        notes.push(format!("PC samples get their timestamp when the sample buffer is read, which happens every {interval} under load. In a time window this short, many samples may be from before the window. Use a capture range: the buffer is read at its start and end"));
    }
    if input.selected.is_widened {
        let near = |spike: &&Span| input.selected.summary.span.is_some_and(|span| span.overlaps(**spike));
        notes.extend(input.spikes.iter().filter(near).take(3).map(|Span { from, to }| {
            format!("individual events are still stored around a slow step in that period: --from {from} --to {to}")
        }));
        notes.push("the time window was widened to the boundaries of the stored summaries, because individual events from that time are no longer stored. Raise --retain or --max-size to keep events longer".into());
    }
    if let replays @ 1.. = uncounted_replays(input) {
        notes.push(format!("the kernels of {replays} graph replays are not counted, because the graphs' contents are unknown. With tracing they would be counted"));
    }
    notes
}

/// A side that is switched on can still deliver nothing.
fn about_silence(inputs: &[Input], modes: &[&str], kernels: &[Kernel]) -> Vec<String> {
    let sum = |figure: fn(&Kernel) -> u64| kernels.iter().map(figure).fold(0, u64::saturating_add);
    let (launches, timed, samples) =
        (sum(|kernel| kernel.launches), sum(|kernel| kernel.timed_launches), sum(|kernel| kernel.samples.unwrap_or(0)));
    // While the engine runs, its latest launches have no records yet.
    let is_live = inputs.iter().any(|input| input.is_live);
    let has_settled = !is_live
        || inputs
            .iter()
            .filter_map(|input| input.selected.summary.span)
            .any(|span| span.to - span.from > 10_000_000_000);
    let untimed = launches.saturating_sub(timed);
    let mut notes = Vec::new();
    if inputs.iter().all(|input| input.definitions.imported_from().is_some()) {
        notes.extend((untimed > 0).then(|| format!("{untimed} of {launches} kernels have no valid time in the file")));
    } else if modes.contains(&"trace") && has_settled && untimed > if is_live { launches / 5 } else { 0 } {
        notes.push(format!(
            "{untimed} of {launches} launches have no GPU time, so times and shares exclude them. Tracing gave \
             no valid record of them: the engine was killed, records were lost, or another CUPTI client such as \
             torch.profiler took over tracing{}",
            if timed == 0 && modes.contains(&"sample") {
                ". If tracing cannot run together with sampling on this machine, use --mode trace"
            } else {
                ""
            }
        ));
    }
    const NO_SAMPLES: &str = "sampling was on but gave no samples";
    let is_said =
        |words| inputs.iter().flat_map(|input| &input.definitions.notes).any(|note| note.text.starts_with(words));
    let missed_drains = |input| drain_interval(input).filter(|_| count(input, Counter::DRAINS) == 0);
    match inputs.iter().find_map(missed_drains) {
        _ if !modes.contains(&"sample") || launches == 0 || samples > 0 => {}
        Some(interval) => notes.push(format!(
            "there are no samples in this time window, because the sample buffer was not read during it. Under load, the buffer is read every {interval}"
        )),
        None if has_settled && !is_said(NO_SAMPLES) => notes.push(
            format!("{NO_SAMPLES}. Possible causes: another process (a profiler, an engine or DCGM) is using the GPU's \
             PC sampler; permission is missing; the kernels were too few and too short (lower --period); or \
             sampling does not work with these settings on this machine (try --mode sample, then --period \
             cupti). `pping doctor` tests sampling"),
        ),
        None => {}
    }
    notes
}
