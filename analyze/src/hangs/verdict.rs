//! From the evidence of a hang to its cause, and to the process that the others wait for.

use std::collections::BTreeMap;

use capture::{HangMember, HangOutcome, Liveness, Phase, Symptom, ThreadState};
use names::Rules;
use sorting::SortRows;

use crate::host_causes::{Activity, is_in_standard_library};
use crate::kernel_names::NamedKernel;
use crate::report::*;
use crate::stacks::{present, view};

/// A process that launched work within this time before it was examined is still at work.
const RECENT_NS: u64 = 500_000_000;

/// `now` is the present time if the hang is still going on.
pub fn describe(hang: &capture::Hang, now: Option<u64>, rules: &Rules) -> Hang {
    let mut members: Vec<_> = hang.members.iter().collect();
    members.sort_rows_by_key(|member| (member.rank.is_none(), member.rank, member.pid));
    let mut processes: Vec<_> = members.iter().map(|member| process(member, rules)).collect();
    let compiles = |at: usize| processes[at].thread.as_ref().is_some_and(|thread| thread.compilation.is_some());
    let those = |test: &dyn Fn(usize) -> bool| (0..members.len()).filter(|&at| test(at)).collect::<Vec<_>>();
    let in_state = |liveness| those(&|at| members[at].liveness == liveness);
    // CUPTI may hold the library's thread in a process that only waits for its GPU.
    let silent = those(&|at| members[at].liveness == Liveness::Silent && !members[at].waits_for_gpu);
    let silent = Some(silent).filter(|silent| silent.len() < members.len());
    let explanations = [
        (HangCause::ProcessEnded, in_state(Liveness::Ended)),
        (HangCause::ProcessStopped, in_state(Liveness::Stopped)),
        (HangCause::Compilation, those(&compiles)),
        (HangCause::LateRank, outside_the_collective(&members)),
        (HangCause::LateRank, behind_the_others(&members)),
        (HangCause::LateRank, silent.unwrap_or_default()),
    ];
    let explanation = explanations.into_iter().find(|(_, suspects)| !suspects.is_empty());
    let (cause, suspects) = explanation.unwrap_or_else(|| (common_cause(&members), Vec::new()));
    suspects.into_iter().for_each(|at| processes[at].is_suspect = true);
    Hang {
        state: match (hang.outcome, now) {
            (Some(HangOutcome::Recovered), _) => HangState::Recovered,
            (Some(HangOutcome::ProcessEnded), _) => HangState::ProcessEnded,
            (None, Some(_)) => HangState::Ongoing,
            (None, None) => HangState::RecordingEnded,
        },
        from_ns: hang.since,
        to_ns: hang.until.max(now.unwrap_or(0)),
        cause,
        processes,
    }
}

fn place(member: &HangMember, kind: &str) -> Option<u32> {
    member.parallel.get(kind).copied()
}

/// The ranks whose GPU has nothing left to do while that of others is in a collective.
fn outside_the_collective(members: &[&HangMember]) -> Vec<usize> {
    let inside = || members.iter().filter(|member| member.unfinished_collective.is_some());
    let replicas: foldhash::HashSet<_> = inside().map(|member| place(member, "dp")).collect();
    let position = |member: &HangMember| {
        let step = member.step.as_ref()?;
        Some((place(member, "dp"), place(member, "pp"), step.number, step.collectives.filter(|&count| count > 0)?))
    };
    // A rank that has finished all the collectives that another has launched shows that CUPTI only holds their records.
    let launched: foldhash::HashSet<_> = inside().filter_map(|member| position(member)).collect();
    let is_outside = |member: &HangMember| {
        let has_passed = position(member).is_some_and(|own| launched.contains(&own));
        member.rank.is_some() && member.unfinished_launches == Some(0) && !has_passed
    };
    let outside = || (0..members.len()).filter(|&at| !replicas.is_empty() && is_outside(members[at]));
    let of_same_replica: Vec<_> = outside().filter(|&at| replicas.contains(&place(members[at], "dp"))).collect();
    // Another replica may share its experts with these, but it may also be idle.
    if of_same_replica.is_empty() {
        outside().filter(|&at| members[at].symptom.is_some()).collect()
    } else {
        of_same_replica
    }
}

/// Among ranks that run the same steps, those whose host has come the least far.
fn behind_the_others(members: &[&HangMember]) -> Vec<usize> {
    let has_counts = members.iter().filter_map(|member| member.step.as_ref()).all(|step| step.collectives.is_some());
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (at, member) in members.iter().enumerate().filter(|(_, member)| member.rank.is_some()) {
        let position = member.step.as_ref().map_or((0, None, true), |step| {
            (step.number, step.collectives.filter(|_| has_counts), !step.is_open || member.waits_for_gpu)
        });
        groups.entry((place(member, "dp"), place(member, "pp"))).or_default().push((position, at));
    }
    let behind = |group: Vec<(_, usize)>| {
        let positions = || group.iter().map(|(position, _)| *position);
        let least = positions().min().filter(|&least| Some(least) != positions().max());
        group.iter().filter(|(position, _)| Some(*position) == least).map(|(_, at)| *at).collect::<Vec<_>>()
    };
    groups.into_values().flat_map(behind).filter(|&at| members[at].unfinished_collective.is_none()).collect()
}

