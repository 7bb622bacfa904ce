//! The engine's scheduler steps, and the requests that they serve.

use super::durations::Durations;
use super::ids::{ProcessId, RangeId};
use super::scope::{Part, Phase, Scope, Tokens};

/// Where a stretch of a GPU's time went. Each instant counts once, in the first field that applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeSplit {
    pub compute: u64,
    pub communication: u64,
    pub copies: u64,
    /// Nothing ran, and a drain of the sampler held the engine's thread.
    pub paused: u64,
    pub idle: u64,
}

impl TimeSplit {
    pub fn busy(&self) -> u64 {
        self.compute.saturating_add(self.communication).saturating_add(self.copies)
    }

    pub fn total(&self) -> u64 {
        self.busy().saturating_add(self.paused).saturating_add(self.idle)
    }

    pub fn merge(&mut self, other: &Self) {
        self.compute = self.compute.saturating_add(other.compute);
        self.communication = self.communication.saturating_add(other.communication);
        self.copies = self.copies.saturating_add(other.copies);
        self.paused = self.paused.saturating_add(other.paused);
        self.idle = self.idle.saturating_add(other.idle);
    }
}

/// What a step was asked to do. Zero where the engine did not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub prefill_tokens: u64,
    pub decode_tokens: u64,
    pub requests: u64,
    /// The requests' lengths after this step, added up.
    pub context: u64,
    /// Each request's scheduled tokens times its length, added up.
    pub attended: u64,
    /// The square of each request's scheduled tokens, added up.
    pub squared: u64,
    /// The tokens that the model really ran with, after padding to the size of a graph.
    pub padded_tokens: u64,
}

impl Load {
    pub fn tokens(&self) -> u64 {
        self.prefill_tokens.saturating_add(self.decode_tokens)
    }

    /// `None` unless it was stated. A sum in which some steps lack it can be less than their tokens.
    pub fn known_padded_tokens(&self) -> Option<u64> {
        Some(self.padded_tokens).filter(|&padded| padded >= self.tokens().max(1))
    }

    pub fn combine(&mut self, other: &Self, how: fn(u64, u64) -> u64) {
        self.prefill_tokens = how(self.prefill_tokens, other.prefill_tokens);
        self.decode_tokens = how(self.decode_tokens, other.decode_tokens);
        self.requests = how(self.requests, other.requests);
        self.context = how(self.context, other.context);
        self.attended = how(self.attended, other.attended);
        self.squared = how(self.squared, other.squared);
        self.padded_tokens = how(self.padded_tokens, other.padded_tokens);
    }
}

/// One step of one process. Whoever records it fills the fields up to `part`, in one row or over several with the same
/// number; the rest is measured before it is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub process: ProcessId,
    /// Counted from 1 in its process.
    pub number: u32,
    pub thread: u32,
    /// When the host began and ended it.
    pub time: u64,
    pub end: u64,
    pub phase: Phase,
    /// The phase was worked out from counts of requests, not of tokens.
    pub is_inferred: bool,
    /// The pause before it is charged to no step, because no request is known to have waited in it.
    pub is_fresh: bool,
    pub load: Load,
    pub part: Part,
    /// It was not seen to end, as when its process was killed, the recording stopped first or its end was lost. It is
    /// counted, but has no wall time.
    pub is_unfinished: bool,
    /// The stretch that it is charged with: see `docs/reference/steps.md`.
    pub from: u64,
    pub wall: u64,
    /// The wall time of the similar steps before it; zero while there have been too few.
    pub usual_wall: u64,
    /// Kernels, those of graph replays included.
    pub launches: u64,
    /// The sum of their own times.
    pub kernel_time: u64,
    /// For how long within its stretch a drain of the sampler held the engine, whether or not the GPU had work.
    pub held: u64,
    /// Samples of its thread show that it compiled code.
    pub has_compiled: bool,
    /// Adds up to `wall`; all zero if its kernels were not timed.
    pub split: TimeSplit,
}

