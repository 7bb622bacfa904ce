//! What changed between two reports. `docs/reference/diff.md` explains the method.

mod budget;
mod cost;
mod document;
mod gate;
mod kernels;
mod metric;
mod noise;
mod pairing;
mod places;
mod settings;
mod steps;
mod warnings;

use capture::Phase;

use self::cost::{Measured, Priced, StallMix};
pub use self::document::*;
pub use self::gate::ENOUGH_STEPS;
use self::gate::{Judged, Reading};
pub use self::metric::Metric;
use self::steps::Matching;
use crate::report::{Report, tokens_label};

const SIDES: [&str; 2] = ["old", "new"];

#[derive(Clone, Debug, Default)]
pub struct DiffOptions {
    /// By default the median step, and without steps the total kernel time.
    pub metric: Option<Metric>,
    /// Keeps the kernels whose name or label contains this, in any case. The reports must have all of theirs.
    pub kernel: Option<String>,
    /// Compares totals even where there are steps.
    pub totals: bool,
    /// The `ranges` of the selection that each report was made with.
    pub ranges: [Vec<String>; 2],
    /// In percent.
    pub fail_above: Option<f64>,
}

/// There is nothing to compare.
#[derive(Debug, thiserror::Error)]
pub enum DiffError {
    #[error("the {0} side has no kernels and no steps. Check its input and its selectors with `pping report`")]
    Empty(&'static str),
    #[error(
        "no step matches a similar step on the other side: the old side has {old}, and the new side has {new}. Record the same traffic on both, or compare with --totals"
    )]
    NoLikeSteps { old: String, new: String },
    #[error("none of the kernels has {0:?} in its name. Omit --kernel to list them")]
    NoSuchKernel(String),
    #[error("no kernel with {0:?} in its name ran in the steps that match. Compare with --totals")]
    KernelOutsideSteps(String),
    #[error("--metric {0} needs steps on both sides, and cannot be used with --totals. Use --metric kernel-time")]
    NeedsSteps(&'static str),
    #[error("{label} is not known on both sides. {fix}")]
    Unmeasured { label: String, fix: &'static str },
    #[error("the gate could not compare the two sides, because {0}. Omit --fail-above to see the differences")]
    CannotJudge(String),
}

pub fn diff(old: &Report, new: &Report, options: &DiffOptions) -> Result<Diff, DiffError> {
    let reports = [old, new];
    let stepped = reports.map(|report| report.steps.as_ref().filter(|steps| steps.count > 0));
    if let Some(side) = (0..2).find(|&side| reports[side].kernels.is_empty() && stepped[side].is_none()) {
        return Err(DiffError::Empty(SIDES[side]));
    }
    let named = [0, 1].map(|side| named_ranges(&options.ranges[side], reports[side]));
    // A step lies in no annotated range, so two different ranges would have the very same steps.
    let is_by_totals = options.totals || named[0] != named[1];
    let matching = stepped[0].zip(stepped[1]).filter(|_| !is_by_totals).map(|both| Matching::of(both.into(), None));
    let steps = matching.as_ref().map(|own| own.changes().ok_or_else(|| no_like_steps(own))).transpose()?;
    let basis = if steps.is_some() { Basis::PerStep } else { Basis::Total };
    let measured = Measured {
        time: reports.iter().all(|report| report.totals.time_ns.is_some()),
        samples: reports.iter().all(|report| report.totals.samples.is_some_and(|samples| samples > 0)),
        steps: steps.as_ref().map(|steps| steps.all.old_steps.min(steps.all.new_steps)),
    };

    let per_sample = [1.0, period(old).zip(period(new)).map_or(1.0, |(old, new)| (new - old).exp2())];
    let price = |phase| {
        [0, 1].map(|side| cost::price(reports[side], matching.as_ref().map(|own| (own, side)), phase, per_sample[side]))
    };
    let mut priced = price(None);
    let wanted = options.kernel.as_deref().map(|wanted| wanted_kernels(reports, &priced, wanted)).transpose()?;
    let keep_wanted = |priced: &mut [Vec<Priced>; 2]| {
        for (side, names) in priced.iter_mut().zip(wanted.iter().flatten()) {
            side.retain(|own| names.contains(&own.kernel.name));
        }
    };
    keep_wanted(&mut priced);
    let sides = [&priced[0][..], &priced[1][..]];
    let sites = places::pair_sites(sides);
    let pairs = kernels::pair(sides, &sites);
    let all_kernels = kernels::all_together(&pairs, measured);

    let figures = steps.as_ref().map(|steps| &steps.all);
    let metric = metric(figures, &all_kernels, basis, options)?;
    let in_phase = |phase: Phase| {
        let name = Some(phase.name());
        let Some(row) = steps.iter().flat_map(|steps| &steps.phases).find(|row| row.phase == name) else {
            return Some(Reading { phase: name, steps: 0, change: None });
        };
        let steps = row.figures.old_steps.min(row.figures.new_steps);
        if metric.needs_steps() {
            return Some(Reading { phase: name, steps, change: metric.read(Some(&row.figures), &all_kernels) });
        }
        let mut priced = price(Some(phase));
        keep_wanted(&mut priced);
        let sides = [&priced[0][..], &priced[1][..]];
        let pairs = kernels::pair(sides, &places::pair_sites(sides));
        let change = metric.read(None, &kernels::all_together(&pairs, Measured { steps: Some(steps), ..measured }));
        // The kernels that were asked for need not run in every phase.
        (!pairs.is_empty()).then_some(Reading { phase: name, steps, change })
    };
    let readings: Vec<_> = match &matching {
        Some(matching) => matching.phases().into_iter().filter_map(in_phase).collect(),
        None => vec![Reading { phase: None, steps: 0, change: metric.read(None, &all_kernels) }],
    };
    let judged = gate::judged(&readings);
    let label = metric.label(basis, options.kernel.as_deref());
    let headline = |&Judged { phase, change, .. }: &Judged| {
        let named = phase.filter(|_| readings.len() > 1).map(|phase| format!(" in {phase}"));
        Headline { metric, label: label.clone() + &named.unwrap_or_default(), phase, change }
    };
    let leading = gate::leading(&judged, options.fail_above)
        .ok_or_else(|| DiffError::Unmeasured { label: label.clone(), fix: "Compare with --totals" })?;
    let (old_side, new_side) =
        (side(old, figures.map(|figures| figures.old_steps)), side(new, figures.map(|figures| figures.new_steps)));
    if options.fail_above.is_some() {
        gate::check(reports, [&old_side, &new_side], matching.as_ref(), metric)?;
    }
    let mut diff = Diff {
        schema: SCHEMA,
        old: old_side,
        new: new_side,
        gate: options.fail_above.and_then(|limit| gate::judge(&judged, limit, headline)),
        headline: headline(leading),
        phases: gate::phase_verdicts(&readings, &judged),
        any_change: false,
        warnings: Vec::new(),
        test: noise::TEST,
        steps,
        basis,
        all_kernels,
        kernels: kernels::changes(&pairs, measured),
        classes: places::class_changes(sides, measured),
        call_sites: places::site_changes(&sites, measured),
        lines: places::line_changes(sides, measured),
        stalls: StallMix::compare(sides.map(kernels::stall_mix).each_ref()),
        settings: settings::changes(reports),
    };
    diff.any_change = diff.has_any_change();
    diff.warnings = warnings::collect(reports, &diff, &matching.map(|own| own.blurred_phases()).unwrap_or_default());
    if diff.steps.is_some() && !named[0].is_empty() {
        let text =
            "a named range filters the kernels but not the steps; use --metric kernel-time to compare the range".into();
        diff.warnings.push(Warning { id: "range", text });
    }
    Ok(diff)
}

/// Those that are no capture range's number.
fn named_ranges<'a>(ranges: &'a [String], report: &Report) -> Vec<&'a String> {
    ranges.iter().filter(|range| report.capture_ranges.iter().all(|own| range.parse() != Ok(own.number))).collect()
}

