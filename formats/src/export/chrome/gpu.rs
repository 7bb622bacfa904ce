//! The lanes of a GPU: its streams, and the interval that each step is charged with.

use std::borrow::Cow;
use std::io;

use capture::*;

use super::host::step_name;
use super::lanes::{Lane, Timeline, Track};
use super::{Canvas, Launched, grouped};
use crate::export::events::{known, shared_bytes};
use crate::transfer_kinds::{copy_kind, memory_kind};

enum Item<'a> {
    Kernel(&'a Kernel, &'a Key),
    Transfer(&'a Transfer),
    Graph(&'a GraphRun),
}

impl Item<'_> {
    fn extent(&self) -> (u64, u64) {
        let (Self::Kernel(Kernel { start, duration, .. }, _)
        | Self::Transfer(Transfer { start, duration, .. })
        | Self::Graph(GraphRun { start, duration, .. })) = self;
        (*start, *duration)
    }
}

pub fn draw(canvas: &mut Canvas, slice: &Batch, launched: &Launched, timeline: &mut Timeline) -> io::Result<()> {
    let input = canvas.input;
    draw_steps(canvas, slice, timeline)?;
    let Batch { keys, kernels, transfers, graph_runs, .. } = slice;
    let kernels = kernels.iter().map(|row| {
        let key = &keys[row.key as usize];
        ((key.process, key.device, row.stream), Item::Kernel(row, key))
    });
    let transfers = transfers.iter().map(|row| ((row.key.process, row.key.device, row.stream), Item::Transfer(row)));
    let graphs = graph_runs.iter().map(|row| ((row.process, row.device, row.stream), Item::Graph(row)));
    let timed = kernels.chain(transfers).chain(graphs).filter(|(_, item)| item.extent().0 != 0);
    for ((process, device, stream), items) in grouped(timed) {
        let track = (canvas.gpu_group(timeline, process, device)?, Track::Stream(stream), &*format!("stream {stream}"));
        let place = [input.pid(process), device, stream];
        timeline.lay_out(track, items, Item::extent, |timeline, lane, item| {
            let (correlation, start) = (draw_item(canvas, timeline, lane, place, item)?, item.extent().0);
            // The two clocks can disagree, and an arrow cannot run backwards.
            match launched.get(&(process, correlation)) {
                Some(&(arrow, launched)) if launched <= start => timeline.arrow_to(lane, start, arrow),
                _ => Ok(()),
            }
        })?;
    }
    Ok(())
}

/// Returns its correlation id.
fn draw_item(
    Canvas { input, operators, .. }: &mut Canvas,
    timeline: &mut Timeline,
    lane: Lane,
    [pid, device, stream]: [u32; 3],
    item: &Item,
) -> io::Result<u64> {
    let in_step = |scope: Scope, step| known(step).filter(|_| scope.phase.is_step());
    let (category, name, correlation, step): (_, Cow<str>, _, _) = match item {
        Item::Kernel(row, key) => {
            ("kernel", input.kernel(key.name).recorded.as_str().into(), row.correlation, in_step(key.scope, row.step))
        }
        Item::Transfer(row) => {
            let [source, destination] = [row.key.source, row.key.destination].map(memory_kind);
            let (category, name) = match row.key.kind {
                TransferKey::MEMSET => ("gpu_memset", format!("Memset ({destination})")),
                kind => ("gpu_memcpy", format!("Memcpy {} ({source} -> {destination})", copy_kind(kind).direction)),
            };
            (category, name.into(), row.correlation, in_step(row.key.scope, row.step))
        }
        Item::Graph(row) => ("gpu_graph", format!("Graph {}", row.graph).into(), row.correlation, None),
    };
    let (start, duration) = item.extent();
    let args = timeline.span(lane, (category, &name), (start, Some(duration)));
    args.field("process", pid).field("device", device).field("stream", stream);
    args.optional("correlation", known(correlation)).optional("step", step);
    match item {
        Item::Kernel(row, key @ Key { shape, resources, site, .. }) => {
            let [grid, block] = [shape.grid, shape.block].map(|size| (size != [0; 3]).then_some(size));
            args.optional("graph id", known(row.graph)).optional("graph node id", known(row.graph_node));
            args.optional("grid", grid).optional("block", block);
            args.optional("registers per thread", known(resources.registers));
            args.optional("shared memory", shared_bytes(key));
            args.optional("label", Some(&*input.kernel(key.name).described.label).filter(|&label| label != name));
            args.optional("call site", input.call_site(analyze::shown_stack(*site)));
            args.optional("torch module", input.module_path(site.stack));
            args.raw_fields(operators.of(input.definitions, site.stack))
        }
        Item::Transfer(row) => args.field("bytes", row.bytes).optional("graph id", known(row.graph)),
        Item::Graph(row) => args.optional("graph id", known(row.graph)),
    };
    args.end().map(|()| correlation)
}

/// Above the streams of the process's first GPU, which under asynchronous scheduling lags the host by a step.
fn draw_steps(canvas: &mut Canvas, slice: &Batch, timeline: &mut Timeline) -> io::Result<()> {
    let processes = &canvas.input.definitions.processes;
    let timed = slice.steps.iter().filter(|step| step.split.total() > 0);
    for (process, steps) in grouped(timed.map(|step| (step.process, step))) {
        let Some(&device) = processes.get(&process).and_then(|process| process.devices.keys().next()) else { continue };
        let track = (canvas.gpu_group(timeline, process, device)?, Track::Steps, "steps");
        let extent = |step: &&Step| (step.from, step.wall);
        timeline.lay_out(track, steps, extent, |timeline, lane, step| {
            let TimeSplit { compute, communication, copies, paused, idle } = step.split;
            let args = timeline.span(lane, ("gpu_user_annotation", &step_name(step)), (step.from, Some(step.wall)));
            args.field("step", step.number).field("launches", step.launches);
            args.field("compute_ns", compute).field("communication_ns", communication).field("copies_ns", copies);
            args.field("profiler_ns", paused).field("idle_ns", idle).end()
        })?;
    }
    Ok(())
}
