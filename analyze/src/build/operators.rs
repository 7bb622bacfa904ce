//! Splits each kernel's launches by their operators, shapes and modules.

use std::collections::BTreeMap;

use capture::SiteTally;
use foldhash::HashMap;
use names::Rules;

use crate::group::ModuleRows;
use crate::identity::Devices;
use crate::input::Input;
use crate::kernel_names::UNKNOWN_KERNEL;
use crate::operators::{OperatorCalls, Operators};
use crate::report::{Figures, Kernel, KernelOperator, ModuleName};
use crate::stacks::Stacks;

#[derive(Default)]
struct Part {
    calls: Option<OperatorCalls>,
    tally: SiteTally,
    modules: BTreeMap<String, u64>,
    /// Own times, by the index in the kernel's `call_sites`.
    call_sites: BTreeMap<usize, u64>,
}

pub fn split(kernels: &mut [Kernel], inputs: &[Input], devices: &Devices, rules: &Rules) {
    let (mut parts, mut stacks) = (HashMap::<&str, BTreeMap<_, Part>>::default(), Stacks::default());
    let mut modules = HashMap::default();
    let module_rows = ModuleRows::among(kernels);
    let mut call_sites = HashMap::default();
    for kernel in &*kernels {
        for (place, site) in kernel.call_sites.iter().enumerate() {
            call_sites.entry((&*kernel.name, site.id, site.via_graph)).or_insert_with(|| (place, module_rows.of(site)));
        }
    }
    for (index, input) in inputs.iter().enumerate() {
        let (definitions, operators) = (input.definitions, Operators::of(index, input, devices, rules));
        stacks.begin_input();
        // In order, so that sums of floats come out the same each time.
        for (site, tally) in input.selected.summary.sites.sorted() {
            let calls = operators.calls(&site, tally);
            let name = definitions.text(site.name).unwrap_or(UNKNOWN_KERNEL);
            let (shown, via_graph) = stacks.site(definitions, site.site);
            let call_site = call_sites.get(&(name, stacks.get(shown).id, via_graph));
            let module_row = call_site.map(|(_, row)| row.clone()).unwrap_or_default();
            let key = (calls.as_ref().map(OperatorCalls::identity), via_graph, module_row);
            let part = parts.entry(name).or_default().entry(key).or_default();
            if let Some(&(place, _)) = call_site {
                let time = part.call_sites.entry(place).or_default();
                *time = time.saturating_add(tally.own.total);
            }
            part.tally.merge(*tally);
            if let Some(calls) = calls {
                part.calls = Some(match part.calls.take() {
                    Some(earlier) => earlier.plus(&calls),
                    None => calls,
                });
            }
            let stack = stacks.index(definitions, site.site.stack);
            let module = modules.entry(stack).or_insert_with(|| {
                let owner = stacks.get(stack).owners.first();
                let class = || stacks.headline(stack, rules).module_class;
                owner.and_then(ModuleName::folded_path).or_else(|| owner?.module_class.clone()).or_else(class)
            });
            if let Some(module) = module {
                let time = part.modules.entry(module.clone()).or_default();
                *time = time.saturating_add(tally.own.total);
            }
        }
    }
    for kernel in kernels {
        let row = |((_, via_graph, module_row), Part { calls, tally, modules, call_sites }): ((_, bool, _), Part)| {
            let is_timed = tally.durations.count > 0;
            let figures = Figures {
                launches: Some(tally.executed.max(tally.launched)),
                time_ns: is_timed.then_some(tally.durations.total),
                own_time_ns: is_timed.then_some(tally.own.total),
                time_estimated: via_graph && kernel.time_estimated,
                ..Figures::default()
            };
            let (timed_launches, modules) = (tally.durations.count, modules.into_iter().collect());
            let call_site = call_sites.into_iter().rev().max_by_key(|&(_, time)| time).map(|(place, _)| place);
            KernelOperator { calls, via_graph, figures, timed_launches, modules, module_row, call_site }
        };
        kernel.operators = parts.remove(&*kernel.name).into_iter().flatten().map(row).collect();
    }
}