/// For each side, the names of the kernels that `wanted` stands for.
fn wanted_kernels(
    reports: [&Report; 2],
    priced: &[Vec<Priced>; 2],
    wanted: &str,
) -> Result<[Vec<String>; 2], DiffError> {
    let sides = [&priced[0][..], &priced[1][..]];
    let names = kernels::named(&kernels::pair(sides, &places::pair_sites(sides)), wanted);
    if names.iter().all(Vec::is_empty) {
        let ran = reports.iter().flat_map(|report| &report.kernels).any(|own| own.is_named(wanted));
        return Err(if ran { DiffError::KernelOutsideSteps } else { DiffError::NoSuchKernel }(wanted.into()));
    }
    Ok(names)
}

/// The figure to lead with and to judge, if both sides have it.
fn metric(
    steps: Option<&StepFigures>,
    kernels: &Costs,
    basis: Basis,
    options: &DiffOptions,
) -> Result<Metric, DiffError> {
    // A gate never turns to another figure by itself.
    let has_only_samples = kernels.time_ns.is_none() && kernels.samples.is_some() && options.fail_above.is_none();
    let metric = options.metric.unwrap_or(match basis {
        Basis::PerStep => Metric::StepP50,
        Basis::Total if has_only_samples => Metric::Samples,
        Basis::Total => Metric::KernelTime,
    });
    let label = metric.label(basis, options.kernel.as_deref());
    let fix = match metric {
        _ if metric.needs_steps() && steps.is_none() => return Err(DiffError::NeedsSteps(metric.name())),
        Metric::Samples => "Record both with sampling",
        Metric::KernelMean if kernels.time_ns.is_some() => {
            "The two sides have no kernel in common; use --metric kernel-time"
        }
        _ if kernels.samples.is_some() => "Record both with tracing, or use --metric samples",
        _ => "Record both with tracing, or use --metric launches",
    };
    let has_nothing = |change: &Change| !metric.needs_steps() && change.old == 0.0 && change.new == 0.0;
    match metric.read(steps, kernels).filter(|change| !has_nothing(change)) {
        Some(_) => Ok(metric),
        None => Err(DiffError::Unmeasured { label, fix }),
    }
}

