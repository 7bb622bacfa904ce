//! Several inputs as one.

use std::path::Path;

use crate::report::{Finding, Hang, Report};
use crate::threads::try_in_parallel;
use crate::{Filter, Options, Selection, SelectionError, Sites};
use capture::{ByTokens, Capture, CaptureError, Damage, Feed, Span};

use super::{EventStream, Source};

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error(transparent)]
    Capture(#[from] CaptureError),
    #[error(transparent)]
    Selection(#[from] SelectionError),
    #[error("--to ({to}) is before --from ({from})")]
    Backwards { from: String, to: String },
    #[error(
        "there is no step {0} among the individual events that are kept. To give a time instead, add its unit, as in 1500ms"
    )]
    NoSuchStep(u32),
}

/// A later question reads only what has been added to the captures since the last. A clone reads by itself, and
/// shares the events of imports.
#[derive(Clone)]
pub struct Reporter {
    sources: Vec<Source>,
    /// Those that were not picked, with their places among all, in order.
    set_aside: Vec<(usize, Source)>,
    by_tokens: ByTokens,
    origin: u64,
}

impl Reporter {
    pub fn new(sources: Vec<Source>) -> Self {
        Self { origin: origin_of(&sources), sources, set_aside: Vec::new(), by_tokens: ByTokens::Shapes }
    }

    /// The instant from which offsets count. It stays the same whichever inputs are picked.
    pub fn origin(&self) -> u64 {
        self.origin
    }

    /// An amount that is larger than the origin itself can only be a time on the inputs' own clock.
    pub(crate) fn after_origin(&self, offset: i64) -> u64 {
        let on_own_clock = u64::try_from(offset).ok().filter(|&time| time >= self.origin);
        on_own_clock.unwrap_or(self.origin.saturating_add_signed(offset))
    }

    /// Call sites are told apart by tokens, and replays that an import timed as wholes become one more kernel.
    pub fn for_comparison(mut self) -> Self {
        self.sources.iter_mut().for_each(Source::list_whole_graphs);
        Self { by_tokens: ByTokens::Everything, ..self }
    }

    pub fn of_capture(path: &Path) -> Result<Self, CaptureError> {
        Ok(Self::new(vec![Source::capture(path, Damage::Refuse)?]))
    }

    /// For a reader in the collector's own process.
    pub fn of_feed(feed: &Feed) -> Self {
        Self::new(vec![Source::of_capture(Capture::of_feed(feed))])
    }

    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    pub fn sources_mut(&mut self) -> &mut [Source] {
        &mut self.sources
    }

    /// From now on, answers for these of the inputs that it was made with; for all of them if `places` is empty.
    pub fn pick(&mut self, places: &[usize]) {
        self.set_aside.drain(..).for_each(|(place, source)| self.sources.insert(place, source));
        for (place, source) in std::mem::take(&mut self.sources).into_iter().enumerate() {
            match places.is_empty() || places.contains(&place) {
                true => self.sources.push(source),
                false => self.set_aside.push((place, source)),
            }
        }
    }

    /// Catches up with the collectors that are still writing.
    pub fn catch_up(&mut self) -> Result<(), CaptureError> {
        self.sources.iter_mut().try_for_each(Source::catch_up)
    }

    /// For a pause between two questions. See [`Capture::rest`].
    pub fn rest(&mut self) {
        self.sources.iter_mut().for_each(Source::rest);
    }

    /// The time that the inputs keep anything for.
    pub fn span(&self) -> Option<Span> {
        Span::around(self.sources.iter().filter_map(Source::span))
    }

    pub fn is_live(&self) -> bool {
        self.sources.iter().any(Source::is_live)
    }

    /// The present time on the clock of the captures that are being written, or else on the wall clock.
    pub fn now(&self) -> u64 {
        self.sources.iter().filter(|source| source.is_live()).map(Source::now).min().unwrap_or_else(super::now)
    }

    fn by_tokens(&self, window: Span, options: &Options) -> ByTokens {
        // Rollups do not tell call sites apart by tokens, and without them each minute is read by itself.
        const LONGEST_FOR_EXACT_CLASSES_NS: u64 = 3_600_000_000_000;
        let is_short = |kept: Span| {
            kept.to.min(window.to).saturating_sub(kept.from.max(window.from)) <= LONGEST_FOR_EXACT_CLASSES_NS
        };
        let is_exact = options.by_operator
            || !options.selection.tokens.is_empty()
            || options.exact_classes && self.sources.iter().filter_map(Source::span).all(is_short);
        if is_exact { ByTokens::Everything } else { self.by_tokens }
    }

