//! What is known about one process of a hang, with every id replaced by what it stands for.

use capture::*;
use names::Rules;
use sorting::SortRows;

use super::watch::{Launched, MISSED_BEATS_NS, Progress, Watch};
use crate::KernelNames;

/// The innermost frames of a stack are kept, and each of their texts is cut.
const MAX_FRAMES: usize = 96;
const MAX_TEXT_BYTES: usize = 512;
/// A process whose library has not beaten for this long is silent.
const SILENCE_NS: u64 = 5_000_000_000;
/// A launch that is this much older than the hang has lost its records, or has kernels that never run.
const OLDEST_LAUNCH_NS: u64 = 10_000_000_000;
const OLDEST_READING_NS: u64 = 5_000_000_000;

/// A launch for which CUPTI has not given all records.
#[derive(Clone, Copy, Debug, Default)]
pub struct UnfinishedLaunch {
    pub time: u64,
    pub stack: StackId,
    pub kernel: TextId,
    /// For a replay, its graph and the number of its kernels that have no record.
    pub graph: Option<(GraphId, u32)>,
}

/// What only a collector can find out. It is asked only during a hang.
pub trait Inspect {
    /// In any order. `None` without tracing.
    fn unfinished_launches(&self, process: ProcessId) -> Option<Vec<UnfinishedLaunch>>;
    fn is_stopped(&self, process: ProcessId) -> bool;
}

pub(super) struct Examiner<'a> {
    pub watch: &'a Watch,
    pub definitions: &'a Definitions,
    pub rules: &'a Rules,
    pub inspect: &'a dyn Inspect,
    pub timeout_ns: u64,
    pub names: KernelNames,
}

