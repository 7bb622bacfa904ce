//! The kernels by operator and shapes, with the rates that follow from those.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use sorting::SortRows;

use super::figures::of_kernel;
use crate::operators::{OperatorCalls, Work, is_plain_product};
use crate::report::*;

/// FLOPs from samples and from shapes disagree if one is this many times the other.
const DISAGREEMENT_FACTOR: f64 = 1.5;

/// A row of `--by operator`, with the part of each kernel in it.
#[derive(Serialize)]
pub struct OperatorBranch {
    #[serde(flatten)]
    pub group: Group,
    /// Hottest first.
    pub parts: Vec<KernelPart>,
}

/// The launches of one kernel for one operator.
#[derive(Serialize)]
pub struct KernelPart {
    /// A `name` in the report's `kernels`.
    pub name: String,
    pub label: String,
    pub class: String,
    #[serde(flatten)]
    pub figures: Figures,
    /// The host code that launched the most of that time.
    pub call_site: Option<Frame>,
}

/// A kernel's place in the report, and some of its launches. `None` stands for all, if they were not split.
type Launches<'a> = (usize, Option<&'a KernelOperator>);

#[derive(Default)]
struct Row<'a> {
    calls: Option<OperatorCalls>,
    figures: Figures,
    timed_launches: u64,
    modules: BTreeMap<&'a str, u64>,
    /// By their places in the report.
    kernels: BTreeMap<usize, KernelTally<'a>>,
}

#[derive(Default)]
struct KernelTally<'a> {
    figures: Figures,
    hottest: Option<&'a KernelOperator>,
}

pub fn operator_tree(report: &Report) -> Vec<OperatorBranch> {
    branches(report, parts(report))
}

pub(super) fn parts(report: &Report) -> impl Iterator<Item = Launches<'_>> {
    report.kernels.iter().enumerate().flat_map(|(place, kernel)| {
        let whole = kernel.operators.is_empty().then_some(None);
        kernel.operators.iter().map(Some).chain(whole).map(move |part| (place, part))
    })
}

pub(super) fn branches<'a>(report: &'a Report, parts: impl Iterator<Item = Launches<'a>>) -> Vec<OperatorBranch> {
    let mut rows = BTreeMap::<_, Row>::new();
    for (place, part) in parts {
        let kernel = &report.kernels[place];
        let unknown = |via_graph: bool| (None, Some((via_graph, kernel.class.as_str())));
        let Some(part) = part else {
            let row = rows.entry(unknown(false)).or_default();
            row.figures.add(&of_kernel(kernel), &report.totals);
            row.kernels.entry(place).or_default().figures.add(&of_kernel(kernel), &report.totals);
            continue;
        };
        let key = part.calls.as_ref().map_or(unknown(part.via_graph), |calls| (Some(calls.identity()), None));
        let row = rows.entry(key).or_default();
        row.calls = part.calls.as_ref().map(|own| row.calls.take().map_or_else(|| own.clone(), |sum| sum.plus(own)));
        row.figures.add(&part.figures, &report.totals);
        row.timed_launches = row.timed_launches.saturating_add(part.timed_launches);
        for (module, time) in &part.modules {
            let sum = row.modules.entry(module).or_default();
            *sum = sum.saturating_add(*time);
        }
        let own = row.kernels.entry(place).or_default();
        own.figures.add(&part.figures, &report.totals);
        own.hottest = [part].into_iter().chain(own.hottest).max_by_key(|part| part.figures.own_time_ns);
    }
    let mut sampled = BTreeMap::new();
    let branch = |((_, unknown), row): ((_, Option<(bool, &str)>), Row)| {
        let mut tallies = Vec::from_iter(row.kernels.iter().map(|(&place, tally)| (&report.kernels[place], tally)));
        tallies.sort_rows_by_key(|(_, tally)| Reverse(tally.figures.own_time_ns));
        let kernels: Vec<_> = tallies.iter().map(|&(kernel, _)| kernel).collect();
        let mut labels: Vec<_> = kernels.iter().map(|kernel| kernel.label.clone()).collect();
        labels.dedup();
        let modules = hottest_first(&row.modules).into_iter().map(str::to_owned).collect();
        let operator = OperatorFigures {
            modules,
            from_samples: kernels
                .first()
                .filter(|_| row.calls.is_some())
                .and_then(|kernel| sampled.entry(&kernel.name).or_insert_with(|| from_samples(kernel)).clone()),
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
        let parts = tallies.into_iter().map(|(kernel, tally)| kernel_part(kernel, tally)).collect();
        let group = Group {
            label,
            detail,
            kernels: labels,
            figures: row.figures,
            operator: Some(operator),
            ..Group::default()
        };
        OperatorBranch { group, parts }
    };
    let mut branches: Vec<_> = rows.into_iter().map(branch).collect();
    branches.sort_rows_by_key(|branch| branch.group.figures.rank());
    branches
}

fn kernel_part(kernel: &Kernel, tally: &KernelTally) -> KernelPart {
    let site = tally.hottest.and_then(|part| kernel.call_sites.get(part.call_site?));
    KernelPart {
        name: kernel.name.clone(),
        label: kernel.label.clone(),
        class: kernel.class.clone(),
        figures: tally.figures.clone(),
        call_site: site.and_then(CallSite::telling_frame).cloned(),
    }
}

fn hottest_first<K: Copy, T: Copy + Ord>(times: &BTreeMap<K, T>) -> Vec<K> {
    let mut all = Vec::from_iter(times);
    all.sort_rows_by_key(|(_, time)| Reverse(**time));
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
    let identity = |part: &KernelOperator| (part.calls.as_ref().map(OperatorCalls::identity), part.via_graph);
    let works = kernel.operators.chunk_by(|a, b| identity(a) == identity(b)).map(|of_modules| {
        let calls = of_modules.iter().filter_map(|part| part.calls.clone()).reduce(|sum, calls| sum.plus(&calls));
        calls.filter(|calls| calls.calls > 0.0)?.work
    });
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
