//! The lanes of the host: steps, and each thread's ranges, calls, launches and samples.

use std::io;

use capture::*;
use foldhash::HashSet;

use super::lanes::{Lane, Timeline, Track};
use super::{Launched, grouped};
use crate::export::events::{BareLaunch, Input, bare_launches, is_driver_call, known, stated_load};

enum Item<'a> {
    Range(&'a Range),
    Call(&'a Call),
    Launch(BareLaunch),
}

impl Item<'_> {
    fn extent(&self) -> (u64, Option<u64>) {
        match self {
            Self::Range(range) => (range.time, Some(range.duration).filter(|_| range.style != RangeStyle::MARK)),
            Self::Call(call) => (call.time, Some(call.duration)),
            Self::Launch(launch) => (launch.time, Some(0)),
        }
    }
}

/// `arrows` counts the arrows of the whole file.
pub fn draw(input: &Input, slice: &Batch, timeline: &mut Timeline, arrows: &mut u64) -> io::Result<Launched> {
    draw_steps(input, slice, timeline)?;
    draw_samples(input, slice, timeline)?;
    let (mut awaited, mut launched) = (with_gpu_work(slice), Launched::default());
    for ((process, thread, is_start_end), items) in grouped(items(slice)) {
        let name = thread_name(input, process, thread);
        let name = if is_start_end { format!("{name}, start/end ranges") } else { name };
        let track = (input.pid(process), Track::Thread { id: thread, is_start_end }, &*name);
        let extent = |item: &Item| (item.extent().0, item.extent().1.unwrap_or(0));
        timeline.lay_out(track, items, extent, |timeline, lane, item| {
            let correlation = draw_item(input, timeline, lane, thread, item)?;
            if let Some(correlation) = correlation.filter(|&id| awaited.remove(&(process, id))) {
                *arrows += 1;
                launched.insert((process, correlation), (*arrows, item.extent().0));
                timeline.arrow_from(lane, item.extent().0, *arrows)?;
            }
            Ok(())
        })?;
    }
    Ok(launched)
}

fn thread_name(input: &Input, process: ProcessId, thread: u32) -> String {
    let given = input.definitions.processes.get(&process).and_then(|process| process.threads.get(&thread));
    given.cloned().unwrap_or_else(|| format!("thread {thread}"))
}

/// Each sample fills the interval that it stands for.
fn draw_samples(input: &Input, slice: &Batch, timeline: &mut Timeline) -> io::Result<()> {
    const MOST_FRAMES: usize = 16;
    let by_thread = grouped(slice.host_samples.iter().map(|sample| ((sample.key.process, sample.key.thread), sample)));
    for ((process, thread), samples) in by_thread {
        let name = format!("{}, sampled (estimate)", thread_name(input, process, thread));
        let (track, origin) = ((input.pid(process), Track::HostSamples(thread), &*name), timeline.origin);
        let extent = |sample: &&HostSample| {
            let from = sample.span().from.max(origin);
            (from, sample.time.saturating_sub(from))
        };
        timeline.lay_out(track, samples, extent, |timeline, lane, sample| {
            let frames = Vec::from_iter(analyze::sampled_frames(input.definitions, sample.key.stack).take(MOST_FRAMES));
            let (state, (from, duration)) = (analyze::state_in_words(&sample.key, input.definitions), extent(sample));
            let args = timeline.span(lane, ("host_sample", frames.first().unwrap_or(&state)), (from, Some(duration)));
            args.field("state", &*state).field("stack", &*frames.join("\n")).end()
        })?;
    }
    Ok(())
}

/// By process, thread, and whether it is a range that need not nest.
fn items(slice: &Batch) -> impl Iterator<Item = ((ProcessId, u32, bool), Item<'_>)> {
    let ranges = slice.ranges.iter();
    let ranges = ranges.map(|row| ((row.process, row.thread, row.style == RangeStyle::START_END), Item::Range(row)));
    let calls = slice.calls.iter().map(|row| ((row.process, row.thread, false), Item::Call(row)));
    ranges.chain(calls).chain(bare_launches(slice).map(|row| ((row.process, row.thread, false), Item::Launch(row))))
}

fn with_gpu_work(Batch { keys, kernels, transfers, graph_runs, .. }: &Batch) -> HashSet<(ProcessId, u64)> {
    let kernels = kernels.iter().map(|row| (keys[row.key as usize].process, row.correlation));
    let transfers = transfers.iter().map(|row| (row.key.process, row.correlation));
    kernels.chain(transfers).chain(graph_runs.iter().map(|row| (row.process, row.correlation))).collect()
}

/// Returns its correlation id, if it has one.
fn draw_item(input: &Input, timeline: &mut Timeline, lane: Lane, thread: u32, item: &Item) -> io::Result<Option<u64>> {
    let (title, correlation) = match item {
        Item::Range(range) => {
            let category = match range.style {
                RangeStyle::OPERATOR => "cpu_op",
                RangeStyle::PYTHON => "python_function",
                _ => "user_annotation",
            };
            ((category, input.text(range.name)), None)
        }
        Item::Call(call) => {
            let name = input.text(call.name);
            let category = match call.kind {
                CallKind::OS => "os_runtime",
                _ if is_driver_call(name) => "cuda_driver",
                _ => "cuda_runtime",
            };
            ((category, name), known(call.correlation))
        }
        Item::Launch(launch) => (("cuda_driver", launch.name()), known(launch.correlation)),
    };
    let args = timeline.span(lane, title, item.extent());
    args.optional("thread", (thread != lane.tid).then_some(thread)).optional("correlation", correlation);
    match item {
        Item::Range(range) => (args.optional("domain", input.definitions.text(range.domain)))
            .optional("never ended", range.is_open.then_some(true)),
        Item::Call(call) => args.optional("call site", input.call_site(call.stack)),
        Item::Launch(launch) => (args
            .optional("label", launch.kernel.map(|name| &*input.kernel(name).described.label)))
        .optional("call site", input.call_site(launch.stack)),
    };
    args.end().map(|()| correlation)
}

fn draw_steps(input: &Input, slice: &Batch, timeline: &mut Timeline) -> io::Result<()> {
    for (process, steps) in grouped(slice.steps.iter().map(|step| (step.process, step))) {
        let extent = |step: &&Step| (step.time, step.end.saturating_sub(step.time));
        timeline.lay_out((input.pid(process), Track::Steps, "steps"), steps, extent, |timeline, lane, step| {
            let [prefill_tokens, decode_tokens, requests] = stated_load(&step.load);
            let duration = Some(extent(step).1).filter(|&time| time > 0 || !step.is_unfinished);
            let args = timeline.span(lane, ("user_annotation", &step_name(step)), (step.time, duration));
            args.field("pping_step", step.number).field("phase", step.phase.name()).field("inferred", step.is_inferred);
            args.field("prefill_tokens", prefill_tokens).field("decode_tokens", decode_tokens);
            let Load { context, attended, squared, padded_tokens, .. } = step.load;
            args.optional("context_tokens", known(context)).optional("attended", known(attended));
            args.optional("squared", known(squared)).optional("padded_tokens", known(padded_tokens));
            args.field("requests", requests).field("thread", step.thread).field("fresh", step.is_fresh).end()
        })?;
    }
    Ok(())
}

/// Without its number, so that Perfetto colours and adds up similar steps together.
pub fn step_name(step: &Step) -> String {
    format!("{} step", step.phase.name())
}