impl Step {
    const SLOW_FACTOR: u64 = 3;
    const SLOW_MARGIN_NS: u64 = 10_000_000;

    pub fn scope(&self) -> Scope {
        Scope { phase: self.phase, tokens: Tokens::of(self.load.tokens()), range: RangeId::NONE, part: self.part }
    }

    /// `None` if it is unfinished.
    pub fn wall_time(&self) -> Option<u64> {
        (!self.is_unfinished).then_some(self.wall)
    }

    /// By how much it was slower than usual, if that is far beyond jitter. A step that compiled needs no similar steps:
    /// without them, all of its time counts.
    pub fn excess(&self) -> Option<u64> {
        let excess = self.wall.saturating_sub(self.usual_wall);
        let is_slow = self.wall / Self::SLOW_FACTOR >= self.usual_wall && excess >= Self::SLOW_MARGIN_NS;
        ((self.usual_wall > 0 || self.has_compiled) && is_slow && !self.is_unfinished).then_some(excess)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepKey {
    pub process: ProcessId,
    pub scope: Scope,
    pub is_inferred: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepTally {
    /// Of the steps that ended.
    pub wall: Durations,
    pub unfinished: u64,
    pub load: Load,
    pub launches: u64,
    /// The steps that the next two are made of.
    pub timed: u64,
    pub kernel_time: u64,
    pub split: TimeSplit,
}

impl StepTally {
    pub fn count(&self) -> u64 {
        self.wall.count.saturating_add(self.unfinished)
    }

    pub fn of(step: &Step) -> Self {
        let Step { load, launches, kernel_time, split, .. } = *step;
        let timed = u64::from(split.total() > 0);
        let mut wall = Durations::default();
        if !step.is_unfinished {
            wall.add(step.wall);
        }
        Self {
            wall,
            unfinished: step.is_unfinished.into(),
            load,
            launches,
            timed,
            kernel_time: kernel_time * timed,
            split,
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.wall.merge(&other.wall);
        self.unfinished = self.unfinished.saturating_add(other.unfinished);
        self.load.combine(&other.load, u64::saturating_add);
        self.launches = self.launches.saturating_add(other.launches);
        self.timed = self.timed.saturating_add(other.timed);
        self.kernel_time = self.kernel_time.saturating_add(other.kernel_time);
        self.split.merge(&other.split);
    }
}

/// A request's part in a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Served {
    pub process: ProcessId,
    pub step: u32,
    pub time: u64,
    /// An index into the batch's request ids.
    pub request: u32,
    pub prefill_tokens: u32,
    pub decode_tokens: u32,
}

/// A number, so that a reader can carry those that it does not know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Milestone(pub u8);

impl Milestone {
    pub const ARRIVED: Self = Self(1);
    pub const SCHEDULED: Self = Self(2);
    pub const FIRST_TOKEN: Self = Self(3);
    pub const FINISHED: Self = Self(4);
    pub const PREEMPTED: Self = Self(5);
    pub const ABORTED: Self = Self(6);
    /// Its KV cache moves between servers, as in disaggregated serving.
    pub const KV_TRANSFER_BEGAN: Self = Self(7);
    pub const KV_TRANSFER_ENDED: Self = Self(8);

    pub const NAMES: [(Self, &str); 8] = [
        (Self::ARRIVED, "arrived"),
        (Self::SCHEDULED, "scheduled"),
        (Self::FIRST_TOKEN, "first_token"),
        (Self::FINISHED, "finished"),
        (Self::PREEMPTED, "preempted"),
        (Self::ABORTED, "aborted"),
        (Self::KV_TRANSFER_BEGAN, "kv_transfer_began"),
        (Self::KV_TRANSFER_ENDED, "kv_transfer_ended"),
    ];
}

/// A moment in a request's life. Counts are zero where the engine did not give them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestEvent {
    pub process: ProcessId,
    pub time: u64,
    /// An index into the batch's request ids.
    pub request: u32,
    pub milestone: Milestone,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    /// Of an arrival: how long the request then took to reach the scheduler.
    pub front_end: u64,
}
