//! The single events of several inputs, with what the formats need to tell them apart in one file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;

use analyze::query::EventStream;
use analyze::report::line_label;
use analyze::{Devices, NamedKernel, Selection};
use capture::*;
use foldhash::{HashMap, HashSet};
use names::Rules;
use requests::{EngineEvents, Engines, TimelineRequest};

use crate::missing::{Shortfall, each_once};

const SECOND: u64 = 1_000_000_000;
/// Linux gives no pid or thread id from here up, and Nsight Systems' 24 bits have room above it.
pub(super) const FIRST_SPARE_ID: u32 = 5_000_000;

pub struct Events<'a> {
    pub(super) inputs: Vec<Input<'a>>,
    pub(super) devices: Devices,
    /// A whole second since 1970, before every event.
    pub(super) origin: u64,
    pub(super) is_simulated: bool,
    pub missing: Vec<String>,
    pub(super) requests: Vec<TimelineRequest>,
}

pub(crate) struct Input<'a> {
    pub stream: &'a EventStream,
    pub definitions: &'a Definitions,
    pub survey: Survey,
    /// Each process's own pid, or a spare one where an earlier process has that.
    pub pids: BTreeMap<ProcessId, u32>,
    names: HashMap<TextId, NamedKernel>,
    call_sites: HashMap<StackId, String>,
}

/// What must be known of all events of an input before the first of them is written.
#[derive(Default)]
pub struct Survey {
    /// `None` if it has no events.
    pub earliest: Option<u64>,
    pub has_gpu_times: bool,
    /// Some PC samples may come from launches of several phases, steps or ranges.
    has_shared_samples: bool,
    pub(super) has_ranges: bool,
    has_requests: bool,
    pub(crate) shortfall: Shortfall,
    /// The thread ids that are high enough to be mistaken for spare ones.
    pub(super) high_threads: HashSet<u32>,
    /// The reasons for stalls that were sampled on each GPU of each process.
    pub(super) stall_reasons: HashMap<(ProcessId, u32), HashSet<TextId>>,
    pub(crate) kernel_names: HashSet<TextId>,
}

impl Survey {
    pub(crate) fn of<'a>(
        parts: impl Iterator<Item = Result<Cow<'a, Batch>, CaptureError>>,
    ) -> Result<Self, CaptureError> {
        let mut survey = Self::default();
        for part in parts {
            survey.add(&*part?);
        }
        Ok(survey)
    }

    /// Says so if `selection` keeps more PC samples than its own.
    pub fn note_on_samples(&self, selection: &Selection) -> Option<&'static str> {
        let is_selective = selection.phases.len() + selection.tokens.len() + selection.ranges.len() > 0;
        (is_selective && self.has_shared_samples).then_some(
            "PC samples are not linked to a launch, so all samples that may belong to the selection are kept",
        )
    }

    fn add(&mut self, slice: &Batch) {
        let Batch { keys, kernels, transfers, graph_runs, steps, calls, ranges, launches, replays, samples, .. } =
            slice;
        let starts = (kernels.iter().map(|row| row.start).chain(transfers.iter().map(|row| row.start)))
            .chain(graph_runs.iter().map(|row| row.start).chain(steps.iter().map(|step| step.from)));
        let starts = starts.filter(|&start| start != 0).chain(slice.span().map(|span| span.from));
        self.earliest = starts.chain(self.earliest).min();
        self.has_gpu_times |= !kernels.is_empty() || !graph_runs.is_empty();
        self.has_ranges |= ranges.iter().any(|range| range.style != RangeStyle::MARK);
        self.has_requests |= !slice.request_ids.is_empty();
        self.shortfall.add(slice);
        let threads = (calls.iter().map(|row| row.thread).chain(ranges.iter().map(|row| row.thread)))
            .chain(launches.iter().map(|row| row.thread).chain(replays.iter().map(|row| row.thread)));
        self.high_threads.extend(threads.filter(|&thread| thread >= FIRST_SPARE_ID));
        keys.iter().for_each(|key| _ = self.kernel_names.insert(key.name));
        for &Sample { key: SampleKey { process, device, name, reason, scope, .. }, .. } in samples {
            let Scope { phase, tokens, range, part } = Scope::SHARED;
            self.has_shared_samples |=
                scope.phase == phase || scope.tokens == tokens || scope.range == range || scope.part == part;
            self.stall_reasons.entry((process, device)).or_default().insert(reason);
            self.kernel_names.insert(name);
        }
    }
}