    pub fn report(&mut self, window: Span, options: &Options) -> Result<Report, QueryError> {
        let by_tokens = self.by_tokens(window, options);
        let inputs = try_in_parallel(&mut self.sources, |source| source.input(window, by_tokens))?;
        let report = crate::build_report(inputs, options)?;
        self.with_hangs(report, window, options)
    }

    /// Leaves out the parts that need single events, such as the timeline.
    pub fn report_of_summaries(&mut self, window: Span, options: &Options) -> Result<Report, QueryError> {
        let by_tokens = self.by_tokens(window, options);
        let inputs = try_in_parallel(&mut self.sources, |source| source.summarized_input(window, by_tokens))?;
        let report = crate::build_report(inputs, options)?;
        self.with_hangs(report, window, options)
    }

    /// For each input, the operator of each call site, and if asked for, the totals of each site.
    pub fn sites(&mut self, window: Span, options: &Options, with_totals: bool) -> Result<Vec<Sites>, QueryError> {
        let inputs = self.sources.iter_mut().map(|source| source.summarized_input(window, ByTokens::Everything));
        Ok(crate::build::describe_sites(inputs.collect::<Result<_, _>>()?, options, with_totals)?)
    }

    /// A report of about the time since `from`, without the parts that need single events. `None` if it will be much
    /// cheaper in a few seconds, and the caller `can_wait`.
    pub fn latest_report(
        &mut self,
        from: u64,
        can_wait: bool,
        options: &Options,
    ) -> Result<Option<Report>, QueryError> {
        let inputs = self.sources.iter_mut().map(|source| source.latest_input(from, can_wait));
        let inputs: Option<Vec<_>> = inputs.collect::<Result<_, _>>()?;
        let report = inputs.map(|inputs| crate::build_report(inputs, options)).transpose()?;
        report.map(|report| self.with_hangs(report, Span { from, ..Span::ALL }, options)).transpose()
    }

    fn with_hangs(&self, mut report: Report, window: Span, options: &Options) -> Result<Report, QueryError> {
        report.hangs = crate::hangs::find(&mut report.findings, &self.sources, window, options)?;
        Ok(report)
    }

    /// The hangs as they are now, without the cost of a report. It also brings an earlier report's findings up to date.
    pub fn renew_hangs(&mut self, findings: &mut Vec<Finding>, options: &Options) -> Result<Vec<Hang>, QueryError> {
        self.catch_up()?;
        Ok(crate::hangs::find(findings, &self.sources, Span::ALL, options)?)
    }

    /// The selected single events of each input, of captures only the latest, which unpack to about `most_bytes`
    /// together; and whether those are all.
    pub fn latest_events(
        &mut self,
        window: Span,
        selection: &Selection,
        most_bytes: u64,
    ) -> Result<(Vec<EventStream>, bool), QueryError> {
        self.catch_up()?;
        let (mut streams, mut are_all) = (Vec::new(), true);
        for (source, filter) in self.sources.iter().zip(self.filters(selection)?) {
            let start = source.start_of_latest_events(window, most_bytes / self.sources.len() as u64);
            streams.push(source.clone().into_stream(Span { from: start.unwrap_or(window.from), ..window }, filter)?);
            are_all &= start.is_none();
        }
        Ok((streams, are_all))
    }

    /// All the selected single events of each input.
    pub fn into_streams(self, window: Span, selection: &Selection) -> Result<Vec<EventStream>, QueryError> {
        let filters = self.filters(selection)?;
        self.sources.into_iter().zip(filters).map(|(source, filter)| Ok(source.into_stream(window, filter)?)).collect()
    }

    fn filters(&self, selection: &Selection) -> Result<Vec<Filter>, SelectionError> {
        Filter::for_inputs(&self.sources.iter().map(Source::definitions).collect::<Vec<_>>(), selection)
    }
}

/// The second in which the inputs begin. A capture's first collector outlasts retention, so an offset keeps its meaning.
fn origin_of(sources: &[Source]) -> u64 {
    const SECOND: u64 = 1_000_000_000;
    /// A file without a date keeps its own clock, unless its times are too large for a JavaScript number.
    const LARGEST_OWN_TIME: u64 = 1 << 52;
    let captures = sources.iter().map(Source::definitions).filter(|own| own.imported_from().is_none());
    let starts = captures.flat_map(|own| own.sessions.values()).map(|session| session.started);
    let first_events = sources.iter().filter_map(Source::span).map(|span| span.from);
    let earliest = starts.filter(|&started| started > 0).chain(first_events).min().unwrap_or_else(super::now);
    if earliest < LARGEST_OWN_TIME { 0 } else { earliest / SECOND * SECOND }
}
