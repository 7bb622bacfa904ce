//! The kernels by operator and shapes, with the rates that follow from those.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::figures::of_kernel;
use crate::operators::{OperatorCalls, Work, is_plain_product};
use crate::report::*;

/// FLOPs from samples and from shapes disagree if one is this many times the other.
const DISAGREEMENT_FACTOR: f64 = 1.5;

#[derive(Default)]
struct Row<'a> {
    calls: Option<OperatorCalls>,
    figures: Figures,
    timed_launches: u64,
    modules: BTreeMap<&'a str, u64>,
    /// By their places in the report.
    kernels: BTreeMap<usize, Option<u64>>,
}

pub fn groups(report: &Report) -> Vec<Group> {
    let mut rows = BTreeMap::<_, Row>::new();
    for (place, kernel) in report.kernels.iter().enumerate() {
        let unknown = |via_graph: bool| (None, Some((via_graph, kernel.class.as_str())));
        if kernel.operators.is_empty() {
            let row = rows.entry(unknown(false)).or_default();
            row.figures.add(&of_kernel(kernel), &report.totals);
            row.kernels.insert(place, kernel.own_time_ns);
        }
        for part in &kernel.operators {
            let key = part.calls.as_ref().map_or(unknown(part.via_graph), |calls| (Some(calls.identity()), None));
            let row = rows.entry(key).or_default();
            row.calls =
                part.calls.as_ref().map(|own| row.calls.take().map_or_else(|| own.clone(), |sum| sum.plus(own)));
            row.figures.add(&part.figures, &report.totals);
            row.timed_launches = row.timed_launches.saturating_add(part.timed_launches);
            for (module, time) in &part.modules {
                let sum = row.modules.entry(module).or_default();
                *sum = sum.saturating_add(*time);
            }
            let time = row.kernels.entry(place).or_default();
            *time = time.iter().chain(&part.figures.own_time_ns).copied().reduce(u64::saturating_add);
        }
    }
    let group = |((_, unknown), row): ((_, Option<(bool, &str)>), Row)| {
        let kernels: Vec<_> = hottest_first(&row.kernels).into_iter().map(|place| &report.kernels[place]).collect();
        let mut labels: Vec<_> = kernels.iter().map(|kernel| kernel.label.clone()).collect();
        labels.dedup();
        let modules = hottest_first(&row.modules).into_iter().map(str::to_owned).collect();
        let operator = OperatorFigures {
            modules,
            from_samples: kernels.first().filter(|_| row.calls.is_some()).and_then(|kernel| from_samples(kernel)),
            ..row
                .calls
                .as_ref()
                .map(|calls| figures(calls, &row, mean_transfer_ns(report, calls, &kernels)))
                .unwrap_or_default()
        };
        let (label, detail) = match unknown {
            Some((true, class)) => ("(no operator, in a graph)".into(), Some(class.into())),
            Some((false, class)) => ("(no operator)".into(), Some(class.into())),
            None => (operator.operator.clone().unwrap_or_default(), operator.size.clone()),
        };
        Group { label, detail, kernels: labels, figures: row.figures, operator: Some(operator), ..Group::default() }
    };
    let mut groups: Vec<_> = rows.into_iter().map(group).collect();
    groups.sort_by_key(|group| group.figures.rank());
    groups
}

fn hottest_first<K: Copy, T: Copy + Ord>(times: &BTreeMap<K, T>) -> Vec<K> {
    let mut all = Vec::from_iter(times);
    all.sort_by_key(|(_, time)| Reverse(**time));
    all.into_iter().map(|(key, _)| *key).collect()
}

/// For a collective, the time of one launch without its wait for late ranks.
fn mean_transfer_ns(report: &Report, calls: &OperatorCalls, kernels: &[&Kernel]) -> Option<f64> {
    let all = report.timeline.iter().flat_map(|timeline| &timeline.collective_sizes);
    let own: Vec<_> = all.filter(|row| kernels.iter().any(|kernel| kernel.name == row.kernel)).collect();
    // An estimated size may be the mean of several that the timeline tells apart.
    let has_size = own.iter().any(|row| row.collective.size() == calls.size);
    let own = own.iter().filter(|row| !has_size || row.collective.size() == calls.size);
    let totals = own.map(|row| (row.launches as f64, row.launches as f64 * row.mean_transfer_ns as f64));
    totals.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).map(|(launches, time)| time / launches).filter(|&time| time > 0.0)
}

