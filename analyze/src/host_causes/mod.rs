//! Names what a host thread did in a stretch of time, from its samples or from a trace's own calls and ranges.
//!
//! Only frames and states are stored. They are classified here, so a later release names more of an earlier capture.

mod activities;
mod code;
mod samples;
mod steps;
mod traced;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use capture::{Collection, Definitions, HostKey, HostSample, Span, StackId, TextId, ThreadState};
use foldhash::{HashMap, HashSet};
use names::Rules;
use sorting::SortRows;

pub(crate) use self::activities::Activity;
use self::code::{Call, Calls, Code};
pub(crate) use self::code::{is_in_standard_library, traced_function};
pub(crate) use self::samples::SlowStepSampler;
pub(crate) use self::steps::StepCauses;
use crate::report::{CauseKind, StepCause};

/// Python's time goes to the innermost function that has, with all that it calls, at least one part in this many.
const TELLING_PART: u64 = 4;

pub struct HostCauses<'a> {
    code: Code<'a>,
    /// The kernels that were launched, each with a stack that launched it.
    launches: HashSet<(TextId, StackId)>,
    /// By the files and lines of the compiler's callers.
    kernels: HashMap<Vec<(&'a str, Option<u32>)>, Option<String>>,
}

/// What a thread did for some time. The key's own stack is not used.
struct Observation<'a> {
    key: HostKey,
    calls: Calls<'a>,
    time: u64,
}

/// An observation's kind, its name without the function, and the calls in which to look for that function.
struct Verdict<'a, 'o> {
    kind: CauseKind,
    what: String,
    calls: &'o [Rc<Call<'a>>],
    /// It follows the function in the name.
    detail: String,
}

impl<'a> HostCauses<'a> {
    pub fn new(
        definitions: &'a Definitions,
        rules: &'a Rules,
        launches: impl IntoIterator<Item = (TextId, StackId)>,
    ) -> Self {
        Self {
            code: Code::new(definitions, rules),
            launches: launches.into_iter().collect(),
            kernels: HashMap::default(),
        }
    }

    /// What `thread` did in `span`, the longest first. `samples` are those of its process, in order of time.
    pub fn of_samples(&mut self, samples: &[HostSample], thread: u32, span: Span) -> Vec<StepCause> {
        self.of_tallies(samples::within(samples, thread, span).into_iter().map(|(key, tally)| (key, tally.time)))
    }

    fn of_tallies(&mut self, tallies: impl Iterator<Item = (HostKey, u64)>) -> Vec<StepCause> {
        let observations: Vec<_> =
            tallies.map(|(key, time)| Observation { key, calls: self.code.of_stack(key.stack), time }).collect();
        self.add_up(&observations, true)
    }

