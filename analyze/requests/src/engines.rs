//! The events of one or more engines, indexed by request.

use analyze::units::duration;
use capture::{CaptureError, Counter, Milestone, Step};
use foldhash::HashMap;

use crate::document::*;
use crate::lives::{self, Life};
use crate::turns::{Owner, Turns, kernel_time, place, process};

use crate::ticks::Ticks;
use crate::{EngineEvents, Latencies, TimelineRequest, blackouts, causes, counted, gpu, pace, story};

/// The inputs, indexed by request. Requests are numbered as in the overview.
pub struct Engines<'a> {
    pub(crate) inputs: &'a [EngineEvents],
    pub(crate) turns: Turns<'a>,
    pub(crate) lives: Vec<Life<'a>>,
    pub(crate) ids: Vec<String>,
    pub(crate) attempts: Vec<u32>,
    pub(crate) paces: HashMap<Owner, pace::Pace>,
    pub(crate) shares: gpu::Shares,
    /// The time of each scheduler's last event.
    pub(crate) last_news: HashMap<Owner, u64>,
    /// By input.
    pub(crate) blackouts: Vec<Vec<blackouts::Blackout>>,
}

impl<'a> Engines<'a> {
    pub fn new(inputs: &'a [EngineEvents]) -> Self {
        let turns = Turns::of(inputs);
        let lives = lives::lives(inputs, &turns.all);
        let (mut uses, mut last_news) = (HashMap::<&str, u32>::default(), HashMap::<Owner, u64>::default());
        let (mut ids, mut attempts) = (Vec::new(), Vec::new());
        for life in &lives {
            let attempt = *uses.entry(life.id).and_modify(|uses| *uses += 1).or_insert(1);
            ids.push(if attempt == 1 { life.id.to_owned() } else { format!("{}#{attempt}", life.id) });
            attempts.push(attempt);
            let served = life.seats.last().map(|seat| turns.all[seat.turn as usize].time);
            let last = last_news.entry(life.owner).or_default();
            *last = life.events.last().map(|event| event.time).into_iter().chain(served).fold(*last, u64::max);
        }
        let (paces, shares) = (pace::paces(&turns.all), gpu::Shares::of(inputs, &turns.all, &lives));
        let blackouts = inputs.iter().map(blackouts::of).collect();
        Self { inputs, turns, lives, ids, attempts, paces, shares, last_news, blackouts }
    }

    pub fn overview(&self) -> Overview {
        let request = |(index, life)| self.request(index, &causes::account(self, life));
        let requests: Vec<_> = self.lives.iter().enumerate().map(request).collect();
        let ticks: Vec<_> = self.lives.iter().map(Life::ticks).collect();
        let all_steps = self.inputs.iter().flat_map(|input| &input.steps);
        let gpu = all_steps.filter_map(kernel_time).reduce(u64::saturating_add).map(|steps_ns| GpuTotals {
            steps_ns,
            requests_ns: requests.iter().filter_map(|request| request.gpu_ns).fold(0, u64::saturating_add),
            unassigned_ns: self.turns.unnamed.iter().filter_map(|step| kernel_time(step)).fold(0, u64::saturating_add),
            method: GPU_TIME_METHOD,
        });
        let notes = self.notes(&requests, gpu.as_ref());
        Overview { simulated: self.is_simulated(), latencies: Latencies::of(ticks.into_iter()), requests, gpu, notes }
    }

    /// Every request, for the exported timelines.
    pub fn timeline(&self) -> Vec<TimelineRequest> {
        let exported = |(request, life): (Request, &Life)| {
            let number = |seat: &lives::Seat| self.turns.all[seat.turn as usize].number;
            TimelineRequest {
                id: request.id,
                engine: request.engine,
                state: ["finished", "aborted", "unfinished"][request.state as usize],
                from: request.seen_from,
                to: request.seen_from + request.seen_ns,
                arrived: request.arrived,
                queued: life.queued(),
                kv_transfers: life.early_transfers().collect(),
                scheduled: request.scheduled,
                first_token: request.first_token,
                preempted: life.times(Milestone::PREEMPTED).collect(),
                prompt_tokens: request.prompt_tokens,
                output_tokens: request.output_tokens,
                steps: life.seats.first().map(number).zip(life.seats.last().map(number)),
                estimated_gpu_ns: request.gpu_ns,
                main_cause: request.main_cause.map(Cause::name),
            }
        };
        self.overview().requests.into_iter().zip(&self.lives).map(exported).collect()
    }

    /// Reads the kernels of the request's steps again.
    pub fn story(&self, index: usize) -> Result<Story, CaptureError> {
        let life = &self.lives[index];
        let account = causes::account(self, life);
        let (request, steps) = (self.request(index, &account), story::steps(self, life));
        let untimed = steps.iter().filter(|step| step.gpu_ns.is_none()).count();
        let absent = life.seats.iter().filter(|seat| self.turns.all[seat.turn as usize].ranks.is_empty()).count();
        let kernels = gpu::kernels(self.inputs, &self.turns.all, life)?;
        let notes = [
            request.cut.then(|| {
                "The request arrived before the first recorded event, so only its later part is shown.".into()
            }),
            (request.state == State::Unfinished)
                .then(|| "The request had not ended by the last recorded event, or its end was not recorded.".into()),
            account.blackout.map(|blackout| {
                format!("The request was waiting when {}, so its waiting time is unknown.", blackout.reason)
            }),
            (untimed > 0).then(|| {
                format!(
                    "The request's GPU time does not include {}, whose kernels were not timed.",
                    counted(untimed, "step")
                )
            }),
            (absent > 0).then(|| {
                format!(
                    "The request also ran in {}, outside the selection or not yet measured.",
                    counted(absent, "step")
                )
            }),
            self.inputs.iter().any(|input| input.stream.has_missed_a_file()).then(|| {
                "The capture dropped its oldest events while they were read, so the list of kernels may lack some."
                    .into()
            }),
        ];
        Ok(Story {
            simulated: self.is_simulated(),
            request,
            milestones: story::milestones(life),
            causes: story::causes(self, life, &account),
            steps,
            kernels,
            gpu_method: GPU_TIME_METHOD,
            notes: notes.into_iter().flatten().collect(),
        })
    }

