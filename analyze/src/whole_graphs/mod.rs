//! Estimates the times of the kernels in graph replays that were timed as wholes.
//!
//! While nodes are timed, each kernel's mean time is learned by its place in the graph, its shape and the step's
//! tokens. The part of a replay that is not kernel time is learned too. Later, `fit` divides each replay's measured
//! duration, and `corrections` adjusts the result with samples. A kernel that was only timed outside the graph gets
//! that time, scaled to fit. One that was never timed gets its time from its samples, which is too low if it uses few
//! SMs. `docs/internals/accuracy.md` has the measured error.

mod corrections;
mod fit;
mod learned;

use capture::*;
use foldhash::{HashMap, HashSet};
use names::Rules;

use self::corrections::Corrections;
use self::fit::Fit;
use self::learned::{Learned, Timed};
use crate::divide::divide;
use crate::kernel_names::KernelNames;
use crate::key_tallies::{KeyTallies, KeyTally};
use crate::stalls::is_not_issued;

/// What a kernel that was never timed counts as, until samples say more.
const UNTIMED_NS: f64 = 1000.0;
/// A steady kernel keeps its learned time unless its samples differ from that by more than this part.
const STALE: f64 = 0.15;
/// A replay whose kernels are all but unknown waits for samples this long, and at most this many do.
const MAX_WAIT_NS: u64 = 60_000_000_000;
const MAX_WAITING: usize = 500_000;
/// Weights are stored in these parts of a nanosecond, so that rounding does not show in the totals of many replays.
const WEIGHT_PER_NS: f64 = 16.0;

#[derive(Default)]
struct Knowledge {
    learned: Learned,
    /// By CUDA ordinal.
    corrections: HashMap<u32, Corrections>,
    fits: HashMap<GraphId, Fit>,
}

/// The kernels of a graph that have one key.
struct Nodes {
    key: Key,
    launches: u32,
    group: KernelGroup,
    /// Of one of them.
    own: f64,
    overlap: f64,
    least: f64,
    was_never_timed: bool,
}

/// A graph's rows in a batch.
#[derive(Clone, Copy, Default)]
struct Breakdown {
    number: u32,
    expected: ByGroup<f64>,
    /// The part of the expected communication that is a wait for other ranks.
    wait: f64,
    /// For each group, the part of its expected time that rests on nothing.
    unfounded: ByGroup<f64>,
}

/// What has been timed and not yet learned from. That can wait until whole graphs come, and meanwhile a kernel
/// costs one addition in a dense table. Only a kernel in a graph has a site here.
type RecentTimes = NestedMap<((ProcessId, Tokens), (TextId, Shape, Site)), Timed>;
/// It is learned from after this many batches in any case, so that the means follow the latest executions.
const MAX_RECENT_BATCHES: u32 = 32;

pub struct Estimator {
    rules: Rules,
    names: KernelNames,
    processes: HashMap<ProcessId, Knowledge>,
    /// The replays of the present batch that rest on nothing, by their breakdowns.
    unfounded: HashSet<u32>,
    waiting: Vec<GraphRun>,
    recent: RecentTimes,
    recent_batches: u32,
}

impl Estimator {
    pub fn new(rules: Rules) -> Self {
        let (names, processes, unfounded, waiting, recent) = Default::default();
        Self { rules, names, processes, unfounded, waiting, recent, recent_batches: 0 }
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.processes.remove(&process);
        self.names = KernelNames::default();
        self.recent.retain_groups(|(own, ..), _| own != process);
    }

    /// Learns from a batch that an earlier collector stored, and from its estimates too.
    pub fn recall(&mut self, batch: &Batch) {
        self.observe(batch, &KeyTallies::of(batch));
        let uncertain = batch.breakdowns.iter().filter(|row| row.group == KernelGroup::Uncertain);
        let uncertain: HashSet<_> = uncertain.map(|row| row.key).collect();
        for EstimatedKernel { key, durations, own } in batch.estimated_kernels(&batch.graph_runs) {
            if !uncertain.contains(&key) {
                let (key, overlap) = (&batch.keys[key as usize], durations.total.saturating_sub(own.total) as f64);
                self.knowledge(key.process)
                    .learned
                    .add(key, Timed { count: own.count as f64, own: own.total as f64, overlap, least: own.min as f64 });
            }
        }
        for run in batch.graph_runs.iter().filter(|run| run.is_estimated()) {
            self.knowledge(run.process).learned.add_replay(
                run.graph,
                0,
                run.duration as f64 - run.kernel_time() as f64,
            );
        }
    }

