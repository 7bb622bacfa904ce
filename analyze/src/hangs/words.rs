//! The finding about a hang.

use super::STUCK_STEP;
use crate::query::local_time;
use crate::report::{Finding, Hang, HangCause, HangProcess, HangState};
use crate::units::{duration, whole_percent};

/// A sentence names this many processes.
const MOST_NAMED: usize = 4;

pub fn finding(hang: &Hang) -> Finding {
    let suspects: Vec<_> = hang.processes.iter().filter(|process| process.is_suspect).collect();
    let stuck = || hang.processes.iter().filter(|process| process.symptom.is_some());
    let lead = stuck().min_by_key(|process| (process.symptom != Some("open_step"), !process.is_suspect));
    // A scheduler only waits for its workers, so they say more about the cause.
    let has_work_left = |process: &&HangProcess| process.waits_for_gpu || process.unfinished_launches > Some(0);
    let worker = hang.processes.iter().find(has_work_left).filter(|_| hang.cause == HangCause::Gpu);
    let focus = suspects.first().copied().or(worker).or(lead);
    let words = Words { hang, suspects };
    let facts = [lead.map(|lead| words.symptom(lead)), words.outcome(), words.states(), words.collective()];
    let about_focus = focus.into_iter().flat_map(|focus| [words.thread(focus), words.gpu(focus)]);
    let place = focus.and_then(|focus| focus.thread.as_ref()?.headline.as_ref());
    Finding {
        id: STUCK_STEP,
        title: "A step is stuck",
        fact: facts.into_iter().chain(about_focus).flatten().map(capitalized).collect::<Vec<_>>().join(" "),
        inference: capitalized(words.inference()),
        advice: words.advice().into(),
        phase: lead.and_then(|lead| lead.step.as_ref()?.phase),
        file: place.and_then(|frame| frame.file.clone()),
        line: place.and_then(|frame| frame.line),
        ..Finding::default()
    }
}

fn capitalized(mut sentence: String) -> String {
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    sentence
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn listed(processes: &[&HangProcess]) -> String {
    let mut names: Vec<_> = processes.iter().take(MOST_NAMED).map(|process| process.label()).collect();
    names.extend((processes.len() > MOST_NAMED).then(|| format!("{} more", processes.len() - MOST_NAMED)));
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) }
}

struct Words<'a> {
    hang: &'a Hang,
    suspects: Vec<&'a HangProcess>,
}

