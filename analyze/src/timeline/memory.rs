//! Device memory over time, its peak, and who held it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use capture::{MemoryTally, Metric, ProcessId, Span};
use names::Rules;
use sorting::SortRows;

use super::places::of_frame;
use crate::report::{Device, Memory, MemoryLevel, MemorySite};
use crate::stacks::Stacks;
use crate::{Devices, Input};

const LEVELS: u64 = 100;

pub(crate) fn memory(inputs: &[Input], devices: &Devices, rules: &Rules) -> Vec<Memory> {
    let (mut rows, mut stacks) = (Vec::new(), Stacks::default());
    for (index, input) in inputs.iter().enumerate() {
        stacks.begin_input();
        for (&(process, ordinal), peak) in &input.selected.summary.peaks {
            let Some(top) = peak.first().filter(|top| top.total > 0) else { continue };
            let known = input.definitions.processes.get(&process);
            let own =
                input.events.allocations.iter().filter(|row| (row.key.process, row.key.device) == (process, ordinal));
            rows.push(Memory {
                device: devices.index(index, process, ordinal).unwrap_or(ordinal),
                pid: known.map(|process| process.pid),
                rank: known.and_then(|process| process.rank),
                source: "allocations",
                peak_bytes: top.total,
                peak_at_ns: Some(top.time),
                over_time: levels(own.filter(|row| row.bytes > 0).map(|row| (row.time, row.held)).collect()),
                sites: sites(input, (process, ordinal), &mut stacks, rules),
            });
        }
    }
    let unrecorded = devices.rows.iter().filter(|device| rows.iter().all(|row| row.device != device.index));
    let read: Vec<_> = unrecorded.filter_map(|device| from_nvml(device, inputs, devices)).collect();
    rows.extend(read);
    rows.sort_rows_by_key(|row| (Reverse(row.peak_bytes), row.device, row.pid));
    rows
}

fn from_nvml(device: &Device, inputs: &[Input], devices: &Devices) -> Option<Memory> {
    let peak_bytes = device.metric("memory_used_bytes")?.max as u64;
    let readings = inputs.iter().enumerate().flat_map(|(index, input)| {
        let used = input.events.readings.iter().filter(|row| row.key.metric == Metric::MEMORY_USED);
        used.filter(move |row| devices.index(index, row.key.process, row.key.device) == Some(device.index))
    });
    let readings: Vec<_> = readings.map(|row| (row.time, row.value)).collect();
    Some(Memory {
        device: device.index,
        pid: None,
        rank: None,
        source: "nvml",
        peak_bytes,
        peak_at_ns: readings.iter().filter(|(_, bytes)| *bytes == peak_bytes).map(|(time, _)| *time).min(),
        over_time: levels(readings),
        sites: Vec::new(),
    })
}

/// A level holds until the next one.
fn levels(mut changes: Vec<(u64, u64)>) -> Vec<MemoryLevel> {
    changes.sort_rows_by_key(|(time, _)| *time);
    let (Some(&(from, _)), Some(&(to, _))) = (changes.first(), changes.last()) else { return Vec::new() };
    let width = (to - from) / LEVELS + 1;
    let (mut changes, mut held) = (changes.into_iter().peekable(), 0);
    let level = |index: u64| {
        let mut bytes = held;
        while let Some((_, level)) = changes.next_if(|(time, _)| (time - from) / width == index) {
            (held, bytes) = (level, bytes.max(level));
        }
        MemoryLevel { time_ns: from + index * width, bytes }
    };
    (0..=(to - from) / width).map(level).collect()
}

fn sites(input: &Input, owner: (ProcessId, u32), stacks: &mut Stacks, rules: &Rules) -> Vec<MemorySite> {
    let summary = &input.selected.summary;
    let mut by_stack = BTreeMap::<usize, (u64, MemoryTally)>::new();
    for holding in &summary.peaks[&owner] {
        super::add(
            &mut by_stack.entry(stacks.index(input.definitions, holding.key.stack)).or_default().0,
            holding.bytes,
        );
    }
    for (key, tally) in summary.memory.iter().filter(|(key, _)| (key.process, key.device) == owner) {
        by_stack.entry(stacks.index(input.definitions, key.stack)).or_default().1.merge(tally);
    }
    let working = working_time(input, owner.0).filter(|span| span.to > span.from);
    let row = |(stack, (at_peak_bytes, tally)): (usize, (u64, MemoryTally))| MemorySite {
        site: stacks.telling_frame(stack, rules).map(|frame| of_frame(&frame)),
        frames: stacks.get(stack).frames.clone(),
        at_peak_bytes,
        allocations: tally.allocations,
        allocated_bytes: tally.allocated,
        freed_bytes: tally.freed,
        active_share: working.map(|span| {
            tally.last.min(span.to).saturating_sub(tally.first.max(span.from)) as f64 / (span.to - span.from) as f64
        }),
    };
    let mut rows: Vec<_> = by_stack.into_iter().map(row).collect();
    rows.retain(|row| row.at_peak_bytes > 0 || row.allocated_bytes > 0 || row.freed_bytes > 0);
    rows.sort_rows_by_key(|row| (Reverse((row.at_peak_bytes, row.allocated_bytes)), row.frames.clone()));
    rows
}

/// From the process's first step, or else its first launch, to its last launch. Of a long capture, the whole window.
fn working_time(input: &Input, process: ProcessId) -> Option<Span> {
    if !input.has_all_events {
        return input.selected.summary.span;
    }
    let events = &input.events;
    let launches = events.launches.iter().map(|row| (row.key, row.time));
    let kernels = launches.chain(events.kernels.iter().map(|row| (row.key, row.time)));
    let kernels = kernels.map(|(key, time)| (events.keys[key as usize].process, time));
    let all = kernels.chain(events.replays.iter().map(|row| (row.key.process, row.time)));
    let span = Span::around(all.filter(|row| row.0 == process).map(|(_, time)| Span { from: time, to: time }))?;
    let first_step = events.steps.iter().filter(|step| step.process == process).map(|step| step.time).min();
    Some(Span { from: first_step.unwrap_or(span.from), ..span })
}
