//! Steps, compared only with their like: the same phase and class of tokens.
//!
//! Each class weighs the same on both sides, as many steps as the side with fewer has. So other traffic moves nothing.

use std::collections::{BTreeMap, BTreeSet};

use capture::{Phase, StepTally, TimeSplit, Tokens};
use sorting::SortRows;

use super::SIDES;
use super::document::*;
use super::noise::{self, Stratum};
use crate::report::{Step, StepTimes, Steps, token_class};

/// Where single steps are no longer at hand, this many quantiles of their histogram stand for them.
const QUANTILES: u64 = 1000;

pub type Class = (Phase, Tokens);

/// One side's steps of a class.
#[derive(Default)]
struct Like<'a> {
    tally: StepTally,
    /// A step that several ranks run together counts once here, and once for each rank in the tally.
    led: u64,
    singles: Vec<&'a Step>,
}

impl Like<'_> {
    fn count(&self) -> u64 {
        if self.led > 0 { self.led } else { self.tally.wall.count }
    }

    fn walls(&self) -> Vec<f64> {
        let wall = &self.tally.wall;
        if self.singles.len() as u64 == wall.count {
            let mut walls: Vec<_> = self.singles.iter().map(|step| step.wall_ns as f64).collect();
            walls.sort_rows_by(f64::total_cmp);
            return walls;
        }
        let points = wall.count.min(QUANTILES);
        (0..points).filter_map(|at| wall.quantile((at as f64 + 0.5) / points as f64)).map(|ns| ns as f64).collect()
    }
}

pub struct Matching<'a> {
    sides: [&'a Steps; 2],
    /// The phases for which a side has no token counts.
    by_phase_alone: BTreeSet<Phase>,
    classes: BTreeMap<Class, [Like<'a>; 2]>,
}

type Pair<'m, 'a> = &'m [Like<'a>; 2];

impl<'a> Matching<'a> {
    /// Of one rank, or of all.
    pub fn of(sides: [&'a Steps; 2], rank: Option<u32>) -> Self {
        let lacks_tokens = |phase: &Phase| {
            sides.iter().any(|side| side.cells.iter().all(|cell| cell.phase != *phase || cell.tokens.0 == 0))
        };
        let phases: BTreeSet<_> = sides.iter().flat_map(|side| &side.cells).map(|cell| cell.phase).collect();
        let by_phase_alone = phases.into_iter().filter(lacks_tokens).collect();
        let mut matching = Self { sides, by_phase_alone, classes: BTreeMap::new() };
        let is_wanted = |own: Option<u32>| rank.is_none() || own == rank;
        for (side, steps) in sides.iter().enumerate() {
            for cell in steps.cells.iter().filter(|cell| is_wanted(cell.rank) && cell.tally.wall.count > 0) {
                let like = &mut matching.classes.entry(matching.class(cell.phase, cell.tokens)).or_default()[side];
                like.tally.merge(&cell.tally);
                like.led = like.led.saturating_add(if cell.leads { cell.tally.wall.count } else { 0 });
            }
            for step in steps.each.iter().filter(|step| is_wanted(step.rank)) {
                let phase = Phase::NAMES.iter().find(|(_, name)| *name == step.phase).map_or(Phase::OTHER, |own| own.0);
                let tokens = step.prefill_tokens.unwrap_or(0).saturating_add(step.decode_tokens.unwrap_or(0));
                let class = matching.class(phase, Tokens::of(tokens));
                matching.classes.entry(class).and_modify(|pair| pair[side].singles.push(step));
            }
        }
        matching
    }

    pub fn class(&self, phase: Phase, tokens: Tokens) -> Class {
        (phase, if self.by_phase_alone.contains(&phase) { Tokens::default() } else { tokens })
    }

    fn matched(&self) -> impl Iterator<Item = (Class, Pair<'_, 'a>)> {
        self.classes.iter().filter(|(_, pair)| shared(pair) > 0.0).map(|(class, pair)| (*class, pair))
    }

    /// Those that either side has.
    pub fn phases(&self) -> BTreeSet<Phase> {
        self.classes.keys().map(|(phase, _)| *phase).collect()
    }

    /// Whether some matched steps of a side lack the times of their kernels.
    pub fn has_untimed_steps(&self, side: usize) -> bool {
        self.matched().any(|(_, pair)| pair[side].tally.timed < pair[side].tally.wall.count)
    }

    /// For each matched class, of one phase or of all: its weight in the mean step, and the side's steps of it over all
    /// ranks. Where records were lost, those are as many steps as the `recorded` kernel time of the class would fill.
    pub fn weights(
        &self,
        side: usize,
        phase: Option<Phase>,
        recorded: &BTreeMap<Class, u64>,
    ) -> BTreeMap<Class, (f64, u64)> {
        let matched = || self.matched().filter(|(class, _)| phase.is_none_or(|phase| phase == class.0));
        let all: f64 = matched().map(|(_, pair)| shared(pair)).sum();
        let steps = |class, tally: &StepTally| match recorded.get(&class) {
            Some(&time) if tally.timed < tally.wall.count && tally.kernel_time > 0 => {
                let filled = time as f64 / tally.kernel_time as f64 * tally.timed as f64;
                (filled.round() as u64).clamp(tally.timed, tally.wall.count)
            }
            _ => tally.wall.count,
        };
        matched().map(|(class, pair)| (class, (shared(pair) / all, steps(class, &pair[side].tally)))).collect()
    }

    /// The phases that were matched without regard to tokens, though one side has them.
    pub fn blurred_phases(&self) -> Vec<&'static str> {
        let blurred = self.matched().filter(|((phase, _), pair)| {
            self.by_phase_alone.contains(phase) && pair.iter().any(|like| like.tally.load.tokens() > 0)
        });
        blurred.map(|((phase, _), _)| phase.name()).collect()
    }