/// There is one sample for every 2 to this power cycles.
fn period(report: &Report) -> Option<f64> {
    report.environment.settings.get("period")?.as_f64().filter(|&period| period < 64.0)
}

fn side(report: &Report, matched_steps: Option<u64>) -> Side {
    Side {
        kind: report.source.kind,
        gpus: report.gpu_models().join(", "),
        window: report.window.events,
        steps: report.steps.as_ref().map(|steps| steps.count),
        matched_steps,
        unfinished_steps: report.steps.as_ref().map_or(0, |steps| steps.unfinished),
        launches: report.totals.launches,
        kernel_time_ns: report.totals.own_time_ns,
        between_steps_ns: report.steps.as_ref().and_then(|steps| steps.between?.own_time_ns),
    }
}

fn no_like_steps(matching: &Matching) -> DiffError {
    let unmatched = matching.unmatched();
    let [old, new] = SIDES.map(|side| Unmatched::in_words(&unmatched, side));
    DiffError::NoLikeSteps { old, new }
}

impl Unmatched {
    /// One side's commonest, such as `12 decode steps of 4 tokens, 1 prefill step and others`.
    pub fn in_words(all: &[Self], side: &str) -> String {
        let mut own = all.iter().filter(|row| row.side == side);
        let words = own.by_ref().take(3).map(|row| {
            let tokens = row.tokens.map_or(String::new(), |tokens| format!(" of {} tokens", tokens_label(tokens)));
            format!("{} {} step{}{tokens}", row.steps, row.phase, if row.steps == 1 { "" } else { "s" })
        });
        words.collect::<Vec<_>>().join(", ") + if own.next().is_some() { " and others" } else { "" }
    }
}