    /// Learns from the batch's kernels and samples, and gives its whole graphs their breakdowns.
    pub fn estimate(&mut self, batch: &mut Batch, tallies: &KeyTallies, definitions: &Definitions) {
        self.observe(batch, tallies);
        self.recent_batches += 1;
        if !batch.graph_runs.is_empty() || !self.waiting.is_empty() || self.recent_batches >= MAX_RECENT_BATCHES {
            self.learn();
        }
        // Samples are compared with the work before their drain. The rest is compared with the next drain's.
        self.expect_samples(batch, tallies, 0, definitions);
        self.take_samples(batch, definitions);
        self.expect_samples(batch, tallies, 1, definitions);
        self.unfounded = self.break_down(batch, 0, definitions).into_iter().map(|(run, _)| run.breakdown).collect();
    }

    /// Takes out the replays whose estimates rest on nothing while samples may still come, and puts in those that have
    /// waited. The steps have been measured with all of them by then.
    pub fn wait_for_samples(&mut self, batch: &mut Batch, definitions: &Definitions, now: u64) {
        if self.unfounded.is_empty() && self.waiting.is_empty() {
            return;
        }
        let unfounded = std::mem::take(&mut self.unfounded);
        self.waiting.extend(batch.graph_runs.extract_if(.., |run| unfounded.contains(&run.breakdown)));
        let has_room = self.waiting.len() < MAX_WAITING;
        let may_get_samples = |run: &GraphRun| {
            let is_sampled = definitions.processes.get(&run.process).is_some_and(|process| process.sampled);
            let was_drained = batch.samples.last().is_some()
                && batch.drains.iter().any(|drain| drain.process == run.process && drain.time >= run.time);
            is_sampled && !was_drained && has_room && run.time.saturating_add(MAX_WAIT_NS) > now
        };
        let ready: Vec<_> = self.waiting.extract_if(.., |run| !may_get_samples(run)).collect();
        let first = batch.graph_runs.len();
        batch.graph_runs.extend(ready);
        for (GraphRun { process, time, .. }, amount) in self.break_down(batch, first, definitions) {
            batch.counts.push(Count { key: CountKey { process, counter: Counter::EVENLY_DIVIDED_NS }, time, amount });
        }
    }

    fn knowledge(&mut self, process: ProcessId) -> &mut Knowledge {
        self.processes.entry(process).or_default()
    }

    fn corrections(&mut self, process: ProcessId, device: u32) -> &mut Corrections {
        self.knowledge(process).corrections.entry(device).or_default()
    }

    fn learn(&mut self) {
        self.recent_batches = 0;
        // In order, because later executions count for more in a mean.
        for (((process, tokens), (name, shape, site)), &timed) in std::mem::take(&mut self.recent).sorted() {
            let scope = Scope { tokens, ..Scope::default() };
            self.knowledge(process).learned.add(&Key { name, shape, site, scope, ..Key::default() }, timed);
        }
    }