/// A launch of a kernel or a graph that was seen without the call that made it, and so has no duration.
pub(super) struct BareLaunch {
    pub process: ProcessId,
    pub thread: u32,
    pub time: u64,
    pub correlation: u64,
    pub stack: StackId,
    /// `None` for a graph.
    pub kernel: Option<TextId>,
}

impl BareLaunch {
    /// Readers tell what a call does by the start of its name.
    pub fn name(&self) -> &'static str {
        if self.kernel.is_some() { "cuLaunchKernel (not timed)" } else { "cuGraphLaunch (not timed)" }
    }
}

impl<'a> Events<'a> {
    /// Reads each stream once. A format then reads it again as it writes.
    pub fn survey(streams: &'a [EventStream], rules: &Rules) -> Result<Self, CaptureError> {
        let definitions: Vec<_> = streams.iter().map(|stream| &*stream.definitions).collect();
        let own: HashSet<_> = definitions.iter().flat_map(|all| all.processes.values()).map(|one| one.pid).collect();
        let (mut taken, mut spare) = (HashSet::default(), (FIRST_SPARE_ID..).filter(|pid| !own.contains(pid)));
        let mut unique = |pid: u32| match (1..1 << 24).contains(&pid) && taken.insert(pid) {
            true => pid,
            false => spare.next().unwrap_or(pid),
        };
        let mut inputs = Vec::new();
        for stream in streams {
            let pids = stream.definitions.processes.iter().map(|(&id, process)| (id, unique(process.pid))).collect();
            inputs.push(Input { pids, ..Input::new(stream, Survey::of(stream.slices())?, rules) });
        }
        let earliest = inputs.iter().filter_map(|input| input.survey.earliest).min().unwrap_or(0);
        Ok(Self {
            devices: Devices::of(&definitions),
            origin: earliest.saturating_sub(1) / SECOND * SECOND,
            is_simulated: definitions.iter().any(|one| one.is_simulated()),
            missing: each_once(inputs.iter().flat_map(|input| input.survey.shortfall.notes(input.stream))),
            requests: Vec::new(),
            inputs,
        })
    }

    /// The timelines show requests. If there are any, this reads `streams`, which are those of the survey, once more.
    pub fn add_requests(&mut self, streams: &[EventStream], rules: &Rules) -> Result<(), CaptureError> {
        if self.any_input(|survey| survey.has_requests) {
            self.requests = Engines::new(&EngineEvents::read(streams, rules)?).timeline();
        }
        Ok(())
    }

    pub fn surveys(&self) -> impl Iterator<Item = &Survey> {
        self.inputs.iter().map(|input| &input.survey)
    }

    pub fn any_input(&self, test: impl Fn(&Survey) -> bool) -> bool {
        self.surveys().any(test)
    }
}

impl<'a> Input<'a> {
    pub fn new(stream: &'a EventStream, survey: Survey, rules: &Rules) -> Self {
        let definitions = &*stream.definitions;
        let names = survey.kernel_names.iter().map(|&id| (id, NamedKernel::with_id(id, definitions, rules))).collect();
        Self { names, call_sites: call_sites(definitions, rules), survey, ..Self::unread(stream) }
    }

    /// It knows the name of no kernel.
    pub fn unread(stream: &'a EventStream) -> Self {
        let (survey, pids, names, call_sites) = Default::default();
        Self { stream, definitions: &stream.definitions, survey, pids, names, call_sites }
    }