    pub fn ticks(&self, index: usize) -> Ticks {
        self.lives[index].ticks()
    }

    /// A request's steps on the first rank that served it, each with a number that tells it from all others.
    pub fn steps(&self, index: usize) -> impl Iterator<Item = (u32, &'a Step)> {
        let life = &self.lives[index];
        let leader = causes::leader(self, life);
        let turns = life.seats.iter().map(|seat| (seat.turn, &self.turns.all[seat.turn as usize]));
        turns
            .filter(move |(_, turn)| Some(turn.owner) == leader)
            .filter_map(|(at, turn)| Some((at, turn.ranks.first()?.1)))
    }

    fn is_simulated(&self) -> bool {
        self.inputs.iter().any(|input| input.definitions.is_simulated())
    }

    fn request(&self, index: usize, account: &causes::Account) -> Request {
        let life = &self.lives[index];
        let (ticks, causes_ns) = (life.ticks(), account.times());
        let whole = |time: Option<i64>| time.map(i64::unsigned_abs);
        let scheduler = process(self.inputs, life.owner);
        let replica =
            [account.leader, Some(life.owner)].into_iter().flatten().find_map(|owner| place(self.inputs, owner, "dp"));
        let main = Cause::ALL.into_iter().zip(causes_ns.0).filter(|(_, time)| *time > 0).max_by_key(|(_, time)| *time);
        Request {
            id: self.ids[index].clone(),
            attempt: self.attempts[index],
            engine: scheduler.map(|process| format!("{}:{}", process.host, process.pid)).unwrap_or_default()
                + &replica.filter(|&replica| replica > 0).map(|replica| format!("-{replica}")).unwrap_or_default(),
            state: match (ticks.finished, life.end()) {
                (Some(_), _) => State::Finished,
                (None, Some(_)) => State::Aborted,
                (None, None) => State::Unfinished,
            },
            cut: ticks.added.is_none(),
            arrived: life.first(Milestone::ARRIVED),
            scheduled: life.first(Milestone::SCHEDULED),
            first_token: life.first(Milestone::FIRST_TOKEN),
            ended: life.end(),
            seen_from: account.from,
            seen_ns: account.to - account.from,
            queue_ns: whole(ticks.queue()),
            prefill_ns: whole(ticks.prefill()),
            decode_ns: whole(ticks.decode()),
            total_ns: whole(ticks.total()),
            ttft_ns: whole(ticks.ttft()),
            tpot_ns: ticks.tpot().map(|time| time.round() as u64),
            prompt_tokens: ticks.prompt_tokens,
            output_tokens: ticks.output_tokens,
            preemptions: life.times(Milestone::PREEMPTED).count(),
            steps: life
                .seats
                .iter()
                .filter(|seat| Some(self.turns.all[seat.turn as usize].owner) == account.leader)
                .count(),
            gpu_ns: self.shares.total(index),
            gpu_by_class: self.shares.by_class(index),
            causes_ns,
            main_cause: main.map(|(cause, _)| cause),
        }
    }

    fn notes(&self, requests: &[Request], gpu: Option<&GpuTotals>) -> Vec<String> {
        if requests.is_empty() {
            return vec![
                "These events contain no requests. The vLLM and SGLang plugins record requests, which are kept \
                 as long as individual events (--retain)."
                    .into(),
            ];
        }
        let those = |test: fn(&Request) -> bool, text: &str| {
            let count = requests.iter().filter(|request| test(request)).count();
            (count > 0).then(|| format!("{} {text}", counted(count, "request")))
        };
        let steps = self.turns.all.iter().flat_map(|turn| &turn.ranks);
        let untimed = steps.filter(|(_, step)| kernel_time(step).is_none()).count();
        let mut counts = self.inputs.iter().flat_map(|input| &input.losses);
        let has_lost = counts.any(|count| count.key.counter == Counter::LOST_RECORDS && count.amount > 0);
        let notes = [
            has_lost.then(|| "Records were dropped, so requests may be missing lifecycle events or steps. `pping report` shows why.".into()),
            self.inputs.iter().any(|input| input.definitions.sessions.len() > 1).then(|| {
                "The collector was restarted, so requests from that time may be missing lifecycle events or steps, and may appear unfinished.".into()
            }),
            those(
                |request| request.cut,
                "arrived before the time window or the oldest stored event, so queue time, TTFT and total time are unknown.",
            ),
            those(
                |request| request.state == State::Unfinished,
                "had not ended by the last event, so decode time, TPOT and total time are unknown.",
            ),
            those(
                |request| request.attempt > 1,
                "had the same id as an earlier request, so a number such as #2 was added to the id.",
            ),
            self.turns.all.is_empty().then(|| "No step lists its requests, so GPU time per request is unknown.".into()),
            (untimed > 0).then(|| {
                format!(
                    "The kernels of {} were not timed, so no request's GPU time includes them. Timing kernels needs tracing.",
                    counted(untimed, "step")
                )
            }),
            gpu.filter(|gpu| gpu.unassigned_ns > 0)
                .map(|gpu| format!("{} of GPU time is in steps that list no request.", duration(gpu.unassigned_ns))),
        ];
        notes.into_iter().flatten().collect()
    }
}
