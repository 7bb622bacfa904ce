//! The view of `--by operator`.

use std::collections::{BTreeMap, BTreeSet};

use analyze::report::{Group, OperatorFigures, Report};
use sorting::SortRows;

use super::Page;
use super::figures::*;
use super::sheet::Column::{Figure, Text};
use super::sheet::Sheet;

/// An operator gets a row for this many of its shapes, unless the whole list fits.
const SHAPES_SHOWN: usize = 6;

impl Page {
    pub fn operators(&self, report: &Report) -> String {
        let groups = report.groups.as_deref().unwrap_or_default();
        let all = groups.iter().filter_map(|group| Some((group, group.operator.as_ref()?)));
        let (mut shown, mut seen, mut rest) = (Vec::new(), BTreeMap::<_, usize>::new(), BTreeMap::<_, Vec<_>>::new());
        for (group, operator) in all {
            let earlier = seen.entry(&group.label).or_default();
            *earlier += 1;
            match groups.len() > self.top && *earlier > SHAPES_SHOWN && operator.operator.is_some() {
                true => rest.entry(&group.label).or_default().push(group),
                false => shown.push((group.figures.own_time_ns, row(group, operator), Some((group, operator)), 1)),
            }
        }
        for others in rest.into_values() {
            let time = others.iter().filter_map(|group| group.figures.own_time_ns).reduce(u64::saturating_add);
            shown.push((time, other_shapes(&others, time), None, others.len()));
        }
        shown.sort_rows_by_key(|(time, ..)| std::cmp::Reverse(*time));
        shown.truncate(self.top);

        let mut sheet = self.begin(report);
        sheet.blank();
        let columns = [
            Figure(share_title(&report.totals)),
            Figure("time"),
            Figure("calls"),
            Text("operator"),
            Text("size"),
            Text("achieved"),
            Figure("FLOP/s"),
            Figure("bytes/s"),
            Figure("padding"),
            Text("from PC samples"),
            Text("module"),
            Text("kernels"),
        ];
        sheet.table(columns, shown.iter().map(|(_, row, ..)| row.clone()).collect());
        sheet.more(groups.len(), shown.iter().map(|(.., groups)| groups).sum());
        explain(&mut sheet, report, &shown.iter().filter_map(|(_, _, own, _)| *own).collect::<Vec<_>>());
        super::overview::estimated_times(&mut sheet, report);
        self.end(sheet, report, &[])
    }
}

fn row(group: &Group, operator: &OperatorFigures) -> [String; 12] {
    let figures = &group.figures;
    let is_estimate = operator.work_estimated || figures.time_estimated;
    let rate = |rate: Option<f64>| rate.map_or("-".into(), |rate| marked(metric(rate as u64), is_estimate));
    let peak = peak_of(operator.bound);
    let reached = match operator.share_of_peak {
        Some(share) => marked(format!("{} of {peak}", whole_percent(share)), is_estimate),
        None if operator.above_peak => format!("above {peak}"),
        None => "-".into(),
    };
    let sampled = operator.from_samples.as_ref().and_then(|sampled| {
        let mark = if sampled.disagreement.is_some() { " (!)" } else { "" };
        Some(format!("{} of peak{mark}", sampled.roof_share?.percent_range()))
    });
    let tensors = operator.shapes.iter().flatten().filter(|shape| !shape.is_empty());
    let shapes = || tensors.map(|shape| format!("{shape:?}")).collect::<Vec<_>>().join(" ");
    [
        marked(percent(figures.share), figures.time_estimated),
        marked(duration(figures.own_time_ns), figures.time_estimated),
        count(operator.calls),
        group.label.clone(),
        group.detail.clone().unwrap_or_else(shapes),
        reached,
        rate(operator.flops_per_second),
        rate(operator.bytes_per_second),
        percent(operator.padding_share.filter(|&share| share > 0.0)),
        sampled.unwrap_or_default(),
        first_of(&operator.modules),
        first_of(&group.kernels),
    ]
}