fn figures(calls: &OperatorCalls, row: &Row, mean_transfer_ns: Option<f64>) -> OperatorFigures {
    // With `--kernel`, a row may hold none of the kernels that count the calls.
    let work = calls.work.filter(|_| calls.calls > 0.0);
    // The launches without a time are taken to be like the rest.
    let all_over_timed = row.figures.launches.unwrap_or(0) as f64 / row.timed_launches as f64;
    let time_ns = row.figures.time_ns.filter(|&time| time > 0).map(|time| time as f64 * all_over_timed);
    let time_ns = mean_transfer_ns.map(|time| time * calls.calls).or(time_ns);
    let (flops, bytes) =
        (work.and_then(Work::padded_flops).filter(|&flops| flops > 0.0), work.and_then(Work::padded_bytes));
    let rate = |amount: Option<f64>| Some(amount? / time_ns? * 1e9);
    let floor_ns = work.and_then(|work| work.floor_ns);
    let share = floor_ns.zip(time_ns).map(|(floor, time)| floor / time);
    OperatorFigures {
        operator: Some(calls.operator.clone()),
        shapes: (!calls.shapes.is_empty()).then(|| calls.shapes.clone()),
        size: calls.size.clone(),
        calls: Some(calls.calls.round() as u64),
        flops,
        bytes,
        flops_per_second: rate(flops),
        bytes_per_second: rate(bytes),
        padding_share: work.and_then(Work::padding_share),
        work_estimated: work.is_some_and(|work| work.is_estimate),
        floor_ns: floor_ns.map(|floor| floor.round() as u64),
        bound: work.and_then(Work::bound),
        share_of_peak: share.filter(|&share| share <= 1.0),
        above_peak: share.is_some_and(|share| share > 1.0),
        ..OperatorFigures::default()
    }
}

/// Samples do not tell a kernel's shapes apart, so the comparison is of all its launches.
fn from_samples(kernel: &Kernel) -> Option<SampledWork> {
    let roofline = kernel.roofline.as_ref()?;
    let works = kernel.operators.iter().map(|part| part.calls.as_ref().filter(|calls| calls.calls > 0.0)?.work);
    let work = works.collect::<Option<Vec<_>>>().and_then(|works| works.into_iter().reduce(Work::plus));
    let flops_from_shapes = work.and_then(Work::padded_flops).map(|flops| flops / kernel.launches.max(1) as f64);
    let in_flops = || {
        // The FLOPs of other operators are conventions.
        let mut operators = kernel.operators.iter().flat_map(|part| &part.calls);
        let is_product = ["gemm", "moe", "attention", "convolution"].contains(&&*kernel.class)
            || operators.all(|calls| is_plain_product(&calls.operator));
        let (shapes, [low, high]) = (flops_from_shapes.filter(|_| is_product)?, roofline.flops_range?);
        if low as f64 > shapes * DISAGREEMENT_FACTOR && shapes > 0.0 {
            let times = roofline.flops? as f64 / shapes;
            Some(format!(
                "the samples show {times:.1} times the FLOPs calculated from the shapes, which happens when tiles are larger than the matrix"
            ))
        } else if (high as f64 * DISAGREEMENT_FACTOR) < shapes {
            let percent = 100.0 * roofline.flops? as f64 / shapes;
            Some(format!(
                "the samples show only {percent:.0}% of the FLOPs calculated from the shapes, so one of the two figures is wrong"
            ))
        } else {
            None
        }
    };
    let in_bound = || match (work?.bound()?, roofline.bound?) {
        (Bound::Memory, Bound::Compute) => {
            Some("the shapes suggest that it is memory-bound, but the samples suggest that it is compute-bound")
        }
        (Bound::Compute, Bound::Memory) => {
            Some("the shapes suggest that it is compute-bound, but the samples suggest that it is memory-bound")
        }
        _ => None,
    };
    Some(SampledWork {
        kernel: kernel.name.clone(),
        flops: roofline.flops,
        flops_from_shapes,
        bound: roofline.bound,
        roof_share: roofline.achieved.and_then(|achieved| achieved.roof_share),
        disagreement: in_flops().or_else(|| in_bound().map(str::to_owned)),
    })
}