impl Examiner<'_> {
    pub fn member(&mut self, process: ProcessId) -> Option<HangMember> {
        let (progress, described) = (self.watch.processes.get(&process)?, self.definitions.processes.get(&process)?);
        let symptom = self.watch.symptom(process, self.timeout_ns);
        let silence = self.watch.watched_since(progress.beaten);
        let mut member = HangMember {
            process,
            pid: described.pid,
            role: described.role.clone(),
            rank: described.rank,
            world_size: described.world_size,
            parallel: described.parallel.clone(),
            examined: self.watch.now.time,
            liveness: match silence {
                _ if progress.ended.is_some() => Liveness::Ended,
                MISSED_BEATS_NS.. if self.inspect.is_stopped(process) => Liveness::Stopped,
                SILENCE_NS.. => Liveness::Silent,
                _ => Liveness::Running,
            },
            symptom: symptom.map(|(symptom, _)| symptom),
            since: symptom.map_or(progress.stepped.time, |(_, since)| since),
            step: self.step(progress),
            runnable_requests: progress.requests.map(|counts| counts.runnable()),
            transferring_requests: progress.requests.map(|counts| counts.transferring),
            thread: self.thread(progress),
            waits_for_gpu: progress.vitals.gpu_wait.is_some(),
            last_launch: progress.last_launch.map(|launch| launch.time),
            gpu_busy: self.gpu_busy(described),
            ..HangMember::default()
        };
        // A library that does not run hands over no records, whatever the GPU has finished.
        if member.liveness == Liveness::Running
            && let Some(mut launches) = self.inspect.unfinished_launches(process)
        {
            let earliest = member.since.saturating_sub(OLDEST_LAUNCH_NS);
            let lost_at = progress.lost.map_or(0, |lost| lost.time);
            launches.retain(|launch| launch.time >= earliest);
            if launches.iter().all(|launch| launch.time > lost_at) {
                launches.sort_rows_by_key(|launch| launch.time);
                member.unfinished_launches = Some(launches.len() as u64);
                member.oldest_unfinished = launches.first().map(|launch| self.oldest(launch));
                member.unfinished_collective = launches.iter().find_map(|launch| self.collective(launch));
            }
        }
        Some(member)
    }

    fn step(&mut self, progress: &Progress) -> Option<HangStep> {
        let (number, is_open, begun) = (progress.vitals.step, progress.vitals.is_in_step, &progress.begun);
        if begun.number != number || number == 0 {
            return (number > 0).then(|| HangStep { number, is_open, ..HangStep::default() });
        }
        let mut collectives = 0;
        for (&launched, &times) in &progress.launched {
            let names = match launched {
                Launched::Kernel(name) => vec![name],
                Launched::Graph(graph) => self.kernels(graph).iter().map(|kernel| kernel.name).collect(),
            };
            collectives += times * names.into_iter().filter(|&name| self.communicates(name)).count() as u64;
        }
        Some(HangStep {
            number,
            is_open,
            phase: Some(begun.phase.0),
            tokens: Some(begun.load.tokens()).filter(|&tokens| tokens > 0),
            requests: Some(begun.load.requests).filter(|&requests| requests > 0),
            collectives: progress.lost.is_none_or(|lost| lost.time < begun.time).then_some(collectives),
            part: begun.part.0,
            request_ids: progress.request_ids.clone(),
        })
    }

    fn thread(&self, progress: &Progress) -> Option<HangThread> {
        let Progress { vitals, begun, last_launch, samples, .. } = progress;
        let waiting = vitals.gpu_wait.filter(|_| !vitals.is_in_step).map(|wait| wait.thread);
        let threads = [waiting, Some(begun.thread), last_launch.map(|launch| launch.thread)];
        let sample = threads.into_iter().find_map(|thread| samples.get(&thread?)).or_else(|| samples.values().next());
        let is_later = |sample: &&HostSample| {
            sample.key.stack != StackId::NONE && last_launch.is_none_or(|launch| launch.time <= sample.time)
        };
        let sampled = sample.filter(is_later).map(|&HostSample { key, time, .. }| HangThread {
            id: key.thread,
            time,
            frames: self.frames(key.stack),
            state: Some(key.state.0),
            system_call: self.text(key.system_call),
        });
        sampled.or(last_launch.map(|launch| HangThread {
            id: launch.thread,
            time: launch.time,
            frames: self.frames(launch.stack),
            ..HangThread::default()
        }))
    }

    /// The readings of a GPU are filed under one of the processes that use it.
    fn gpu_busy(&self, described: &Process) -> Option<f64> {
        let is_own = |key: ReadingKey| {
            let device = self.definitions.processes.get(&key.process).and_then(|user| user.devices.get(&key.device));
            device.is_some_and(|device| described.devices.values().any(|own| own.uuid == device.uuid))
        };
        let readings = self.watch.processes.values().flat_map(|progress| progress.busy.values());
        let recent = readings.filter(|reading| reading.time.abs_diff(self.watch.now.time) < OLDEST_READING_NS);
        let most = recent.filter(|reading| is_own(reading.key)).map(|reading| reading.value).max()?;
        Some(most as f64 / Metric::WHOLE as f64)
    }

    fn kernels(&self, graph: GraphId) -> Vec<GraphKernel> {
        self.definitions.graphs.get(&graph).into_iter().flatten().filter(|kernel| !kernel.disabled).copied().collect()
    }

    /// The launch's kernels that have no record, if a graph's kernels finish in their order, and whether those are all.
    fn pending(&self, launch: &UnfinishedLaunch) -> (Vec<GraphKernel>, bool) {
        let Some((graph, left)) = launch.graph else {
            return (vec![GraphKernel { name: launch.kernel, stack: launch.stack, ..GraphKernel::default() }], true);
        };
        let mut kernels = self.kernels(graph);
        let finished = kernels.len().saturating_sub(left as usize);
        (kernels.split_off(finished), finished == 0)
    }

    fn oldest(&self, launch: &UnfinishedLaunch) -> HangLaunch {
        let (kernels, are_all) = self.pending(launch);
        self.launch(launch, kernels.first().filter(|_| launch.graph.is_none() || !are_all))
    }

    fn collective(&mut self, launch: &UnfinishedLaunch) -> Option<HangLaunch> {
        let kernel = self.pending(launch).0.into_iter().find(|kernel| self.communicates(kernel.name))?;
        Some(self.launch(launch, Some(&kernel)))
    }

    fn launch(&self, launch: &UnfinishedLaunch, kernel: Option<&GraphKernel>) -> HangLaunch {
        let stack = kernel.map(|kernel| kernel.stack).filter(|&stack| stack != StackId::NONE);
        HangLaunch {
            time: launch.time,
            kernel: kernel.and_then(|kernel| self.text(kernel.name)),
            via_graph: launch.graph.is_some(),
            frames: self.frames(stack.unwrap_or(launch.stack)),
        }
    }

    fn communicates(&mut self, name: TextId) -> bool {
        self.names.describe(name, self.definitions, self.rules).class == "communication"
    }

    fn text(&self, id: TextId) -> Option<String> {
        self.definitions.text(id).map(str::to_owned)
    }

    /// Where there are Python frames, only the innermost native ones stay, since the rest would crowd them out.
    fn frames(&self, stack: StackId) -> Vec<Frame> {
        const NATIVE_FRAMES: usize = 8;
        let ids = self.definitions.stacks.get(&stack).and_then(|stack| stack.frames.as_deref()).unwrap_or_default();
        let frames = || ids.iter().filter_map(|id| self.definitions.frames.get(id));
        let has_python = frames().any(|frame| frame.python);
        let kept = frames().enumerate().filter(|(depth, frame)| frame.python || !has_python || *depth < NATIVE_FRAMES);
        let cut = |text: &Option<String>| {
            text.as_ref().map(|text| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned())
        };
        let shorten = |(_, frame): (_, &Frame)| Frame {
            function: cut(&frame.function),
            file: cut(&frame.file),
            image: cut(&frame.image),
            operators: Vec::new(),
            ..*frame
        };
        kept.take(MAX_FRAMES).map(shorten).collect()
    }
}