fn other_shapes(groups: &[&Group], time: Option<u64>) -> [String; 12] {
    let is_estimate = groups.iter().any(|group| group.figures.time_estimated);
    let calls = groups.iter().filter_map(|group| group.operator.as_ref()?.calls).reduce(u64::saturating_add);
    let mut row: [String; 12] = Default::default();
    row[0] = marked(percent(groups.iter().map(|group| group.figures.share).sum()), is_estimate);
    row[1] = marked(duration(time), is_estimate);
    row[2] = count(calls);
    row[3] = groups[0].label.clone();
    row[4] = format!("{} more {}", groups.len(), if groups.len() == 1 { "shape" } else { "shapes" });
    // An engine's steps have many sizes, so this row can hold most of the time.
    let operators = || groups.iter().filter_map(|group| group.operator.as_ref());
    let own_time = |group: &&Group| group.figures.own_time_ns.unwrap_or(0) as f64;
    let at_peak = groups.iter().map(|group| Some(group.operator.as_ref()?.share_of_peak? * own_time(group)));
    if let Some((at_peak, time)) = at_peak.sum::<Option<f64>>().zip(time.filter(|&time| time > 0)) {
        let is_estimate = is_estimate || operators().any(|operator| operator.work_estimated);
        row[5] = marked(format!("{} of peak, on average", whole_percent(at_peak / time as f64)), is_estimate);
    }
    let modules = BTreeSet::from_iter(operators().flat_map(|operator| operator.modules.iter().cloned()));
    row[10] = first_of(&Vec::from_iter(modules));
    row
}

fn explain(sheet: &mut Sheet, report: &Report, shown: &[(&Group, &OperatorFigures)]) {
    let any = |test: fn(&OperatorFigures) -> bool| shown.iter().any(|(_, operator)| test(operator));
    let peaks = || report.devices.iter().filter_map(|device| device.peaks.as_ref());
    let has_work = any(|operator| operator.flops.or(operator.bytes).is_some());
    let is_import = report.environment.imported_from.is_some();
    let in_graph = |(group, operator): &(&Group, &OperatorFigures)| {
        operator.operator.is_none() && group.label.ends_with("in a graph)")
    };
    let notes = [
        (
            any(|operator| operator.work_estimated),
            "~ ",
            "An estimate: the tensor shapes do not fully determine the work.",
        ),
        (
            any(|operator| operator.above_peak),
            "",
            "A rate above the peak means that the data was in a cache, or that the formula does not fit the call.",
        ),
        (
            any(|operator| operator.padding_share > Some(0.0)),
            "",
            "Padding is the share of FLOP/s and bytes/s that is spent on padded rows. The \"achieved\" column excludes padding.",
        ),
        (has_work && peaks().any(|peaks| peaks.from_datasheet), "", "The peak rates are from the GPU's datasheet."),
        (
            has_work && peaks().all(|peaks| peaks.dram_bytes_per_second.is_none()),
            "",
            "The peak rates of this GPU are unknown.",
        ),
        (
            is_import && any(|operator| operator.operator.is_some()) && !any(|operator| operator.shapes.is_some()),
            "",
            "The trace has no shapes, so the work is unknown. Record it with record_shapes=True.",
        ),
        (
            is_import && shown.iter().any(in_graph),
            "",
            "To see the operators inside CUDA graphs, also pass a trace of the graph capture, or record without graphs.",
        ),
    ];
    notes.into_iter().filter(|note| note.0).for_each(|(_, lead, text)| sheet.paragraph(lead, text));
    let disagreements = shown.iter().filter_map(|(group, operator)| {
        Some((group.kernels.first()?, operator.from_samples.as_ref()?.disagreement.as_ref()?))
    });
    for (kernel, disagreement) in BTreeMap::from_iter(disagreements) {
        sheet.paragraph("(!) ", &format!("{kernel}: {disagreement}."));
    }
}