    fn observe(&mut self, batch: &Batch, tallies: &KeyTallies) {
        let mut replays = HashMap::<_, ReplayExtent>::default();
        let runs = batch.kernels.chunk_by(|a, b| (a.correlation, a.graph) == (b.correlation, b.graph));
        for (first, kernels) in runs.map(|kernels| (&kernels[0], kernels)).filter(|(first, _)| first.graph != 0) {
            let replay = (batch.keys[first.key as usize].process, first.graph, first.correlation);
            let extent = replays.entry(replay).or_default();
            for kernel in kernels.iter().filter(|kernel| kernel.start != 0) {
                extent.cover(kernel.start, kernel.duration);
                extent.kernels += 1;
                extent.kernel_time += kernel.own_time() as f64;
            }
        }
        for copy in batch.transfers.iter().filter(|copy| copy.graph != 0 && copy.start != 0) {
            if let Some(extent) = replays.get_mut(&(copy.key.process, copy.graph, copy.correlation)) {
                extent.cover(copy.start, copy.duration);
            }
        }
        for ((process, graph, _), ReplayExtent { span, kernels, kernel_time }) in replays {
            if let Some(span) = span {
                self.knowledge(process).learned.add_replay(graph, kernels, (span.to - span.from) as f64 - kernel_time);
            }
        }
        let by_key = tallies.sides.iter().flat_map(|side| batch.keys.iter().zip(side));
        let timed = by_key.filter(|(_, tally)| tally.own.count > 0).map(|(key, &KeyTally { own, overlap, .. })| {
            let site =
                if key.site.via_graph { Site { replay_stack: StackId::NONE, ..key.site } } else { Site::default() };
            let [count, own, overlap, least] = [own.count, own.total, overlap, own.min].map(|number| number as f64);
            (((key.process, key.scope.tokens), (key.name, key.shape, site)), Timed { count, own, overlap, least })
        });
        self.recent.merge(timed, |sum, timed| sum.add(timed, 1.0));
    }

    /// For the work on one `side` of the batch's drains.
    fn expect_samples(&mut self, batch: &Batch, tallies: &KeyTallies, side: usize, definitions: &Definitions) {
        for (key, tally) in batch.keys.iter().zip(&tallies.sides[side]).filter(|(_, tally)| tally.own.total > 0) {
            self.corrections(key.process, key.device).add_measured(key.name, tally.own.total as f64);
        }
        let mut replays = HashMap::<ReplayKey, f64>::default();
        for run in batch.graph_runs.iter().filter(|run| run.start != 0 && tallies.side(run.process, run.time) == side) {
            *replays.entry(run.replay_key()).or_default() += 1.0;
        }
        for (replay, count) in replays {
            for Nodes { key, launches, group, own, was_never_timed, .. } in self.nodes(&replay, definitions) {
                let (time, is_steady) = (count * f64::from(launches) * own, group == KernelGroup::Steady);
                self.corrections(key.process, key.device).add_expected(key.name, time, was_never_timed, is_steady);
            }
        }
    }

    fn take_samples(&mut self, batch: &Batch, definitions: &Definitions) {
        let (mut sampled, mut twins) = (HashSet::default(), HashMap::default());
        let function = |Sample { key, .. }: &Sample| (key.process, key.device, key.name);
        for samples in batch.samples.chunk_by(|a, b| function(a) == function(b)) {
            let (process, device, name) = function(&samples[0]);
            let mut is_twin = |reason| *twins.entry(reason).or_insert_with(|| is_not_issued(definitions, reason));
            let counts = samples.iter().filter(|sample| !is_twin(sample.key.reason)).map(|sample| sample.count);
            self.corrections(process, device).add_samples(name, counts.fold(0, u64::saturating_add));
            sampled.insert((process, device));
        }
        for (process, device) in sampled {
            self.corrections(process, device).update();
            self.knowledge(process).fits.values_mut().for_each(Fit::forget_scale);
        }
    }

    fn nodes(&mut self, replay: &ReplayKey, definitions: &Definitions) -> Vec<Nodes> {
        let mut keys: Vec<_> = definitions.kernels_of(replay).collect();
        keys.sort_unstable();
        let learned = &self.processes.entry(replay.process).or_default().learned;
        let describe = |alike: &[Key]| {
            let (key, expected) = (alike[0], learned.expected(&alike[0]));
            let group = match self.names.describe(key.name, definitions, &self.rules).class.as_str() {
                "attention" => KernelGroup::Attention,
                "communication" => KernelGroup::Communication,
                _ if !expected.as_ref().is_some_and(|expected| expected.is_same_work) => KernelGroup::Uncertain,
                "moe" => KernelGroup::Experts,
                _ => KernelGroup::Steady,
            };
            let was_never_timed = expected.is_none();
            let (own, overlap, least) =
                expected.map_or((UNTIMED_NS, 0.0, UNTIMED_NS), |known| (known.own, known.overlap, known.least));
            Nodes { key, launches: alike.len() as u32, group, own, overlap, least, was_never_timed }
        };
        keys.chunk_by(|a, b| a == b).map(describe).collect()
    }

