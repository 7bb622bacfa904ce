//! What changed between two windows, ranges or inputs.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use analyze::diff::{DiffOptions, Metric, Warning, diff};
use analyze::query::Source;
use analyze::{Filter, Selection};
use capture::{ProcessId, Span};

use crate::parameters::{Parameters, Subject};
use crate::{Api, ApiError, lock};

const OVERLAP: &str = "the two sides overlap: the same work is on both, which hides their difference";
const SIDES: [&str; 2] = ["old-", "new-"];
/// One of these on a side replaces all the shared ones.
const WINDOW: [&str; 3] = ["last", "from", "to"];

#[derive(clap::Args)]
struct Request {
    #[arg(long)]
    kernel: Option<String>,
    #[arg(long, value_parser = parse_metric)]
    metric: Option<Metric>,
    #[arg(long)]
    totals: bool,
    #[arg(long)]
    top: Option<NonZeroUsize>,
    /// Refuse sides that overlap, instead of warning of them.
    #[arg(long)]
    disjoint: bool,
    #[command(flatten)]
    subject: Subject,
}

fn parse_metric(name: &str) -> Result<Metric, String> {
    Metric::named(name).ok_or_else(|| format!("use one of {}", Metric::ALL.map(|(_, name, _)| name).join(", ")))
}

pub fn answer(api: &Api, Parameters(all): &Parameters) -> Result<Vec<u8>, ApiError> {
    let (own, shared): (Vec<_>, Vec<_>) =
        all.iter().cloned().partition(|(name, _)| SIDES.iter().any(|side| name.starts_with(side)));
    if own.is_empty() {
        let fix = "Tell them apart, as with old_input=0&new_input=1 or old_to=03:10&new_from=03:15";
        return Err(ApiError::BadRequest(format!("the two sides are the same. {fix}")));
    }
    let request: Request = Parameters(shared.clone()).parse()?;
    let (old, new) = (subject_of(SIDES[0], &own, &shared)?, subject_of(SIDES[1], &own, &shared)?);
    let overlap = Coverage::of(api, &old)?.overlaps(&Coverage::of(api, &new)?);
    if overlap && request.disjoint {
        return Err(ApiError::Unanswerable(format!("{OVERLAP}. Give each side its own input, rank or time")));
    }
    let (old_ranges, new_ranges) = (old.selection().ranges, new.selection().ranges);
    let (old, new) = (api.report_to_compare(&old)?, api.report_to_compare(&new)?);
    let Request { kernel, metric, totals, .. } = request;
    let options = DiffOptions { metric, kernel, totals, ranges: [old_ranges, new_ranges], fail_above: None };
    let mut diff = diff(&old, &new, &options)?;
    diff.warnings.extend(overlap.then(|| Warning { id: "overlap", text: OVERLAP.into() }));
    request.top.into_iter().for_each(|top| diff.keep_top(top.get()));
    api.origin.answer(serde_json::to_value(diff)?)
}

fn subject_of(side: &str, own: &[(String, String)], shared: &[(String, String)]) -> Result<Subject, ApiError> {
    let own = own.iter().filter_map(|(name, value)| Some((name.strip_prefix(side)?.to_owned(), value.clone())));
    let mut pairs: Vec<_> = own.collect();
    // Alone they must be selectors, and not the route's other parameters.
    Parameters(pairs.clone()).parse::<Subject>()?;
    let replaces = |own: &str, shared: &str| own == shared || WINDOW.contains(&own) && WINDOW.contains(&shared);
    let kept = shared.iter().filter(|(name, _)| !pairs.iter().any(|(own, _)| replaces(own, name)));
    pairs.extend(kept.cloned().collect::<Vec<_>>());
    Ok(Parameters(pairs).parse::<Request>()?.subject)
}

/// The work that one side selects.
struct Coverage {
    /// The selected time of each GPU, by its input, its process and its ordinal.
    gpus: BTreeMap<(usize, ProcessId, u32), Span>,
    selection: Selection,
}

impl Coverage {
    fn of(api: &Api, subject: &Subject) -> Result<Self, ApiError> {
        let reporter = &mut lock(&api.analysis).reporter;
        let (places, window, selection) = (subject.pick(reporter)?, subject.window(reporter)?, subject.selection());
        let definitions: Vec<_> = reporter.sources().iter().map(Source::definitions).collect();
        let filters = Filter::for_inputs(&definitions, &selection)?;
        let mut gpus = BTreeMap::new();
        for ((place, source), filter) in places.into_iter().zip(reporter.sources()).zip(filters) {
            let capture_range = |name: &String| {
                let range = source.definitions().capture_ranges.get(&name.parse().ok()?)?;
                Some(Span { from: range.from, to: range.to.unwrap_or(u64::MAX) })
            };
            let in_ranges = Span::around(selection.ranges.iter().filter_map(capture_range));
            let Some(kept) = source.span() else { continue };
            let time = in_ranges.into_iter().fold(common(window, kept), common);
            for (&id, process) in &source.definitions().processes {
                let ordinals = process.devices.keys().filter(|&&ordinal| filter.keeps_device(id, ordinal));
                gpus.extend(ordinals.map(|&ordinal| ((place, id, ordinal), time)));
            }
        }
        Ok(Self { gpus, selection })
    }

    /// One side may end at the instant at which the other begins.
    fn overlaps(&self, other: &Self) -> bool {
        /// An empty list selects everything.
        fn meet<T>(ours: &[T], theirs: &[T], test: fn(&T, &T) -> bool) -> bool {
            ours.is_empty() || theirs.is_empty() || ours.iter().any(|one| theirs.iter().any(|other| test(one, other)))
        }
        let mut shared = self.gpus.iter().filter_map(|(gpu, &time)| Some(common(time, *other.gpus.get(gpu)?)));
        let (ours, theirs) = (&self.selection, &other.selection);
        shared.any(|time| time.from < time.to)
            && meet(&ours.phases, &theirs.phases, PartialEq::eq)
            && meet(&ours.ranges, &theirs.ranges, PartialEq::eq)
            && meet(&ours.tokens, &theirs.tokens, |a, b| a.start() <= b.end() && b.start() <= a.end())
    }
}

/// It ends before it begins if the two have no instant in common.
fn common(a: Span, b: Span) -> Span {
    Span { from: a.from.max(b.from), to: a.to.min(b.to) }
}