impl Words<'_> {
    fn tense<'a>(&self, present: &'a str, past: &'a str) -> &'a str {
        if self.hang.state == HangState::Ongoing { present } else { past }
    }

    fn is(&self, subjects: usize) -> &'static str {
        if subjects == 1 { self.tense("is", "was") } else { self.tense("are", "were") }
    }

    fn symptom(&self, process: &HangProcess) -> String {
        let (who, time) = (process.label(), duration(self.hang.to_ns.saturating_sub(process.since_ns)));
        let time = if self.hang.state == HangState::RecordingEnded { format!("at least {time}") } else { time };
        let step = process.step.as_ref().map_or("a step".into(), |step| {
            let requests = step.requests.map(|requests| counted(requests, "request"));
            let about: Vec<_> = step.phase.map(String::from).into_iter().chain(requests).collect();
            format!(
                "step {}{}",
                step.number,
                if about.is_empty() { String::new() } else { format!(" ({})", about.join(", ")) }
            )
        });
        match process.symptom {
            Some("open_step") => format!("{step} of {who} {} running for {time}.", self.tense("has been", "was")),
            Some("waits_for_gpu") => {
                format!("{who} {} for {time} for the GPU to finish {step}.", self.tense("has waited", "waited"))
            }
            _ => format!(
                "{who} {} {} to run, and {} for {time}.",
                self.tense("has", "had"),
                process.runnable_requests.map_or("requests".into(), |requests| counted(requests, "request")),
                self.tense("has completed no step", "completed no step"),
            ),
        }
    }

    fn outcome(&self) -> Option<String> {
        let time = local_time(self.hang.to_ns);
        Some(match self.hang.state {
            HangState::Ongoing => return None,
            HangState::Recovered => format!("the engine recovered at {time}."),
            HangState::ProcessEnded => format!("the hang lasted until {time}, when the engine was terminated."),
            HangState::RecordingEnded => {
                format!("the engine was still stuck at {time}, shortly before its collector stopped.")
            }
        })
    }

    fn states(&self) -> Option<String> {
        let states = [
            ("ended", "no longer running"),
            ("stopped", "stopped by a signal or a debugger"),
            ("silent", "not responding: even the profiler's own thread did not run"),
        ];
        let sentences = states.into_iter().filter_map(|(state, words)| {
            let those: Vec<_> = self.hang.processes.iter().filter(|process| process.state == state).collect();
            let pid = if let [HangProcess { rank: Some(_), pid, .. }] = those[..] {
                format!(" (pid {pid})")
            } else {
                String::new()
            };
            (!those.is_empty())
                .then(|| capitalized(format!("{}{pid} {} {words}.", listed(&those), self.is(those.len()))))
        });
        sentences.reduce(|earlier, later| format!("{earlier} {later}"))
    }

    fn inside(&self) -> Vec<&HangProcess> {
        self.hang.processes.iter().filter(|process| process.unfinished_collective.is_some()).collect()
    }

    fn collective(&self) -> Option<String> {
        let inside = self.inside();
        let launch = inside.first()?.unfinished_collective.as_ref()?;
        Some(format!(
            "{} launched a collective that {} not known to have finished: {}.",
            listed(&inside),
            self.is(1),
            launch.label()
        ))
    }

    fn thread(&self, process: &HangProcess) -> Option<String> {
        let (who, thread) = (process.label(), process.thread.as_ref()?);
        let place = thread.headline.as_ref()?.label();
        if thread.source == "last_launch" {
            return Some(format!("no later host sample shows the thread of {who}; its last launch was from {place}."));
        }
        let innermost = thread
            .stack
            .iter()
            .find(|frame| frame.kind == "python")
            .filter(|&frame| Some(frame) != thread.headline.as_ref());
        let within = innermost.map_or(String::new(), |frame| format!("{}, called from ", frame.label()));
        if process.state != "running" {
            return Some(format!("the thread of {who} was last sampled in {within}{place}."));
        }
        let state = match (&thread.system_call, thread.state) {
            (Some(call), Some("system_call")) => format!(" (blocked in {call})"),
            (_, Some(state)) => format!(" ({})", state.replace('_', " ")),
            (_, None) => String::new(),
        };
        Some(format!("the thread of {who} {} in {within}{place}{state}.", self.is(1)))
    }

    fn gpu(&self, process: &HangProcess) -> Option<String> {
        let launches = match (&process.oldest_unfinished, process.unfinished_launches) {
            (Some(launch), _) => {
                Some(format!("its oldest launch that is not known to have finished is {}", launch.label()))
            }
            (None, Some(_)) => Some(format!("all its launches {} finished", self.tense("have", "had"))),
            (None, None) => None,
        };
        let busy = process
            .gpu_busy
            .map(|share| format!("the GPU of {} {} {} busy", process.label(), self.is(1), whole_percent(share)));
        let parts: Vec<_> = busy.into_iter().chain(launches).collect();
        (!parts.is_empty()).then(|| format!("{}.", parts.join("; ")))
    }

    fn inference(&self) -> String {
        let (suspects, waits) = (listed(&self.suspects), self.tense("waits", "waited"));
        let ranks = self.hang.processes.iter().filter(|process| process.rank.is_some()).count();
        let world = self.hang.processes.iter().filter_map(|process| process.world_size).max().unwrap_or(0) as usize;
        let elsewhere = match world > ranks && self.suspects.is_empty() {
            true => format!(
                " Only {ranks} of the {world} ranks were stuck in this capture, so the cause may be on another host."
            ),
            false => String::new(),
        };
        let inference = match self.hang.cause {
            HangCause::ProcessEnded | HangCause::ProcessStopped => format!("the engine {waits} for {suspects}."),
            HangCause::Compilation => {
                let compilation = self.suspects.iter().find_map(|process| process.thread.as_ref()?.compilation);
                format!("the engine {waits} for {} in {suspects}.", compilation.unwrap_or("a compilation"))
            }
            HangCause::LateRank if self.inside().is_empty() => {
                format!(
                    "{suspects} did not progress as far as the other ranks, so the engine probably {waits} for {suspects}."
                )
            }
            HangCause::LateRank => {
                let inside = self.inside();
                format!(
                    "{suspects} did not reach the collective that {} {} in.",
                    listed(&inside),
                    self.is(inside.len())
                )
            }
            HangCause::Gpu => format!("work on the GPU {} not finish.", self.tense("does", "did")),
            HangCause::LongStep => {
                format!("the step {} still launching work, so it may be a long step and not a hang.", self.is(1))
            }
            HangCause::Host => {
                format!("nothing shows a wait for the GPU, so the engine {} probably blocked in host code.", self.is(1))
            }
        };
        inference + &elsewhere
    }

    fn advice(&self) -> &'static str {
        match self.hang.cause {
            HangCause::ProcessEnded => {
                "Restart the engine. Look in the engine's log and in `dmesg` for why the process ended, such as a lack of memory."
            }
            HangCause::ProcessStopped => "Find out what stopped the process. `kill -CONT PID` resumes it.",
            HangCause::Compilation => {
                "Warm up the engine with similar requests before serving, and keep its compilation caches between restarts."
            }
            HangCause::LateRank => {
                "Look at that rank's stack and its log. The other ranks are only waiting for that rank."
            }
            HangCause::Gpu => {
                "Look in `dmesg` for an Xid error. For a collective, check the links between the GPUs and the logs of all ranks."
            }
            HangCause::LongStep => {
                "If such steps are normal for this program, raise the threshold `stuck_step.min_seconds`."
            }
            HangCause::Host => {
                "Look at the thread's stack for what it waits for, such as a lock, a file or another process."
            }
        }
    }
}
