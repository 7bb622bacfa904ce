//! Says on standard error what an export does not hold.

use analyze::Selection;
use analyze::query::{Reporter, local_time};
use analyze::report::Report;
use capture::Span;
use formats::export::Events;

use super::Format;
use crate::output::say;

pub fn startup(inputs: &Reporter, selection: &Selection) {
    let own = inputs.sources().iter().map(|source| source.definitions()).filter(|all| all.imported_from().is_none());
    let has_steps = own.flat_map(|all| all.processes.values()).any(|process| process.stepped);
    if has_steps && !selection.keeps_startup() {
        say("work before the first step is excluded; --include-startup includes it");
    }
}

pub fn expired(inputs: &Reporter, window: Span) {
    for source in inputs.sources() {
        let spikes = source.spikes();
        if !source.has_dropped_events_of(window) || spikes.iter().any(|spike| spike.covers(window)) {
            continue;
        }
        let extent = source.raw_span().map_or("at all".into(), |kept| format!("from before {}", local_time(kept.from)));
        let exception = if spikes.is_empty() { "" } else { ", except around slow steps" };
        let fix = "The formats pprof and folded still cover that time";
        say(&format!("{} no longer contains individual events {extent}{exception}. {fix}", source.path().display()));
    }
}

pub fn in_report(report: &Report) {
    formats::missing::in_report(report).iter().for_each(|note| say(note));
}

pub fn in_events(events: &Events, selection: &Selection, format: Format) {
    events.missing.iter().for_each(|note| say(note));
    if !events.any_input(|survey| survey.has_gpu_times) {
        say("the export has no timed kernels: no kernel ran, or tracing was off");
    }
    let is_selective = selection.phases.len() + selection.tokens.len() + selection.ranges.len() > 0;
    if is_selective && events.any_input(|survey| survey.has_shared_samples) && format != Format::Sqlite {
        say("PC samples are not linked to a launch, so all samples that may belong to the selection are kept");
    }
}
