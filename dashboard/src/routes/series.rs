//! Figures over time: from events where they are few, and otherwise from summaries, which outlive them.

use std::collections::BTreeMap;

use analyze::query::{EventPart, Reporter, Source};
use analyze::report::Interval;
use analyze::{Devices, Filter, KernelNames, divide_by_counts, is_not_issued};
use capture::*;
use foldhash::HashMap;
use names::Rules;
use serde_json::{Value, json};

use crate::parameters::Subject;
use crate::{Api, ApiError, lock};

/// What one of a collector's summaries covers.
const SUMMARY_NS: u64 = 10_000_000_000;

#[derive(clap::Args)]
pub struct Request {
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u64).range(1..=1000))]
    points: u64,
    /// Divide only the time in which the selected kernels ran, if most of the window has none, as in a long start-up.
    #[arg(long)]
    trim: bool,
    #[command(flatten)]
    subject: Subject,
}

pub fn answer(api: &Api, Request { points, trim, subject }: Request) -> Result<Vec<u8>, ApiError> {
    let make = |reporter: &mut Reporter| {
        let (window, rules) = (subject.window(reporter)?, &api.options.rules);
        let mut found = series(reporter, &subject, window, points, rules)?;
        let length = |span: Span| span.to.min(window.to).saturating_sub(span.from.max(window.from));
        let whole = reporter.span().map_or(0, length);
        if let Some(work) = found.launched.filter(|&work| trim && length(work) < whole / 2) {
            let narrower = Span { from: work.from.max(window.from), to: work.to.min(window.to) };
            found = series(reporter, &subject, narrower, points, rules)?;
        }
        Ok(json!({"points": found.points, "launched": found.launched.map(Interval::from)}))
    };
    let (reporter, cache) = &mut *lock(&api.series);
    subject.pick(reporter)?;
    api.origin.answer(Value::clone(&*cache.get_or_make(format!("{subject:?} {points} {trim}"), reporter, make)?))
}

#[derive(Default)]
struct Series {
    points: Vec<Value>,
    /// From the first to the last launch of a selected kernel that was timed.
    launched: Option<Span>,
}

fn series(
    reporter: &mut Reporter,
    subject: &Subject,
    asked: Span,
    count: u64,
    rules: &Rules,
) -> Result<Series, ApiError> {
    let definitions: Vec<_> = reporter.sources().iter().map(Source::definitions).collect();
    let (filters, devices) = (Filter::for_inputs(&definitions, &subject.selection())?, Devices::of(&definitions));
    let Some(kept) = reporter.span().filter(|kept| kept.overlaps(asked) && asked.from <= asked.to) else {
        return Ok(Series::default());
    };
    let window = Span { from: asked.from.max(kept.from), to: asked.to.min(kept.to) };
    let is_fine = reporter.sources().iter().all(|source| source.has_few_events(window));
    let drawn = Span { to: if is_fine { end_of_work(reporter, window) } else { window.to }, ..window };
    let width = ((drawn.to - drawn.from) / count).saturating_add(1).max(if is_fine { 1 } else { SUMMARY_NS });
    let (intervals, mut launched) = (Intervals { window, drawn, width }, None);

    let mut points = BTreeMap::<u64, Point>::new();
    for (input, (source, filter)) in reporter.sources_mut().iter_mut().zip(&filters).enumerate() {
        let mut tallies = BTreeMap::<u64, Tally>::new();
        source.for_each_piece(window, |piece| match piece {
            // A summary goes whole to the last interval that it touches.
            Piece::Summary(summary) => {
                if let Some(span) = summary.span {
                    tallies.entry(intervals.index(span.to)).or_default().add(span, summary, filter);
                }
            }
            Piece::Events(batch) => intervals.add_events(batch, filter, &mut tallies),
        })?;
        let mut names = KernelNames::default();
        let definitions = source.definitions();
        for (index, tally) in tallies {
            launched = Span::around(launched.into_iter().chain(tally.launched));
            let class = |name| names.describe(name, definitions, rules).class.clone();
            let device = |key: &ReadingKey| devices.index(input, key.process, key.device);
            points.entry(index).or_default().add(tally, definitions, class, device);
        }
    }
    let mut reached = 0;
    let points: Vec<_> = points.into_values().filter_map(|point| point.describe(&mut reached)).collect();
    Ok(Series { points, launched })
}

/// When the GPUs finished what was launched in `window`. A host can be far ahead of its GPU.
fn end_of_work(reporter: &Reporter, window: Span) -> u64 {
    /// Work in an earlier part that ends later still is counted in the last interval.
    const LATEST_PARTS: usize = 3;
    let end_of = |part: EventPart| {
        // Damage is reported, or passed over, when the part is read in full.
        let batch = part.read_drawn().ok()?;
        let kernels = batch.kernels.iter().map(|row| (row.time, row.start, row.duration));
        let work = kernels.chain(batch.graph_runs.iter().map(|row| (row.time, row.start, row.duration)));
        work.filter(|&(time, ..)| window.contains(time)).map(|(_, start, length)| start.saturating_add(length)).max()
    };
    let latest = reporter.sources().iter().flat_map(|source| {
        source.event_parts().into_iter().rev().filter(|part| part.span().overlaps(window)).take(LATEST_PARTS)
    });
    latest.filter_map(end_of).fold(window.to, u64::max)
}