/// The cause where no process stands out.
fn common_cause(members: &[&HangMember]) -> HangCause {
    let is_at_work = |member: &HangMember| {
        let is_recent = |time: u64| member.examined.saturating_sub(time) < RECENT_NS;
        member.symptom == Some(Symptom::OpenStep) && member.last_launch.is_some_and(is_recent)
    };
    let is_held = |member: &HangMember| match member.unfinished_launches {
        Some(launches) if !member.waits_for_gpu => launches > 0 && member.gpu_busy != Some(0.0),
        _ => member.waits_for_gpu,
    };
    if members.iter().any(|member| is_at_work(member)) {
        HangCause::LongStep
    } else if members.iter().any(|member| is_held(member)) {
        HangCause::Gpu
    } else {
        HangCause::Host
    }
}

fn process(member: &HangMember, rules: &Rules) -> HangProcess {
    HangProcess {
        pid: member.pid,
        role: member.role.clone(),
        rank: member.rank,
        world_size: member.world_size,
        examined_at_ns: member.examined,
        state: match member.liveness {
            Liveness::Running => "running",
            Liveness::Stopped => "stopped",
            Liveness::Silent => "silent",
            Liveness::Ended => "ended",
        },
        symptom: member.symptom.map(|symptom| match symptom {
            Symptom::OpenStep => "open_step",
            Symptom::WaitsForGpu => "waits_for_gpu",
            Symptom::NoStep => "no_step",
        }),
        since_ns: member.since,
        is_suspect: false,
        step: member.step.as_ref().map(|step| HangStep {
            number: step.number,
            is_open: step.is_open,
            phase: step.phase.map(|phase| Phase(phase).name()),
            tokens: step.tokens,
            requests: step.requests,
            request_ids: step.request_ids.clone(),
            collectives: step.collectives,
        }),
        runnable_requests: member.runnable_requests,
        transferring_requests: member.transferring_requests,
        thread: member.thread.as_ref().map(|own| thread(own, rules)),
        waits_for_gpu: member.waits_for_gpu,
        last_launch_ns: member.last_launch,
        unfinished_launches: member.unfinished_launches,
        oldest_unfinished: member.oldest_unfinished.as_ref().map(|own| launch(own, rules)),
        unfinished_collective: member.unfinished_collective.as_ref().map(|own| launch(own, rules)),
        gpu_busy: member.gpu_busy,
    }
}

fn thread(thread: &capture::HangThread, rules: &Rules) -> HangThread {
    let (headline, stack) = stack(&thread.frames, rules);
    HangThread {
        id: thread.id,
        source: if thread.state.is_some() { "host_sample" } else { "last_launch" },
        seen_at_ns: thread.time,
        state: thread.state.map(ThreadState).filter(|&state| state != ThreadState::UNKNOWN).map(ThreadState::name),
        system_call: thread.system_call.clone(),
        compilation: thread.state.and_then(|_| compilation(&stack)),
        headline,
        stack,
    }
}

/// The outermost one, since a compiler may call another.
fn compilation(stack: &[Frame]) -> Option<&'static str> {
    let mut activities = stack.iter().rev().filter_map(|frame| Activity::of(&frame.function, frame.file.as_ref()?));
    activities.find(|activity| activity.kind == CauseKind::Compilation).map(|activity| activity.label)
}

fn launch(launch: &capture::HangLaunch, rules: &Rules) -> HangLaunch {
    let (call_site, stack) = stack(&launch.frames, rules);
    let kernel = launch.kernel.as_ref().map(|name| NamedKernel::of(name, rules).described.label);
    HangLaunch { launched_at_ns: launch.time, kernel, via_graph: launch.via_graph, call_site, stack }
}

/// Returns the headline too, which is the innermost frame if all of them are framework code.
fn stack(stored: &[capture::Frame], rules: &Rules) -> (Option<Frame>, Vec<Frame>) {
    let frames: Vec<_> = stored.iter().map(present).collect();
    // A thread that waits is mostly in Python's own library, which does not say what it waits for.
    let own: Vec<_> =
        frames.iter().filter(|frame| !frame.file.as_deref().is_some_and(is_in_standard_library)).collect();
    let headline = rules.headline(&own.iter().map(|frame| view(frame)).collect::<Vec<_>>()).frame;
    (headline.map(|at| own[at]).or(frames.first()).cloned(), frames)
}
