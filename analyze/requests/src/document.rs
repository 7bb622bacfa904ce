//! What a capture says of its requests. Times are nanoseconds, and moments count from 1970. Unknown is `None`.

use serde::Serialize;

use crate::Latencies;

pub const GPU_TIME_METHOD: &str = "GPU time per request is an estimate: each step's kernel time, on every rank, is divided among the step's \
    requests in proportion to their tokens.";

#[derive(Clone, Debug, Serialize)]
pub struct Overview {
    pub simulated: bool,
    /// In the order in which they were first seen.
    pub requests: Vec<Request>,
    /// An aborted request counts for what it reached, and so has no part in decode, total or TPOT.
    pub latencies: Latencies,
    /// `None` if no step's kernels were timed.
    pub gpu: Option<GpuTotals>,
    pub notes: Vec<String>,
}

/// `requests_ns + unassigned_ns = steps_ns`, exactly.
#[derive(Clone, Debug, Serialize)]
pub struct GpuTotals {
    /// The kernel time of all steps on all ranks.
    pub steps_ns: u64,
    /// The sum of the requests' shares.
    pub requests_ns: u64,
    /// That of steps that name no request.
    pub unassigned_ns: u64,
    pub method: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Finished,
    Aborted,
    /// Its end is not among the events: it still runs, or ended after them.
    Unfinished,
}

#[derive(Clone, Debug, Serialize)]
pub struct Request {
    /// Unique: the engine's id, with `#2` and so on where the engine used that again.
    pub id: String,
    /// Which use of the engine's id this is, from 1.
    pub attempt: u32,
    /// The scheduler that had it: `host:pid`, and `-N` for a data-parallel replica.
    pub engine: String,
    pub state: State,
    /// Its arrival is not among the events, so its steps, GPU time and causes are only those of its later part.
    pub cut: bool,
    pub arrived: Option<u64>,
    pub scheduled: Option<u64>,
    pub first_token: Option<u64>,
    /// When it finished or was aborted.
    pub ended: Option<u64>,
    /// The part of its life that the events show.
    pub seen_from: u64,
    pub seen_ns: u64,
    /// From its arrival until it was scheduled, less its time in the front end and in KV transfer.
    pub queue_ns: Option<u64>,
    pub prefill_ns: Option<u64>,
    pub decode_ns: Option<u64>,
    pub total_ns: Option<u64>,
    pub ttft_ns: Option<u64>,
    pub tpot_ns: Option<u64>,
    pub prompt_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub preemptions: usize,
    /// The scheduler's steps, however many ranks ran each.
    pub steps: usize,
    /// An estimate: see [`GPU_TIME_METHOD`].
    pub gpu_ns: Option<u64>,
    /// Largest first. They add up to `gpu_ns`.
    pub gpu_by_class: Vec<ClassTime>,
    /// They add up to `seen_ns`.
    pub causes_ns: CauseTimes,
    pub main_cause: Option<Cause>,
}

impl Request {
    pub fn engine_id(&self) -> &str {
        self.id.rsplit_once('#').filter(|_| self.attempt > 1).map_or(&self.id, |(id, _)| id)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ClassTime {
    pub class: String,
    pub gpu_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Queued,
    Preempted,
    OtherPrefill,
    HostStall,
    OwnWork,
    /// Time for which the events hold no step.
    Unexplained,
    /// From its arrival at the server until it reached the scheduler.
    FrontEnd,
    KvTransfer,
}

impl Cause {
    pub const ALL: [Self; 8] = [
        Self::Queued,
        Self::Preempted,
        Self::OtherPrefill,
        Self::HostStall,
        Self::OwnWork,
        Self::Unexplained,
        Self::FrontEnd,
        Self::KvTransfer,
    ];

    pub fn name(self) -> &'static str {
        ["queued", "preempted", "other_prefill", "host_stall", "own_work", "unexplained", "front_end", "kv_transfer"]
            [self as usize]
    }

    pub fn label(self) -> &'static str {
        [
            "queued",
            "preempted",
            "delayed by another request's prefill",
            "host stall",
            "its own prefill and decode",
            "unexplained",
            "front end",
            "KV transfer",
        ][self as usize]
    }
}

/// By [`Cause`]. In JSON, an object with their names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CauseTimes(pub [u64; Cause::ALL.len()]);

impl Serialize for CauseTimes {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Cause::ALL.iter().zip(self.0))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Story {
    pub simulated: bool,
    pub request: Request,
    pub milestones: Vec<Moment>,
    /// Largest first, without those of no time. They add up to `request.seen_ns`.
    pub causes: Vec<CausePart>,
    /// One for each step and rank, in order. Their `gpu_ns` add up to the request's.
    pub steps: Vec<StepPart>,
    /// Largest first, and all of them.
    pub kernels: Vec<KernelTime>,
    pub gpu_method: &'static str,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Moment {
    /// `arrived`, `scheduled`, `first_token`, `preempted`, `finished`, `aborted`, `kv_transfer_began` or
    /// `kv_transfer_ended`.
    pub event: &'static str,
    pub time: u64,
    pub output_tokens: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct CausePart {
    pub cause: Cause,
    pub label: &'static str,
    pub time_ns: u64,
    pub share: f64,
    /// It rests on dividing steps, not only on the times of events.
    pub estimated: bool,
    pub evidence: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepPart {
    pub number: u32,
    pub pid: u32,
    pub rank: Option<u32>,
    pub phase: &'static str,
    /// The stretch that the step is charged with.
    pub from: u64,
    /// Null if the step was not seen to end.
    pub wall_ns: Option<u64>,
    pub idle_ns: Option<u64>,
    /// The whole step's.
    pub kernel_ns: Option<u64>,
    pub batch_requests: u64,
    pub batch_prefill_tokens: u64,
    pub batch_decode_tokens: u64,
    /// The request's own.
    pub prefill_tokens: u32,
    pub decode_tokens: u32,
    pub gpu_ns: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct KernelTime {
    /// As recorded.
    pub name: String,
    pub label: String,
    pub class: String,
    /// In the request's steps, each for the whole batch.
    pub launches: u64,
    pub gpu_ns: u64,
}
