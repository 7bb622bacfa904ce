//! One input: a capture on disk, or a trace in memory.

mod browsing;
mod cubins;
mod following;
mod stream;

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Digest, Input};
use capture::*;
use foldhash::HashMap;
use names::Rules;

pub use self::browsing::EventPart;
use self::cubins::Cubins;
pub use self::stream::EventStream;

/// A report looks at no more of an input's single events than about this many, the latest, so that its cost does not
/// grow with the input.
const REPORTED_EVENTS: usize = 500_000;

#[derive(Clone)]
pub struct Source {
    path: PathBuf,
    content: Content,
    cubins: Cubins,
}

#[derive(Clone)]
enum Content {
    Stored(Box<Capture>),
    Imported(Arc<Trace>, Option<Span>),
}

impl Source {
    pub fn capture(path: &Path, on_damage: Damage) -> Result<Self, CaptureError> {
        Capture::open(path, on_damage).map(Self::of_capture)
    }

    pub(crate) fn of_capture(capture: Capture) -> Self {
        Self { path: capture.root().into(), content: Content::Stored(Box::new(capture)), cubins: Cubins::default() }
    }

    /// Does to an importer's events what the collector does to an engine's before it stores them.
    pub fn imported(path: &Path, mut trace: Trace, rules: &Rules) -> Self {
        Digest::new(rules.clone()).finish(&mut trace.events, &trace.definitions);
        let span = trace.events.span();
        Self { path: path.into(), content: Content::Imported(Arc::new(trace), span), cubins: Cubins::default() }
    }

    /// The capture's directory, or the imported file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the replays that an import timed as wholes a row among its kernels, so that a comparison cannot miss them.
    pub(crate) fn list_whole_graphs(&mut self) {
        let Content::Imported(trace, _) = &mut self.content else { return };
        if trace.events.graph_runs.is_empty() {
            return;
        }
        let Trace { definitions, events } = Arc::make_mut(trace);
        let name = TextId(definitions.texts.keys().max().map_or(1, |last| last.0 + 1));
        definitions.texts.insert(name, "graph_replays_timed_as_wholes".into());
        let scopes: HashMap<_, _> =
            events.steps.iter().map(|step| ((step.process, step.number), step.scope())).collect();
        let mut keys = HashMap::default();
        for GraphRun { process, device, time, start, duration, correlation, stream, graph, step, .. } in
            events.graph_runs.drain(..)
        {
            let has_stepped = definitions.processes.get(&process).is_some_and(|process| process.stepped);
            let outside = Scope { phase: if has_stepped { Phase::BETWEEN } else { Phase::NONE }, ..Scope::default() };
            let scope = scopes.get(&(process, step)).copied().unwrap_or(outside);
            let key = *keys.entry(Key { process, device, name, scope, ..Key::default() }).or_insert_with_key(|key| {
                events.keys.push(*key);
                events.keys.len() as u32 - 1
            });
            let kernel = Kernel { key, time, start, duration, correlation, stream, graph, step, ..Kernel::default() };
            events.kernels.push(kernel);
        }
    }

    pub fn definitions(&self) -> &Definitions {
        match &self.content {
            Content::Stored(capture) => &capture.definitions,
            Content::Imported(trace, _) => &trace.definitions,
        }
    }

    /// The time that it keeps anything for.
    pub fn span(&self) -> Option<Span> {
        match &self.content {
            Content::Stored(capture) => capture.span(),
            Content::Imported(_, span) => *span,
        }
    }

    /// The time that it keeps single events for.
    pub fn raw_span(&self) -> Option<Span> {
        match &self.content {
            Content::Stored(capture) => capture.raw_span(),
            Content::Imported(_, span) => *span,
        }
    }

    /// Whether retention has taken single events of `window` whose summaries are still kept.
    pub fn has_dropped_events_of(&self, window: Span) -> bool {
        let wanted = self.span().filter(|span| span.overlaps(window));
        wanted.is_some_and(|wanted| self.raw_span().is_none_or(|kept| kept.from > wanted.from.max(window.from)))
    }

    /// The times around slow steps that it keeps single events for, whatever their age.
    pub fn spikes(&self) -> Vec<Span> {
        if let Content::Stored(capture) = &self.content { capture.spikes().collect() } else { Vec::new() }
    }

    pub fn is_live(&self) -> bool {
        matches!(&self.content, Content::Stored(capture) if capture.is_live())
    }

