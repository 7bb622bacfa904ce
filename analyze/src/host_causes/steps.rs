//! Divides a slow step's wall time among its causes. What was measured comes first, and the host gets the rest.

use std::cmp::Reverse;

use capture::{Span, Step};
use names::Rules;
use sorting::SortRows;

use super::HostCauses;
use crate::report::{CauseKind, StepCause};
use crate::{Input, divide_by_counts};

const MOST_CAUSES: usize = 6;
/// A cause is left out if it has less than one part in this many of the step.
const NEGLIGIBLE: u64 = 50;

pub struct StepCauses<'a> {
    input: &'a Input<'a>,
    host: HostCauses<'a>,
}

impl<'a> StepCauses<'a> {
    pub fn new(input: &'a Input<'a>, rules: &'a Rules) -> Self {
        let summary = &input.selected.summary;
        let sites = (!summary.slow_steps.is_empty()).then(|| summary.sites.iter()).into_iter().flatten();
        Self {
            input,
            host: HostCauses::new(input.definitions, rules, sites.map(|(key, _)| (key.name, key.site.stack))),
        }
    }

    pub fn of(&mut self, step: &Step) -> Vec<StepCause> {
        let split = &step.split;
        let paused = if split.total() > 0 { split.paused } else { step.held };
        let measured = |kind, name: &str, time_ns| StepCause {
            kind,
            name: name.into(),
            time_ns,
            estimated: false,
            file: None,
            line: None,
        };
        let mut causes = vec![
            measured(CauseKind::Gpu, "GPU work", split.compute.saturating_add(split.copies)),
            measured(CauseKind::Communication, "collectives, including waits for other ranks", split.communication),
            measured(CauseKind::Profiler, "a pause caused by the profiler", paused),
        ];
        let known = split.busy().saturating_add(paused);
        let rest = step.wall.saturating_sub(known);
        let host = fitted(self.on_host(step), known, rest);
        let unknown = rest.saturating_sub(host.iter().map(|cause| cause.time_ns).sum());
        if unknown > step.wall / 2 {
            causes.push(measured(CauseKind::Unknown, "time that no sample or recorded call explains", unknown));
        }
        causes.extend(host);
        causes.sort_rows_by_key(|cause| Reverse(cause.time_ns));
        let least = (step.wall / NEGLIGIBLE).min(causes[0].time_ns).max(1);
        causes.into_iter().take_while(|cause| cause.time_ns >= least).take(MOST_CAUSES).collect()
    }

    fn on_host(&mut self, step: &Step) -> Vec<StepCause> {
        let rows = self.input.selected.summary.slow_step_samples.iter();
        let own = rows.filter(|row| (row.key.process, row.step) == (step.process, step.number));
        let sampled = self.host.of_tallies(own.map(|row| (row.key, row.tally.time)));
        let span = Span { from: step.from, to: step.from.saturating_add(step.wall) };
        if sampled.is_empty() { self.host.of_trace(&self.input.events, step, span) } else { sampled }
    }
}

/// The host's causes within the `rest` of the step. A wait for the GPU is no cause for as long as `known` explains it.
fn fitted(mut causes: Vec<StepCause>, mut known: u64, rest: u64) -> Vec<StepCause> {
    for wait in causes.iter_mut().filter(|cause| cause.kind == CauseKind::Gpu) {
        let explained = wait.time_ns.min(known);
        (wait.time_ns, known) = (wait.time_ns - explained, known - explained);
    }
    let times = || causes.iter().map(|cause| cause.time_ns);
    if times().fold(0, u64::saturating_add) > rest {
        let scaled = Vec::from_iter(divide_by_counts(rest, times()));
        for (cause, time_ns) in causes.iter_mut().zip(scaled) {
            (cause.time_ns, cause.estimated) = (time_ns, true);
        }
    }
    causes
}