    /// `None` if no step has its like.
    pub fn changes(&self) -> Option<StepChanges> {
        let all = self.figures(|_| true)?;
        let phases: BTreeSet<_> = self.matched().map(|((phase, _), _)| phase).collect();
        let phases = phases.into_iter().filter_map(|phase| {
            let figures = self.figures(|class| class.0 == phase)?;
            Some(StepRow { rank: None, phase: Some(phase.name()), tokens: None, figures, budget: self.budget(phase) })
        });
        let by_tokens = self.matched().filter_map(|((phase, tokens), pair)| {
            Some(StepRow {
                rank: None,
                phase: Some(phase.name()),
                tokens: token_class(tokens),
                figures: figures(&[pair])?,
                budget: Vec::new(),
            })
        });
        let ranks: BTreeSet<_> = self.sides[0].cells.iter().filter_map(|cell| cell.rank).collect();
        let by_rank = ranks.into_iter().filter_map(|rank| {
            let figures = Self::of(self.sides, Some(rank)).figures(|_| true)?;
            Some(StepRow { rank: Some(rank), phase: None, tokens: None, figures, budget: Vec::new() })
        });
        Some(StepChanges {
            all,
            phases: ranked(phases.collect()),
            by_tokens: ranked(by_tokens.collect()),
            by_rank: by_rank.collect(),
            unmatched: self.unmatched(),
        })
    }

    fn budget(&self, phase: Phase) -> Vec<PartChange> {
        let pairs = self.matched().filter(|(class, _)| class.0 == phase).filter_map(|((_, tokens), pair)| {
            let [old, new] = self.sides.map(|side| {
                let mut groups = side.phases.iter().chain(&side.by_tokens);
                groups.find(|group| group.phase == phase.name() && group.tokens == token_class(tokens))
            });
            Some((shared(pair), [old?, new?]))
        });
        super::budget::changes(pairs)
    }

    pub fn unmatched(&self) -> Vec<Unmatched> {
        let alone = self.classes.iter().filter(|(_, pair)| shared(pair) == 0.0).map(|(&(phase, tokens), pair)| {
            let side = usize::from(pair[0].count() == 0);
            Unmatched { side: SIDES[side], phase: phase.name(), tokens: token_class(tokens), steps: pair[side].count() }
        });
        let mut rows: Vec<_> = alone.collect();
        rows.sort_rows_by_key(|row| std::cmp::Reverse(row.steps));
        rows
    }