/// The time of a window and of its work, in equal parts.
#[derive(Clone, Copy)]
struct Intervals {
    /// It selects work by its launch, as in a report.
    window: Span,
    /// It lasts until that work has run.
    drawn: Span,
    width: u64,
}

impl Intervals {
    fn index(self, time: u64) -> u64 {
        (time.clamp(self.drawn.from, self.drawn.to) - self.drawn.from) / self.width
    }

    /// The intervals in which some work ran, each with its part of the duration.
    fn parts(self, start: u64, duration: u64) -> impl Iterator<Item = (usize, u64)> {
        let end = start.saturating_add(duration);
        let (mut from, last) = (start, self.index(end.saturating_sub(1).max(start)));
        (self.index(start)..=last).map(move |index| {
            let to = if index == last { end } else { self.drawn.from + (index + 1) * self.width };
            (index as usize, to - std::mem::replace(&mut from, to))
        })
    }

    /// For each interval in which anything happened, the selected kernel time by name. Also gives when it was launched.
    fn kernel_times(self, batch: &Batch, filter: &Filter) -> (Vec<Option<HashMap<TextId, u64>>>, Option<Span>) {
        let mut times = vec![None::<HashMap<TextId, u64>>; self.index(self.drawn.to) as usize + 1];
        for time in batch.times().filter(|&time| self.window.contains(time)) {
            times[self.index(time) as usize].get_or_insert_default();
        }
        let is_selected = Vec::from_iter(batch.keys.iter().map(|key| filter.keeps(key.process, key.device, key.scope)));
        let mut add = |index: usize, key: u32, time| {
            add_up(times[index].get_or_insert_default(), [(batch.keys[key as usize].name, time)]);
        };
        let mut launched = None::<Span>;
        let mut note_launch =
            |time| launched = Span::around(launched.into_iter().chain([Span { from: time, to: time }]));
        for kernel in batch.kernels.iter().filter(|row| row.start != 0 && self.window.contains(row.time)) {
            if is_selected[kernel.key as usize] {
                note_launch(kernel.time);
                self.parts(kernel.own_start(), kernel.own_time())
                    .for_each(|(index, time)| add(index, kernel.key, time));
            }
        }

        // Whole graphs are many, so those that lie in the same intervals are divided among their kernels together.
        let mut runs = BTreeMap::<(u64, u64), Vec<&GraphRun>>::new();
        for run in batch.graph_runs.iter().filter(|run| run.is_estimated() && self.window.contains(run.time)) {
            let ends = (self.index(run.start), self.index(run.start.saturating_add(run.duration)));
            runs.entry(ends).or_default().push(run);
        }
        for runs in runs.into_values() {
            let mut weights = BTreeMap::<usize, u64>::new();
            for (index, time) in runs.iter().flat_map(|run| self.parts(run.start, run.duration)) {
                let weight = weights.entry(index).or_default();
                *weight = weight.saturating_add(time.max(1));
            }
            let mut kernels = batch.estimated_kernels(runs.iter().copied());
            kernels.retain(|kernel| is_selected[kernel.key as usize]);
            runs.iter().filter(|_| !kernels.is_empty()).for_each(|run| note_launch(run.time));
            for kernel in kernels {
                let shares = divide_by_counts(kernel.own.total, weights.values().copied());
                weights.keys().zip(shares).for_each(|(&index, time)| add(index, kernel.key, time));
            }
        }
        (times, launched)
    }

    /// Adds a batch's events to the tally of each interval that has any.
    fn add_events(self, batch: &Batch, filter: &Filter, tallies: &mut BTreeMap<u64, Tally>) {
        // Kernels are many, and a summary of them for each interval would be slow.
        let (times_by_name, mut launched) = self.kernel_times(batch, filter);
        let rest = Batch {
            samples: batch.samples.clone(),
            steps: batch.steps.clone(),
            readings: batch.readings.clone(),
            counts: batch.counts.clone(),
            ..Batch::default()
        };
        for (index, times) in (0..).zip(times_by_name) {
            let Some(times) = times else { continue };
            let from = self.drawn.from + index * self.width;
            let interval = Span { from, to: from.saturating_add(self.width - 1).min(self.drawn.to) };
            let (tally, mut summary) = (tallies.entry(index).or_default(), Summary::default());
            summary.add(&rest, Span { to: interval.to.min(self.window.to), ..interval });
            tally.launched = Span::around(tally.launched.into_iter().chain(launched.take()));
            tally.add(Span { to: interval.to.saturating_add(1), ..interval }, &summary, filter);
            add_up(&mut tally.time_by_name, times);
        }
    }
}

