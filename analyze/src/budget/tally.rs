//! The kernels of all steps, added up by the part of the budget that they count for.

use std::collections::BTreeMap;

use capture::{Phase, Scope, Tokens};
use indexmap::IndexSet;
use sorting::SortRows;

use super::critical_path::{CriticalPath, PathTimes};
use super::names::PartNames;
use crate::operators::{Operators, Work};
use crate::report::Kernel;
use crate::selection::SelectedKernels;

/// One kernel's launches for one part.
#[derive(Clone)]
pub struct Contribution {
    pub times: PathTimes,
    /// `None` if that of any of them is unknown.
    pub work: Option<Work>,
    /// The size of the calls with the most own time, and that time.
    pub size: Option<(String, f64)>,
    pub has_other_sizes: bool,
    pub is_estimated: bool,
}

impl Contribution {
    pub fn add(&mut self, other: &Self) {
        self.times.add(other.times);
        self.work = self.work.zip(other.work).map(|(own, other)| own.plus(other));
        self.has_other_sizes |= other.has_other_sizes;
        self.is_estimated |= other.is_estimated;
        match (&mut self.size, &other.size) {
            (Some((own, time)), Some((size, more))) if own == size => *time += more,
            (Some(own), Some(size)) => {
                self.has_other_sizes = true;
                if (size.1, &size.0) > (own.1, &own.0) {
                    own.clone_from(size);
                }
            }
            (own @ None, size) => own.clone_from(size),
            (Some(_), None) => {}
        }
    }
}

/// By part and by row of the report's kernels.
pub type Contributions = BTreeMap<(usize, usize), Contribution>;

fn add(all: &mut Contributions, key: (usize, usize), contribution: Contribution) {
    all.entry(key).and_modify(|sum| sum.add(&contribution)).or_insert(contribution);
}

#[derive(Default)]
pub struct PartTally {
    pub names: IndexSet<String>,
    /// Summaries of a long capture do not tell call sites apart by tokens. Those have [`Scope::SHARED`]'s.
    cells: BTreeMap<(Phase, Tokens), Contributions>,
    /// For those: each kernel's launches and own time in each class of tokens.
    by_tokens: BTreeMap<(Phase, usize), BTreeMap<Tokens, (u64, u64)>>,
}

impl PartTally {
    pub fn add_input(
        &mut self,
        (index, input): (usize, &SelectedKernels),
        (operators, path): (&Operators, &CriticalPath),
        names: &mut PartNames,
        kernels: &[Kernel],
    ) {
        let (definitions, summary) = (input.input.definitions, &input.input.selected.summary);
        let mut sites: Vec<_> =
            summary.sites.iter().filter(|(key, own)| key.scope.phase.is_step() && own.own.count > 0).collect();
        // The same order gives the same last digits.
        sites.sort_rows_by_key(|(key, _)| *key);
        let is_blurred = sites.iter().any(|(key, _)| key.scope.tokens == Scope::SHARED.tokens);
        for (site, tally) in sites {
            let Some(row) = input.row(site.name) else { continue };
            let (calls, own) = (operators.calls(&site, tally), tally.own.total as f64);
            for (ordinal, times) in path.divide(&site, tally.own.count as f64, own) {
                let name = names.name((index, definitions), site.site.stack, (&kernels[row], ordinal), calls.as_ref());
                let contribution = Contribution {
                    times,
                    work: calls.as_ref().and_then(|calls| Some(calls.work?.times(times.own / own.max(1.0)))),
                    size: calls.as_ref().and_then(|calls| Some((calls.size.clone()?, times.own))),
                    has_other_sizes: false,
                    is_estimated: kernels[row].time_estimated && site.site.via_graph
                        || !input.input.has_all_events && (ordinal > 0 || times.exposed < 0.99 * times.own),
                };
                let cell = self.cells.entry((site.scope.phase, site.scope.tokens)).or_default();
                add(cell, (self.names.insert_full(name).0, row), contribution);
            }
        }
        for (key, tally) in summary.kernels.iter().filter(|(key, _)| is_blurred && key.scope.phase.is_step()) {
            let Some(row) = input.row(key.name) else { continue };
            let sum = self.by_tokens.entry((key.scope.phase, row)).or_default().entry(key.scope.tokens).or_default();
            *sum = (sum.0.saturating_add(tally.own.count), sum.1.saturating_add(tally.own.total));
        }
    }

    pub fn of_phase(&self, phase: Phase) -> Contributions {
        let mut all = Contributions::new();
        for (key, own) in self.cells.iter().filter(|((own, _), _)| *own == phase).flat_map(|(_, cell)| cell) {
            add(&mut all, *key, own.clone());
        }
        all
    }

    /// A kernel that serves several parts in several classes is divided among the parts as in the whole phase.
    pub fn of_class(&self, phase: Phase, tokens: Tokens) -> Contributions {
        let mut all = self.cells.get(&(phase, tokens)).cloned().unwrap_or_default();
        for (&(part, row), own) in self.cells.get(&(phase, Scope::SHARED.tokens)).into_iter().flatten() {
            let Some(classes) = self.by_tokens.get(&(phase, row)) else { continue };
            let Some(&(launches, time)) = classes.get(&tokens) else { continue };
            let share = |part: u64, of: fn(&(u64, u64)) -> u64| {
                part as f64 / classes.values().map(|class| of(class) as f64).sum::<f64>().max(1.0)
            };
            let times = own.times.scaled(share(launches, |class| class.0), share(time, |class| class.1));
            let estimate = Contribution { times, work: None, size: None, has_other_sizes: false, is_estimated: true };
            add(&mut all, (part, row), if classes.len() == 1 { own.clone() } else { estimate });
        }
        all
    }
}