    fn figures(&self, takes: impl Fn(Class) -> bool) -> Option<StepFigures> {
        figures(&self.matched().filter(|(class, _)| takes(*class)).map(|(_, pair)| pair).collect::<Vec<_>>())
    }
}

fn shared([old, new]: Pair) -> f64 {
    old.count().min(new.count()) as f64
}

/// By what each adds to the change of the mean step.
fn ranked(mut rows: Vec<StepRow>) -> Vec<StepRow> {
    let steps = |row: &StepRow| row.figures.old_steps.min(row.figures.new_steps);
    let effect = |row: &StepRow| row.figures.mean_ns.delta.abs() * steps(row) as f64;
    rows.sort_rows_by(|a, b| effect(b).total_cmp(&effect(a)).then(steps(b).cmp(&steps(a))));
    rows
}

/// For each side. `measure` gives a class's mean and its values.
fn strata(pairs: &[Pair], measure: impl Fn(&Like) -> (f64, Vec<f64>)) -> [Vec<Stratum>; 2] {
    let all: f64 = pairs.iter().map(|pair| shared(pair)).sum();
    [0, 1].map(|side| {
        let stratum = |pair: &Pair| {
            let (mean, values) = measure(&pair[side]);
            Stratum { weight: shared(pair) / all, steps: pair[side].count(), mean, values }
        };
        pairs.iter().map(stratum).collect()
    })
}

fn figures(pairs: &[Pair]) -> Option<StepFigures> {
    pairs.first()?;
    let walls = strata(pairs, |like| (like.tally.wall.total as f64 / like.tally.wall.count as f64, like.walls()));
    let quantile = |fraction| Change::of(walls.each_ref().map(|side| noise::quantile(side, fraction)));
    let [old_steps, new_steps] =
        [0, 1].map(|side| pairs.iter().map(|pair| pair[side].count()).fold(0, u64::saturating_add));
    Some(StepFigures {
        old_steps,
        new_steps,
        p50_ns: quantile(0.5),
        p99_ns: quantile(0.99),
        mean_ns: Change::of(walls.each_ref().map(|side| noise::mean(side))),
        split: split(pairs),
    })
}

fn split(pairs: &[Pair]) -> Option<Split> {
    let timed: Vec<_> = pairs.iter().copied().filter(|pair| pair.iter().all(|like| like.tally.timed > 0)).collect();
    timed.first()?;
    let part = |of_all: fn(&TimeSplit) -> u64, of_one: fn(StepTimes) -> u64| {
        let sides = strata(&timed, |like| {
            let values: Vec<_> = like.singles.iter().filter_map(|step| Some(of_one(step.gpu?) as f64)).collect();
            // Without single steps, a part is taken to scatter as much as the whole.
            let values = if values.len() > 1 { values } else { like.walls() };
            (of_all(&like.tally.split) as f64 / like.tally.timed as f64, values)
        });
        Change::of(sides.each_ref().map(|side| noise::mean(side)))
    };
    Some(Split {
        compute_ns: part(|all| all.compute, |one| one.compute_ns),
        communication_ns: part(|all| all.communication, |one| one.communication_ns),
        copies_ns: part(|all| all.copies, |one| one.copies_ns),
        idle_ns: part(|all| all.idle, |one| one.idle_ns),
    })
}

#[cfg(test)]
mod tests {
    use super::{Like, figures};
    use crate::diff::Verdict;

    #[test]
    fn histograms_stand_in_for_single_steps_that_are_no_longer_kept() {
        // Evenly from 10 to 11 ms, and a fifth longer.
        let sides = [(5000, 10), (2500, 12)].map(|(count, scale)| {
            let mut like = Like::default();
            (1..=count).for_each(|step| like.tally.wall.add(scale * (1_000_000 + 100_000 * step / count)));
            like
        });
        let figures = figures(&[&sides]).unwrap();
        for (change, old) in [(figures.p50_ns, 10.5e6), (figures.p99_ns, 10.99e6), (figures.mean_ns, 10.5e6)] {
            assert!((change.old / old - 1.0).abs() < 0.008 && (change.new / old / 1.2 - 1.0).abs() < 0.008);
            assert_eq!(change.verdict, Verdict::Change);
        }
    }
}
