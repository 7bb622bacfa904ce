//! One request in full, with the evidence for each cause of its latency.

use std::collections::BTreeMap;

use analyze::HostCauses;
use analyze::units::duration;
use capture::{Milestone, Span};
use sorting::SortRows;

use crate::causes::Account;
use crate::document::*;
use crate::lives::Life;
use crate::turns::{Turn, kernel_time, process};
use crate::{Engines, gpu};

pub(crate) fn milestones(life: &Life) -> Vec<Moment> {
    let moment = |event: &&capture::RequestEvent| {
        let &(_, name) = Milestone::NAMES.iter().find(|(milestone, _)| *milestone == event.milestone)?;
        Some(Moment { event: name, time: event.time, output_tokens: event.output_tokens })
    };
    life.events.iter().filter_map(moment).collect()
}

pub(crate) fn steps(engines: &Engines, life: &Life) -> Vec<StepPart> {
    let mut parts = Vec::new();
    for seat in &life.seats {
        let turn = &engines.turns.all[seat.turn as usize];
        let own = turn.served[seat.at as usize];
        for &(input, step) in &turn.ranks {
            let process = process(engines.inputs, (input, step.process));
            parts.push(StepPart {
                number: step.number,
                pid: process.map_or(0, |process| process.pid),
                rank: process.and_then(|process| process.rank),
                phase: step.phase.name(),
                from: step.from,
                wall_ns: step.wall_time(),
                idle_ns: kernel_time(step).map(|_| step.split.idle),
                kernel_ns: kernel_time(step),
                batch_requests: step.load.requests.max(turn.served.len() as u64),
                batch_prefill_tokens: step.load.prefill_tokens.max(turn.prefill_tokens),
                batch_decode_tokens: step.load.decode_tokens.max(turn.decode_tokens),
                prefill_tokens: own.prefill_tokens,
                decode_tokens: own.decode_tokens,
                gpu_ns: gpu::share(turn, seat.at, step),
            });
        }
    }
    parts
}

pub(crate) fn causes(engines: &Engines, life: &Life, account: &Account) -> Vec<CausePart> {
    let part = |(cause, time_ns): (Cause, u64)| {
        let mut by_turn = BTreeMap::<u32, u64>::new();
        for charge in account.charges.iter().filter(|charge| charge.cause == cause) {
            charge.turn.into_iter().for_each(|turn| *by_turn.entry(turn).or_default() += charge.time);
        }
        let turns: Vec<_> = by_turn.into_iter().map(|(turn, time)| (&engines.turns.all[turn as usize], time)).collect();
        CausePart {
            cause,
            label: cause.label(),
            time_ns,
            share: time_ns as f64 / (account.to - account.from) as f64,
            estimated: !turns.is_empty(),
            evidence: evidence(engines, life, account, cause, time_ns, &turns),
        }
    };
    let times = Cause::ALL.into_iter().zip(account.times().0);
    let mut parts: Vec<_> = times.filter(|(_, time)| *time > 0).map(part).collect();
    parts.sort_rows_by_key(|part| std::cmp::Reverse(part.time_ns));
    parts
}