    fn add_up(&mut self, observations: &[Observation<'a>], estimated: bool) -> Vec<StepCause> {
        let verdicts: Vec<_> = observations.iter().map(|seen| (self.judge(seen), seen.time)).collect();
        let (mut python_time, mut inclusive) = (0u64, HashMap::default());
        for (verdict, time) in verdicts.iter().filter(|(verdict, _)| verdict.kind == CauseKind::Python) {
            python_time = python_time.saturating_add(*time);
            let functions: HashSet<_> = verdict.calls.iter().map(|call| call.function_key()).collect();
            capture::add_up(&mut inclusive, functions.into_iter().map(|function| (function, *time)));
        }
        // A cause is one function, whatever its lines. It is shown with the line and the detail that took the most time.
        let mut causes = BTreeMap::<_, BTreeMap<_, u64>>::new();
        for (Verdict { kind, what, calls, detail }, time) in verdicts {
            let is_telling = |call: &Call| {
                kind != CauseKind::Python || inclusive[&call.function_key()] >= python_time / TELLING_PART
            };
            let site = main_call(calls, is_telling);
            let variants = causes.entry((kind, what, site.map(Call::function_key))).or_default();
            let total = variants.entry((site.map(Call::label), site.and_then(|site| site.line), detail)).or_default();
            *total = total.saturating_add(time);
        }
        let rows = causes.into_iter().filter_map(|((kind, what, function), variants)| {
            let time_ns = variants.values().copied().fold(0, u64::saturating_add);
            let ((site, line, detail), _) = variants.into_iter().max_by_key(|(_, time)| *time)?;
            let name = match site {
                Some(site) if what.is_empty() => site,
                Some(site) => format!("{what} in {site}{detail}"),
                None if what.is_empty() => "host code".into(),
                None => what + &detail,
            };
            let file = function.map(|(_, file)| file.to_owned()).filter(|file| !file.is_empty());
            Some(StepCause { kind, name, time_ns, estimated, file, line })
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_rows_by_key(|row| Reverse(row.time_ns));
        rows
    }

    fn judge<'o>(&mut self, Observation { key, calls, .. }: &'o Observation<'a>) -> Verdict<'a, 'o> {
        let definitions = self.code.definitions;
        let verdict = |kind, what: &str| Verdict { kind, what: what.into(), calls, detail: String::new() };
        let of_call = |(kind, what), name: &str| verdict(kind, &format!("{what} ({name})"));
        let activity = calls.iter().enumerate().rev().find_map(|(at, call)| Some((at, call.activity?)));
        // These hold the whole process, wherever its threads are.
        match key.state {
            ThreadState::STOPPED => {
                return Verdict { calls: &[], ..verdict(CauseKind::Stopped, "a suspension of the whole process") };
            }
            ThreadState::THROTTLED => {
                return Verdict { calls: &[], ..verdict(CauseKind::CpuThrottling, "CPU throttling by the cgroup") };
            }
            _ => {}
        }
        // A compiler makes much garbage, and collecting that is a part of its work.
        if key.collection != Collection::NONE
            && activity.is_none_or(|(_, activity)| activity.kind != CauseKind::Compilation)
        {
            let generation =
                key.collection.generation().map_or(String::new(), |number| format!(" (generation {number})"));
            let what = format!("garbage collection{generation}");
            return match key.state {
                ThreadState::WAITING_FOR_GIL => Verdict {
                    calls: &[],
                    ..verdict(CauseKind::GarbageCollection, &format!("{what} on {}", self.gil_holder(key)))
                },
                _ => verdict(CauseKind::GarbageCollection, &what),
            };
        }
        if let Some((at, activity)) = activity {
            let kernel = activity.is_for_kernel.then(|| self.kernel_launched_from(&calls[at..])).flatten();
            let what = kernel.map_or_else(|| activity.label.into(), |kernel| format!("{} of {kernel}", activity.label));
            return Verdict { calls: &calls[at + 1..], ..verdict(activity.kind, &what) };
        }
        if key.is_capturing {
            return verdict(CauseKind::GraphCapture, "graph capture");
        }
        match (definitions.text(key.cuda_call), key.state, definitions.text(key.system_call)) {
            (_, ThreadState::WAITING_FOR_GIL, _) => Verdict {
                detail: format!(", held by {}", self.gil_holder(key)),
                ..verdict(CauseKind::Gil, "waiting for the GIL")
            },
            (Some(name), ..) => of_call(activities::of_cuda_call(name), name),
            (_, ThreadState::WAITING_FOR_CORE, _) => verdict(CauseKind::WaitingForCore, "waiting for a CPU core"),
            (_, ThreadState::PAGE_FAULT, _) => verdict(CauseKind::PageFault, "waiting on a page fault"),
            (_, ThreadState::SYSTEM_CALL, None) => verdict(CauseKind::SystemCall, "a system call"),
            (_, ThreadState::SYSTEM_CALL, Some(name)) => match activities::of_system_call(name) {
                (CauseKind::Sleep, what) => verdict(CauseKind::Sleep, what),
                known => of_call(known, name),
            },
            _ if calls.iter().any(|call| !call.file.is_empty()) => verdict(CauseKind::Python, ""),
            _ => verdict(CauseKind::HostCode, ""),
        }
    }

    /// Such as `thread 41 in tokenize (server.py:12)`.
    fn gil_holder(&mut self, key: &HostKey) -> String {
        let thread = if key.gil_holder == 0 { "another thread".into() } else { format!("thread {}", key.gil_holder) };
        let calls = self.code.of_stack(key.gil_holder_stack);
        main_call(&calls, |_| true).map_or(thread.clone(), |call| format!("{thread} in {}", call.label()))
    }

    fn kernel_launched_from(&mut self, calls: &[Rc<Call<'a>>]) -> Option<String> {
        let callers = calls[1..].iter().map(|call| (call.file, call.line)).collect();
        self.kernels.entry(callers).or_insert_with(|| self.code.kernel_launched_from(calls, &self.launches)).clone()
    }
}

/// The innermost of the program's own functions that `is_telling`, or else of any functions, or else of the ranges.
fn main_call<'o, 'a>(calls: &'o [Rc<Call<'a>>], is_telling: impl Fn(&Call) -> bool) -> Option<&'o Call<'a>> {
    let telling = || calls.iter().map(|call| &**call).filter(|call| is_telling(call));
    let any = || calls.first().map(|call| &**call);
    telling().find(|call| call.is_own).or_else(|| telling().find(|call| !call.file.is_empty())).or_else(any)
}