    /// For the batch's replays from `first` on. Returns those with time that rests on nothing, and that time.
    fn break_down(&mut self, batch: &mut Batch, first: usize, definitions: &Definitions) -> Vec<(GraphRun, u64)> {
        let (mut breakdowns, mut unfounded) = (HashMap::default(), Vec::new());
        for index in first..batch.graph_runs.len() {
            let run = batch.graph_runs[index];
            if run.start == 0 {
                continue;
            }
            let replay = run.replay_key();
            let breakdown =
                *breakdowns.entry(replay).or_insert_with(|| self.add_breakdown(batch, &replay, definitions));
            if breakdown.number == 0 {
                continue;
            }
            let Knowledge { learned, fits, .. } = self.knowledge(run.process);
            // Without their tracing the pauses may be shorter than learned, which must not leave the kernels with nothing.
            let time = (run.duration as f64 - learned.remainder(run.graph)).max(run.duration as f64 / 10.0);
            let times = fits.entry(run.definition).or_default().divide(time, breakdown.expected, breakdown.wait);
            let run = &mut batch.graph_runs[index];
            run.breakdown = breakdown.number;
            run.group_times.copy_from_slice(&divide(time.round() as u64, &times));
            if let time @ 1.. =
                times.iter().zip(breakdown.unfounded).map(|(time, part)| time * part).sum::<f64>() as u64
            {
                unfounded.push((*run, time));
            }
        }
        unfounded
    }

    fn add_breakdown(&mut self, batch: &mut Batch, replay: &ReplayKey, definitions: &Definitions) -> Breakdown {
        let all = self.nodes(replay, definitions);
        if all.is_empty() {
            return Breakdown::default();
        }
        let number = batch.breakdowns.last().map_or(1, |row| row.breakdown + 1);
        let mut breakdown = Breakdown { number, ..Breakdown::default() };
        // A graph of one kernel has nothing to divide.
        let is_divided = all.iter().any(|nodes| nodes.key.name != all[0].key.name);
        let corrections = self.corrections(replay.process, replay.device);
        for Nodes { key, launches, group, own, overlap, least, was_never_timed } in all {
            let factor = corrections.factor(key.name);
            let applied = factor.filter(|factor| group != KernelGroup::Steady || (factor - 1.0).abs() > STALE);
            let weight = (f64::from(launches) * own * applied.unwrap_or(1.0) * WEIGHT_PER_NS).round().max(1.0);
            breakdown.expected[group as usize] += weight / WEIGHT_PER_NS;
            if group == KernelGroup::Communication {
                breakdown.wait += (weight / WEIGHT_PER_NS - f64::from(launches) * least).max(0.0);
            }
            if was_never_timed && factor.is_none() && is_divided {
                breakdown.unfounded[group as usize] += weight / WEIGHT_PER_NS;
            }
            let (weight, overlap) = (weight as u64, overlap.round() as u64);
            batch.breakdowns.push(BreakdownRow {
                breakdown: number,
                key: batch.keys.len() as u32,
                group,
                launches,
                weight,
                overlap,
            });
            batch.keys.push(key);
        }
        for (part, expected) in breakdown.unfounded.iter_mut().zip(breakdown.expected) {
            *part /= expected.max(f64::MIN_POSITIVE);
        }
        breakdown
    }
}

/// What a batch has of one replay that was timed node by node.
#[derive(Default)]
struct ReplayExtent {
    span: Option<Span>,
    kernels: u64,
    kernel_time: f64,
}

impl ReplayExtent {
    #[inline]
    fn cover(&mut self, start: u64, duration: u64) {
        self.span =
            Span::around(self.span.into_iter().chain([Span { from: start, to: start.saturating_add(duration) }]));
    }
}