    /// The present time on its own clock, which does not follow steps of the wall clock while it records.
    pub fn now(&self) -> u64 {
        crate::query::now_in(self.definitions())
    }

    pub(crate) fn catch_up(&mut self) -> Result<(), CaptureError> {
        if let Content::Stored(capture) = &mut self.content { capture.catch_up() } else { Ok(()) }
    }

    /// Its part in the report of `window`.
    pub(crate) fn input(&mut self, window: Span, by_tokens: ByTokens) -> Result<Input<'_>, CaptureError> {
        // Asked first: a collector that ends in between has by then written its end.
        let is_live = self.is_live();
        let selected = self.select(window, by_tokens)?;
        let (mut stored, mut has_all_events) = (Batch::default(), false);
        if let Content::Stored(capture) = &mut self.content
            && let Some(part) = capture.unbroken_part(window)
        {
            (stored, has_all_events) = latest_events(capture, part)?;
            has_all_events &= part == window;
        }
        let events = match &self.content {
            Content::Stored(_) => Cow::Owned(stored),
            Content::Imported(trace, span) => {
                let part = latest_part(&trace.events, window);
                has_all_events = part == window;
                events_within(trace, *span, part)
            }
        };
        Ok(Input { events, has_all_events, ..self.input_without_events(selected, is_live) })
    }

    /// The same without single events, which take most of a report's memory.
    pub(crate) fn summarized_input(&mut self, window: Span, by_tokens: ByTokens) -> Result<Input<'_>, CaptureError> {
        let (is_live, selected) = (self.is_live(), self.select(window, by_tokens)?);
        Ok(self.input_without_events(selected, is_live))
    }

    fn input_without_events(&self, selected: Selected, is_live: bool) -> Input<'_> {
        let definitions = self.definitions();
        Input {
            definitions,
            selected,
            events: Cow::default(),
            has_all_events: false,
            code: &self.cubins.open,
            is_live: is_live && definitions.sessions.values().last().is_none_or(|session| session.ended.is_none()),
            raw_span: self.raw_span(),
            span: self.span(),
            spikes: self.spikes(),
            skipped: self.skipped(),
        }
    }

    fn select(&mut self, window: Span, by_tokens: ByTokens) -> Result<Selected, CaptureError> {
        let capture = match &mut self.content {
            Content::Stored(capture) => capture,
            Content::Imported(trace, _) => {
                let mut selected = Selected::default();
                selected.summary.add(&trace.events, window);
                return Ok(selected);
            }
        };
        let selected = capture.select(window, by_tokens)?;
        self.cubins.open_for(&[&selected.summary], capture).map(|()| selected)
    }
}

/// Whole batches without their samples, back from the latest until a report has enough, and whether that was all of them.
fn latest_events(capture: &mut Capture, window: Span) -> Result<(Batch, bool), CaptureError> {
    let (mut batches, mut count, mut is_all) = (Vec::new(), 0, true);
    capture.for_each_batch(window, Order::NewestFirst, |batch| {
        if count > REPORTED_EVENTS && !batch.is_empty() {
            is_all = false;
            return ControlFlow::Break(());
        }
        let batch = batch.without_samples();
        count += batch.len();
        batches.push(batch);
        ControlFlow::Continue(())
    })?;
    let mut all = Batch::default();
    all.kernels.reserve_exact(batches.iter().map(|batch| batch.kernels.len()).sum());
    all.keys.reserve_exact(batches.iter().map(|batch| batch.keys.len()).sum());
    batches.into_iter().rev().for_each(|batch| _ = all.append(&batch, Span::ALL));
    Ok((all, is_all))
}

/// The end of `window` that holds as many kernels as a report looks at. Each comes with its launch.
fn latest_part(events: &Batch, window: Span) -> Span {
    let mut times: Vec<_> =
        events.kernels.iter().map(|kernel| kernel.time).filter(|&time| window.contains(time)).collect();
    let too_many = times.len().checked_sub(REPORTED_EVENTS / 2).filter(|&excess| excess > 0);
    Span { from: too_many.map_or(window.from, |excess| *times.select_nth_unstable(excess).1), ..window }
}

fn events_within(trace: &Trace, span: Option<Span>, window: Span) -> Cow<'_, Batch> {
    let is_all = span.is_none_or(|span| window.covers(span));
    if is_all { Cow::Borrowed(&trace.events) } else { Cow::Owned(trace.events.within(window)) }
}