/// One input's part of a point, in its own ids.
#[derive(Default)]
struct Tally {
    span: Option<Span>,
    /// When some of the input's timed kernels were launched. Only the union over all tallies has a meaning.
    launched: Option<Span>,
    time_by_name: HashMap<TextId, u64>,
    samples_by_reason: HashMap<TextId, u64>,
    steps: HashMap<Phase, StepTally>,
    readings: HashMap<ReadingKey, ReadingTally>,
    counts: HashMap<Counter, u64>,
}

impl Tally {
    fn add(&mut self, span: Span, summary: &Summary, filter: &Filter) {
        self.span = Span::around(self.span.into_iter().chain([span]));
        let timed = summary.kernels.iter().filter(|(_, tally)| tally.durations.count > 0);
        let mut selected = timed.filter(|(key, _)| filter.keeps(key.process, key.device, key.scope)).peekable();
        self.launched = Span::around(self.launched.into_iter().chain(selected.peek().map(|_| span)));
        add_up(&mut self.time_by_name, selected.map(|(key, tally)| (key.name, tally.own.total)));

        let samples = summary.samples.iter().map(|(key, &count)| Sample { key, time: span.to, count }).collect();
        let mut sampled = Batch { samples, ..Batch::default() };
        filter.cut_events(&mut sampled);
        add_up(&mut self.samples_by_reason, sampled.samples.iter().map(|sample| (sample.key.reason, sample.count)));

        for (key, tally) in summary.steps.iter().filter(|(key, _)| filter.keeps_step(key.process, key.scope)) {
            self.steps.entry(key.scope.phase).or_default().merge(tally);
        }
        for (key, tally) in summary.readings.iter().filter(|(key, _)| filter.keeps_device(key.process, key.device)) {
            self.readings.entry(*key).or_default().merge(tally);
        }
        add_up(&mut self.counts, summary.counts.iter().map(|(key, &amount)| (key.counter, amount)));
    }
}

#[derive(Default)]
struct Point {
    span: Option<Span>,
    time_by_class: HashMap<String, u64>,
    stalls: HashMap<String, u64>,
    steps: BTreeMap<&'static str, StepTally>,
    readings: BTreeMap<u32, HashMap<Metric, ReadingTally>>,
    counts: HashMap<Counter, u64>,
}

impl Point {
    fn add(
        &mut self,
        tally: Tally,
        definitions: &Definitions,
        mut class: impl FnMut(TextId) -> String,
        device: impl Fn(&ReadingKey) -> Option<u32>,
    ) {
        self.span = Span::around(self.span.into_iter().chain(tally.span));
        add_up(&mut self.time_by_class, tally.time_by_name.into_iter().map(|(name, time)| (class(name), time)));
        let named =
            |(id, count)| Some((definitions.text(id).filter(|_| !is_not_issued(definitions, id))?.into(), count));
        add_up(&mut self.stalls, tally.samples_by_reason.into_iter().filter_map(named));
        tally.steps.iter().for_each(|(phase, own)| self.steps.entry(phase.name()).or_default().merge(own));
        for (index, metric, own) in tally.readings.iter().filter_map(|(key, own)| Some((device(key)?, key.metric, own)))
        {
            self.readings.entry(index).or_default().entry(metric).or_default().merge(own);
        }
        add_up(&mut self.counts, tally.counts);
    }

    /// Summaries overlap a little, so a point begins no earlier than where those before it `reached`.
    fn describe(self, reached: &mut u64) -> Option<Value> {
        let span = self.span?;
        let from = span.from.max(*reached);
        *reached = span.to.max(from.saturating_add(1));
        let steps = self.steps.iter().map(|(&phase, tally @ StepTally { wall, load, .. })| {
            let figures = json!({
                "count": tally.count(),
                "tokens": Some(load.tokens()).filter(|&tokens| tokens > 0),
                "mean_ns": wall.total.checked_div(wall.count),
                "p50_ns": wall.quantile(0.5),
                "p99_ns": wall.quantile(0.99),
            });
            (phase, figures)
        });
        let devices = self.readings.iter().map(|(index, readings)| {
            let means = Metric::ALL.iter().filter_map(|&(metric, name, per_unit)| {
                readings.get(&metric).map(|own| (name, own.sum as f64 / own.count as f64 / per_unit as f64))
            });
            (index.to_string(), means.collect::<Value>())
        });
        let lost = |counter| self.counts.get(&counter).unwrap_or(&0);
        Some(json!({
            "from_ns": from,
            "to_ns": *reached,
            "time_by_class": Some(&self.time_by_class).filter(|classes| !classes.is_empty()),
            "stalls": Some(&self.stalls).filter(|stalls| !stalls.is_empty()),
            "steps": steps.collect::<Value>(),
            "devices": devices.collect::<Value>(),
            "loss": {
                "records": lost(Counter::LOST_RECORDS),
                "samples": lost(Counter::LOST_SAMPLES),
                "stacks": lost(Counter::LOST_STACKS),
                "steps": lost(Counter::LOST_STEPS),
            },
        }))
    }
}
