//! The call sites of each input with their operators and totals, for tables that must add up as the report does.

use std::sync::Arc;

use capture::{SiteKey, SiteTally};
use foldhash::{HashMap, HashSet};
use sorting::SortRows;

use super::{Options, cut};
use crate::identity::Devices;
use crate::input::Input;
use crate::launches::counted_sites;
use crate::operators::{OperatorCalls, Operators};
use crate::selection::{Filter, SelectionError};

#[derive(Default)]
pub struct Sites {
    pub operators: HashMap<SiteKey, Arc<SiteOperator>>,
    /// In the order of their keys.
    pub totals: Vec<SiteTotal>,
}

/// What names a row of `--by operator`.
#[derive(PartialEq, Eq, Hash)]
pub struct SiteOperator {
    pub name: String,
    /// As JSON.
    pub shapes: Option<String>,
    pub size: Option<String>,
}

pub struct SiteTotal {
    pub key: SiteKey,
    pub launches: u64,
    pub tally: SiteTally,
    /// Some of its time is a share of graph replays that were timed as wholes.
    pub time_estimated: bool,
}

/// The summaries of `inputs` must tell call sites apart by tokens.
pub fn describe_sites(
    mut inputs: Vec<Input>,
    options: &Options,
    with_totals: bool,
) -> Result<Vec<Sites>, SelectionError> {
    let definitions: Vec<_> = inputs.iter().map(|input| input.definitions).collect();
    let devices = Devices::of(&definitions);
    for (input, filter) in inputs.iter_mut().zip(Filter::for_inputs(&definitions, &options.selection)?) {
        cut::cut(&mut input.selected.summary, &filter, input.definitions);
    }
    let describe = |(index, input)| Sites {
        operators: operators(input, &Operators::of(index, input, &devices, &options.rules)),
        totals: if with_totals { totals(input) } else { Vec::new() },
    };
    Ok(inputs.iter().enumerate().map(describe).collect())
}

fn operators(input: &Input, operators: &Operators) -> HashMap<SiteKey, Arc<SiteOperator>> {
    let mut distinct = HashSet::<Arc<SiteOperator>>::default();
    let named = input.selected.summary.sites.iter().filter_map(|(site, tally)| {
        let OperatorCalls { operator: name, shapes, size, .. } = operators.calls(&site, tally)?;
        let shapes = serde_json::to_string(&shapes).ok().filter(|_| !shapes.is_empty());
        let operator = SiteOperator { name, shapes, size };
        let shared = distinct.get(&operator).cloned().unwrap_or_else(|| Arc::new(operator));
        distinct.insert(shared.clone());
        Some((site, shared))
    });
    named.collect()
}

fn totals(input: &Input) -> Vec<SiteTotal> {
    let estimated = input.selected.summary.kernels.iter().filter(|(_, tally)| tally.estimated > 0);
    let estimated: HashSet<_> =
        estimated.map(|(key, _)| (key.process, key.device, key.name, key.scope.phase)).collect();
    let row = |(key, launches, tally): (SiteKey, _, _)| SiteTotal {
        key,
        launches,
        tally,
        time_estimated: key.site.via_graph && estimated.contains(&(key.process, key.device, key.name, key.scope.phase)),
    };
    let mut totals: Vec<_> = counted_sites(input, |scope| scope).map(row).collect();
    totals.sort_rows_by_key(|total| total.key);
    totals
}
