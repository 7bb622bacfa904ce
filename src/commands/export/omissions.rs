//! Says on standard error what an export does not hold.

use analyze::Selection;
use analyze::query::Reporter;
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
    for note in inputs.sources().iter().filter_map(|source| formats::missing::expired(source, window)) {
        say(&format!("{note}. The formats pprof and folded still cover that time"));
    }
}

pub fn in_report(report: &Report) {
    formats::missing::in_report(report).iter().for_each(|note| say(note));
}

pub(super) fn in_events(events: &Events, selection: &Selection, format: Format) {
    events.missing.iter().for_each(|note| say(note));
    if !events.any_input(|survey| survey.has_gpu_times) {
        say("the export has no timed kernels: no kernel ran, or tracing was off");
    }
    if let Some(note) = events.surveys().find_map(|survey| survey.note_on_samples(selection))
        && format != Format::Sqlite
    {
        say(note);
    }
}