fn evidence(
    engines: &Engines,
    life: &Life,
    account: &Account,
    cause: Cause,
    time: u64,
    turns: &[(&Turn, u64)],
) -> String {
    let in_turns: u64 = turns.iter().map(|(_, time)| time).sum();
    let (steps, outside) = (counted(turns.len(), "step"), duration(time - in_turns));
    let worst = turns.iter().max_by_key(|(_, time)| *time);
    let sentences = match cause {
        Cause::Queued => [
            (time > in_turns)
                .then(|| format!("The request waited {outside} for its first step{}.", meanwhile(engines, life, account))),
            worst.map(|_| format!("After the request was admitted, it was not scheduled in {steps}, for {}.", duration(in_turns))),
        ],
        Cause::Preempted => [
            Some(format!(
                "The request was preempted {}, and waited {outside} to resume.",
                counted(life.times(Milestone::PREEMPTED).count(), "time")
            )),
            worst.map(|_| format!("Recomputing its tokens took {} in {steps}.", duration(in_turns))),
        ],
        Cause::OtherPrefill => [
            Some(format!("Other requests' prompts were computed in {steps} while this request ran.")),
            worst.and_then(|(turn, time)| {
                let ids = &engines.inputs[turn.owner.0].request_ids;
                let others = turn.served.iter().map(|row| (row.prefill_tokens, &ids[row.request as usize]));
                let (tokens, id) = others.filter(|(_, id)| *id != life.id).max()?;
                Some(format!(
                    "Step {} delayed this request the most, by {}, with {tokens} prefill tokens of {id}.",
                    turn.number,
                    duration(*time)
                ))
            }),
        ],
        Cause::HostStall => [
            Some(format!("The GPU waited for the host for longer than usual in or before {steps}.")),
            worst.map(|(turn, time)| {
                let cause = host_cause(engines, account, turn).map_or(String::new(), |words| format!(", including {words}"));
                format!("The longest wait was {} longer than usual, at step {}{cause}.", duration(*time), turn.number)
            }),
        ],
        Cause::OwnWork => [
            Some(format!("The request ran in {steps}.")),
            (account.usual_idle > 0).then(|| {
                format!(
                    "The GPU was idle for {} of that time, which is usual in this engine's steps.",
                    duration(account.usual_idle)
                )
            }),
        ],
        Cause::Unexplained => [
            Some("No step is known for this time.".into()),
            Some(account.blackout.map_or_else(
                || "The steps are outside the time window or the selection, or they were not recorded or are no longer stored.".into(),
                |blackout| format!("The request's events are missing, because {}.", blackout.reason),
            )),
        ],
        Cause::FrontEnd => [
            Some("The request had arrived at the server, but not yet at the scheduler.".into()),
            Some("The front end tokenizes the prompt, loads media and passes the request to the scheduler.".into()),
        ],
        Cause::KvTransfer => [Some("The request waited for its KV cache to be transferred.".into()), None],
    };
    sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// What samples show that the host mostly did in `turn` and in the pause before it, while the request was there.
fn host_cause(engines: &Engines, account: &Account, turn: &Turn) -> Option<String> {
    let (&(input, step), pace) = (turn.ranks.first()?, engines.paces.get(&turn.owner)?);
    let previous_end = pace.intervals[..pace.after(step.from)].last().map_or(step.from, |previous| previous.to);
    let span = Span { from: previous_end.max(account.from), to: step.from.saturating_add(step.wall).min(account.to) };
    let events = &engines.inputs[input];
    let mut causes = HostCauses::new(&events.definitions, &events.rules, events.launches.iter().copied());
    let found = causes.of_samples(events.host_samples.get(&step.process)?, step.thread, span);
    found.iter().find(|cause| cause.kind.is_on_host()).map(|cause| cause.words())
}

/// What its engine did while it was first queued.
fn meanwhile(engines: &Engines, life: &Life, account: &Account) -> String {
    let Some(pace) = account.leader.and_then(|leader| engines.paces.get(&leader)) else { return String::new() };
    let first_turn = life.seats.first().map(|seat| engines.turns.all[seat.turn as usize].time);
    let until = life.first(Milestone::SCHEDULED).or(account.blackout.map(|blackout| blackout.from)).or(first_turn);
    let later = &pace.intervals[pace.after(life.queued().unwrap_or(account.from))..];
    let during = later.iter().take_while(|step| step.from < until.unwrap_or(account.to));
    let turns = during.filter(|step| !step.is_pause).map(|step| &engines.turns.all[step.turn as usize]);
    let Some(most) = turns.clone().map(|turn| turn.served.len()).max() else { return String::new() };
    let (steps, prefill) = (counted(turns.clone().count(), "step"), turns.map(|turn| turn.prefill_tokens).sum::<u64>());
    format!(
        ", while the engine ran {steps} with up to {} and {prefill} prefill tokens in total",
        counted(most, "request")
    )
}

/// Such as `1 step` or `2 steps`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
