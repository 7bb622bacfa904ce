//! Levels over time: the device's readings, memory, tokens, threads' time, and PC samples.

use std::collections::BTreeMap;
use std::io;

use capture::*;
use serde_json::json;

use super::lanes::{Timeline, Track};
use super::{Canvas, grouped};
use crate::export::events::in_units;

pub fn draw(canvas: &mut Canvas, slice: &Batch, timeline: &mut Timeline) -> io::Result<()> {
    let input = canvas.input;
    for reading @ Reading { key, time, .. } in &slice.readings {
        let Some((name, value)) = in_units(reading) else { continue };
        let pid = canvas.gpu_group(timeline, key.process, key.device)?;
        timeline.counter(pid, "NVML", *time).field(name, value).end()?;
    }
    for Allocation { key, time, held, .. } in &slice.allocations {
        let pid = canvas.gpu_group(timeline, key.process, key.device)?;
        timeline.counter(pid, "memory", *time).field("held_bytes", held).end()?;
    }
    for Step { process, time, load, .. } in slice.steps.iter().filter(|step| step.load.tokens() > 0) {
        let levels = timeline.counter(input.pid(*process), "tokens", *time);
        levels.field("decode", load.decode_tokens).field("prefill", load.prefill_tokens).end()?;
    }
    for ThreadTime { key, time, spent } in slice.thread_times.iter().filter(|row| row.spent.interval > 0) {
        let [on_cpu, run_queue] = [spent.on_cpu, spent.run_queue].map(|part| part as f64 / spent.interval as f64);
        let (name, since) = (format!("thread {}", key.thread), time.saturating_sub(spent.interval));
        let levels = timeline.counter(input.pid(key.process), &name, since);
        levels.field("on_cpu", on_cpu).field("run_queue", run_queue).end()?;
    }
    draw_samples(canvas, slice, timeline)
}

/// Samples have only their drain's time. Each drain gives an instant for each kernel, and a level for each reason.
fn draw_samples(canvas: &mut Canvas, slice: &Batch, timeline: &mut Timeline) -> io::Result<()> {
    let input = canvas.input;
    let is_counted = |reason| !analyze::is_not_issued(input.definitions, reason);
    let samples = slice.samples.iter().filter(|row| is_counted(row.key.reason));
    let mut drains = grouped(samples.map(|row| (((row.key.process, row.key.device), row.time), row)));
    slice.drains.iter().for_each(|drain| _ = drains.entry(((drain.process, drain.device), drain.time)).or_default());
    for (gpu, drains) in grouped(drains.into_iter().map(|((gpu, time), samples)| (gpu, (time, samples)))) {
        let reasons = input.survey.stall_reasons.get(&gpu).into_iter().flatten().filter(|&&reason| is_counted(reason));
        let no_samples: BTreeMap<_, u64> = reasons.map(|&reason| (input.text(reason), 0)).collect();
        if no_samples.is_empty() {
            continue;
        }
        let track = (canvas.gpu_group(timeline, gpu.0, gpu.1)?, Track::Samples, "PC samples, when drained");
        let extent = |&(time, _): &(u64, _)| (time, 0);
        timeline.lay_out(track, drains, extent, |timeline, lane, (time, samples)| {
            let (mut all, mut kernels) = (no_samples.clone(), BTreeMap::<_, BTreeMap<_, u64>>::new());
            for Sample { key, count, .. } in samples {
                for stalls in [&mut all, kernels.entry(key.name).or_default()] {
                    let total = stalls.entry(input.text(key.reason)).or_default();
                    *total = total.saturating_add(*count);
                }
            }
            let levels = timeline.counter(lane.pid, "PC samples", *time);
            all.iter().fold(levels, |levels, (reason, count)| levels.named_field(reason, count)).end()?;
            for (name, stalls) in kernels {
                let title = format!("samples of {}", input.kernel(name).described.label);
                let args = timeline.span(lane, ("pc_samples", &title), (*time, None));
                args.field("samples", stalls.values().copied().fold(0, u64::saturating_add));
                args.field("stalls", json!(stalls)).end()?;
            }
            Ok(())
        })?;
    }
    Ok(())
}
