//! Adds the host's samples up by thread, by function and by stack.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use capture::{Collection, Definitions, HostKey, HostTally, StackId, ThreadState};
use names::Rules;
use sorting::SortRows;

use crate::input::Input;
use crate::report::*;
use crate::stacks::Stacks;

/// The summaries of `inputs` have been cut to the selection.
pub(crate) fn host_profile(inputs: &[Input], rules: &Rules) -> HostProfile {
    let (mut stacks, mut tallies) = (Stacks::default(), BTreeMap::<_, BTreeMap<_, HostTally>>::new());
    for (index, Input { definitions, selected, .. }) in inputs.iter().enumerate() {
        stacks.begin_input();
        // Stacks are numbered as they come, and their order breaks ties.
        for (key, tally) in BTreeMap::from_iter(&selected.summary.host) {
            let place = (stacks.index(definitions, key.stack), state_in_words(key, definitions));
            tallies.entry((index, key.process, key.thread)).or_default().entry(place).or_default().merge(tally);
        }
    }
    let (mut profile, mut by_function) = (HostProfile::default(), BTreeMap::<_, Vec<_>>::new());
    for ((input, process, thread), own) in &tallies {
        let Some(process) = inputs[*input].definitions.processes.get(process) else { continue };
        let time = total(own.iter().map(|((_, state), tally)| (state, tally)));
        let name = process.threads.get(thread).cloned();
        let row = SampledThread { pid: process.pid, rank: process.rank, thread: *thread, name, time };
        let label: Arc<str> = row.label().into();
        for ((stack, state), tally) in own {
            let frames = &stacks.get(*stack).frames;
            let function = innermost(frames).map(|frame| (&frame.function, &frame.file));
            by_function.entry(function).or_default().push((*stack, state, tally));
            let (thread, frames, state) = (label.clone(), frames.clone(), state.clone());
            profile.stacks.push(HostStack { thread, frames, state, samples: tally.samples, time_ns: tally.time });
        }
        profile.samples = profile.samples.saturating_add(row.time.samples);
        profile.time_ns = profile.time_ns.saturating_add(row.time.time_ns);
        profile.threads.push(row);
    }
    let function = |own: Vec<(usize, &String, &HostTally)>| {
        let (stack, ..) = *own.iter().max_by_key(|(.., tally)| tally.time)?;
        let frame = innermost(&stacks.get(stack).frames).cloned();
        let caller = stacks.headline(stack, rules).frame.filter(|caller| Some(caller) != frame.as_ref());
        Some(HostFunction { frame, caller, time: total(own.iter().map(|(_, state, tally)| (*state, *tally))) })
    };
    profile.functions = by_function.into_values().filter_map(function).collect();
    profile.functions.sort_rows_by_key(|row| Reverse(row.time.time_ns));
    profile.threads.sort_rows_by_key(|row| (row.rank, row.pid, Reverse(row.time.time_ns)));
    profile
}

fn innermost(frames: &[Arc<Frame>]) -> Option<&Arc<Frame>> {
    frames.iter().find(|frame| frame.kind == "python").or(frames.first())
}

fn total<'a>(parts: impl Iterator<Item = (&'a String, &'a HostTally)>) -> HostTime {
    let (mut all, mut by_state) = (HostTally::default(), BTreeMap::<_, HostTally>::new());
    for (state, tally) in parts {
        all.merge(tally);
        by_state.entry(state).or_default().merge(tally);
    }
    let states = by_state.into_iter().map(|(state, tally)| HostState { state: state.clone(), time_ns: tally.time });
    let mut states: Vec<_> = states.collect();
    states.sort_rows_by_key(|row| Reverse(row.time_ns));
    HostTime { samples: all.samples, time_ns: all.time, states }
}

pub fn state_in_words(key: &HostKey, definitions: &Definitions) -> String {
    match (key.state, definitions.text(key.system_call)) {
        (ThreadState::RUNNING, _) if key.collection != Collection::NONE => "collecting garbage",
        (ThreadState::SYSTEM_CALL, Some(call)) => return format!("in the system call {call}"),
        (ThreadState::SYSTEM_CALL, None) => "in a system call",
        (ThreadState::RUNNING, _) => "running",
        (ThreadState::WAITING_FOR_CORE, _) => "waiting for a core",
        (ThreadState::THROTTLED, _) => "throttled by its cgroup",
        (ThreadState::WAITING_FOR_GIL, _) => "waiting for the GIL",
        (ThreadState::PAGE_FAULT, _) => "waiting for a page of memory",
        (ThreadState::STOPPED, _) => "stopped",
        _ => "unknown",
    }
    .into()
}

/// The labels of a sample's frames, innermost first, from its innermost Python function on if it has one.
pub fn sampled_frames(definitions: &Definitions, stack: StackId) -> impl Iterator<Item = String> {
    let ids = definitions.stacks.get(&stack).into_iter().flat_map(|stack| stack.frames.iter().flatten());
    let frames = ids.filter_map(|id| definitions.frames.get(id));
    let native = frames.clone().position(|frame| frame.python).unwrap_or(0);
    frames.skip(native).map(|frame| crate::stacks::present(frame).label())
}