    pub fn slices(&self) -> impl Iterator<Item = io::Result<Cow<'a, Batch>>> + use<'a> {
        self.stream.slices().map(|slice| slice.map_err(io::Error::other))
    }

    pub fn pid(&self, process: ProcessId) -> u32 {
        self.pids.get(&process).copied().unwrap_or(0)
    }

    pub fn text(&self, id: TextId) -> &'a str {
        self.definitions.text(id).unwrap_or("(unknown)")
    }

    /// `id` is the name in a key or in a sample, which the survey has seen.
    pub fn kernel(&self, id: TextId) -> &NamedKernel {
        &self.names[&id]
    }

    /// The path of the torch module that a launch works for.
    pub fn module_path(&self, stack: StackId) -> Option<&str> {
        self.definitions.stacks.get(&stack)?.owners.first()?.path.as_deref()
    }

    pub fn call_site(&self, stack: StackId) -> Option<&str> {
        self.call_sites.get(&stack).map(String::as_str)
    }
}

pub(super) fn bare_launches(Batch { keys, calls, launches, replays, .. }: &Batch) -> impl Iterator<Item = BareLaunch> {
    let kernels = launches.iter().map(|&Launch { key, time, thread, correlation, .. }| {
        let Key { process, name, site, .. } = keys[key as usize];
        BareLaunch { process, thread, time, correlation, stack: site.stack, kernel: Some(name) }
    });
    let graphs = replays.iter().map(|&Replay { key, time, thread, correlation, .. }| BareLaunch {
        process: key.process,
        thread,
        time,
        correlation,
        stack: key.stack,
        kernel: None,
    });
    let called: HashSet<_> = calls.iter().map(|call| (call.process, known(call.correlation))).collect();
    kernels.chain(graphs).filter(move |launch| !called.contains(&(launch.process, Some(launch.correlation))))
}

/// An import has many stacks that differ only in their operator, so each list of frames is named once.
fn call_sites(definitions: &Definitions, rules: &Rules) -> HashMap<StackId, String> {
    let mut by_frames = HashMap::default();
    let named = definitions.stacks.iter().filter_map(|(&id, stack)| {
        Some((id, by_frames.entry(&stack.frames).or_insert_with(|| call_site(definitions, stack, rules)).clone()?))
    });
    named.collect()
}

/// With the function's whole name, which the report shortens.
fn call_site(definitions: &Definitions, stack: &Stack, rules: &Rules) -> Option<String> {
    let frame = analyze::telling_frame(definitions, stack, rules)?;
    let place = frame.file.as_ref().zip(frame.line).map(|(file, line)| format!(", {}", line_label(file, line)));
    Some(frame.function.clone()? + &place.unwrap_or_default())
}

/// For the fields of the event model in which zero means unknown.
pub(super) fn known(value: impl Into<u64>) -> Option<u64> {
    Some(value.into()).filter(|&value| value != 0)
}

/// Prefill tokens, decode tokens and requests, where the engine gave them.
pub(super) fn stated_load(load: &Load) -> [Option<u64>; 3] {
    let tokens = |count| known(load.tokens()).and(Some(count));
    [tokens(load.prefill_tokens), tokens(load.decode_tokens), known(load.requests)]
}

/// `cuLaunchKernel` is the driver's, and `cudaLaunchKernel` the runtime's.
pub(super) fn is_driver_call(name: &str) -> bool {
    name.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

/// Static and dynamic together. Only tracing knows the first, and then it knows the registers too.
pub(super) fn shared_bytes(Key { resources, shape, .. }: &Key) -> Option<u64> {
    let bytes = u64::from(resources.static_shared) + u64::from(shape.dynamic_shared);
    Some(bytes).filter(|_| bytes > 0 || resources.registers > 0)
}

/// Its metric's name, and its value in the unit that the name gives.
pub(super) fn in_units(reading: &Reading) -> Option<(&'static str, f64)> {
    let &(_, name, per_unit) = Metric::ALL.iter().find(|(metric, ..)| *metric == reading.key.metric)?;
    Some((name, reading.value as f64 / per_unit as f64))
}
