//! Operators that a profiler recorded with their arguments: on an import's stacks, or live as PyTorch's NVTX ranges.

use std::sync::Arc;

use capture::*;
use foldhash::HashMap;
use names::{KernelName, Rules};
use roofline::Peaks;
use sorting::SortRows;

use super::formulas::{self, Call, StepLengths};
use super::{OperatorCalls, Work, operator_of_range};
use crate::input::Input;
use crate::kernel_names::KernelNames;

/// A process, and the phase, tokens and capture range of some of its steps.
type Steps = (ProcessId, Scope);

pub struct Recorded<'a> {
    definitions: &'a Definitions,
    kernels: HashMap<TextId, KernelName>,
    /// The number of steps, and their loads added up.
    loads: HashMap<Steps, (u64, Load)>,
    ranges: HashMap<RangeId, Option<Arc<Operator>>>,
    /// For the sites in an operator's range: the kernel with the most time, whose launches are taken for the calls.
    main_in_range: HashMap<(ProcessId, u32, Scope), TextId>,
    /// Of the main kernels of one attention operator, the one that takes longest for a call.
    slowest_attention: HashMap<(Steps, *const Operator), TextId>,
    cache_element_bytes: Option<u64>,
}

impl<'a> Recorded<'a> {
    pub fn of(input: &'a Input<'a>, rules: &Rules) -> Self {
        let (definitions, summary) = (input.definitions, &input.selected.summary);
        let (kernels, loads, ranges, main_in_range, slowest_attention) = Default::default();
        let mut recorded =
            Self { definitions, kernels, loads, ranges, main_in_range, slowest_attention, cache_element_bytes: None };
        for (key, tally) in &summary.steps {
            let (count, load) = recorded.loads.entry((key.process, key.scope)).or_default();
            *count = count.saturating_add(tally.count());
            load.combine(&tally.load, u64::saturating_add);
        }
        recorded.find_ranges(summary);

        let (mut names, mut attention) = (KernelNames::default(), HashMap::<_, Extremes>::default());
        for (site, tally) in summary.sites.iter() {
            let Some((operator, main, is_main)) = recorded.operator(&site) else { continue };
            let cache = operator.inputs.get(2).filter(|_| operator.name.contains("::reshape_and_cache"));
            let cache_element_bytes = cache.and_then(|cache| element_bytes(&cache.dtype));
            if is_main && formulas::hides_its_window(&operator.name) {
                attention.entry(((steps_of(&site), Arc::as_ptr(operator)), main)).or_default().merge(tally.durations);
            }
            // Where the layers' caches differ, the smallest keeps the floor a floor.
            recorded.cache_element_bytes = recorded.cache_element_bytes.into_iter().chain(cache_element_bytes).min();
            recorded.kernels.entry(main).or_insert_with(|| names.describe(main, definitions, rules).clone());
        }
        let mut attention = Vec::from_iter(attention);
        attention.sort_rows_by_key(|((_, kernel), times)| (times.total.checked_div(times.count), *kernel));
        recorded.slowest_attention.extend(attention.into_iter().map(|(key, _)| key));
        recorded
    }

    /// An import has matched its launches to the ranges themselves, which is exact.
    fn find_ranges(&mut self, summary: &Summary) {
        let definitions = self.definitions;
        let mut heat = HashMap::<_, (u64, u64)>::default();
        for (site, tally) in summary.sites.iter().filter(|_| definitions.imported_from().is_none()) {
            let operator = self.ranges.entry(site.scope.range).or_insert_with_key(|range| {
                let path = definitions.ranges.get(range).filter(|path| path.domain == TextId::NONE)?;
                operator_of_range(definitions.text(path.name)?).map(Arc::new)
            });
            if operator.is_some() {
                let (time, launches) = heat.entry(((site.process, site.device, site.scope), site.name)).or_default();
                *time = time.saturating_add(tally.durations.total);
                *launches = launches.saturating_add(tally.launched);
            }
        }
        let mut heat = Vec::from_iter(heat);
        heat.sort_rows_by_key(|&((_, kernel), heat)| (heat, kernel));
        self.main_in_range.extend(heat.into_iter().map(|(key, _)| key));
    }

    fn launch(&self, site: &SiteKey) -> Option<&'a OperatorLaunch> {
        self.definitions.stacks.get(&site.site.stack)?.operator.as_ref()
    }

    /// With the main kernel of its calls, and whether that is the site's.
    fn operator(&self, site: &SiteKey) -> Option<(&Arc<Operator>, TextId, bool)> {
        if let Some(launch) = self.launch(site) {
            return Some((&launch.operator, launch.main_kernel, launch.is_main));
        }
        let main = *self.main_in_range.get(&(site.process, site.device, site.scope))?;
        Some((self.ranges.get(&site.scope.range)?.as_ref()?, main, main == site.name))
    }

    pub fn calls(&self, site: &SiteKey, tally: &SiteTally, peaks: Option<&Peaks>) -> Option<OperatorCalls> {
        let (operator, main, is_main) = self.operator(site)?;
        let step = self.loads.get(&steps_of(site)).and_then(|(count, load)| StepLengths::mean(*count, load));
        let slowest = self.slowest_attention.get(&(steps_of(site), Arc::as_ptr(operator)));
        let call = Call {
            operator,
            kernel_name: self.definitions.text(main).unwrap_or_default(),
            kernel: self.kernels.get(&main)?,
            step,
            may_have_window: slowest.is_some_and(|&slowest| slowest != main),
            cache_element_bytes: self.cache_element_bytes,
        };
        let cost = formulas::cost(&call);
        let calls = if is_main { tally.executed.max(tally.launched) as f64 } else { 0.0 };
        let graph_tokens = self.launch(site).and_then(|launch| launch.graph_tokens).or_else(|| step?.padded_tokens);
        let work = cost.as_ref().map(|cost| {
            let work = |share: f64| {
                let bytes = cost.bytes.map(|bytes| cost.fixed_bytes + (bytes - cost.fixed_bytes) * share);
                let work = Work::of_call(cost.flops.map(|flops| flops * share), bytes, cost.precisions, peaks);
                Work { is_estimate: cost.is_estimate, ..work }
            };
            let padded = graph_tokens.filter(|&rows| cost.rows == Some(rows)).zip(step);
            let share = padded.map_or(1.0, |(rows, step)| (step.tokens / rows as f64).min(1.0));
            work(share).padded_to(work(1.0)).times(calls)
        });
        Some(OperatorCalls {
            operator: operator.name.clone(),
            shapes: operator.inputs.iter().flat_map(shapes_of).cloned().collect(),
            weight: cost.as_ref().and_then(|cost| cost.weight.clone()),
            size: cost.and_then(|cost| cost.size),
            calls,
            work,
        })
    }
}

/// A list of tensors gives the shape of each.
fn shapes_of(input: &Argument) -> &[Vec<u64>] {
    if input.list.is_empty() { std::slice::from_ref(&input.shape) } else { &input.list }
}

fn steps_of(site: &SiteKey) -> Steps {
    (site.process, Scope { range: RangeId::NONE, ..site.scope })
}
